"""The labelled streams of a data folder, as its index.csv lists them."""

import csv
import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Labelled:
    family: str
    file: str
    warmup: int
    names: list[str]
    values: np.ndarray
    labels: np.ndarray


def read(folder: Path, file: str, family: str, warmup: int) -> Labelled:
    with gzip.open(folder / file, "rt") as text:
        header = text.readline().strip().split(",")
        table = np.loadtxt(text, delimiter=",")
    label = header.index("label")
    names = [name for name in header if name != "label"]
    return Labelled(family, file, warmup, names, np.delete(table, label, 1), table[:, label] > 0)


def read_all(folder: Path) -> list[Labelled]:
    with open(folder / "index.csv") as index:
        rows = list(csv.DictReader(index))
    return [read(folder, row["file"], row["family"], int(row["warmup"])) for row in rows]


def causes(folder: Path) -> list[tuple[str, range, set[str]]]:
    """For each server incident: its file, its rows, and the features that its authors blamed."""
    with open(folder / "causes.csv") as text:
        return [
            (r["file"], range(int(r["first_row"]), int(r["end_row"])), set(r["features"].split()))
            for r in csv.DictReader(text)
        ]
