"""Synthetic sets in the plane, where the direction that shows novelty is known.

Our copy of Xing and Ren ends before it describes their two sets, so these are ours. Novel rows lie
on both sides of the normal ones and share their mean: the case that FEND was made for.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.papers.output import GREY, PURPLE, save, table
from benchmarks.papers.projections import COLOURS, PROJECTIONS, auroc
from streamer.model.arrays import Floats, Mask

_TURN = np.radians(30)
AXES = np.array([[np.cos(_TURN), np.sin(_TURN)], [-np.sin(_TURN), np.cos(_TURN)]])
DEVIATIONS = (2.0, 0.4)
NORMAL, NOVEL = 300, 20


@dataclass(frozen=True)
class Planted:
    axis: int
    """Novel rows are pushed four deviations along this one of AXES."""
    gross: int = 0
    """Training rows that are marked normal, but scattered far and wide."""

    def rows(self, random: np.random.Generator, novel_count: int) -> tuple[Floats, Mask]:
        X = random.normal(0, DEVIATIONS, (NORMAL + novel_count, 2))
        X[NORMAL:, self.axis] += random.choice([-4, 4], novel_count) * DEVIATIONS[self.axis]
        return X @ AXES, np.arange(len(X)) >= NORMAL

    def training(self, random: np.random.Generator) -> tuple[Floats, Mask]:
        X, novel = self.rows(random, NOVEL)
        X[: self.gross] = random.uniform(-15, 15, (self.gross, 2))
        return X, novel


SETS = {
    "across": Planted(1),
    "along": Planted(0),
    "across, 10% gross outliers": Planted(1, NORMAL // 10),
    "along, 10% gross outliers": Planted(0, NORMAL // 10),
}


def run(repeats: int, figures: Path) -> None:
    rows = []
    for name, planted in SETS.items():
        runs = [_measure(planted, seed) for seed in range(2 * repeats)]
        rows.append([name, *(f"{angle:.0f}° / {area:.2f}" for angle, area in np.mean(runs, 0))])
    table("One component: angle to the planted direction / AUROC", ["", *PROJECTIONS], rows)
    save(_directions(), figures / "planted.png")


def _measure(planted: Planted, seed: int) -> list[tuple[float, float]]:
    random = np.random.default_rng(seed)
    X, novel = planted.training(random)
    test, truth = planted.rows(random, NORMAL)
    measures = []
    for project in PROJECTIONS.values():
        components = project(X, novel, 1)
        lengths = abs(AXES @ components[0])
        angle = np.degrees(np.arctan2(lengths[1 - planted.axis], lengths[planted.axis]))
        measures.append((float(angle), auroc(components, X[~novel], test, truth, seed)))
    return measures


def _directions() -> Figure:
    figure = Figure((9, 2.9))
    panels = figure.subplots(1, len(SETS))
    for axes, (name, planted) in zip(panels, SETS.items(), strict=True):
        X, novel = planted.training(np.random.default_rng(0))
        axes.scatter(*X[~novel].T, s=5, color=GREY, linewidths=0, label="marked normal")
        axes.scatter(*X[novel].T, s=14, color=PURPLE, marker="x", linewidths=1, label="novel")
        band = {"color": "#c8c8c8", "linewidth": 6, "zorder": 0}
        axes.axline((0, 0), tuple(AXES[planted.axis]), label="planted", **band)
        for method, project in PROJECTIONS.items():
            dashes = "--" if method in ("FEND", "FEND-RCC") else "-"
            style = {"color": COLOURS[method], "linewidth": 1.3, "linestyle": dashes}
            axes.axline((0, 0), tuple(project(X, novel, 1)[0]), label=method, **style)
        reach = 1.05 * abs(X).max()
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        axes.set_title(name.replace(", ", ",\n"))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure
