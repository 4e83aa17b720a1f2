"""The results as Markdown tables."""

import numpy as np

from benchmarks.throughput.cases import Bench

_RATES = {
    "river": ("kafka-python, `json`, River HalfSpaceTrees", None),
    "quix": ("Quix Streams, River HalfSpaceTrees", None),
    "bare-python": ("bare consume loop, kafka-python", None),
    "bare-confluent": ("bare consume loop, confluent-kafka", None),
    "json-python": ("streamer, JSON, kafka-python", "bare-python"),
    "json-confluent": ("streamer, JSON, confluent-kafka", "bare-confluent"),
    "autocorrelated": ("streamer, autocorrelated JSON, confluent-kafka", "bare-confluent"),
    "packed-python": ("streamer, packed float32, kafka-python", None),
    "packed-confluent": ("streamer, packed float32, confluent-kafka", None),
}


def rates(bench: Bench) -> list[list[str]]:
    bench.in_turns(_RATES)
    rows = []
    for name, (title, ceiling) in _RATES.items():
        result = bench[name]
        rows.append(
            [
                title,
                f"{result.rate:,.0f}",
                f"{result.rate / bench['river'].rate:.1f}",
                f"{result.rate / bench[ceiling].rate:.0%}" if ceiling else "",
                f"{result.records:,}",
                "" if result.refits is None else str(result.refits),
            ]
        )
    header = ["32 features, one key", "records per CPU-second", "times River", "of bare loop"]
    return [[*header, "records", "refits"], *rows]


def keys(bench: Bench) -> list[list[str]]:
    """Memory a key is what the last 90% of the keys add."""
    one, rows = bench["json-python"], []
    added = bench["many-keys"].resident_bytes - bench["tenth-of-keys"].resident_bytes
    each = added / (bench.keys - bench.keys // 10)
    for count, name in (
        (1, "json-python"),
        (bench.keys // 10, "tenth-of-keys"),
        (bench.keys, "many-keys"),
    ):
        result = bench[name]
        rows.append(
            [
                f"{count:,}",
                f"{result.rate:,.0f}",
                f"{result.rate / one.rate:.0%}",
                f"{each / 1e6:.2f}" if count == bench.keys else "",
                f"{result.refits:,}",
            ]
        )
    return [["keys", "records per CPU-second", "of one key", "MB a key", "refits"], *rows]


def tenfold(bench: Bench) -> list[list[str]]:
    rows = []
    for title, less, more in (
        ("records", "tenth-of-records", "json-python"),
        ("keys, each with as many records", "tenth-of-keys", "many-keys"),
        ("features (32 to 320)", "tenth-of-records", "ten-times-features"),
    ):
        small, large = bench[less], bench[more]
        rows.append(
            [
                title,
                f"{1e6 / small.rate:.0f} to {1e6 / large.rate:.0f}",
                f"{small.rate / large.rate:.1f}",
                f"{small.resident_bytes / 1e6:,.0f} to {large.resident_bytes / 1e6:,.0f}",
                f"{large.resident_bytes / small.resident_bytes:.1f}",
            ]
        )
    return [["ten times the", "CPU µs a record", "ratio", "resident MB", "ratio"], *rows]


def delay(bench: Bench) -> list[list[str]]:
    rows, calm = [], np.percentile(bench["delay"][0].seconds, 99)
    for name, result in zip(("without", "with"), bench["delay"], strict=True):
        median, p99 = np.percentile(result.seconds, [50, 99])
        cells = [f"{median * 1000:.0f}", f"{p99 * 1000:.0f}", f"{p99 / calm:.2f}"]
        rows.append([f"{name} refits", *cells, f"{len(result.seconds):,}", str(result.refits)])
    header = ["record to event, 1,000 records a second", "median ms", "p99 ms", "p99 ratio"]
    return [[*header, "events", "refits"], *rows]


def single(bench: Bench, name: str) -> list[str]:
    """One case alone, as a row of its name and its result."""
    result = bench[name]
    return [name, f"{result.rate:,.0f} records per CPU-second", str(result.refits or "")]


TABLES = {table.__name__: table for table in (rates, keys, tenfold, delay)}
