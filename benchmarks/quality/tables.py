"""The benchmark's tables, each as a header and rows of text."""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np
from joblib import Parallel, delayed

from benchmarks.quality import detector, fleets, healthy, long, peers, plant, streams, trials
from benchmarks.quality.detector import Incident
from benchmarks.quality.measures import FORMATS, by_family, formatted
from streamer.model.recipe import Part, Recipe
from streamer.settings.detection import DetectorSettings

ABLATIONS = {
    "the defaults": Recipe(),
    "no correntropy weights": Recipe(width=0.001),
    "no bagging: one member": Recipe(members=1),
    **{f"without `{part}`": Recipe(without=part) for part in get_args(Part)},
}


@dataclasses.dataclass
class Bench:
    """The data and the runs that several tables share, each made when it is first needed."""

    folder: Path | None
    reuse: bool = False
    jobs: int = 1
    seeds: tuple[int, ...] = (0, 1, 2)
    minutes: tuple[float, ...] = (15, 5, 1)
    """Between the plant's readings."""
    healthy_rows: int = healthy.WEEK
    plant_days: int = plant.DAYS

    def each(self, function, cases):
        return Parallel(self.jobs)(delayed(function)(*case) for case in cases)

    def runs(self, series, recipe=None):
        return self.each(detector.run, [(one, recipe) for one in series])

    def peer_scores(self, name, series):
        return self.each(peers.scores, [(name, one, self.reuse) for one in series])

    @cached_property
    def short(self):
        return streams.read_all(self.folder / "streams")

    @cached_property
    def short_runs(self):
        return self.runs(self.short)

    @cached_property
    def short_figures(self) -> dict[str, dict]:
        """The product's and each peer's figures, by family."""
        runs = {"streamer": self.short_runs} | {
            name: list(map(peers.by_warmup, self.short, self.peer_scores(name, self.short)))
            for name in peers.FOR_SHORT_STREAMS
        }
        return {name: by_family(self.short, own) for name, own in runs.items()}

    @cached_property
    def long(self):
        wanted = (*long.LABELLED, long.UNLABELLED)
        return [one for one in streams.read_all(self.folder / "long") if one.family in wanted]

    @cached_property
    def long_runs(self):
        return self.runs(self.long)


def _plant_outcome(seed, minutes, days, recipe=None):
    units = plant.simulate(seed, minutes, days)
    return plant.judge(units, plant.run(units, recipe))


def _plant_peer_outcome(bench, name, seed, minutes):
    units = plant.simulate(seed, minutes, bench.plant_days)
    series = [unit.series for unit in units]

    def outcome(runs):
        timed = [
            [Incident(one.times[i.opened], one.times[i.resolved]) for i in run.incidents]
            for one, run in zip(series, runs, strict=True)
        ]
        return plant.judge(units, timed)

    scores = bench.peer_scores(name, series)
    return outcome(peers.in_hindsight(series, scores, lambda runs: outcome(runs).f1))


def _plant_cells(outcomes):
    def each(figure):
        return ", ".join(str(figure(outcome)) for outcome in outcomes)

    firing = sum(o.false_seconds for o in outcomes) / sum(o.healthy_seconds for o in outcomes)
    return [
        each(lambda outcome: outcome.found),
        each(lambda outcome: outcome.for_faults),
        each(lambda outcome: len(outcome.false)),
        each(lambda outcome: outcome.while_learning),
        f"{firing:.2%}",
    ]


def factory(bench):
    """One figure for each seed. The peers run on the first seed, at the middle rate."""
    counts = ["faults found, of 18", "incidents for them", "false incidents", "while learning"]
    yield ["", "minutes between readings", *counts, "healthy time inside incidents"]
    for minutes in bench.minutes:
        cases = [(seed, minutes, bench.plant_days) for seed in bench.seeds]
        outcomes = bench.each(_plant_outcome, cases)
        yield ["streamer", f"{minutes:g}", *_plant_cells(outcomes)]
    minutes = float(np.median(bench.minutes))
    for name in peers.FOR_LONG_STREAMS:
        outcome = _plant_peer_outcome(bench, name, bench.seeds[0], minutes)
        yield [name, f"{minutes:g}", *_plant_cells([outcome])]


def stationary(bench):
    """One figure for each seed."""
    rate = DetectorSettings().false_alarm_rate
    yield ["", "share flagged, over `false_alarm_rate`", "false incidents a week", "fault found"]
    for kind in healthy.KINDS:
        runs = bench.each(healthy.measure, [(kind, s, bench.healthy_rows) for s in bench.seeds])
        yield [
            kind,
            ", ".join(f"{run.flagged / rate:.2f}" for run in runs),
            ", ".join(f"{run.false_a_week:.0f}" for run in runs),
            f"{sum(run.found for run in runs)} of {len(runs)}",
        ]


def _long_cells(series, runs, nab_runs=None):
    f1, firing, unlabelled = long.headline(series, runs)
    nab = long.nab(series, nab_runs or runs)
    return [f"{nab:.1f}", f"{f1:.3f}", f"{firing:.1%}", f"{unlabelled:.1%}"]


def long_peers(bench):
    """Each peer has one threshold for its best NAB score, and another for its best event F1."""
    series = bench.long
    yield ["", "NAB", "event F1", "firing", "firing, unlabelled streams"]
    yield ["streamer", *_long_cells(series, bench.long_runs)]
    for name in peers.FOR_LONG_STREAMS:
        scores = bench.peer_scores(name, series)
        for_nab = peers.in_hindsight(series, scores, lambda runs: long.nab(series, runs))
        for_f1 = peers.in_hindsight(series, scores, lambda runs: long.headline(series, runs)[0])
        yield [name, *_long_cells(series, for_f1, for_nab)]


def long_families(bench):
    weekly = {"false": "false novelties a week", "drift": "drifts", "silence": "silences"}
    yield ["streamer", "events caught", "event F1", "firing", *weekly.values()]
    for name, counts in long.by_family(bench.long, bench.long_runs).items():
        found = [f"{counts['caught']} of {counts['events']}", f"{long.f1(counts):.2f}"]
        yield [
            name,
            *(found if counts["events"] else ["", ""]),
            f"{counts['firing'] / counts['normal']:.1%}",
            *(f"{counts[kind] / counts['weeks']:.2f}" for kind in weekly),
        ]


def ranking(bench):
    yield ["AUROC / AP", *bench.short_figures["streamer"]]
    for name, families in bench.short_figures.items():
        yield [name, *(f"{f[0]:.3f} / {f[1]:.2f}".replace("0.", ".") for f in families.values())]


def alerts(bench):
    yield ["mean of the families", *FORMATS]
    for name, families in bench.short_figures.items():
        yield [name, *formatted(families["mean"])]


def families(bench):
    yield ["streamer", *FORMATS]
    for name, figures in by_family(bench.short, bench.short_runs).items():
        yield [name, *formatted(figures)]


def published(bench):
    folder = bench.folder / "streams"
    f1, false_alarms, missed = trials.skab(bench.short, bench.short_runs)
    listed, detected, right, chance = trials.blame(folder, bench.short, bench.short_runs)
    yield ["", "streamer"]
    yield ["SKAB, pooled", f"F1 {f1:.3f}, {false_alarms:.1%} false alarms, {missed:.1%} missed"]
    yield ["Tennessee Eastman", f"{trials.tennessee_eastman(folder, bench.short):.3f} missed"]
    yield [
        "the first feature named is a blamed one",
        f"{right:.0%} of the {detected} detected among {listed} incidents; {chance:.0%} by chance",
    ]


def feedback(bench):
    pairs = trials.feedback(bench.short, bench.short_runs)
    yield ["AP on the rest", *pairs]
    for index, name in enumerate(["unmarked", "first real incident marked"]):
        yield [name, *(f"{pair[index]:.3f}" for pair in pairs.values())]


def _ablated(recipe, plain, heating, nab, short):
    factory, heated = _plant_outcome(*plain, recipe), fleets.run(heating, recipe)
    heated = fleets.judge(heating, heated)
    nab_runs, short_runs = ([detector.run(one, recipe) for one in own] for own in (nab, short))
    return [
        f"{factory.found}; {len(factory.false)}",
        f"{heated.found}; {heated.others / heating.stream_weeks:.2f}",
        f"{long.nab(nab, nab_runs):.1f}",
        " / ".join(formatted(by_family(short, short_runs)["mean"])[:2]),
    ]


def ablation(bench):
    """One workload of each kind, on the first seed. The factory is at the middle rate."""
    yield ["", "factory: found; false", "heating: found; others", "NAB", "SKAB and TEP: AUROC / AP"]
    workloads = (
        (bench.seeds[0], float(np.median(bench.minutes)), bench.plant_days),
        fleets.read_all(bench.folder / "fleets", bench.seeds[0])["heating"],
        [one for one in bench.long if one.family == "nab"],
        [one for one in bench.short if one.family in ("skab", "tep")],
    )
    rows = bench.each(_ablated, [(recipe, *workloads) for recipe in ABLATIONS.values()])
    yield from ([name, *row] for name, row in zip(ABLATIONS, rows, strict=True))


SIMULATED = {table.__name__: table for table in (factory, stationary)}
TABLES = SIMULATED | {
    table.__name__.replace("_", "-"): table
    for table in (
        *(long_peers, long_families),
        *(ranking, alerts, families, published, feedback),
        ablation,
    )
}
TABLES["fleets"] = fleets.table
