"""The projections under comparison, and how well a bag detects novelty behind each."""

from collections.abc import Callable

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

from benchmarks.papers.output import BLUE, GREEN, GREY, ORANGE, RED
from streamer import FEND, FENDRCC, BaggedOneClassSVM
from streamer.model.arrays import Floats, Mask
from streamer.model.fend import fend

Projection = Callable[[Floats, Mask, int], Floats]
"""From training rows, which of them are marked novel, and k, to (k, d) components."""

OURS = "FEND-RCC"


def reversed_fend(X: Floats, novel: Mask, k: int) -> Floats:
    """The top eigenvectors of O_T / N_O - S_T / N_T: FEND with the sign that shows novelty."""
    X = X - X[~novel].mean(axis=0)
    return fend(X[novel] / np.sqrt(novel.sum()), X[~novel] / np.sqrt((~novel).sum()), k).T


PROJECTIONS: dict[str, Projection] = {
    "PCA": lambda X, novel, k: PCA(k, svd_solver="full").fit(X[~novel]).components_,
    "FEND": lambda X, novel, k: FEND(k).fit(X, novel).components_,
    "FEND reversed": reversed_fend,
    OURS: lambda X, novel, k: FENDRCC(k).fit(X, novel).components_,
}
COLOURS = {"none": GREY, "PCA": BLUE, "FEND": ORANGE, "FEND reversed": GREEN, OURS: RED}


def auroc(components: Floats, normal: Floats, test: Floats, novel: Mask, seed: int) -> float:
    """Of the default bag, fitted on the projected `normal` rows."""
    bag = BaggedOneClassSVM(random_state=seed).fit(normal @ components.T)
    return float(roc_auc_score(novel, -bag.score_samples(test @ components.T)))
