import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.svm import OneClassSVM

from streamer import BaggedOneClassSVM


def gaussian(rows, features=3, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, features))


def members(bag, X):
    """What plain scikit-learn makes of the bag's draws."""
    draws = bag.estimators_samples_
    return [OneClassSVM(nu=bag.nu, gamma=bag.gamma_, tol=1e-6).fit(X[draw]) for draw in draws]


def test_majority_is_the_vote_of_members_on_full_size_draws():
    X, new = gaussian(200), gaussian(500, seed=1)
    bag = BaggedOneClassSVM("majority", n_estimators=7, gamma=0.3, random_state=0).fit(X)
    assert bag.estimators_samples_.shape == (7, 200)
    assert all(100 < len(set(draw)) < 150 for draw in bag.estimators_samples_)
    decisions = np.array([member.decision_function(new) for member in members(bag, X)])
    assert_allclose(bag.decision_function(new), np.median(decisions, axis=0), atol=5e-3)
    clear = (abs(decisions) > 5e-3).all(axis=0)  # of the solver's tolerance
    votes = np.sign(decisions[:, clear]).sum(axis=0)
    assert (abs(votes) < 7).any()
    assert_array_equal(bag.predict(new[clear]), np.sign(votes))


def test_pooled_is_the_mean_of_scikit_learn_s_members():
    X, new = gaussian(1000), gaussian(200, seed=1)
    bag = BaggedOneClassSVM(random_state=0).fit(X)
    sums = [member.score_samples(new) / member.dual_coef_.sum() for member in members(bag, X)]
    assert_allclose(bag.score_samples(new), np.log(np.mean(sums, axis=0)), atol=0.02)


@pytest.mark.parametrize(("rows", "features"), [(200, 2), (200, 30), (3000, 8)])
@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_pooled_rejects_new_normal_rows_at_the_rate_asked_for(rows, features, rate):
    new = gaussian(5000, features, seed=99)
    bags = [
        BaggedOneClassSVM(false_alarm_rate=rate, random_state=seed).fit(
            gaussian(rows, features, seed)
        )
        for seed in range(5)
    ]
    assert rate / 2 < np.mean([bag.predict(new) == -1 for bag in bags]) < rate * 2


def test_pooled_scores_keep_falling_far_from_the_data():
    bag = BaggedOneClassSVM(random_state=0).fit(gaussian(300))
    scores = bag.score_samples(np.outer([5, 50, 1e6, 1e300], [1, 1, 1]))
    assert np.isfinite(scores).all()
    assert (np.diff(scores) < 0).all()


@pytest.mark.parametrize("voting", ["pooled", "majority"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-20, 0), (1e25, 0), (1, 1e9)])
def test_scores_do_not_depend_on_a_common_unit_or_origin(voting, scale, shift):
    X = gaussian(300)
    plain, moved = (
        BaggedOneClassSVM(voting, random_state=0).fit(rows).decision_function(rows)
        for rows in (X, X * scale + shift)
    )
    assert_allclose(moved, plain, atol=0.01)


def test_after_equal_rows_only_another_value_is_an_outlier():
    bag = BaggedOneClassSVM(random_state=0).fit(np.ones((50, 2)))
    assert_array_equal(bag.predict([[1, 1], [1, 2]]), [1, -1])


def test_support_vectors_are_bounded_by_the_pool():
    bag = BaggedOneClassSVM(pool_size=64, random_state=0).fit(gaussian(50_000))
    assert len(bag.support_) <= 64


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("voting", "soft"),
        ("n_estimators", 0),
        ("nu", 1.5),
        ("gamma", "scale"),
        ("gamma", 0),
        ("false_alarm_rate", 0),
    ],
)
def test_a_bad_parameter_is_named_with_its_value(name, value):
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        BaggedOneClassSVM(**{name: value}).fit(gaussian(50))


@pytest.mark.parametrize("distance", [1e3, 1e6, 1e9])
def test_pooled_scores_are_exact_beside_support_vectors_far_from_the_rest(distance):
    X = gaussian(200)
    X[:20] += distance
    bag = BaggedOneClassSVM(gamma=0.5, random_state=0).fit(X)
    sums = np.exp(-0.5 * cdist(X, X[bag.support_], "sqeuclidean")) @ bag.weights_
    assert_allclose(bag.score_samples(X), np.log(sums), atol=1e-3)
