"""One key's stream: its columns, its window and schedule, its calendar, extremes and incidents.

Nothing here runs for each record but `columns.prepare` and `signals`, which take many streams at
once. The rest acts at a stream's reviews, or on its anomalous records.
"""
