"""Records written in each format, and a decoder's whole output gathered in one place."""

import io
import json
import struct
from types import SimpleNamespace

import numpy as np
from fastavro import parse_schema, schemaless_writer
from hypothesis import HealthCheck
from hypothesis import settings as configure
from hypothesis import strategies as st

from streamer.decode import Decoder, read_files
from streamer.records import Messages
from streamer.settings import Settings
from streamer.settings.load import load_settings

KAFKA_TIME = 1_800_000_000
seeded = configure(
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def settings(tables=None, warmup=16, **input_settings):
    """With the least warm-up, features are chosen at the 16th usable record."""
    return Settings(input=input_settings, features=tables or {}, detector={"warmup": warmup})


def preset(name, *assignments):
    return load_settings(None, [f"preset={name}", *assignments], {}, {})


def damaged(valid):
    def splice(at, length, junk):
        return valid[:at] + junk + valid[at + length :]

    return st.builds(splice, st.integers(0, len(valid)), st.integers(0, 3), st.binary(max_size=3))


def readings(count=40, names=("flow", "heat"), seed=0):
    """Records whose values are exact in float32 and in a few decimal digits."""
    values = np.random.default_rng(seed).integers(-4000, 4000, (count, len(names))) / 8
    return [dict(zip(names, row, strict=True)) for row in values.tolist()]


def as_json(value):
    return value if isinstance(value, bytes | None) else json.dumps(value).encode()


def as_influx(record):
    fields = ",".join(f"{name}={value}" for name, value in record.items())
    return f"pump {fields}".encode()


def as_float32(*records):
    values = [value for record in records for value in record.values()]
    return struct.pack(f"<{len(values)}f", *values)


def avro_schema(names, kind="double"):
    return {"type": "record", "name": "R", "fields": [{"name": n, "type": kind} for n in names]}


def as_avro(schema_id, schema, record):
    out = io.BytesIO()
    schemaless_writer(out, parse_schema(schema), record)
    return b"\0" + schema_id.to_bytes(4) + out.getvalue()


def messages(values, start=0, keys=None):
    """Offsets count from `start`, and each has a Kafka timestamp a second after the last."""
    offsets = np.arange(start, start + len(values))
    keys = keys or [None] * len(values)
    return Messages(list(map(as_json, values)), keys, offsets, (KAFKA_TIME + offsets) * 1000)


def decode(values, given=None, *, size=7, keys=None, features=None):
    """Feed `values` to a new decoder, `size` at a time, and flush it."""
    decoder = Decoder(given or settings(), features)
    parts = [
        decoder.decode(messages(values[at : at + size], at, keys and keys[at : at + size]))
        for at in range(0, len(values), size)
    ]
    parts.append(decoder.flush())
    return gather(parts, decoder.features)


def read(path, given=None, label=None):
    chunks = list(read_files([path], given or settings(), label))
    return gather([chunk.decoded for chunk in chunks], chunks[-1].features)


def gather(parts, features):
    """Plain lists, with None for NaN and a category's text for its code, so that == works."""
    batches = [part.batch for part in parts if part.batch]
    names = [feature.name for feature in features or ()]

    def plain(array):
        return [None if value != value else value for value in array.tolist()]

    def record(batch, row):
        return dict.fromkeys(names) | {
            feature.name: batch.texts.get(value) if feature.kind == "category" else value
            for feature, value in zip(batch.features, plain(row), strict=True)
            if value is not None
        }

    rejected = [one for part in parts for one in part.rejected]
    return SimpleNamespace(
        features=features,
        names=names,
        records=[record(batch, row) for batch in batches for row in batch.values],
        places=[
            place
            for batch in batches
            for place in zip(batch.offsets.tolist(), batch.items.tolist(), strict=True)
        ],
        keys=[batch.keys[index] for batch in batches for index in batch.key_index],
        times=[time for batch in batches for time in plain(batch.times)],
        labels=[x for part in parts if part.labels is not None for x in plain(part.labels)],
        rejected=rejected,
        reasons={(one.offset, one.item): one.reason for one in rejected},
        filtered=sum(part.filtered for part in parts),
        out_of_order=sum(part.out_of_order for part in parts),
        notices=[notice for part in parts for notice in part.notices],
    )


def said(result, kind):
    return [notice.message for notice in result.notices if notice.kind == kind]
