"""What the stages cost in CPU and memory, beside the same input without a stage.

    python -m benchmarks.stages [--rounds 3]

Each case takes JSON messages through the decoder, the stage and the engine, with refits and no
Kafka. The cases of a table take turns, and each has its median CPU time. Memory is what a new
process's largest resident size grows by, from its first message to its last.
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.markdown import print_table
from streamer.decode import Decoder
from streamer.events import KafkaSource
from streamer.pipeline import Pipeline
from streamer.records import Messages
from streamer.settings import Settings
from streamer.settings.load import load_settings
from tests.support import network

BATCH = 2000
WIDE = ["input.key=device", "input.time=ts"]
PIVOT = [*WIDE, "input.pivot.name=sensor", "input.pivot.value=value"]
FLOWS, HOSTS = ["preset=zeek"], ["preset=zeek-hosts"]


def wide_records(keys: int, sensors: int, polls: int) -> Iterator[dict]:
    """Every key reports every ten seconds."""
    rng, names = np.random.default_rng(0), [f"s{i}" for i in range(sensors)]
    for poll in range(polls):
        for key, values in enumerate(rng.normal(50, 1, (keys, sensors)).round(3).tolist()):
            head = {"device": f"d{key}", "ts": network.START + 10 * poll}
            yield head | dict(zip(names, values, strict=True))


def readings(keys: int, sensors: int, polls: int) -> Iterator[dict]:
    """The same, with one reading a record and a millisecond between a key's readings."""
    for record in wide_records(keys, sensors, polls):
        device, when = record.pop("device"), record.pop("ts")
        for place, (sensor, value) in enumerate(record.items()):
            yield {"device": device, "ts": when + place / 1000, "sensor": sensor, "value": value}


def crowd(hosts: int, flows: int, minutes: int) -> Iterator[dict]:
    """Each host starts that many flows in every minute, each to another address."""
    count = hosts * flows
    for number in range(count * minutes):
        start = network.START + 60 * number / count
        source, target = _address(10, number % hosts), _address(45, number)
        yield from network.log([network.Flow(start, source, target, 443, sent=900)], "zeek")


def _address(first: int, number: int) -> str:
    return ".".join(map(str, [first, *(number % 2**24).to_bytes(3)]))


def batches(records: Iterable[dict]) -> Iterator[Messages]:
    values, start = (json.dumps(record).encode() for record in records), 0
    while part := list(islice(values, BATCH)):
        offsets = np.arange(start, start := start + len(part))
        yield Messages(part, [None] * len(part), offsets, np.full(len(part), -1))


def run(settings: Settings, messages: Iterable[Messages]) -> None:
    decoder = Decoder(settings)
    pipeline = Pipeline(settings, KafkaSource("in", 0, 0), decoder=decoder)
    with threadpool_limits(1):
        for batch in messages:
            assert not pipeline.process(decoder.decode(batch)).decoded.rejected
        pipeline.finish()


def cpu_table(cases: dict[str, tuple[list[str], Iterable[dict]]], rounds: int) -> list[list[str]]:
    """The first case is the peer."""
    inputs = {name: list(batches(records)) for name, (_, records) in cases.items()}
    costs: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (assignments, _) in cases.items():
            settings, started = load_settings(None, assignments, {}, {}), time.process_time()
            run(settings, inputs[name])
            costs[name].append((time.process_time() - started) / sum(map(len, inputs[name])))
    peer = median(next(iter(costs.values())))
    rows = [
        [name, f"{median(c) * 1e6:.1f}", f"{median(c) / peer:.2f}"] for name, c in costs.items()
    ]
    return [["a message", "CPU, us", "x the first"], *rows]


def growth(assignments: list[str], records: Callable[..., Iterator[dict]], *sizes: int) -> float:
    """Megabytes. A small run comes first, so that what is only loaded on use is not counted."""
    settings = load_settings(None, assignments, {}, {})
    run(settings, batches(records(1, 2, 700)))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run(settings, batches(records(*sizes)))
    unit = 1 if sys.platform == "darwin" else 1024
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit / 1e6


def memory_table() -> Iterator[list[str]]:
    cases = {
        "pivot: 20 keys of 10 sensors": (PIVOT, readings, 20, 10, 700),
        "pivot: 200 keys of 10 sensors": (PIVOT, readings, 200, 10, 700),
        "pivot: 20 keys of 100 sensors": (PIVOT, readings, 20, 100, 700),
        "10,000 hosts, 3 flows a minute each": (HOSTS, crowd, 10_000, 3, 3),
        "100,000 hosts, 3 flows a minute each": (HOSTS, crowd, 100_000, 3, 3),
        "one host sweeps 1,000,000 addresses in a minute": (HOSTS, crowd, 1, 1_000_000, 1),
    }
    yield ["", "growth, MB"]
    for name, arguments in cases.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            yield [name, f"{process.submit(growth, *arguments).result():.0f}"]


def cpu_tables(rounds: int, scale: float = 1) -> Iterator[list[list[str]]]:
    """`scale` shortens the inputs."""
    polls = round(6000 * scale)
    sensors = {
        "a record of 32 features": (WIDE, wide_records(10, 32, polls)),
        "a reading, of 32 sensors": (PIVOT, readings(10, 32, polls // 5)),
        "a reading, of 5 sensors": (PIVOT, readings(10, 5, polls)),
    }
    yield cpu_table(sensors, rounds)
    flows = network.log(network.office(hours=8, desks=100), "zeek")
    flows = flows[: round(len(flows) * scale)]
    hosts = {"a flow, `zeek`": (FLOWS, flows), "a flow, `zeek-hosts`": (HOSTS, flows)}
    yield cpu_table(hosts, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["cpu", "memory"])
    options = parser.parse_args()
    # A child's largest size starts at its parent's, so memory comes before the inputs are made.
    if options.only != "cpu":
        print_table(memory_table())
    if options.only != "memory":
        for table in cpu_tables(options.rounds):
            print_table(table)


if __name__ == "__main__":
    main()
