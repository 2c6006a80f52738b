from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmrt.kernels.assign import Labeller, PlainLabeller, measure_all
from kmrt.kernels.definition import as_centroids, as_points, lengths, squared_distances
from tests.kernels.assign.walks import FILTERS
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "uint8"])
@settings(max_examples=60)
@given(
    kind=st.sampled_from(KINDS),
    n=st.integers(0, 100),
    d=st.integers(1, 40),
    k=st.integers(1, 40),
    cosine=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_labels_and_squares_equal_the_definition(dtype, kind, n, d, k, cosine, seed):
    rng = np.random.default_rng(seed)
    rows = hard_rows(kind, rng, (n + k, d), dtype)
    rows[lengths(rows) == 0] = 1
    exact = rows / lengths(rows)[:, None] if cosine else rows
    centroids = exact[rng.integers(n + k, size=k)].astype(np.float32 if dtype in ("float32", "float16") else np.float64)
    centroids = as_centroids(centroids, dtype)
    points = as_points(rows[:n], norms=lengths(rows[:n]) if cosine else None)
    labels, squares = measure_all(points, centroids)
    np.testing.assert_array_equal(labels, defined_labels(exact[:n], centroids))
    np.testing.assert_array_equal(squares, squared_distances(points, centroids, labels))


@pytest.mark.parametrize("only", FILTERS)
def test_plain_and_filtered_labellings_may_follow_each_other(only):
    rows = np.random.default_rng(0).normal(size=(500, 5)).astype(np.float32)
    known = None
    for step, make in enumerate([PlainLabeller, partial(Labeller, bytes_per_row=1000, only=only)] * 2):
        centroids = rows[step : step + 9]
        known = make(centroids, rows.dtype).label(as_points(rows), known)
        np.testing.assert_array_equal(known.labels, defined_labels(rows, centroids))
