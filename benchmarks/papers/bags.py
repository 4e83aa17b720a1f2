"""The detectors under comparison: one SVM, bags of 10 to 200 members, and the pooled bag."""

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.svm import OneClassSVM

from benchmarks.papers.kamm import Trial
from streamer import BaggedOneClassSVM
from streamer.library.members import Members
from streamer.model.arrays import Floats, Mask

SIZES = (10, 20, 50, 100, 200)
SINGLE, POOLED = "one SVM", "pooled"
BAGS = [f"{size} members" for size in SIZES]
METHODS = [SINGLE, *BAGS, POOLED]

Decisions = dict[str, list[Floats]]
"""For each method, the decision values of one or more independent fits; negative is rejected."""


def decide(trial: Trial, rows: Floats, seed: int) -> Decisions:
    """The smaller bags are disjoint parts of the largest, so that each member is fitted once."""
    train, nu = trial.train, trial.nu
    pooled = [
        BaggedOneClassSVM(nu=nu, gamma=trial.gamma, false_alarm_rate=nu, random_state=state)
        for state in range(5 * seed, 5 * seed + 5)
    ]
    decisions = {POOLED: [bag.fit(train).decision_function(rows) for bag in pooled]}
    gamma = pooled[0].gamma_
    decisions[SINGLE] = [OneClassSVM(nu=nu, gamma=gamma).fit(train).decision_function(rows)]
    draws = np.random.default_rng(seed).integers(len(train), size=(SIZES[-1], len(train)))
    members = Members.fit(train, draws, nu, gamma).decisions(rows).T
    for name, size in zip(BAGS, SIZES, strict=True):
        decisions[name] = list(np.median(members.reshape(-1, size, len(rows)), axis=1))
    return decisions


def measure(fits: list[Floats], novel: Mask) -> Floats:
    """AUROC, and the shares of outliers and of normal rows rejected, averaged over the fits."""
    each = [
        (roc_auc_score(novel, -values), np.mean(values[novel] < 0), np.mean(values[~novel] < 0))
        for values in fits
    ]
    return np.asarray(np.mean(each, axis=0))
