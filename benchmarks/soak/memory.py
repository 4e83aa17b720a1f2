"""The soak's trials of memory. Each returns whether it passed, and a line of results."""

import numpy as np

from tests.support.broker import Cluster
from tests.support.daemon import Daemon
from tests.support.kafka import Broker

EPOCH_MS = 1_700_000_000_000
ROWS_PER_MESSAGE = 250
FLAT = 1.10
MEGABYTES_PER_KEY = 1.5
KEY_LIMIT = 1024


def resident(daemon):
    return daemon.metric("process_resident_memory_bytes") / 1e6


def records(client):
    """Ten million records of 16 features. They span 55 days, so the window turns over often."""
    random, sizes = np.random.default_rng(0), []
    per_round = 1_000_000 // ROWS_PER_MESSAGE
    settings = {"kafka.client": client, "input.format": "float32", "input.columns": 16}
    with Cluster(properties={"log.retention.ms": -1}) as cluster:
        broker = Broker(cluster.address)
        topic = broker.topic()
        with Daemon(broker.address, topic, settings=settings) as daemon:
            for million in range(10):
                rows = random.standard_normal((per_round, ROWS_PER_MESSAGE, 16), np.float32)
                rows[50::100, :40, 0] += 20
                times = EPOCH_MS + 120_000 * (million * per_round + np.arange(per_round))
                broker.send(topic, [message.tobytes() for message in rows], timestamps=times)
                broker.wait_until_consumed(daemon.group, topic, timeout=600)
                sizes.append(resident(daemon))
            count = daemon.metric("streamer_records_total")
            refits = daemon.metric("streamer_refits_total")
    growth = max(sizes[5:]) / max(sizes[:5])
    return count == 10_000_000 and growth < FLAT, (
        f"{count:,.0f} records, {refits:,.0f} refits; MB resident after each million: "
        f"{' '.join(f'{size:.0f}' for size in sizes)}; second half over first {growth:.2f}"
    )


def keys(client):
    """A new key on each of a million records of 8 features."""
    random, sizes = np.random.default_rng(0), []
    settings = {"kafka.client": client, "input.key": "id", "keys.limit": KEY_LIMIT}
    with Cluster() as cluster:
        broker = Broker(cluster.address)
        topic = broker.topic()
        with Daemon(broker.address, topic, settings=settings) as daemon:
            idle = resident(daemon)
            for first in range(0, 1_000_000, 100_000):
                values = random.standard_normal((100_000, 8)).round(4).tolist()
                rows = [
                    {"id": f"key-{first + n}", **dict(zip("abcdefgh", row, strict=True))}
                    for n, row in enumerate(values)
                ]
                starts = range(0, len(rows), ROWS_PER_MESSAGE)
                broker.send(topic, [rows[start : start + ROWS_PER_MESSAGE] for start in starts])
                broker.wait_until_consumed(daemon.group, topic, timeout=600)
                sizes.append(resident(daemon))
            count = daemon.metric("streamer_records_total")
            streams = len(daemon.status()["streams"])
    cap = idle + KEY_LIMIT * MEGABYTES_PER_KEY
    return count == 1_000_000 and streams <= KEY_LIMIT + 1 and max(sizes) < cap, (
        f"{count:,.0f} keys in {streams:,} streams; MB resident: {idle:.0f} idle, then after each "
        f"100,000 {' '.join(f'{size:.0f}' for size in sizes)}; the cap is {cap:,.0f}"
    )
