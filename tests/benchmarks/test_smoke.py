"""Each benchmark runs to its end at a tiny size, and gives figures. Their values are not judged."""

import gzip
import os
import re
import sys

import numpy as np
import pandas as pd
import pytest

if not os.environ.get("CI"):
    for module in ("krcf", "matplotlib", "psutil"):
        pytest.importorskip(module, reason="the benchmarks need make install-bench")

from benchmarks import online, replay, scoring, stages
from benchmarks.live import __main__ as live
from benchmarks.live import kafka
from benchmarks.live.fleet import Veterans
from benchmarks.papers import planted
from benchmarks.quality import detector, fleets, peers, tables
from benchmarks.throughput import cases


def assert_is_a_table(rows):
    header, *rows = rows
    assert rows
    for row in rows:
        assert len(row) == len(header)
        assert re.search(r"\d", "".join(row[1:]))


def write_streams(folder, files, timed):
    """Each has 600 rows of warm-up, and then two faults in the first of two features."""
    values = np.random.default_rng(0).normal(size=(1000, 2))
    labels = np.isin(np.arange(1000) // 20, [35, 45])
    values[labels, 0] += 30
    lines = ["a,b,label", *(f"{a},{b},{y:d}" for (a, b), y in zip(values, labels, strict=True))]
    if timed:
        times = np.datetime64("2026-01-05", "s") + 3600 * np.arange(1000)
        firsts = ["time", *(f"{time}Z" for time in times)]
        lines = [f"{first},{line}" for first, line in zip(firsts, lines, strict=True)]
    for file in files:
        (folder / file).parent.mkdir(parents=True)
        (folder / file).write_bytes(gzip.compress("\n".join(lines).encode()))
    index = (f"{file},{file.split('/')[0]},600\n" for file in files)
    (folder / "index.csv").write_text("file,family,warmup\n" + "".join(index))


def write_fleets(folder):
    """Two units, by the hour for 25 days. The first has no power on the last day but one."""
    hours, random = np.repeat(np.arange(600), 2), np.random.default_rng(0)
    table = pd.DataFrame({"time": 3600 * hours, "unit": ["a", "b"] * 600})
    sun = -np.cos(2 * np.pi * hours / 24).clip(max=0)
    power = sun * random.normal(100, 1, 1200) * ((hours // 24 != 23) | (table.unit == "b"))
    solar = table.assign(IRRADIATION=sun, DC_POWER=power, AC_POWER=0.9 * power)
    heat = table.assign(**{name: random.normal(size=1200) for name in fleets.HEATING_ERRORS})
    folder.mkdir()
    for name, own in {"solar-1": solar, "solar-2": solar, "heating": heat, "hosts": heat}.items():
        own.to_csv(folder / f"{name}.csv.gz", index=False)


def test_detection(tmp_path, monkeypatch):
    write_streams(tmp_path / "long", ["nab/a.csv.gz", "unlabelled/a.csv.gz"], timed=True)
    write_streams(tmp_path / "streams", ["skab/a.csv.gz", "tep/d00-no-fault.csv.gz"], timed=False)
    causes = "file,first_row,end_row,features\nskab/a.csv.gz,700,720,a\n"
    (tmp_path / "streams" / "causes.csv").write_text(causes)
    write_fleets(tmp_path / "fleets")
    monkeypatch.setattr(fleets, "FLAGGED_SHARES", np.array([0.01]))
    monkeypatch.setattr(peers, "CACHE", tmp_path / "cache")
    bench = tables.Bench(tmp_path, seeds=(0,), minutes=(45,), healthy_rows=1500, plant_days=17)
    for recipe in tables.ABLATIONS.values():
        assert detector.run(bench.short[0], recipe).flagged.any()
    monkeypatch.setattr(tables, "ABLATIONS", dict([tables.ABLATIONS.copy().popitem()]))
    for table in tables.TABLES.values():
        assert_is_a_table(table(bench))


def test_the_model(monkeypatch):
    for name, value in {"FEATURES": 4, "RECORDS": 3000, "ROUNDS": 1, "DAYS": 0.5}.items():
        monkeypatch.setattr(scoring, name, value)
    assert_is_a_table(scoring.table())


def test_the_papers(tmp_path, capsys):
    planted.run(1, tmp_path)
    assert "FEND-RCC" in capsys.readouterr().out
    assert list(tmp_path.glob("*.png"))


def test_replay(monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", ["replay", "--days=2", "--rows=3600", "--features=4", "--rounds=1"]
    )
    replay.main()
    assert re.search(r"replay.*\d", capsys.readouterr().out)


def test_the_river_detector():
    assert_is_a_table(online.table(records=100))


def test_the_stages():
    for table in stages.cpu_tables(rounds=1, scale=0.01):
        assert_is_a_table(table)
    assert stages.growth(stages.HOSTS, stages.crowd, 20, 1, 2) >= 0


def test_the_live_fleet(broker, monkeypatch):
    monkeypatch.setattr(live, "AGES", dict.fromkeys(live.AGES, (600, 700)))
    assert_is_a_table(live.engine_table(keys=20, seconds=2))
    assert_is_a_table(live.siblings_table(keys=20, seconds=2))
    assert_is_a_table(live.state_table(keys=20, seconds=2))
    veterans = Veterans.learn((600, 700), 2)
    assert kafka.peer(broker, "river", veterans, keys=20, seconds=1).cpu_a_record > 0
    result = kafka.daemon(broker, "kafka-python", veterans, keys=100, seconds=3)
    assert result.cost.cpu_a_record > 0
    assert (result.delays > 0).all() and len(result.delays)
    assert kafka.backlog(broker, veterans, keys=20, records=200) > 0


def test_a_backlog(broker):
    result = cases.Bench(broker, scale=0.005)["json-python"]
    assert result.records == 4400
    assert result.rate > 0
