"""The model's constants. They are the same for all data, and are not settings.

A deviation is one `Scaling.spread` of a feature. A raw score is 0 for a typical row and about 1 at
the 90th percentile of normal rows. `streamer.stream.constants` has those of learning and incidents.
"""

from dataclasses import dataclass

# Scaling

FLAT_SPREAD = 0.01
"""The deviation of a constant feature, as a share of its value: a change of 1% is then mild."""
KNEE = 16.0
"""Deviations beyond which a feature's tail is compressed, so that scores stay finite."""
LEAST_KNEE = 2.0
"""The same for a heavy-tailed feature, whose usual bursts would otherwise outrank faults."""
NORMAL_TAILS = 1.9
"""The 1-99% range over the 10-90% range from which tails count as heavy. A Gaussian has 1.8."""
MOST_CATEGORIES = 256
"""Values of a category that are told apart, which bounds a model's size."""

# Ramps, modes and a dirty warm-up

RAMP_NOISE = 0.1
"""A feature is a ramp if a line leaves under this share of its deviation. Chance seldom does."""
MOST_MODES = 8
"""Each mode costs as much to fit and to score as a whole steady machine."""
MODE_ROWS, MODE_ROWS_A_FEATURE = 32, 4
"""The fewest rows of a mode: with fewer, its scale and its threshold are mostly chance."""
MODE_VALUES = 16
"""A feature with fewer values is a flag or a count, whose steps part no modes."""
MODE_GAIN = 0.2
"""The share of the mean feature's variance that a split must explain. Less is not worth halving
the rows of both fits."""
MODE_GAP = 1.0
"""The gap that parts two modes, over the way from its edges to their quartiles."""
DIRT_WEIGHT = 0.01
"""The correntropy weight below which a warm-up row is suspect. With 2 features: 6 deviations."""
DIRT_SHARE = 0.1
"""Suspect rows beyond this share of the warm-up are a way of running, and not dirt."""
DIRT_APART = 2.0
"""Dirt lies this many times as far out as any other row. What is nearer is the feature's tail."""
SENTINEL = 100.0
"""In a mostly constant feature, dirt lies this many times its value away, as -999 does from 1."""
DIRT_EPISODES = 2
"""Suspect rows that come in more separate runs than this are habitual bursts, and stay."""

# FEND-RCC

RIDGE = 0.02
"""Lambda, in squared deviations: noise that every feature is taken to have beyond what was seen."""
NOVEL_WEIGHT = 0.3
"""Beta, the weight of known faults. With more, the scatter is often not positive definite."""
CONVINCING_ROWS = 32
"""Known faulty rows that earn all of that weight. A few are weak evidence."""
WANDERING = 0.05
"""The share of a feature's variance between the window's quarters from which it wanders."""

# The bag and its calibration

MOST_SUPPORT = 128
"""Support vectors of a view. All views have room for as many, so that they can be stacked."""
FOLDS = 4
"""Parts of the window, each scored by a view fitted without it, to calibrate on unseen rows."""
FOLD_ROWS = 64
"""Consecutive rows that share a fold, since neighbours in time resemble each other."""

# The time view

TREND_WEIGHT = 0.2
"""A new record's weight in the moving average: about nine records make it up."""
TREND_REACH = 8.0
"""Deviations at which a value is clipped before it is averaged, so that a spike leaves no tail."""
LEAST_INNOVATION = 0.06
"""Deviations of noise assumed in the time view: a smooth feature may move faster than it has."""
AGREEMENT_KNEE = 3.0
"""The raw score beyond which the two views' mean is geometric: a large score needs both."""
PERSISTENCE_WEIGHT = 0.1
"""A new raw score's weight in the average of recent ones, which is added: faults last."""
MOST_PERSISTENCE = 5.0
"""The raw score at which that average clips its input, so that a spike leaves no alarms behind."""

# Drift

DRIFT_OVER_NOISE = 2.5
"""A drift moves a feature's median by this many deviations of single rows, given the rest..."""
DRIFT_OVER_WANDER = 10.0
"""...and this many of the reference's periods. One that has always wandered reaches about 5."""
DRIFT_OVER_UNSEEN = 1.5
"""...and this share of what the median feature has moved, as a relation may bend out there."""
DRIFT_RIDGE = 0.002
"""Squared deviations of noise assumed in the reference: small, so that tight relations count."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """The parts that the ablation benchmark turns off, and the sizes that it varies."""

    modes: bool = True
    ramps: bool = True
    clean_warmup: bool = True
    project: bool = True
    time_view: bool = True
    persistence: bool = True
    soft_tails: bool = True
    hold_back: bool = True
    calendar: bool = True
    width: float = 0.15
    """Of the correntropy kernel. Near 0 all rows weigh the same; past 0.25 all may lose weight."""
    wander_ridge: float = 48.0
    """Times the variance between the window's quarters: a wandering feature will wander further."""
    flat_ridge: float = 3.0
    """Squared deviations added for a feature that seldom leaves its centre."""
    members: int = 10
    draw: int = 128
    """Rows in one member's draw."""
    pool: int = 256
    """Rows that all members draw from."""
    nu: float = 0.2
    sharpness: float = 4.0
    """gamma times the median squared distance; at most the number of features."""
    heaviest_tail: float = 0.3
    """The largest shape of the Pareto tail that the calibration gives the scores."""
    margin: float = 0.2
    """The share added to the threshold of a wandering stream, whose window shows too little."""
