import numpy as np
import pytest

from kmrt.kernels.ranges import column_ranges


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("d", [1, 3, 16, 17, 40])
def test_column_ranges(dtype, d):
    rows = (np.random.default_rng(d).integers(-50, 50, (37, d)) / 4).astype(dtype)
    largest, smallest = column_ranges(rows)
    np.testing.assert_array_equal(largest, np.abs(rows).max(axis=0))
    np.testing.assert_array_equal(smallest, np.where(rows == 0, np.inf, np.abs(rows)).min(axis=0))
    rows[-1, -1] = np.nan
    assert np.isinf(column_ranges(rows)[0]).tolist() == [False] * (d - 1) + [True]
