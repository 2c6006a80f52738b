import tracemalloc

import numpy as np
import pytest

from kmrt.kernels.assign import Labeller, distinct_indexes, labeller_bytes, tuning
from kmrt.kernels.definition import as_points
from tests.kernels.assign.walks import check_walk


@pytest.mark.parametrize(
    ("k", "d", "n", "bytes_per_row"),
    [
        (300_000, 3, 50_000, 0),
        (100_000, 8, 1000, 0),
        (8000, 20, 1000, 0),
        (6000, 200, 1000, 0),
        (4000, 700, 600, 1000),
        (10, 5000, 64, 0),
    ],
)
def test_the_estimate_is_above_the_peak_and_near_it(k, d, n, bytes_per_row):
    rng = np.random.default_rng(0)
    rows = rng.random((n + k, d), np.float32) + 30 * rng.random((n + k, 1), np.float32)  # crowded, so gaps are measured
    points, centroids = as_points(rows[:n]), rows[n:]
    options = {"bytes_per_row": bytes_per_row, "n_rows": 100 * k}
    Labeller(centroids, np.float32, **options).label(points)  # loading the kernels takes memory too
    tracemalloc.start()
    try:
        labelled = Labeller(centroids, np.float32, **options).label(points)
        peak = tracemalloc.get_traced_memory()[1] - labelled.nbytes
    finally:
        tracemalloc.stop()
    assert peak < labeller_bytes(k, d, 1) < 3 * peak + 30e6


@pytest.mark.parametrize("bytes_per_row", [0, 1000])
def test_groups_grow_to_keep_the_gaps_within_their_cap(monkeypatch, bytes_per_row):
    monkeypatch.setattr(tuning, "GAPS_BYTES", 4 * 8 * 1000)
    monkeypatch.setattr(tuning, "GAPS_PER_COLUMN", 0)
    rng = np.random.default_rng(1)
    rows = rng.random((9500, 2), np.float32)
    labeller = check_walk(rows[1000:], rows[:1000], rng, "float32", steps=1, bytes_per_row=bytes_per_row)
    assert 0 < labeller._made["gaps"].table.nbytes <= tuning.GAPS_BYTES


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distinct_indexes_are_the_first_of_each_value(dtype):
    centroids = np.random.default_rng(2).integers(0, 12, (5000, 3)).astype(dtype)
    np.testing.assert_array_equal(distinct_indexes(centroids), np.sort(np.unique(centroids, True, axis=0)[1]))
    assert distinct_indexes(centroids + np.arange(5000)[:, None] * 12) is None
