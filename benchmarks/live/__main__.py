"""The cost of a live fleet, whose keys each send a record of 8 features a second.

`engine` is the engine alone, with one row a key in each batch of 200, and `state` what it stores.
`siblings` is the engine on a tenth of the keys and on ten times as many, which follow each other.
`peers` is the daemon on Apache Kafka beside River pipelines, `backlog` the daemon as it catches up,
and `large` the daemon with ten times the keys. It has its default settings, so refits,
transactions and stored state are on.
"""

from functools import cache

import click
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.live import engine, kafka, state
from benchmarks.live.fleet import AGES, Veterans
from benchmarks.markdown import print_table
from benchmarks.throughput.load import broker_at

PEERS = {
    "river": "kafka-python, River HalfSpaceTrees",
    "quix": "Quix Streams, River HalfSpaceTrees",
}
VETERANS = {"young": 100, "mature": 40}
_DAEMON_COLUMNS = [
    "median ms",
    "p99 ms",
    "events",
    "refits",
    "restore s",
    "restore CPU s",
    "state MB",
]


@cache
def _veterans(age: str, keys: int) -> Veterans:
    return Veterans.learn(AGES[age], min(VETERANS[age], keys // 10))


def engine_table(keys, seconds):
    yield ["CPU µs a record", "engine", "HalfSpaceTrees", "times as fast"]
    for age in AGES:
        ours, theirs = engine.cpu_a_record(_veterans(age, keys), keys, seconds)
        cells = [f"{1e6 * ours:.1f}", f"{1e6 * theirs:.1f}", f"{theirs / ours:.1f}"]
        yield [f"{keys:,} {age} keys", *cells]


def siblings_table(keys, seconds):
    yield ["one fleet", "CPU µs a record", "of the first"]
    sizes = keys // 10, 10 * keys
    costs = engine.cpu_by_fleet_size(_veterans("mature", keys), sizes, seconds)
    for size, cost in zip(sizes, costs, strict=True):
        yield [f"{size:,} keys", f"{1e6 * cost:.1f}", f"{cost / costs[0]:.2f}"]


def state_table(keys, seconds):
    """A tenth of the keys for forty times as long, since a checkpoint may be 15 minutes away."""
    yield ["", "state / input", "seconds between checkpoints"]
    for age in AGES:
        ratio, interval = state.state_over_input(_veterans(age, keys), keys // 10, 40 * seconds)
        yield [f"{age} keys", f"{ratio:.2f}", f"{interval:.0f}"]


def peers_table(broker, keys, seconds, peers=tuple(PEERS)):
    yield [f"{keys:,} keys", "CPU µs a record", "of River's", "peak MB", *_DAEMON_COLUMNS]
    river = None
    for name in peers:
        # Their cost is steady, with no refits or checkpoints to wait for.
        cost = kafka.peer(broker, name, _veterans("young", keys), keys, max(seconds // 4, 2))
        river = river or cost.cpu_a_record
        yield [PEERS[name], *_cost_cells(cost, river), *[""] * len(_DAEMON_COLUMNS)]
    for age, client in (
        ("mature", "kafka-python"),
        ("mature", "confluent"),
        ("young", "kafka-python"),
    ):
        result = kafka.daemon(broker, client, _veterans(age, keys), keys, seconds)
        cells = _cost_cells(result.cost, river)
        yield [f"streamer, {client}, {age} keys", *cells, *_daemon_cells(result)]


def backlog_table(broker, keys, seconds):
    yield [f"a backlog of {2 * keys * seconds:,} records", "CPU µs a record", "of one key's rate"]
    one = None
    for age, count in (("mature", 1), ("mature", keys), ("young", keys)):
        cost = kafka.backlog(broker, _veterans(age, keys), count, 2 * keys * seconds)
        one = one or cost
        yield [f"{age} keys: {count:,}", f"{1e6 * cost:.0f}", f"{one / cost:.0%}"]


def large_table(broker, keys, seconds):
    yield ["", "CPU µs a record", "of one core", "peak MB", *_DAEMON_COLUMNS]
    result = kafka.daemon(broker, "kafka-python", _veterans("mature", keys), 10 * keys, seconds)
    cells = _cost_cells(result.cost, 1 / (10 * keys))
    yield [f"{10 * keys:,} mature keys", *cells, *_daemon_cells(result)]


def _cost_cells(cost, whole):
    cpu = cost.cpu_a_record
    return [f"{1e6 * cpu:.0f}", f"{cpu / whole:.0%}", f"{cost.resident_bytes / 1e6:,.0f}"]


def _daemon_cells(result):
    return [
        *(f"{1000 * delay:,.0f}" for delay in np.percentile(result.delays, [50, 99])),
        str(len(result.delays)),
        str(result.refits),
        f"{result.restore_seconds:.1f}",
        f"{result.restore_cpu_seconds:.1f}",
        f"{result.stored_bytes / 1e6:,.0f}",
    ]


IN_PROCESS = {"engine": engine_table, "siblings": siblings_table, "state": state_table}
ON_KAFKA = {"peers": peers_table, "backlog": backlog_table, "large": large_table}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice([*IN_PROCESS, *ON_KAFKA]))
@click.option("--keys", default=1000, type=click.IntRange(10), show_default=True)
@click.option("--seconds", default=300, type=click.IntRange(2), show_default=True)
@click.option("--brokers", help="Use a running broker, on which topics named test-* remain.")
def main(tables, keys, seconds, brokers):
    with threadpool_limits(1):
        for name in tables or IN_PROCESS | ON_KAFKA:
            if name in IN_PROCESS:
                print_table(IN_PROCESS[name](keys, seconds))
                continue
            with broker_at(brokers) as broker:
                print_table(ON_KAFKA[name](broker, keys, seconds))


if __name__ == "__main__":
    main()
