"""Writes the files in format-1/, which stand for the state that users of release 8c887fc have.

It runs on that release alone, and the files must not change while format 1 can be opened:

    git worktree add ../release 8c887fc && make -C ../release install
    ../release/.venv/bin/python tests/upgrade/write_format_1.py

| file | holds |
| --- | --- |
| topic.msgpack | the records of one partition of a state topic |
| topic-sequel.msgpack | its settings and incidents, more messages, and their scores and events |
| incident.pickle, warmup.pickle | a `StreamDetector` in an incident, and one in its warm-up |
| pickle-sequel.msgpack | more records for each, and their scores and events |
"""

import itertools
import pickle
from pathlib import Path

import msgspec
import numpy as np
from scipy.signal import lfilter

from streamer import StreamDetector
from streamer.decode import Decoder
from streamer.engine import Engine
from streamer.events import Feedback, KafkaSource
from streamer.records import Messages
from streamer.settings.load import load_settings
from streamer.state import Checkpoint, Head, Store, envelope

FOLDER = Path(__file__).with_name("format-1")
STOPPED_AT = 1_700_000_000
"""When the state was stored, in epoch seconds. Each key sends a record a minute."""
SEQUEL_ROWS = 200
SETTINGS = [
    "input.key=unit",
    "input.time=time",
    "detector.warmup=128",
    "keys.limit=8",
    "features.cycles.kind=counter",
    "features.bytes.log=true",
    "features.state.kind=category",
    "features.heat.min_deviation=0.1",
]
UNITS = {
    # key: its records before the stop, and its faults as (feature, first row, end row, change)
    "shifted": (1350, [("heat", 280, 9999, 6)]),
    "judged": (
        700,
        [
            ("heat", 200, 230, 9),
            ("flow", 400, 430, 40),
            ("heat", 740, 770, 9),
            ("flow", 840, 870, 40),
        ],
    ),
    "smooth": (600, [("flow", 720, 750, 30)]),
    "faulty": (440, [("heat", 400, 480, 12)]),
    "confirmed": (440, [("flow", 390, 9999, 40)]),
    "refitting": (280, [("heat", 400, 430, 12)]),
    "first-fit": (128, [("heat", 250, 280, 12)]),
    "young": (60, [("heat", 190, 220, 12)]),
    # These find the table of keys full, and share a stream.
    **{f"extra-{number}": (55, []) for number in range(3)},
}


def readings(unit, before, faults, seed):
    """The unit's records before the stop, and those after it."""
    random, count = np.random.default_rng(seed), before + SEQUEL_ROWS
    noise = random.normal(size=(count, 4))
    if unit == "smooth":
        noise = lfilter([0.436], [1, -0.9], noise, axis=0)
    columns = {
        "flow": 50 + 2 * noise[:, 0],
        "heat": 70 + 0.5 * noise[:, 1],
        "bytes": np.exp(9 + noise[:, 2]).round(),
        "cycles": np.cumsum(600 + 30 * noise[:, 3]).round(),
    }
    for name, first, end, change in faults:
        columns[name][first:end] += change
    states = random.choice(["run", "idle"], count, p=[0.7, 0.3]).tolist()
    rows = [
        {"unit": unit, "time": STOPPED_AT + 60 * (row - before), "state": states[row]}
        | {name: round(float(values[row]), 3) for name, values in columns.items()}
        for row in range(count)
    ]
    return rows[:before], rows[before:]


def in_time_order(parts):
    return sorted(itertools.chain(*parts), key=lambda record: record["time"])


def write_topic():
    units = [readings(unit, *UNITS[unit], seed) for seed, unit in enumerate(UNITS)]
    past, sequel = (in_time_order(parts) for parts in zip(*units, strict=True))
    settings = load_settings(None, SETTINGS, {}, {})
    decoder, engine, offset = Decoder(settings), None, 0

    def process(rows):
        nonlocal engine, offset
        values = [msgspec.json.encode(row) for row in rows]
        offsets = offset + np.arange(len(rows))
        decoded = decoder.decode(Messages(values, [None] * len(rows), offsets, 0 * offsets - 1))
        assert len(decoded.batch) == len(rows)
        engine = engine or Engine(settings, decoder.features, KafkaSource("units", 0, 0))
        offset += len(rows)
        return engine.process(decoded.batch)

    def opened(events, key):
        return [e.incident for e in events if e.type == "opened" and e.key == key and e.score > 3]

    cut = next(i for i, row in enumerate(past) if row["time"] >= STOPPED_AT - 60 * 200)
    events = process(past[:cut]).events
    verdicts = dict(zip(opened(events, "judged"), ["real", "normal"], strict=True))
    for incident, verdict in verdicts.items():
        assert engine.feedback(Feedback(incident, verdict))
    events += process(past[cut:]).events
    [confirmed] = opened(events, "confirmed")
    verdicts[confirmed] = "real"
    assert engine.feedback(Feedback(confirmed, "real"))

    head = Head(
        group="streamer",
        topic="units",
        partition=0,
        partitions=1,
        key=("unit",),
        features=decoder.features,
        offset=offset,
        feedback_offset=len(verdicts),
    )
    records = list(itertools.chain(*Store().write(Checkpoint(head, engine.dump()))))
    status = engine.status()
    output = process(sequel)
    names = list(sequel[0])
    save("topic.msgpack", records)
    save(
        "topic-sequel.msgpack",
        {
            "settings": SETTINGS,
            "verdicts": verdicts,
            "earlier_events": events,
            "status": status,
            "fields": names,
            "rows": [[row[name] for name in names] for row in sequel],
            "scores": output.scores.round(3).tolist(),
            "events": output.events,
        },
    )


def write_pickles():
    sequels = {}
    for name, before, faults in [
        ("incident", 401, [("heat", 400, 440, 12)]),
        ("warmup", 60, [("heat", 190, 220, 12)]),
    ]:
        parts = readings("smooth", before, faults, 7)
        past, sequel = ([{f: row[f] for f in ("time", "flow", "heat")} for row in p] for p in parts)
        detector = StreamDetector(time="time", warmup=128)
        for record in past:
            detector.learn_one(record)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(detector))
        sequels[name] = {"last_events": detector.events, "rows": sequel, "scores": [], "events": []}
        for record in sequel:
            sequels[name]["scores"].append(round(detector.score_one(record), 3))
            detector.learn_one(record)
            sequels[name]["events"] += detector.events
    save("pickle-sequel.msgpack", sequels)


def save(name, content):
    (FOLDER / name).write_bytes(msgspec.msgpack.encode(content))


if __name__ == "__main__":
    if envelope.FORMAT != 1:
        raise SystemExit("run this with release 8c887fc")
    write_topic()
    write_pickles()
