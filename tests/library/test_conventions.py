"""The estimators keep the conventions of the libraries that they plug into."""

import doctest
import itertools
from pathlib import Path

import pytest
from river import checks, datasets
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamer
from streamer import FEND, FENDRCC, BaggedOneClassSVM, StreamDetector

WARMUP = 64


@parametrize_with_checks(
    [FEND(), FENDRCC(), BaggedOneClassSVM(), BaggedOneClassSVM("majority", n_estimators=3)]
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("kind", [FEND, FENDRCC])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_transformers_work_on_data_frames(kind, check):
    check(kind.__name__, kind())


def river_checks():
    """Each of River's checks once. Those that take data would download it; see the test."""
    return {check.__name__: check for check in checks.yield_checks(StreamDetector())}.values()


@pytest.mark.filterwarnings("ignore:Features with no value")
@pytest.mark.parametrize("check", river_checks(), ids=lambda check: check.__name__)
def test_river_check(check):
    detector = StreamDetector(warmup=WARMUP)
    if not hasattr(check, "keywords"):
        check(detector)
        return
    records = iter(datasets.Shuttle())
    length = 3 * WARMUP
    if check.__name__ == "check_roc_auc":  # It needs a score from its first record on.
        for x, _ in itertools.islice(records, WARMUP):
            detector.learn_one(x)
    check(detector, dataset=itertools.islice(records, length))


def test_the_package_root_lists_the_estimators_and_nothing_made_up():
    assert {"FEND", "FENDRCC", "BaggedOneClassSVM", "StreamDetector"} <= set(dir(streamer))
    with pytest.raises(AttributeError, match="FENDRC'"):
        _ = streamer.FENDRC


def test_the_manual_s_examples_run():
    page = Path(__file__).parents[2] / "docs" / "library.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted
    assert not failed
