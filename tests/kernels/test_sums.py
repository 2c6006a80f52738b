from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmrt.algorithms.kmeans.programs import Fit
from tests.algorithms.running import run
from tests.kernels.hard_rows import KINDS, hard_rows


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@given(kind=st.sampled_from(KINDS), n=st.integers(1, 60), d=st.integers(1, 18), seed=st.integers(0, 2**32))
def test_a_mean_is_the_exact_mean_rounded(dtype, kind, n, d, seed):
    rows = hard_rows(kind, np.random.default_rng(seed), (n, d), dtype)
    exact = np.array([float(sum(map(Fraction, column.tolist())) / n) for column in rows.T])
    centroid = run(Fit(k=1, init="first"), rows).result.centroids[0]
    np.testing.assert_allclose(centroid, exact.astype(dtype), rtol=np.finfo(dtype).eps, atol=0)


@given(value=st.floats(1e-90, 1e90), n=st.integers(1, 500))
def test_the_mean_of_equal_rows_is_that_row(value, n):
    assert run(Fit(k=1, init="first"), np.full(n, value)).result.centroids[0, 0] == value
