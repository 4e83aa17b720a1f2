import msgspec
import numpy as np

from streamer.state import Store
from tests.support import state_sample as sample


def test_stored_format_1_goes_on_in_its_open_incident_without_a_warm_up():
    head, parts = Store(msgspec.msgpack.decode(sample.FILE.read_bytes())).read()
    assert (head.features, head.offset, head.feedback_offset) == (sample.FEATURES, 620, 1)
    engine = sample.new_engine()
    engine.load(parts)
    [stream] = engine.status()
    assert (stream.key, stream.state, stream.records) == ("pump", "incident", 620)
    assert stream.feedback_real == 1

    output = engine.process(sample.batch(620, 890))

    assert not np.isnan(output.scores).any()
    assert (output.scores[:40] > 1).all()
    assert np.mean(output.scores[80:] > 1) < 0.1
    resolved = [event.incident for event in output.events if event.type == "resolved"]
    assert resolved[0] == stream.incident.incident
