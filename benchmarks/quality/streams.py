"""A stream of readings, and the labelled ones of a data folder as its index.csv lists them."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.csv

from streamer.settings.detection import DetectorSettings


@dataclass(frozen=True)
class Series:
    family: str
    name: str
    """The file, or the simulated unit."""
    features: list[str]
    values: np.ndarray
    """(n, features), NaN where there is no reading."""
    times: np.ndarray
    """(n,) epoch seconds, or all NaN."""
    labels: np.ndarray
    """(n,) whether each row is anomalous. No detector sees them."""
    warmup: int = DetectorSettings().warmup
    timezone: str = "UTC"

    def __len__(self) -> int:
        return len(self.values)


def read(folder: Path, file: str, family: str, warmup: int) -> Series:
    table = pyarrow.csv.read_csv(folder / file)
    names = [name for name in table.column_names if name not in ("time", "label")]
    values = np.column_stack([table[name].to_numpy() for name in names]).astype(float)
    times = np.full(len(values), np.nan)
    if "time" in table.column_names:
        times = (table["time"].to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return Series(family, file, names, values, times, table["label"].to_numpy() > 0, warmup)


def read_all(folder: Path) -> list[Series]:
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


def stretches(mask: np.ndarray) -> np.ndarray:
    """(first row, end row) of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
