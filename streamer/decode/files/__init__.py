"""Files as a source of messages: each row or line is one, and its number is its offset.

`source` opens a file and `lines` cuts it into rows. For a table, `layout` finds the delimiter and
the header, and `table` has Arrow read the cells. `read` passes the rows to the decoder.
"""
