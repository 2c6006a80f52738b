import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.kernels.ranges import column_ranges
from kmrt.kernels.totals import exact_total, round_total
from tests.algorithms.running import run
from tests.kernels.hard_rows import KINDS, hard_rows


@given(st.lists(st.floats(0, 1e300), max_size=40), st.integers(0, 40))
def test_a_total_is_the_exact_sum_rounded_once(terms, cut):
    parts = [exact_total(np.array(part, np.float64), np.empty(0)) for part in (terms[:cut], terms[cut:])]
    assert round_total(parts[0] + parts[1]) == math.fsum(terms)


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


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("d", [1, 3, 16, 17, 40])
def test_column_ranges(dtype, d):
    rows = (np.random.default_rng(d).integers(-50, 50, (37, d)) / 4).astype(dtype)
    largest, smallest = column_ranges(rows)
    np.testing.assert_array_equal(largest, np.abs(rows).max(axis=0))
    np.testing.assert_array_equal(smallest, np.where(rows == 0, np.inf, np.abs(rows)).min(axis=0))
    rows[-1, -1] = np.nan
    assert np.isinf(column_ranges(rows)[0]).tolist() == [False] * (d - 1) + [True]
