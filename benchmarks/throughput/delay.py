"""The time from the broker's storing a record to reading its event, at 1,000 records a second."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.throughput.load import Load, new_producer, send
from benchmarks.throughput.process import Measured
from streamer.tools.pace import paced
from tests.support.kafka import unique

RATE = 1000
SPIKE_EVERY = 60
"""Records. Each spike opens an incident, which resolves before the next."""


@dataclass(frozen=True)
class Delays:
    seconds: np.ndarray
    refits: int


def measure(broker, client: str, seconds: float) -> list[Delays]:
    """Without refits and with them: two daemons at once, so that both meet the same noise."""
    warm = threading.Barrier(2, timeout=600)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(_measure, broker, client, seconds, warm), (False, True)))


def _measure(broker, client: str, seconds: float, warm: threading.Barrier, refits: bool) -> Delays:
    """With `refits` a short window span asks for one after another; the default, for none."""
    count = int(seconds * RATE)
    load = Load(100 * count + 100_000)
    topic = broker.topic(configs={"message.timestamp.type": "LogAppendTime"})
    chunks = load.rows()
    producer = new_producer(broker.address, {"linger.ms": 5})
    flags = ["--client", client, *(["--set", "window.span=16s"] if refits else [])]
    with Measured(broker.address, topic, flags) as daemon:
        # A young stream refits whenever it has grown by a quarter: start just after it has.
        sent, fitted, just_fitted = 0, 0, False
        while sent < 5 * count or not (just_fitted or refits):
            rows = next(chunks)
            send(producer, topic, load.as_json(rows))
            sent += len(rows)
            before, fitted = fitted, daemon.wait_for(sent)["refits"]
            just_fitted = fitted > before

        rows = np.concatenate([next(chunks) for _ in range(count // len(rows) + 1)])[:count]
        rows[::SPIKE_EVERY, :8] += 100
        warm.wait()
        arrivals, done = [], threading.Event()
        reader = threading.Thread(
            target=read_events, args=(broker.address, daemon.alerts_topic, arrivals, done)
        )
        reader.start()
        try:
            time.sleep(1)
            fitted = daemon.counts()["refits"]
            for message in paced(load.as_json(rows), RATE):
                producer.produce(topic, message)
            producer.flush()
            fitted = daemon.wait_for(sent + count)["refits"] - fitted
            daemon.stop()
            time.sleep(0.5)
        finally:
            done.set()
            reader.join()
    delays = [
        at - datetime.fromisoformat(event["time"]).timestamp()
        for event, at in arrivals
        if event["source"]["offset"] >= sent
    ]
    if len(delays) < count / SPIKE_EVERY:
        raise RuntimeError(f"only {len(delays)} events for {count // SPIKE_EVERY} spikes")
    return Delays(np.array(delays), fitted)


def read_events(brokers: str, topic: str, arrivals: list, done: threading.Event) -> None:
    """Append each committed event, with the time at which it was read, until `done` is set."""
    options = {"bootstrap.servers": brokers, "group.id": unique(), "enable.auto.commit": False}
    consumer = Consumer(options | {"isolation.level": "read_committed", "fetch.wait.max.ms": 100})
    numbers = consumer.list_topics(topic, 30).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in numbers])
    while not done.is_set():
        if (message := consumer.poll(0.1)) is not None and not message.error():
            arrivals.append((json.loads(message.value()), time.time()))
    consumer.close()
