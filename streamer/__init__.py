"""Novelty detection on Kafka streams, with FEND-RCC and a bagged one-class SVM."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamer.library import FEND, FENDRCC, BaggedOneClassSVM, StreamDetector

__all__ = ["FEND", "FENDRCC", "BaggedOneClassSVM", "StreamDetector"]


def __getattr__(name: str) -> object:
    """The estimators load on first use, so that the command starts without numerical libraries."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("streamer.library"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
