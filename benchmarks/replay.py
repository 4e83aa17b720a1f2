"""`streamer replay` as a whole process, beside River's HalfSpaceTrees on rows in memory.

    python -m benchmarks.replay [fleet] [large] [--rows 600000] [--features 32] [--rounds 5]

`fleet` is 30 simulated compressors for six weeks, at five minutes. `large` is one key whose
timestamps are 1 ms apart. The replay pays for its start-up, the CSV and refits, in all its
processes. HalfSpaceTrees gets ready-made dicts, and scores and then learns each. A shared machine
changes speed, so the two take turns and each has its median. Peak memory is the largest resident
size of one process.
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
from typing import NamedTuple

import numpy as np

from benchmarks.markdown import print_table
from benchmarks.quality import plant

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


def write_fleet(path: Path, machines: int, days: int) -> int:
    """Compressors of as many of the plant's seeds as it takes. Returns the rows."""
    every = (unit.series for seed in itertools.count() for unit in plant.simulate(seed, 5, days))
    units = list(itertools.islice((one for one in every if one.family == "compressor"), machines))
    rows = sorted(
        (when, f"unit-{number}", *values)
        for number, unit in enumerate(units)
        for when, values in zip(unit.times.tolist(), unit.values.round(4).tolist(), strict=True)
        if not np.isnan(values).any()
    )
    with path.open("w", newline="") as file:
        header = ["time", "unit", *(f"x{name}" for name in units[0].features)]
        csv.writer(file).writerows([header, *rows])
    return len(rows)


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


def peer_cost(path: Path) -> float:
    """CPU seconds a row of HalfSpaceTrees, one for each key, behind the scaler that it needs."""
    from river import anomaly, preprocessing

    with path.open() as file:
        lines = list(itertools.islice(csv.DictReader(file), PEER_ROWS))
    keys = [line.get("unit") for line in lines]
    rows = [{name: float(x) for name, x in line.items() if name[0] == "x"} for line in lines]
    models = {key: preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0) for key in {*keys}}
    for key, row in dict(zip(keys, rows, strict=True)).items():
        models[key].learn_one(row)  # It builds its trees, which a longer run would hardly notice.
    started = time.process_time()
    for key, row in zip(keys, rows, strict=True):
        models[key].score_one(row)
        models[key].learn_one(row)
    return (time.process_time() - started) / len(rows)


def table(path: Path, rows: int, variants: dict[str, list[str]], rounds: int):
    peers, runs = [], {name: [] for name in variants}
    # A child's peak memory starts at its parent's, so River is loaded in a process of its own.
    with ProcessPoolExecutor(1) as elsewhere:
        for _ in range(rounds):
            peers.append(elsewhere.submit(peer_cost, path).result())
            for name, flags in variants.items():
                runs[name].append(replay(path, flags))
    peer = float(np.median(peers))
    yield [f"{rows:,} rows", "CPU µs a row", "of the first", "wall µs a row", "of it", "peak MB"]
    yield ["MinMaxScaler and HalfSpaceTrees", f"{1e6 * peer:.1f}", "1.00", "", "", ""]
    for name, costs in runs.items():
        cpu, wall, megabytes = np.median(costs, axis=0) / [rows, rows, 1]
        cells = (cell for one in (cpu, wall) for cell in (f"{1e6 * one:.1f}", f"{one / peer:.2f}"))
        yield [name, *cells, f"{megabytes:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", default=["fleet", "large"])
    parser.add_argument("--days", type=int, default=plant.DAYS)
    parser.add_argument("--rows", type=int, default=600_000)
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        if "fleet" in options.files:
            with ProcessPoolExecutor(1) as elsewhere:
                rows = elsewhere.submit(write_fleet, path, 30, options.days).result()
            print_table(table(path, rows, {"replay": ["--key", "unit"]}, options.rounds))
        if "large" in options.files:
            write_csv(path, options.rows, options.features)
            outputs = ["--label", "fault", "--scores", "scores.csv", "--report", "report.html"]
            variants = {
                "replay": ["--ignore", "fault"],
                "with labels, scores and a report": outputs,
            }
            print_table(table(path, options.rows, variants, options.rounds))


if __name__ == "__main__":
    main()
