"""The scores file, for vectors that come late and out of order."""

import csv
import io
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import settings as configure
from hypothesis import strategies as st

from streamer.records import Batch
from streamer.replay.inputs import Inputs
from streamer.replay.scores import ScoreWriter

vectors = st.tuples(st.integers(0, 19), st.sampled_from([np.nan, 0.25, 1.0, 7.5]))


@configure(derandomize=True, deadline=None)
@given(st.lists(st.lists(vectors, min_size=1), max_size=5))
def test_each_row_has_one_line_in_order_with_its_highest_score(batches):
    file, highest = io.StringIO(), np.full(20, np.nan)
    writer = ScoreWriter(file, Inputs([Path("in.csv")]))
    for done, pairs in enumerate(batches, 1):
        rows, scores = map(np.array, zip(*pairs, strict=True))
        np.fmax.at(highest, rows, scores)
        zeros = np.zeros(len(rows), int)
        writer.add(Batch(np.empty((len(rows), 0)), zeros, rows, zeros, zeros), scores)
        writer.write_up_to(min((row for later in batches[done:] for row, _ in later), default=20))
    writer.write_up_to(20)
    lines = list(csv.DictReader(file.getvalue().splitlines()))
    assert [int(line["row"]) for line in lines] == list(range(20))
    np.testing.assert_array_equal([float(line["score"] or "nan") for line in lines], highest)
    assert [line["anomalous"] == "1" for line in lines] == (highest > 1).tolist()
