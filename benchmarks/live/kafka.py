"""The fleet in real time through Apache Kafka, read by the daemon or by a peer."""

import itertools
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import psutil

from benchmarks.live.fleet import DEVIATION, NOW, Veterans, checkpoint, key_name, message
from benchmarks.throughput.cases import peer_command
from benchmarks.throughput.delay import read_events
from benchmarks.throughput.load import new_producer, send, transaction
from benchmarks.throughput.process import Measured
from streamer.state import Store

FLAGS = ["--key", "unit", "--time", "time"]
KEYS_A_PARTITION = 1000
SLICES = 100
"""A second's records are sent in this many even slices."""
FAULT_SECONDS, FAULT_DEVIATIONS = 5, 40
SETTLING = 5
"""Seconds at the start that are not measured, in which consumers make their first connections."""


@dataclass(frozen=True)
class Cost:
    cpu_a_record: float
    """Seconds, of all the consumer's threads."""
    resident_bytes: int


@dataclass(frozen=True)
class DaemonCost:
    cost: Cost
    delays: np.ndarray
    """Seconds from handing a record to the producer to reading its event."""
    refits: int
    restore_seconds: float
    restore_cpu_seconds: float
    stored_bytes: int


class Feed:
    """Every key sends a record a second, and each second one key begins a short fault."""

    def __init__(self, broker, veterans: Veterans, keys: int) -> None:
        self.keys, self.partitions = keys, -(-keys // KEYS_A_PARTITION)
        self.topic, self.records = broker.topic(self.partitions), 0
        self.sent_at: list[np.ndarray] = []
        """For each second, when each key's record was sent."""
        self._producer = new_producer(broker.address, {"linger.ms": 5})
        self._seconds = veterans.seconds(keys)

    def send(self, seconds: int) -> None:
        names, began = [key_name(key).encode() for key in range(self.keys)], time.time()
        for tick, values in enumerate(itertools.islice(self._seconds, seconds)):
            second = len(self.sent_at)
            self.sent_at.append(np.empty(self.keys))
            faulty = 37 * np.arange(max(second - FAULT_SECONDS + 1, 0), second + 1) % self.keys
            values[faulty, 0] += FAULT_DEVIATIONS * DEVIATION
            for part, keys in enumerate(np.array_split(np.arange(self.keys), SLICES)):
                time.sleep(max(0, began + tick + part / SLICES - time.time()))
                self.sent_at[second][keys] = time.time()
                for key, row in zip(keys.tolist(), values[keys].tolist(), strict=True):
                    value = message(key, second, row)
                    self._producer.produce(self.topic, value, names[key], key % self.partitions)
                self._producer.poll(0)
            self.records += self.keys
        self._producer.flush()
        if (taken := time.time() - began) > 1.05 * seconds + 5:
            raise RuntimeError(f"sending {seconds} s of records took {taken:.0f} s")

    def delay(self, event: dict, arrived: float) -> float:
        second = round(datetime.fromisoformat(event["time"]).timestamp()) - NOW
        return arrived - self.sent_at[second][int(event["key"].removeprefix(key_name("")))]


def peer(broker, name: str, veterans: Veterans, keys: int, seconds: int) -> Cost:
    """The peer ends by itself after the last record, and prints the CPU time that it took."""
    feed = Feed(broker, veterans, keys)
    broker.topic(name=f"{feed.topic}.peers")
    command = peer_command(name, broker.address, feed.topic, keys * seconds, keys)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if process.stdout.readline() != "warm\n":
                raise RuntimeError(f"{name} did not start")
            resident = psutil.Process(process.pid).memory_info().rss
            time.sleep(min(SETTLING, seconds / 2))  # It joins its group.
            feed.send(seconds)
            records, cpu_seconds = map(float, process.communicate(timeout=600)[0].split())
        finally:
            process.kill()
    return Cost(cpu_seconds / records, resident)


def daemon(broker, client: str, veterans: Veterans, keys: int, seconds: int) -> DaemonCost:
    feed = Feed(broker, veterans, keys)
    stored = _store(broker, feed, veterans)
    with Measured(broker.address, feed.topic, ["--client", client, *FLAGS]) as process:
        began, start = time.monotonic(), process.cpu_seconds()
        process.wait_for_log("partition restored", feed.partitions, timeout=600)
        restoring = time.monotonic() - began, process.cpu_seconds() - start
        with _reading(broker.address, process.alerts_topic) as arrivals:
            feed.send(min(SETTLING, seconds // 2))
            arrivals.clear()
            before, records = process.counts(), feed.records
            start = process.cpu_seconds()
            feed.send(seconds)
            cpu_seconds = process.cpu_seconds() - start
            # Read before it can catch up, so that the CPU time is that of the records counted.
            after, resident = process.counts(), process.peak_bytes()
            process.wait_for(feed.records)
        if process.metric("streamer_records_total", outcome="warming_up"):
            raise RuntimeError("a key has lost its model")
    scored = min(after["records"], feed.records) - min(before["records"], records)
    return DaemonCost(
        Cost(cpu_seconds / scored, resident),
        np.array([feed.delay(*one) for one in arrivals if one[0]["type"] == "opened"]),
        after["refits"] - before["refits"],
        *restoring,
        stored,
    )


def backlog(broker, veterans: Veterans, keys: int, records: int) -> float:
    """CPU seconds a record, with the last checkpoint, for records that all arrive at once."""
    feed = Feed(broker, veterans, keys)
    _store(broker, feed, veterans)
    seconds = itertools.islice(veterans.seconds(keys), records // keys)
    messages = (
        message(key, second, row)
        for second, values in enumerate(seconds)
        for key, row in enumerate(values.tolist())
    )
    with Measured(broker.address, feed.topic, ["--client", "kafka-python", *FLAGS]) as process:
        process.wait_for_log("partition restored", timeout=600)
        with transaction(broker.address) as producer:
            send(producer, feed.topic, messages)
            start = process.cpu_seconds()
        scored = process.wait_for(records // keys * keys)["records"]
        return (process.finish() - start) / scored


def _store(broker, feed: Feed, veterans: Veterans) -> int:
    """Write the state that the daemon will find, and return its size."""
    name, size = f"{feed.topic}.state.{feed.topic}", 0
    broker.topic(feed.partitions, name=name, configs={"cleanup.policy": "compact"})
    producer = new_producer(broker.address)
    for number in range(feed.partitions):
        parts = veterans.state(range(number, feed.keys, feed.partitions))
        for records in Store().write(checkpoint(feed.topic, number, feed.partitions, parts)):
            for key, value in records:
                producer.produce(name, value, key, number)
                size += len(value or b"")
            producer.flush()
    return size


@contextmanager
def _reading(brokers: str, topic: str):
    arrivals, done = [], threading.Event()
    reader = threading.Thread(target=read_events, args=(brokers, topic, arrivals, done))
    reader.start()
    try:
        yield arrivals
    finally:
        done.set()
        reader.join()
