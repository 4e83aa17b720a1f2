"""The decoder, the stage and the engine together."""

import numpy as np

from streamer.decode import Decoder
from streamer.events import KafkaSource
from streamer.pipeline import Pipeline
from tests.support.decoding import messages, readings, settings


def scores(given, values, size, restart):
    """With `restart`, each batch goes to a new pipeline that has only the stored parts."""
    stored, found, pipeline = {}, [], None
    for at in range(0, len(values), size):
        if pipeline is None or (restart and pipeline.can_dump):
            stored |= pipeline.dump() if pipeline else {}
            decoder = Decoder(given)
            pipeline = Pipeline(given, KafkaSource("in", 0, 0), decoder=decoder)
            pipeline.load({name: part for name, part in stored.items() if part is not None})
        found += pipeline.process(decoder.decode(messages(values[at : at + size], at))).scored
    found += pipeline.finish().scored
    return np.concatenate([one.output.scores for one in found])


def test_scores_depend_neither_on_batch_sizes_nor_on_restarts():
    given, values = settings(warmup=64), readings(400)
    whole = scores(given, values, 400, restart=False)
    assert np.isfinite(whole).sum() > 200
    np.testing.assert_array_equal(scores(given, values, 37, restart=True), whole)


def test_the_parts_of_a_stage_that_is_no_longer_set_are_deleted():
    pipeline = Pipeline(settings(), KafkaSource("in", 0, 0))
    pipeline.load({"input/pivot/clock": b"\x80"})
    assert pipeline.dump()["input/pivot/clock"] is None
