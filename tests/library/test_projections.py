import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from streamer import FEND, FENDRCC

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
both = pytest.mark.parametrize("kind", [FEND, FENDRCC])


def labelled(seed=0, normal=400, novel=20):
    """Correlated rows, of which the last are pushed either way along feature 0."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(normal + novel, 4)) + 5
    X[:, 3] += 3 * X[:, 2]
    X[normal:, 0] += random.choice([-5, 5], novel)
    return X, np.repeat([0, 1], [normal, novel])


def test_fend_without_novel_rows_is_pca():
    X, _ = labelled()
    assert_allclose(abs(FEND(2).fit_transform(X)), abs(PCA(2).fit_transform(X)), atol=1e-9)


def test_fend_takes_the_top_eigenvectors_of_the_scatter_difference():
    X, y = labelled()
    centred = X - X[y == 0].mean(axis=0)
    difference = centred.T @ (centred * np.where(y, -1, 1)[:, None])
    components = FEND(2).fit(X, y).components_
    top = np.linalg.eigvalsh(difference)[:1:-1]
    assert_allclose(components @ difference, top[:, None] * components, atol=1e-8)


def test_fendrcc_turns_to_the_novel_rows_and_without_them_to_the_tightest_direction():
    X, y = labelled()
    told, untold = FENDRCC(1).fit(X, y), FENDRCC(1).fit(X[y == 0])
    assert abs(told.components_[0, 0]) > 0.9 * np.linalg.norm(told.components_)
    assert abs(untold.components_[0, 0]) < 0.2 * np.linalg.norm(untold.components_)


@given(seed=st.integers(0, 1000), novel=st.integers(0, 30))
def test_the_objective_s_path_never_falls(seed, novel):
    fitted = FENDRCC().fit(*labelled(seed, 100, novel))
    assert len(fitted.objective_path_) == fitted.n_iter_ + 1
    assert (np.diff(fitted.objective_path_) >= 0).all()
    assert fitted.objective_path_[-1] > fitted.objective_path_[0]


def test_fendrcc_does_not_depend_on_units():
    X, y = labelled()
    other = X * [1e-6, 1, 1e3, 1e9] + [0, -40, 0, 1e10]
    plain, rescaled = (FENDRCC(2).fit_transform(rows, y) for rows in (X, other))
    assert_allclose(abs(rescaled), abs(plain), atol=1e-4)


def test_a_warm_start_reaches_the_cold_objective_in_fewer_steps():
    X, y = labelled(normal=2000)
    warm = FENDRCC(warm_start=True).fit(X[100:], y[100:]).fit(X, y)
    cold = FENDRCC().fit(X[100:], y[100:]).fit(X, y)
    assert warm.n_iter_ < cold.n_iter_
    assert warm.objective_path_[-1] == pytest.approx(cold.objective_path_[-1], abs=1e-4)


def test_a_warm_start_refuses_other_features():
    X, _ = labelled()
    with pytest.raises(ValueError, match="X has 3 features"):
        FENDRCC(warm_start=True).fit(X).fit(X[:, :3])


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert FENDRCC(max_iter=1).fit(*labelled()).n_iter_ == 1


def test_a_feature_that_never_moved_stays_visible():
    X, _ = labelled(novel=0)
    X[:, 1] = 7
    fitted = FENDRCC().fit(X)
    usual = np.linalg.norm(fitted.transform(X), axis=1).max()
    assert np.linalg.norm(fitted.transform(X[:1] + np.eye(4)[1])) > 3 * usual


@both
@pytest.mark.parametrize("marks", [(False, True), (1, -1), (0.0, 2.0), (0, -1)])
def test_each_usual_way_to_mark_novel_rows_gives_the_same_fit(kind, marks):
    X, y = labelled()
    assert_allclose(kind().fit(X, np.take(marks, y)).components_, kind().fit(X, y).components_)


@both
def test_text_labels_are_refused_and_not_guessed_at(kind):
    X, y = labelled()
    with pytest.raises(ValueError, match=r"numbers or booleans.*'normal'"):
        kind().fit(X, np.take(["normal", "attack"], y))


@both
def test_novel_rows_alone_are_refused(kind):
    X, y = labelled()
    with pytest.raises(ValueError, match="2 normal rows are needed, got 0"):
        kind().fit(X, np.full_like(y, -1))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 5),
        ("novel_weight", -1),
        ("robustness", 0),
        ("ridge", 0),
    ],
)
def test_a_bad_parameter_is_named_with_its_value(name, value):
    with pytest.raises(ValueError, match=f"{name} ?=+ ?{value}"):
        FENDRCC(**{name: value}).fit(*labelled())
