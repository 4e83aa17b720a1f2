"""On stationary streams, the share flagged is within a factor of three of the setting."""

import numpy as np
import pytest

from tests.support.engine import noise, run

RECORDS = 30_000
STREAMS = {
    "gaussian": lambda d: noise(RECORDS, d),
    "autocorrelated": lambda d: noise(RECORDS, d, 0.9),
    "student-t": lambda d: np.random.default_rng(0).standard_t(4, (RECORDS, d)),
    "log-normal": lambda d: np.exp(noise(RECORDS, d)),
}


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize(
    ("features", "rate"), [(3, 0.001), (8, 0.001), (32, 0.001), (8, 0.01), (8, 0.1)]
)
def test_the_share_flagged_follows_the_setting(kind, features, rate):
    result = run(STREAMS[kind](features), detector={"false_alarm_rate": rate})
    assert rate / 3 <= result.flagged[512:].mean() <= rate * 3
