"""The constants of learning and of incidents. They are the same for all data, and are not settings.

Durations are seconds of event time. `streamer.model.constants` has those of the model itself.
"""

HOUR, DAY, WEEK = 3600.0, 86400.0, 604800.0
UNTIMED_STEP = 60.0
"""Where a rule needs a duration and records have no times, each is taken for this many seconds."""
MOST_FEATURES = 4096
"""Of one stream. A view of that many takes 130 MB."""

# Reviews: the fixed positions at which a stream admits rows, and asks for or takes up a model

BLOCK = 16
"""Rows that are admitted or held back together, since the edges of a fault look normal."""
REVIEW_ROWS = 64
"""Rows kept from one review to the next: enough to spread a review's cost thinly."""
MOST_THINNING = 16
"""A fast stream keeps one row in up to this many, as its window could hold no more of them."""
LONGEST_REVIEW = HOUR / 2
"""Thinning never puts reviews further apart than this, so that limits stay up to date."""
SLOW_STEP = 600.0
"""A stream with this long between records is reviewed at every block, or it would wait for days."""

# The window

SEGMENTS = 16
SEGMENT_ROWS = 256
"""Together 4,096 rows: enough to see the 99.6th percentile, from which a threshold is drawn."""
SEGMENT_RECORDS = 1024
"""A segment ends after this many records and its share of `window.span`, or else after a day."""
LEAST_SEGMENT_RECORDS = 128
STRAIN_SHARE, MOST_STRAIN = 0.1, 16.0
"""A refit comes early once the elevated rows over this share add up to so many. 5% are usual."""
STALE_SEGMENTS, STALE_AFTER = 4, DAY / 2
"""A model that still fits is kept for this many segments, or this long, whichever ends first."""
HISTORY_ROWS, FAULT_ROWS = 16384, 256
"""The most that a stream takes of `detector.history`, from its end, and of `detector.faults`."""
MOST_TEXTS = 256
"""Of category values, kept to name the usual one."""
LEAST_READINGS = 16
"""Of a feature in the window, before it is watched."""

# Departures: runs of held-back rows

DEPARTURE_CALM = 64
"""Admitted records that end a departure."""
OTHER_DEPARTURE = 4.0
"""A departure whose scores change by this factor is over: what follows is a new one."""
ADOPT_AFTER, LEAST_ADOPTED = DAY / 2, 16
"""A slow stream adopts a departure after this long and this many records; up to three times as
late if it is far out, and so more likely a fault."""
MILD_SCORE = 1.3
"""An adopted departure keeps its rows up to this score, or twice their median: not its faults."""
INTERMITTENT = 4
"""A departure that comes and goes takes up to this many times as many records to be adopted."""
HABIT = HOUR / 2
"""A departure that lasts this long without an incident is a way of running, and is learned."""
MODE_HABIT, MOVED = 2 * HOUR, 2.0
"""So is one that comes again, lasts this long, and moves most features by this many deviations."""

# The calendar

SLOT = HOUR / 2
"""Its resolution. Finer slots would hold too few records, at five minutes a record."""
LEEWAY = 600
"""Seconds by which a machine may be early or late. More would hide a missed half-hour job."""
CALENDAR_DAYS = 28
"""Four of each weekday, so that their median outvotes one fault."""
LEAST_DAYS = 3
CYCLE_ERROR = 1.1
"""A feature has a cycle if it differs from the day before by less than this many times what it
varies within a day. Noise gives 1.4, and a random walk more."""
WEEKLY_GAIN = 0.8
"""A feature follows the week if the week before is this much nearer than the day before."""
JOB_MARGIN = 3.0
"""A job may score this many times what it did last time."""
LONGEST_JOB = 6 * HOUR
"""What lasts longer is a change of state, and does not excuse the same hours of later days."""

# Limits: the long memory of extremes

MOST_BLOCKS = 32
"""When there are this many block maxima, pairs are joined, until a block is LONGEST_BLOCK long."""
LONGEST_BLOCK, LONGEST_UNTIMED_BLOCK = DAY, 8192
"""In seconds, or in records without times. The memory then reaches back one to two months."""
LEAST_BLOCKS = 4
"""With fewer, a signal has no limit yet."""
FAST_WEIGHT, SLOW_WEIGHT = 0.5, 0.07
"""A new record's weight in the averages of about 3 and about 28 records."""
RESIDUAL_WEIGHT = 0.2
"""The same in a residual's average, which has a third of its noise."""
BASELINE_WEIGHT, UNEXPLAINED = 0.005, 0.4
"""A feature of which the others leave more than this, in deviations, may creep with the season.
Its residual counts from an average of about 400 records."""
SHARPNESS = 0.6
"""A jump is measured from this much of the fast average and the rest of the slow one. The slow one
alone trails a daily swing so far that spikes hide in the gap."""
FAR_OUT = 1.5
"""A value enters those averages as at most this many times its limit."""
SETTLED_MODE = 0.03
"""Jumps count once the slow average is this near the mode, as a share of the trend's reach."""
SETTLING, OVERSHOOT = 2 * HOUR, HOUR / 2
"""After a change of mode, features may lag for the first, as a machine warms up or cools. For the
second they may be off in either direction, as a burner is until its oven is hot."""
LAGGING, STRAYING = 1.5, 6.0
"""Deviations. A feature lags while it is the first away from its mode, towards the one before. A
record is a fault all the same if a feature is the second off that way."""
CHANGEOVER, FITTING = HOUR / 6, 3.0
"""Records may be split between modes for the first, as a fan is at speed before its oven is hot.
A feature fits a mode within the second, in deviations."""
SETTLED_SCORE = 0.6
"""A row that scores less is learned though it seems to lag, or a short mode that creeps with the
season would never be learned again."""
SCHEDULED = 2.0
"""A value is its hour's if all that hour's range is this many times nearer to it than its mode."""
AFTERMATH = 64
"""Records after an incident in which no average opens one: the slow one is still returning."""
MARGIN_FOR_FEATURES = 0.44
"""Added to a margin for each e-fold of features, as each is a further chance to pass a limit."""
IMPLIED = 0.3
"""Deviations. A feature of which the others leave less than this, in some mode, is implied."""
MARGIN_FOR_YOUTH, YOUNGEST = 0.38, 6 * HOUR
"""The same for each e-fold by which a stream is younger than a week, down to this age."""
MARGIN_FOR_FEW, ENOUGH_RECORDS = 0.4, 1024
"""Or, if that is more, this for each e-fold by which it has had fewer records than these."""
MARGIN_WITHOUT_TIMES = 2.2
"""For a stream whose age is unknown, and whose days no calendar explains."""
SCORE_LIMIT_WITHOUT_TIMES = 0.78
"""Of the usual limit: with such margins on the features, the score has more faults to find."""
YOUTH_FOR_SCORES = 0.23
"""The share of the margin for youth that the score gets: its calibration has one of its own."""
HOLD = 0.17
"""The share of the score's or the calendar's limit above which an open incident stays open."""
MOST_USUAL_REPEATS, STUCK_RECORDS = 8, 32
"""A feature that never repeats a value more often is stuck after four times as many and 32 more."""
PEER_CAUTION = 1.5
"""A key in its warm-up must pass its peers' limits by this factor, as it may simply differ."""

# Incidents

CALM_RECORDS, MOST_CALM_RECORDS = 48, 1024
"""Ordinary records that end an incident: half its length, within these bounds..."""
CALM, LEAST_CALM_RECORDS = 0.75 * HOUR, 3
"""...or, on a slow stream, this long and at least this many."""
FLAP_RECORDS = 4096
"""Each earlier incident within this many records doubles those records, so that none flaps."""
WORSE, LONGER = 2.0, 10
"""An update is sent when the peak, or the number of records, has grown by its factor."""
RECENT_INCIDENTS = 16
"""Of a stream, that can still be given a verdict."""
GUEST_INCIDENTS, OPEN_GUEST_INCIDENTS = 1024, 256
"""Of the shared stream: those that are remembered, and those open at once. More join the newest."""
GUEST_CALM, GUEST_GONE = HOUR / 4, 2 * HOUR
"""The calm after which a guest's own record ends its incident, and after which any record does.
The second spans the gap between an hourly key's records."""
JUDGED_INCIDENTS = 8
"""Kept for each verdict; the oldest makes way."""
INCIDENT_ROWS = 32
"""Kept of each incident, for a verdict to act on."""
UNDO_ROWS = 512
"""Of the window, kept with an incident that is adopted, so that a verdict can take that back."""
CONTEXT_VALUES, TALLIED_VALUES = 5, 64
"""Values of a context field that an event shows, and that are counted to find those."""

# Drift and silence

PERIODS, PERIOD_ROWS = 16, 64
"""Samples of single segments, spread over a stream's life. The older half is drift's reference."""
LEAST_PERIODS = 4
DRIFT_WORSE, DRIFT_GROWTH = 1.5, 1.1
"""A drift is updated each time it has grown by the first factor. The second shows that it still
grows: steady wear soon needs more than a week for the first."""
DRIFT_HOLD, DRIFT_CALM = 0.5, 2 * DAY
"""Below this share of its limit for this long, a drift has recovered. A rest day is too short."""
SETTLED_AFTER = WEEK
"""A drift that has not grown, or a silence that has lasted, for this long is how things now are."""
SILENT_GAPS, SILENT_STEPS, LEAST_SILENCE = 2.0, 12, 60.0
"""A key is silent after twice its longest usual gap, 12 usual steps, and at least a minute."""
SILENT_RECORDS = 32
"""A sensor is silent after three times its longest usual gap, and at least this many records."""
GAP_HALF_LIFE = 56 * DAY
"""Long enough that a key's weekends stay usual, while one outage fades within months."""
SILENT_TOGETHER = 5
"""This many keys that stop together have one cause, and share one incident."""
