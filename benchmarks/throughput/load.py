"""The records that every consumer in the benchmark reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Producer
from scipy.signal import lfilter

from tests.support.broker import Cluster
from tests.support.kafka import Broker, unique

PACKED_RECORDS = 250
_CHUNK = 10_000


@dataclass(frozen=True)
class Load:
    """Correlated Gaussian readings between 0 and 1, the keys in turn, in one partition."""

    records: int
    features: int = 32
    keys: int = 1
    packed: bool = False
    autocorrelation: float = 0.0

    @property
    def records_per_message(self) -> int:
        return PACKED_RECORDS if self.packed else 1

    def rows(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(0)
        mixing = np.eye(self.features) + rng.normal(size=(self.features,) * 2) / self.features**0.5
        mixing *= 0.08 / np.linalg.norm(mixing, axis=0)
        phi, memory = self.autocorrelation, np.zeros((1, self.keys, self.features))
        for start in range(0, self.records, _CHUNK):
            noise = rng.normal(size=(_CHUNK // self.keys, self.keys, self.features))
            series, memory = lfilter([(1 - phi**2) ** 0.5], [1, -phi], noise, axis=0, zi=memory)
            yield (0.5 + series.reshape(_CHUNK, -1) @ mixing)[: self.records - start]

    def messages(self) -> Iterator[bytes]:
        for rows in self.rows():
            if self.packed:
                for start in range(0, len(rows), PACKED_RECORDS):
                    yield rows[start : start + PACKED_RECORDS].astype("<f4").tobytes()
            else:
                yield from self.as_json(rows)

    def as_json(self, rows: np.ndarray) -> list[bytes]:
        fields = ",".join(f'"f{i}":%.4f' for i in range(self.features)).encode()
        if self.keys == 1:
            template = b"{" + fields + b"}"
            return [template % tuple(row) for row in rows.tolist()]
        template = b'{"host":"h%d",' + fields + b"}"
        return [template % (i % self.keys, *row) for i, row in enumerate(rows.tolist())]

    def flags(self) -> list[str]:
        """What the daemon must be told of these messages."""
        if self.packed:
            return ["--set", "input.format=float32", "--set", f"input.columns={self.features}"]
        return ["--key", "host"] if self.keys > 1 else []


@contextmanager
def broker_at(address: str | None) -> Iterator[Broker]:
    """Without an address, one is started."""
    if address:
        yield Broker(address)
    else:
        with Cluster() as cluster:
            yield Broker(cluster.address)


def new_producer(brokers: str, options: dict | None = None) -> Producer:
    common = {"bootstrap.servers": brokers, "linger.ms": 20, "log_level": 2}
    return Producer(common | (options or {}))


@contextmanager
def transaction(brokers: str) -> Iterator[Producer]:
    options = {"transactional.id": unique(), "transaction.timeout.ms": 600_000}
    producer = new_producer(brokers, options)
    producer.init_transactions()
    producer.begin_transaction()
    yield producer
    producer.commit_transaction()


def send(producer: Producer, topic: str, messages) -> None:
    failures = []

    def note(error, _):
        if error:
            failures.append(error)

    for count, message in enumerate(messages, 1):
        producer.produce(topic, message, partition=0, on_delivery=note)
        if count % 5000 == 0:
            producer.flush()
    producer.flush()
    if failures:
        raise RuntimeError(f"cannot fill {topic}: {failures[0]}")
