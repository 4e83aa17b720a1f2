"""How many novelties other values of `incidents.min_score` would have told of."""

import math

from streamer.engine import Output

THRESHOLDS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0)


class Thresholds:
    """The setting only filters what is told, so each novelty's peak decides."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(THRESHOLDS, 0)

    def add(self, output: Output) -> None:
        for before, after in output.peaks:
            for threshold in THRESHOLDS:
                self.counts[threshold] += before <= threshold < after < math.inf
