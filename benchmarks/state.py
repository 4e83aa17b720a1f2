"""State written in an hour, and the time to restore it: python -m benchmarks.state [KEYS]...

100 JSON records a second, of 32 features, are spread over the keys of one partition. After the
warm-up, an hour of them is sent at 20 times their pace, to a daemon whose checkpoint intervals
are the defaults divided by 20. The daemon is then killed, restarted, stopped and restarted.
"""

import time

import click
import msgspec
import numpy as np

from streamer.settings.daemon import DaemonSettings
from tests.support.broker import Cluster
from tests.support.daemon import Daemon, eventually
from tests.support.kafka import Broker

RATE, FEATURES, SPEED = 100, 32, 20
WARM_RECORDS_PER_KEY = 700
NAMES = [f"f{n:02}" for n in range(FEATURES)]
EPOCH = 1_700_000_000


class Source:
    """A message holds one second's records."""

    def __init__(self, broker, keys):
        self.topic, self.records = broker.topic(), 0
        self._broker, self._keys, self._random = broker, keys, np.random.default_rng(0)

    def send(self, seconds):
        """Return the bytes sent."""
        messages = [msgspec.json.encode(self._second()) for _ in range(seconds)]
        self._broker.send(self.topic, messages)
        return sum(map(len, messages))

    def _second(self):
        rows = self._random.standard_normal((RATE, FEATURES)).round(4).tolist()
        first, self.records = self.records, self.records + RATE
        return [
            {"id": f"k{n % self._keys}", "time": EPOCH + n / RATE}
            | dict(zip(NAMES, row, strict=True))
            for n, row in enumerate(rows, first)
        ]


def measure(broker, keys, client):
    source, defaults = Source(broker, keys), DaemonSettings()
    settings = {
        "kafka.client": client,
        "kafka.instance_id": "only",
        "input.key": "id",
        "input.time": "time",
        "daemon.checkpoint_interval": defaults.checkpoint_interval / SPEED,
        "daemon.checkpoint_max_interval": defaults.checkpoint_max_interval / SPEED,
    }

    def start():
        return Daemon(broker.address, source.topic, settings=settings)

    def caught_up(daemon):
        broker.wait_until_consumed(daemon.group, daemon.topic, timeout=1200)

    def seconds_to_resume():
        with start() as daemon:
            began = time.monotonic()
            eventually(
                lambda: (
                    sum(s["records"] for s in daemon.status()["streams"]) == source.records
                    or time.sleep(0.2)
                ),
                timeout=600,
            )
            taken = time.monotonic() - began
            restoring = daemon.wait_for_log("partition restored")["seconds"]
            daemon.stop()
        return restoring, taken

    while source.records < keys * WARM_RECORDS_PER_KEY:
        source.send(500)
    with start() as daemon:
        began = time.monotonic()
        caught_up(daemon)
        learning = time.monotonic() - began
        before, began, sent = (
            daemon.metric("streamer_state_written_bytes_total"),
            time.monotonic(),
            0,
        )
        for tick in range(1, 3600 // 10 + 1):
            sent += source.send(10)
            time.sleep(max(0, began + tick * 10 / SPEED - time.monotonic()))
        caught_up(daemon)
        pace = 3600 / (time.monotonic() - began)
        written = daemon.metric("streamer_state_written_bytes_total") - before
    (_, after_kill), (restoring, _) = seconds_to_resume(), seconds_to_resume()
    live = {m.key: len(m.value or b"") for m in broker.read(daemon.state_topic, timeout=600)}
    return [
        f"{keys:,}",
        f"{pace:.0f}",
        f"{sent / 1e6:.0f}",
        f"{written / 1e6:.0f}",
        f"{written / sent:.2f}",
        f"{sum(live.values()) / 1e6:.1f}",
        f"{restoring:.1f}",
        f"{after_kill:.1f}",
        f"{learning:.1f}",
    ]


COLUMNS = [
    "keys",
    "pace reached",
    "input MB/h",
    "state MB/h",
    "state / input",
    "live state MB",
    "restore s",
    "restore and re-read after kill -9, s",
    "warm-up from a backlog, s",
]


@click.command(help=__doc__)
@click.argument("keys", nargs=-1, type=click.IntRange(1, 1024))
@click.option("--client", type=click.Choice(["kafka-python", "confluent"]), default="kafka-python")
def main(keys, client):
    def show(cells):
        print(f"| {' | '.join(cells)} |", flush=True)

    show(COLUMNS)
    show(["---"] * len(COLUMNS))
    with Cluster() as cluster:
        for count in keys or (1, 1000):
            show(measure(Broker(cluster.address), count, client))


if __name__ == "__main__":
    main()
