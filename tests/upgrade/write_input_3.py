"""Writes input-3.msgpack: the parts of the decoder and the stage, for each kind of input.

    python -m tests.upgrade.write_input_3

Once a release writes format 3, the file stands for its users' state and must not change.
"""

from pathlib import Path

import msgspec

from streamer.decode import Decoder
from streamer.stages import stage_for
from tests.support.decoding import messages, preset, settings
from tests.support.producers import EdgeNode

FILE = Path(__file__).with_name("input-3.msgpack")
_FLEET = {"key": "unit", "fleet": "site", "time": "ts", "context": "sensor"}
_TOTALS = {"sum": {"sum": "v"}, "max": {"max": "v"}, "sensors": {"distinct": "sensor"}}
SETTINGS = {
    "fields": settings(**_FLEET),
    "pivot": settings(**_FLEET, pivot={"name": "sensor", "value": "v"}),
    "gather": settings(**_FLEET, gather={"features": _TOTALS}),
    "prometheus": preset("prometheus"),
    "sparkplug": preset("sparkplug", "detector.warmup=16"),
}


def _messages(name):
    if name == "sparkplug":
        node = EdgeNode()
        sent = [node.birth(0, flow=0.5), *(node.data(i, flow=i % 7 + 0.5) for i in range(1, 30))]
        return messages([value for _, value in sent], keys=[key for key, _ in sent])
    if name == "prometheus":
        labels = {"__name__": "sent_total", "job": "web", "code": "200"}
        return messages([{"labels": labels, "value": i * i, "timestamp": i} for i in range(30)])
    return messages(
        [
            {"unit": unit, "site": "north", "ts": 20 * i, "sensor": sensor, "v": i * i}
            for i in range(20)
            for unit in "ab"
            for sensor in ("flow", "heat")
        ]
    )


if __name__ == "__main__":
    parts = {}
    for name, given in SETTINGS.items():
        decoder, (_, stage) = Decoder(given), stage_for(given)
        stage.push(decoder.decode(_messages(name)))
        parts[name] = decoder.dump(), stage.dump(whole=True)
    FILE.write_bytes(msgspec.msgpack.encode(parts))
