"""The data and parameters of Kamm's experiments (Bagging for One-Class Learning, section 4)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from streamer.model.arrays import Floats, Mask

Gamma = float | Literal["median"]

ROC_NU = 0.1
"""The paper gives no nu for its ROC curves."""
_ZEROS, _BENIGN = 644, 200


@dataclass(frozen=True)
class Trial:
    train: Floats
    test: Floats
    novel: Mask
    """Which test rows are outliers."""
    gamma: Gamma
    nu: float


def square_noise(random: np.random.Generator) -> Trial:
    """Four strips of 2.2 by 0.2, laid end to side as a frame in the middle of the noise."""

    def frame(count: int) -> Floats:
        along, across = random.uniform([-1.2, 1.0], [1.0, 1.2], (count, 2)).T
        points = (along + 1j * across) * 1j ** np.arange(count) + (1.5 + 1.5j)
        return np.column_stack([points.real, points.imag])

    train = np.vstack([frame(400), random.uniform(0, 3, (50, 2))])
    return _trial(train, frame(400), random.uniform(0, 3, (400, 2)), 3.815, 50 / 450)


def sine_noise(random: np.random.Generator) -> Trial:
    def wave(count: int) -> Floats:
        x = random.uniform(0, 2 * np.pi, count)
        return np.column_stack([x, 0.8 * np.sin(2 * x)])

    def noise(count: int) -> Floats:
        return random.uniform([0, -1.5], [2 * np.pi, 1.5], (count, 2))

    return _trial(np.vstack([wave(500), noise(200)]), wave(400), noise(400), 2.09, 200 / 700)


def usps(tabular: Path, gamma: Gamma) -> Trial:
    """The first 644 zeros of the training part, against the whole test part."""
    X, digit, is_training = _usps(tabular)
    train, test = X[is_training & (digit == 0)][:_ZEROS], ~is_training
    return Trial(train, X[test], digit[test] != 0, gamma, ROC_NU)


def usps_contaminated(tabular: Path, gamma: Gamma, random: np.random.Generator) -> Trial:
    X, digit, is_training = _usps(tabular)
    others = random.choice(X[is_training & (digit != 0)], 64)
    return _contaminated(X[is_training & (digit == 0)][:_ZEROS], others, gamma)


def breast_cancer(tabular: Path) -> Trial:
    """All ten columns, as in the paper, though the first is a sample id."""
    benign, malignant = _breast_cancer(tabular)
    return _trial(benign[:_BENIGN], benign[_BENIGN:], malignant, 0.5, ROC_NU)


def breast_cancer_contaminated(tabular: Path, random: np.random.Generator) -> Trial:
    benign, malignant = _breast_cancer(tabular)
    return _contaminated(benign[:_BENIGN], random.choice(malignant, 50, replace=False), 0.5)


def _contaminated(normal: Floats, outliers: Floats, gamma: Gamma) -> Trial:
    """The task is to find the outliers among the training rows, with nu set to their share."""
    train = np.vstack([normal, outliers])
    return _trial(train, normal, outliers, gamma, len(outliers) / len(train))


def _trial(train: Floats, normal: Floats, outliers: Floats, gamma: Gamma, nu: float) -> Trial:
    test = np.vstack([normal, outliers])
    return Trial(train, test, np.arange(len(test)) >= len(normal), gamma, nu)


def _usps(tabular: Path) -> tuple[Floats, Floats, Mask]:
    with np.load(tabular / "usps.npz") as data:
        return data["X"].astype(float), data["digit"], np.arange(len(data["y"])) < 7291


def _breast_cancer(tabular: Path) -> tuple[Floats, Floats]:
    with np.load(tabular / "breastcancer_libsvm.npz") as data:
        X, y = data["X"].astype(float), data["y"]
    return X[y == 0], X[y == 1]
