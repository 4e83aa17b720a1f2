"""Small files with known faults, and `streamer replay` run on them."""

import csv
import json
import logging
from types import SimpleNamespace
from unittest import mock

import numpy as np
import structlog
from click.testing import CliRunner

from streamer.cli import main

FAULT = range(900, 940)


def sensor_rows(count=1200, names=("flow", "pressure", "heat"), faults=(FAULT,), seed=0, step=1):
    """Rows `step` seconds apart. In each fault, the second feature is 20 deviations too high."""
    values = np.random.default_rng(seed).normal(50, 1, (count, len(names)))
    labels = np.zeros(count, dtype=int)
    for fault in faults:
        values[fault, 1] += 20
        labels[fault] = 1
    times = (np.datetime64("2025-01-01T00:00:00") + step * np.arange(count)).astype(str)
    return [
        {"time": time, **dict(zip(names, row, strict=True)), "fault": label}
        for time, row, label in zip(times, values.round(4).tolist(), labels.tolist(), strict=True)
    ]


def interleave(streams):
    """One row of each key in turn, with the key in the field `site`."""
    return [
        {"site": key, **row}
        for rows in zip(*streams.values(), strict=True)
        for key, row in zip(streams, rows, strict=True)
    ]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def replay(path, *flags):
    """Run the command in this process. `summary` maps the names of its lines to their text."""
    with mock.patch.object(logging.root, "handlers", []):
        result = CliRunner().invoke(
            main, ["replay", str(path), *map(str, flags)], catch_exceptions=False
        )
    structlog.reset_defaults()
    lines = [line.partition("  ") for line in result.stderr.splitlines() if line[0] != "{"]
    return SimpleNamespace(
        code=result.exit_code,
        events=[json.loads(line) for line in result.stdout.splitlines()],
        stderr=result.stderr,
        summary={name: text.strip() for name, _, text in lines},
    )
