"""The pictures of the bagging experiments."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.metrics import roc_curve

from benchmarks.papers.bags import BAGS, POOLED, SINGLE, SIZES, Decisions, decide
from benchmarks.papers.kamm import Trial
from benchmarks.papers.output import BLUE, GREEN, GREY, PURPLE, RED
from streamer.model.arrays import Floats

DRAWN = {SINGLE: (BLUE, "-"), BAGS[0]: (RED, "-"), BAGS[-1]: ("black", ":"), POOLED: (GREEN, "--")}


def boundaries(square: Trial, sine: Trial) -> Figure:
    figure = Figure((8.6, 5.9))
    grid = figure.subplots(2, 2, width_ratios=[1, 1.85])
    for column, (name, trial) in enumerate([("Square-noise", square), ("Sine-noise", sine)]):
        train = trial.train
        low, high = train.min(axis=0) - 0.15, train.max(axis=0) + 0.15
        x, y = np.meshgrid(*(np.arange(a, b, 0.04) for a, b in zip(low, high, strict=True)))
        decisions = decide(trial, np.column_stack([x.ravel(), y.ravel()]), 0)
        target = round(len(train) * (1 - trial.nu))
        panels = {"the paper's bag": [SINGLE, BAGS[0]], "other bags": [BAGS[-1], POOLED]}
        for axes, (title, methods) in zip(grid[:, column], panels.items(), strict=True):
            axes.scatter(*train[:target].T, s=3, color=GREY, linewidths=0)
            axes.scatter(*train[target:].T, s=12, color=PURPLE, marker="x", linewidths=0.8)
            for method in methods:
                colour, line = DRAWN[method]
                values = decisions[method][0].reshape(x.shape)
                axes.contour(x, y, values, [0], colors=colour, linestyles=line, linewidths=1.2)
            axes.set(title=f"{name}: {title}", aspect="equal")
    marks = [
        Line2D([], [], color=GREY, marker=".", linestyle="", label="target"),
        Line2D([], [], color=PURPLE, marker="x", linestyle="", label="noise"),
    ]
    figure.legend(handles=[*marks, *_lines()], loc="outside lower center", ncols=6)
    return figure


def curves(results: dict[str, tuple[Trial, Decisions]]) -> Figure:
    figure = Figure((9, 3.3))
    panels = figure.subplots(1, len(results), sharey=True)
    for axes, (name, (trial, decisions)) in zip(panels, results.items(), strict=True):
        for method, (colour, line) in DRAWN.items():
            false, true, _ = roc_curve(trial.novel, -decisions[method][0])
            axes.plot(false, true, color=colour, linestyle=line, linewidth=1.2)
        axes.set(title=name, xlabel="normal rows rejected", xlim=(0, 0.2), ylim=(0.7, 1.005))
        axes.set_xticks([0, 0.05, 0.1, 0.15, 0.2])
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("outliers rejected")
    figure.legend(handles=_lines(), loc="outside lower center", ncols=4)
    return figure


def members(measures: dict[str, dict[str, Floats]]) -> Figure:
    figure = Figure((9, 4.2))
    grid = figure.subplots(2, 4, sharex=True, sharey=True)
    for axes, (name, runs) in zip(grid.flat, measures.items(), strict=True):
        gains = np.array([runs[bag][:, 0] - runs[SINGLE][:, 0] for bag in BAGS])
        axes.axhline(0, color=BLUE, linewidth=1, label="one SVM")
        axes.fill_between(
            SIZES, gains.min(1), gains.max(1), color=PURPLE, alpha=0.25, lw=0, label="range of runs"
        )
        axes.plot(SIZES, gains.mean(axis=1), "o-", color=RED, markersize=3, label="bag, mean")
        axes.set_title(textwrap.fill(name, 20), fontsize=9)
        axes.set_xscale("log")
        axes.set_xticks(SIZES, [str(size) for size in SIZES])
        axes.minorticks_off()
        axes.grid(axis="y", alpha=0.25)
    for axes in grid[-1]:
        axes.set_xlabel("members")
    figure.supylabel("AUROC gained over one SVM", fontsize=9)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _lines() -> list[Line2D]:
    return [
        Line2D([], [], color=c, linestyle=line, label=name) for name, (c, line) in DRAWN.items()
    ]
