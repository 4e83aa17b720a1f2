import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

from streamer.replay.quality import Quality


@seed(0)
@settings(max_examples=20, deadline=None)
@given(st.integers(0, 2**32), st.floats(0, 3), st.sampled_from([1, 8]), st.integers(1, 7))
def test_the_histogram_agrees_with_the_exact_figures(random, shift, decimals, parts):
    rng = np.random.default_rng(random)
    labels = (rng.random(3000) < 0.1).astype(float)
    scores = (np.exp(rng.normal(-1 + shift * labels, 1 + 2 * labels)) - 0.2).round(decimals)
    quality = Quality()
    for part in np.array_split(np.arange(3000), parts):
        quality.add(scores[part], labels[part])
    exact = roc_auc_score(labels, scores), average_precision_score(labels, scores)
    assert quality.ranking() == pytest.approx(exact, abs=2e-4)


def test_records_without_a_score_or_a_label_are_left_out():
    quality = Quality()
    quality.add(np.array([np.nan, 5, 0.5, 1, np.inf]), np.array([1, np.nan, 0, 0, 1]))
    assert (quality.rows.tolist(), quality.flagged.tolist()) == ([2, 1], [0, 1])
    assert quality.ranking() == (1, 1)
