import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.model.arrays import moving_average


@given(st.integers(0, 2**32), st.integers(1, 39), st.sampled_from([np.float32, np.float64]))
def test_a_moving_average_is_the_same_to_the_bit_however_its_rows_are_cut(seed, cut, kind):
    random = np.random.default_rng(seed)
    values, last = random.normal(size=(2, 40, 3)).astype(kind), random.normal(size=(2, 3))
    whole = moving_average(values, last, 0.07)
    first = moving_average(values[:, :cut], last, 0.07)
    second = moving_average(values[:, cut:], first[:, -1], 0.07)
    assert np.array_equal(np.concatenate([first[:, :-1], second], axis=1), whole)
    assert np.allclose(whole[:, 1:], 0.93 * whole[:, :-1] + 0.07 * values, atol=1e-6)
