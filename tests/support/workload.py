"""Sensors with recurring faults, sent to a topic for as long as a test takes."""

import itertools
import random
import struct
import threading
from contextlib import contextmanager
from unittest.mock import patch

import crc32c
import msgspec
import numpy as np
from kafka import KafkaProducer
from kafka.record.default_records import DefaultRecordBatchBuilder

from streamer.decode import Decoder
from streamer.events import KafkaSource
from streamer.pipeline import Pipeline
from streamer.records import Messages
from streamer.settings.load import load_settings
from tests.support.kafka import IN_ORDER

SETTINGS = {"input.key": "pump", "input.time": "time", "detector.warmup": 128}
FAULT_EVERY, FAULT_LENGTH = 300, 60
SIBLINGS = 6
EPOCH = 1_700_000_000


def readings(pump, seed):
    """One a minute. After the first 300, 60 of every 300 are faulty."""
    noises = np.random.default_rng(seed)
    for row in itertools.count():
        flow, heat, noise = noises.normal(size=3).round(4).tolist()
        faulty = row >= FAULT_EVERY and row % FAULT_EVERY < FAULT_LENGTH
        values = {"flow": flow + 25 * faulty, "heat": heat, "power": flow + noise / 2}
        yield {"pump": pump, "time": EPOCH + 60 * row, **values}


def sibling_readings(pump, seed):
    """All pumps with the same `seed[0]` follow one load. They take turns to lose half their flow,
    and every fifth fault hits all of them."""
    (fleet, number), noises = seed, np.random.default_rng(seed)
    loads, load = np.random.default_rng(fleet), 0.0
    for row in itertools.count():
        load = 0.98 * load + loads.normal()
        turn, within = divmod(row, FAULT_EVERY)
        faulty = turn > 0 and within < FAULT_LENGTH
        lost, shared = faulty and turn % SIBLINGS == number, faulty and turn % 5 == 0
        flow, heat = (noises.normal([30 + load, 60 + load / 2], 0.1)).round(4).tolist()
        values = {"flow": flow / (1 + lost), "heat": heat + 25 * shared}
        yield {"pump": pump, "time": EPOCH + 60 * row, **values}


def single_readings(rows):
    for row, sensor in ((row, sensor) for row in rows for sensor in ("flow", "heat", "power")):
        yield {"pump": row["pump"], "time": row["time"], "sensor": sensor, "value": row[sensor]}


def messages(partition, pumps=2, single=False, siblings=False):
    """(key, value) of the pumps in turn. One message in a hundred or so is not JSON."""
    names = [f"pump-{partition}-{n}" for n in range(SIBLINGS if siblings else pumps)]
    source = sibling_readings if siblings else readings
    rows = zip(*(source(name, [partition, n]) for n, name in enumerate(names)), strict=True)
    rows = itertools.chain.from_iterable(rows)
    for count, reading in enumerate(single_readings(rows) if single else rows, 1):
        yield reading["pump"].encode(), msgspec.json.encode(reading)
        if count % 97 == 0:
            yield b"", b"not JSON %d" % count


@contextmanager
def odd_header_keys():
    """Lets the tests' producer write the header key "??" as two bytes that are not UTF-8."""
    build = DefaultRecordBatchBuilder.build

    def build_and_alter(builder):
        batch = bytearray(bytes(build(builder)).replace(b"\x04??", b"\x04\xff\xfe"))
        struct.pack_into(">I", batch, 17, crc32c.crc32c(bytes(batch[21:])))
        return batch

    with patch.object(DefaultRecordBatchBuilder, "build", build_and_alter):
        yield


def send(broker, topic, start, stop, partition=0):
    """Messages `start` to `stop` of one pump."""
    keys, values = zip(*itertools.islice(messages(partition, pumps=1), start, stop), strict=True)
    broker.send(topic, values, keys=keys, partition=partition)


def scatter(broker, topics, values, seed=0):
    """Send each value to one of the topics' partitions at random, one partition after the other."""
    with broker.admin() as admin:
        described = admin.describe_topics(topics)
    places = sorted((t["name"], p["partition_index"]) for t in described for p in t["partitions"])
    chosen = np.random.default_rng(seed).integers(len(places), size=len(values))
    for number, (topic, partition) in enumerate(places):
        own = [values[row] for row in np.flatnonzero(chosen == number)]
        broker.send(topic, own, partition=partition)


def findings(events):
    """Each key's events, without the ids and positions, which depend on the partitioning."""
    found = {}
    for event in events:
        told = {name: event.get(name) for name in ("type", "kind", "time", "score", "features")}
        found.setdefault(event["key"], []).append(told)
    assert found
    return found


def assert_paired(events):
    """Each incident opens once, before all else, and has resolved, once and at the end."""
    steps = {}
    for event in events:
        steps.setdefault(event["incident"], []).append(event["type"])
    assert steps
    for types in steps.values():
        assert types == ["opened", *["updated"] * (len(types) - 2), "resolved"], steps
    assert len({event["id"] for event in events}) == len(events)


class Feed(threading.Thread):
    """Inside `with`, sends `rate` messages a second to each partition.

    If `scattered`, each goes to any partition. If `staggered`, the partitions' faults take turns.
    At the end, it makes up each partition's messages to `at_least`. `shape` goes to `messages`.
    """

    def __init__(
        self,
        address,
        topic,
        partitions,
        rate=250,
        *,
        scattered=False,
        staggered=False,
        at_least=0,
        **shape,
    ):
        super().__init__(daemon=True)
        self._producer = KafkaProducer(
            bootstrap_servers=address, reconnect_backoff_max_ms=1000, **IN_ORDER
        )
        self._topic, self._rate, self._owed = topic, rate, at_least
        self._sources = [messages(partition, **shape) for partition in range(partitions)]
        for partition, source in enumerate(self._sources if staggered else ()):
            list(itertools.islice(source, 2 * FAULT_EVERY * partition // partitions))
        self._chance = random.Random(0) if scattered else None
        self._ending = threading.Event()

    def run(self):
        while not self._ending.wait(0.1):
            self._send(self._rate // 10)
        while self._owed > 0:
            self._send(self._rate // 10)

    def _send(self, count):
        self._owed -= count
        for partition, source in enumerate(self._sources):
            for key, value in itertools.islice(source, count):
                to = self._chance.randrange(len(self._sources)) if self._chance else partition
                self._producer.send(self._topic, value, key, partition=to)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._ending.set()
        self.join()
        self._producer.close(timeout=120)


def published(broker, daemon):
    """What a read_committed consumer sees: each partition's events, and its dead letters."""
    events, letters = {}, {}
    for event in broker.read_json(daemon.alerts_topic):
        events.setdefault(event["source"]["partition"], []).append(event)
    for letter in broker.read(daemon.dead_letter_topic):
        headers = dict(letter.headers)
        partition, offset = int(headers["streamer.partition"]), int(headers["streamer.offset"])
        letters.setdefault(partition, []).append((offset, letter.value))
    return events, letters


def undisturbed(broker, topic, settings=SETTINGS):
    """The same for one pass over the whole topic, with no daemon."""
    settings = load_settings(None, [f"{name}={value}" for name, value in settings.items()], {}, {})
    events, letters = {}, {}
    for partition, run in itertools.groupby(broker.read(topic), lambda m: m.partition):
        values, keys, offsets, times = zip(
            *((m.value, m.key, m.offset, m.timestamp) for m in run), strict=True
        )
        decoder = Decoder(settings)
        decoded = decoder.decode(Messages(values, keys, np.array(offsets), np.array(times)))
        result = Pipeline(settings, KafkaSource(topic, partition, 0)).process(decoded)
        if found := [event for scored in result.scored for event in scored.output.events]:
            events[partition] = msgspec.json.decode(msgspec.json.encode(found))
        if decoded.rejected:
            letters[partition] = [(one.offset, one.value) for one in decoded.rejected]
    return events, letters
