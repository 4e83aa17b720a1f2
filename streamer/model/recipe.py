"""The detector's constants. They are not settings: only the ablation benchmark varies them."""

from dataclasses import dataclass

from streamer.model.arrays import Floats


@dataclass(frozen=True, slots=True)
class Recipe:
    soft_tails: bool = True
    """Whether heavy-tailed features are compressed harder, where there is no time view."""
    project: bool = True
    width: float = 0.2
    """Of the correntropy kernel; near 0, all rows weigh the same, and past 0.25 all may lose
    their weight."""
    wander_room: float = 48.0
    flat_room: float = 3.0
    members: int = 10
    draw: int = 128
    """Rows in one member's draw."""
    pool: int = 128
    """Rows that all members draw from, and so the most support vectors."""
    nu: float = 0.2
    sharpness: float = 4.0
    """gamma times the median squared distance; at most the number of features."""
    time_view: bool = True
    persistence: float = 1.0
    """The weight of the recent scores' average in a score."""
    heaviest_tail: float = 0.4
    """The largest shape that the calibration gives the scores' Pareto tail."""
    margin: float = 0.2
    """Added to the threshold of a wandering stream, whose window shows less than its future."""
    stuck: bool = True
    hold_back: bool = True
    """Whether anomalous rows and departures are kept out of the window."""


@dataclass(frozen=True, slots=True)
class Spec:
    """All that a fit needs to know beside its rows."""

    min_deviations: Floats
    """(d,) in the user's units."""
    logs: list[int]
    categories: list[int]
    false_alarm_rate: float
    n_components: int | None = None
    recipe: Recipe = Recipe()
