"""The quicker stand-ins for NumPy's functions, against NumPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamer.model.arrays import ordered_rows


@given(st.integers(1, 10), st.sampled_from([3, 300]), st.floats(0, 1), st.integers(0, 999))
def test_rows_are_ordered_as_numpy_sorts_them(rows, columns, missing, seed):
    random = np.random.default_rng(seed)
    values = random.choice([-np.inf, -1.5, 0, 2, 7, np.inf], (rows, 2, columns))
    values[random.random(values.shape) < missing] = np.nan
    np.testing.assert_array_equal(ordered_rows(values), np.sort(values, axis=0))
