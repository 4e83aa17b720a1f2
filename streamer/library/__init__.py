"""The detector's parts as scikit-learn estimators, and the whole of it as a River detector."""

from streamer.library.bagging import BaggedOneClassSVM
from streamer.library.online import StreamDetector
from streamer.library.projections import FEND, FENDRCC

__all__ = ["FEND", "FENDRCC", "BaggedOneClassSVM", "StreamDetector"]
