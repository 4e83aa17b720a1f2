"""A short recording of a pump with one plain fault."""

import numpy as np

PUMP_SETTINGS = {"input.time": "time", "detector.warmup": 200}
FAULT = range(500, 540)


def pump_rows(count=700, seed=0, **constants):
    values = np.random.default_rng(seed).normal(size=(count, 3))
    values[FAULT.start : FAULT.stop, 0] += 25
    return [
        {"time": 1_700_000_000 + 60 * row, **constants, "flow": flow, "heat": heat, "power": power}
        for row, (flow, heat, power) in enumerate(values.round(4).tolist())
    ]


def comparable(events):
    """Events without what is derived from the name of their topic or file."""
    return [
        {name: value for name, value in event.items() if name not in ("id", "incident")}
        | {"source": event["source"].get("offset", event["source"].get("row"))}
        for event in events
    ]
