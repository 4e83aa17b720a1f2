"""How many incidents other values of `incidents.min_score` would have told of."""

from streamer.engine import Output

THRESHOLDS = (1.0, 1.1, 1.25, 1.5, 2.0, 3.0, 5.0, 10.0)


class Thresholds:
    """The setting only filters what is told, so each incident's peak decides."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(THRESHOLDS, 0)

    def add(self, output: Output) -> None:
        for before, after in output.peaks:
            for threshold in THRESHOLDS:
                self.counts[threshold] += before <= threshold < after
