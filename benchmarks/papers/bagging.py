"""Kamm's experiments: which are run, how often, and their tables."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.papers import bagging_figures, kamm
from benchmarks.papers.bags import BAGS, METHODS, POOLED, SINGLE, decide, measure
from benchmarks.papers.output import save, table
from streamer.model.arrays import Floats

Make = Callable[[np.random.Generator], kamm.Trial]


def run(tabular: Path, repeats: int, figures: Path) -> None:
    firsts, measures = {}, {}
    for name, (make, count) in _experiments(tabular, repeats).items():
        trials = [make(np.random.default_rng(seed)) for seed in range(count)]
        runs = [(trial, decide(trial, trial.test, seed)) for seed, trial in enumerate(trials)]
        firsts[name] = runs[0]
        measures[name] = {
            method: np.array([measure(fits[method], trial.novel) for trial, fits in runs])
            for method in METHODS
        }
    _print(measures)
    shapes = bagging_figures.boundaries(firsts["square-noise"][0], firsts["sine-noise"][0])
    curves = {name: firsts[name] for name in ("USPS", "USPS, our gamma", "breast cancer")}
    save(shapes, figures / "shapes.png")
    save(bagging_figures.curves(curves), figures / "roc.png")
    save(bagging_figures.members(measures), figures / "members.png")


def _experiments(tabular: Path, repeats: int) -> dict[str, tuple[Make, int]]:
    few = -(-repeats // 5)  # A member costs many times more on USPS than on the other sets.
    return {
        "square-noise": (kamm.square_noise, repeats),
        "sine-noise": (kamm.sine_noise, repeats),
        "USPS": (lambda _: kamm.usps(tabular, 0.5), 1),
        "USPS, our gamma": (lambda _: kamm.usps(tabular, "median"), 1),
        "breast cancer": (lambda _: kamm.breast_cancer(tabular), repeats),
        "contaminated USPS": (lambda r: kamm.usps_contaminated(tabular, 0.5, r), few),
        "contaminated USPS, our gamma": (
            lambda r: kamm.usps_contaminated(tabular, "median", r),
            few,
        ),
        "contaminated breast cancer": (
            lambda r: kamm.breast_cancer_contaminated(tabular, r),
            repeats,
        ),
    }


def _print(measures: dict[str, dict[str, Floats]]) -> None:
    table(
        "AUROC",
        ["", *METHODS],
        (
            [name, *(f"{runs[method][:, 0].mean():.4f}" for method in METHODS)]
            for name, runs in measures.items()
        ),
    )
    shown = [SINGLE, BAGS[0], BAGS[-1], POOLED]
    table(
        "Per cent rejected: outliers / normal rows",
        ["", *shown],
        (
            [name, *("{:.1f} / {:.1f}".format(*100 * runs[m][:, 1:].mean(axis=0)) for m in shown)]
            for name, runs in measures.items()
        ),
    )
