"""The benchmark's tables, each as a header and rows of text."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.quality import detector, peers, trials
from benchmarks.quality.detector import Run
from benchmarks.quality.measures import FORMATS, by_family, formatted
from benchmarks.quality.streams import Labelled
from streamer.model.recipe import Recipe

ABLATIONS = {
    "no projection": Recipe(project=False),
    "no correntropy weights": Recipe(width=0.001),
    "no bagging: one member": Recipe(members=1),
    "no time view": Recipe(time_view=False),
    "no memory of recent scores": Recipe(persistence=0),
    "no room for wandering features": Recipe(wander_room=0),
    "no room for flat features": Recipe(flat_room=0),
    "no compression of heavy tails": Recipe(soft_tails=False),
    "no Pareto tail: an exponential one": Recipe(heaviest_tail=0.001),
    "no margin on the threshold": Recipe(margin=0),
    "no test for stuck sensors": Recipe(stuck=False),
    "nothing held back from learning": Recipe(hold_back=False),
    "a pool of 512 rows, not 128": Recipe(pool=512),
}


@dataclass
class Bench:
    folder: Path
    streams: list[Labelled]
    runs: list[Run]
    """The product's, with its defaults."""
    reuse: bool

    @cached_property
    def detectors(self) -> dict[str, dict]:
        """The product's and each peer's figures, by family."""
        runs = {"streamer": self.runs} | {
            name: [peers.run(name, stream, self.reuse) for stream in self.streams]
            for name in peers.PEERS
        }
        return {name: by_family(self.streams, own) for name, own in runs.items()}


def ranking(bench):
    yield ["AUROC / AP", *bench.detectors["streamer"]]
    for name, families in bench.detectors.items():
        yield [name, *(f"{f[0]:.3f} / {f[1]:.2f}".replace("0.", ".") for f in families.values())]


def alerts(bench):
    yield ["mean of the families", *FORMATS]
    for name, families in bench.detectors.items():
        yield [name, *formatted(families["mean"])]


def families(bench):
    yield ["streamer", *FORMATS]
    for name, figures in by_family(bench.streams, bench.runs).items():
        yield [name, *formatted(figures)]


def published(bench):
    f1, false_alarms, missed = trials.skab(bench.streams, bench.runs)
    listed, detected, right, chance = trials.blame(bench.folder, bench.streams, bench.runs)
    yield ["", "streamer"]
    yield ["SKAB, pooled", f"F1 {f1:.3f}, {false_alarms:.1%} false alarms, {missed:.1%} missed"]
    yield [
        "Tennessee Eastman",
        f"{trials.tennessee_eastman(bench.folder, bench.streams):.3f} missed",
    ]
    yield [
        "the first feature named is a blamed one",
        f"{right:.0%} of the {detected} detected among {listed} incidents; {chance:.0%} by chance",
    ]


def feedback(bench):
    pairs = trials.feedback(bench.streams, bench.runs)
    yield ["AP on the rest", *pairs]
    for index, name in enumerate(["unmarked", "first real incident marked"]):
        yield [name, *(f"{pair[index]:.3f}" for pair in pairs.values())]


def ablation(bench):
    yield ["", *FORMATS]
    yield ["the defaults", *formatted(by_family(bench.streams, bench.runs)["mean"])]
    for name, recipe in ABLATIONS.items():
        runs = [detector.run(stream, recipe) for stream in bench.streams]
        yield [name, *formatted(by_family(bench.streams, runs)["mean"])]


TABLES = {t.__name__: t for t in (ranking, alerts, families, published, feedback, ablation)}
