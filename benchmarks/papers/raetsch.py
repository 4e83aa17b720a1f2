"""FEND-RCC against FEND and PCA on Rätsch's 13 benchmark sets, clean and with wrong labels."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import wilcoxon
from sklearn.preprocessing import StandardScaler

from benchmarks.papers.output import save, table
from benchmarks.papers.projections import COLOURS, OURS, PROJECTIONS, auroc
from streamer.model.arrays import Floats, Ints

MOST_NORMAL, KNOWN_NOVEL = 1000, 20
NOISES = {"clean": 0.0, "10% wrong labels": 0.1}
KEPT = ("two components", "half the components", "all components")
METHODS = ("none", *PROJECTIONS)


def run(tabular: Path, repeats: int, figures: Path) -> None:
    paths = sorted(tabular.glob("raetsch_*.npz"))
    names = [path.stem.removeprefix("raetsch_").removesuffix("_standin") for path in paths]
    areas = np.empty((len(NOISES), len(paths), len(KEPT), len(METHODS)))
    for index, path in enumerate(paths):
        with np.load(path) as data:
            X, y = data["X"].astype(float), data["y"]
        for level, noise in enumerate(NOISES.values()):
            areas[level, index] = np.mean([_trial(X, y, noise, s) for s in range(repeats)], axis=0)
    table(
        f"Mean AUROC over {len(paths)} sets (sets on which {OURS} is ahead; Wilcoxon p)",
        ["", *METHODS],
        (
            [f"{kept}, {noise}", *_summary(areas[level, :, size])]
            for size, kept in enumerate(KEPT)
            for level, noise in enumerate(NOISES)
        ),
    )
    table(
        f"AUROC with {KEPT[0]}: {' / '.join(NOISES)}",
        ["", *METHODS],
        (
            [name, *("{:.2f} / {:.2f}".format(*pair) for pair in areas[:, index, 0].T)]
            for index, name in enumerate(names)
        ),
    )
    save(_dots(names, areas[:, :, 0]), figures / "raetsch.png")


def _split(y: Ints, noise: float, seed: int) -> tuple[Ints, Ints, Ints]:
    """Rows marked normal, rows marked novel and test rows. The noise leaves the test rows alone."""
    random = np.random.default_rng(seed)
    normal, novel = (random.permutation(np.flatnonzero(y == label)) for label in (0, 1))
    count = min(len(normal) // 2, MOST_NORMAL)
    spare = KNOWN_NOVEL + round(max(NOISES.values()) * count)
    wrong_normal, wrong_novel = round(noise * count), round(noise * KNOWN_NOVEL)
    return (
        np.concatenate([normal[wrong_normal:count], novel[KNOWN_NOVEL:][:wrong_normal]]),
        np.concatenate([novel[wrong_novel:KNOWN_NOVEL], normal[:wrong_novel]]),
        np.concatenate([normal[count:][:1000], novel[spare:][:1000]]),
    )


def _trial(X: Floats, y: Ints, noise: float, seed: int) -> Floats:
    """AUROC by components kept and by method."""
    normal, novel, test = _split(y, noise, seed)
    X = StandardScaler().fit(X[normal]).transform(X)
    train, marks = (
        X[np.concatenate([normal, novel])],
        np.repeat([False, True], [len(normal), len(novel)]),
    )
    d = X.shape[1]

    def area(components: Floats) -> float:
        return auroc(components, X[normal], X[test], y[test] == 1, seed)

    none = area(np.eye(d))
    nested = [project(train, marks, d) for project in PROJECTIONS.values()]
    areas = [[none, *(area(each[:k]) for each in nested)] for k in (min(2, d - 1), -(-d // 2))]
    # With every component kept, all but FEND-RCC are rotations, which the bag cannot see.
    return np.array([*areas, [*[none] * len(nested), area(nested[-1])]])


def _summary(areas: Floats) -> list[str]:
    """Cells for one setting's (sets, methods), in which ours is the last."""
    *others, ours = areas.T
    cells = [
        f"{other.mean():.3f} ({np.sum(ours > other)}; {wilcoxon(ours, other).pvalue:.3f})"
        for other in others
    ]
    return [*cells, f"{ours.mean():.3f}"]


def _dots(names: list[str], areas: Floats) -> Figure:
    figure = Figure((9, 4.6))
    panels = figure.subplots(1, len(NOISES), sharex=True, sharey=True)
    order = np.argsort(areas[0, :, -1])
    labels = ["mean", *(names[index].replace("_", " ") for index in order)]
    for axes, noise, each in zip(panels, NOISES, areas, strict=True):
        shown = np.vstack([each.mean(axis=0), each[order]])
        for method, marker, values in zip(METHODS, "|sxDo", shown.T, strict=True):
            label, size = ("no projection", 130) if method == "none" else (method, 24)
            axes.scatter(values, labels, size, COLOURS[method], marker=marker, label=label)
        axes.axhline(0.5, color="black", linewidth=0.6)
        axes.set(title=f"{KEPT[0].capitalize()}, {noise}", xlabel="AUROC", axisbelow=True)
        axes.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
