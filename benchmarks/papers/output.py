"""Tables and figures, in one style."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

# Okabe and Ito's palette, which stays distinct to colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, GREY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#999999",
)

matplotlib.rcParams.update(
    {
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }
)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"{title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")
    print(flush=True)


def save(figure: Figure, path: Path) -> None:
    """As a PNG with a palette, a third of the usual size."""
    drawn = io.BytesIO()
    figure.savefig(drawn, dpi=110)
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )
