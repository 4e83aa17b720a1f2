"""River's Page-Hinkley test on the mean score of admitted rows, to ask for an early refit."""

from river.drift import PageHinkley

_MEMORY = 256
_SLACK, _THRESHOLD = 0.03, 0.3
"""In calibrated scores: the rise of a mean that is ignored, and the sum of rises that counts."""


class Drift:
    """Its state is the list of means seen, which is plain data, so it can be stored and rebuilt."""

    def __init__(self, means: list[float]) -> None:
        self._means = means
        self._test: PageHinkley | None = None

    def detects(self, mean: float) -> bool:
        if len(self._means) >= _MEMORY:
            self.reset()
        if self._test is None:
            self._test = PageHinkley(3, delta=_SLACK, threshold=_THRESHOLD, mode="up")
            for earlier in self._means:
                self._test.update(earlier)
        self._means.append(mean)
        self._test.update(mean)
        return bool(self._test.drift_detected)

    def reset(self) -> None:
        self._means.clear()
        self._test = None
