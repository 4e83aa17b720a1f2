"""`streamer replay` as a whole process, beside River's HalfSpaceTrees on rows in memory.

    python -m benchmarks.replay [--rows 600000] [--features 32] [--rounds 5]

The replay pays for its start-up, the CSV, timestamps 1 ms apart and refits. HalfSpaceTrees gets
ready-made dicts, and scores and then learns each. Rates are rows per second of CPU time.
A shared machine changes speed, so the two take turns of similar length and each has its median.
Peak memory is the process's largest resident size, at the full file and at a sixth of it.
"""

import argparse
import csv
import itertools
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np

from benchmarks.markdown import print_table

BLOCK = 10_000
PEER_ROWS = 100_000


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float


def write_csv(path: Path, rows: int, features: int) -> None:
    """Correlated sensors, with a labelled fault of 50 rows in every block of 10,000."""
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(features // 4 + 1, features))
    line = "%sZ," + "%.4f," * features + "%d\n"
    with path.open("w") as file:
        file.write(",".join(["time", *(f"x{i}" for i in range(features)), "fault"]) + "\n")
        for start in range(0, rows, BLOCK):
            row = np.arange(start, min(rows, start + BLOCK))
            values = rng.normal(size=(len(row), len(mixing))) @ mixing
            values += rng.normal(0, 0.3, values.shape)
            fault = row % BLOCK // 50 == 100
            values[fault, rng.integers(features)] += 8
            times = (np.datetime64("2025-01-01", "ms") + row).astype(str)
            for when, numbers, label in zip(times, values.tolist(), fault.tolist(), strict=True):
                file.write(line % (when, *numbers, label))


def replay(path: Path, flags: list[str]) -> Cost:
    command = [sys.executable, "-m", "streamer", "replay", path.name, "--time", "time", *flags]
    started = time.perf_counter()
    with subprocess.Popen(
        command, cwd=path.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(said)
    unit = 1 if sys.platform == "darwin" else 1024
    wall = time.perf_counter() - started
    return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * unit / 1e6)


def peer_rates(path: Path) -> tuple[float, float]:
    """HalfSpaceTrees behind the scaler that it needs, and alone on rows already scaled."""
    from river import anomaly, preprocessing

    with path.open() as file:
        rows = [
            {name: float(value) for name, value in row.items() if name.startswith("x")}
            for row in itertools.islice(csv.DictReader(file), PEER_ROWS)
        ]

    def rate(model, rows):
        started = time.process_time()
        for row in rows:
            model.score_one(row)
            model.learn_one(row)
        return len(rows) / (time.process_time() - started)

    scaler = preprocessing.MinMaxScaler()
    with_scaler = rate(scaler | anomaly.HalfSpaceTrees(seed=0), rows)
    return with_scaler, rate(anomaly.HalfSpaceTrees(seed=0), [*map(scaler.transform_one, rows)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    sizes = (options.rows // 6, options.rows)
    variants = {
        "events only": ["--ignore", "fault"],
        "all outputs": ["--label", "fault", "--scores", "scores.csv", "--report", "report.html"],
    }
    # A child's peak memory starts at its parent's, so River is loaded in a process of its own.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as elsewhere:
        short, long = paths = [Path(folder, f"{size}.csv") for size in sizes]
        for path, size in zip(paths, sizes, strict=True):
            write_csv(path, size, options.features)
        peers, runs = [], {name: [] for name in variants}
        for _ in range(options.rounds):
            peers.append(elsewhere.submit(peer_rates, long).result())
            for name, flags in variants.items():
                runs[name].append(replay(long, flags))
        costs = {
            name: (replay(short, flags), median_low(runs[name])) for name, flags in variants.items()
        }
    with_scaler, alone = np.median(peers, axis=0)

    ratios = ["times scaler + trees", "times the trees"]
    rows = [["", "rows/s", *ratios, "CPU s", "wall s", *(f"MB at {size:,}" for size in sizes)]]
    for name, rate in (("scaler + HalfSpaceTrees", with_scaler), ("HalfSpaceTrees alone", alone)):
        rows.append([name, f"{rate:,.0f}", *[""] * 6])
    for name, (small, full) in costs.items():
        rate = options.rows / full.cpu
        figures = (rate / with_scaler, rate / alone, full.cpu, full.wall)
        memory = (f"{cost.megabytes:.0f}" for cost in (small, full))
        rows.append([f"replay, {name}", f"{rate:,.0f}", *(f"{x:.1f}" for x in figures), *memory])
    print_table(rows)


if __name__ == "__main__":
    main()
