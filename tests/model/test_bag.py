"""The fast scorer against scikit-learn's own members."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.svm import OneClassSVM

from streamer.model.bag import PooledBag, median_squared_distance, pooled_weights

SEEDS = st.integers(0, 2**32)


@given(SEEDS, st.sampled_from([2, 8, 32]))
def test_the_pooled_score_is_that_of_the_members(seed, d):
    random = np.random.default_rng(seed)
    rows, new = random.normal(size=(128, d)), 1.2 * random.normal(size=(50, d))
    gamma, draws = 2 / median_squared_distance(rows), random.integers(128, size=(10, 128))
    members = [OneClassSVM(nu=0.2, gamma=gamma).fit(rows[draw]) for draw in draws]
    expected = np.mean([m.score_samples(new) / m.dual_coef_.sum() for m in members], axis=0)
    weights = pooled_weights(rows, draws, 0.2, gamma)
    bag = PooledBag.of(rows[weights > 0], weights[weights > 0], gamma)
    np.testing.assert_allclose(bag.score(new), -np.log(expected), atol=0.01)


@given(SEEDS, st.floats(0, 4))
def test_the_score_is_exact_far_from_the_data_too(seed, decades):
    random = np.random.default_rng(seed)
    vectors, weights = random.normal(size=(40, 5)), random.dirichlet(np.ones(40))
    rows = random.normal(size=(37, 5)) * 10 ** (decades * random.random((37, 1)))
    expected = -logsumexp(-0.5 * cdist(rows, vectors, "sqeuclidean"), b=weights, axis=1)
    found = PooledBag.of(vectors, weights, 0.5).score(rows)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
