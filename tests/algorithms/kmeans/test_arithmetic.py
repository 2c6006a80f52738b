"""Inputs on which other k-means libraries have gone wrong."""

import numpy as np
import pytest

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.errors import InputError
from tests.algorithms.running import run


def centres(model):
    return sorted(model.centroids[:, 0].tolist())


def test_cancellation():
    model = run(Fit(k=2), (2**20 + np.array([0, 0.25, 4, 4.25])).astype(np.float32)).result
    assert centres(model) == [2**20 + 0.125, 2**20 + 4.125]
    assert model.labelling.inertia == 0.0625


def test_float32_sums_do_not_saturate():
    model = run(Fit(k=1), np.tile(np.float32([0, 2]), 2**23 + 2**21), block_rows=1 << 20).result
    assert (centres(model), model.labelling.sizes[0], model.labelling.inertia) == ([1], 20_971_520, 20_971_520)


def test_float16_sums_do_not_overflow():
    model = run(Fit(k=2), np.repeat(np.float16([[100] * 8, [300] * 8]), 70_000, axis=0)).result
    assert sorted(model.centroids.tolist()) == [[100] * 8, [300] * 8]
    assert model.labelling.inertia == 0


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e20), ("float64", 1e99), ("float64", 1e-99)])
def test_values_whose_squares_leave_their_type(dtype, scale):
    model = run(Fit(k=2), (np.array([-3, -2, 2, 3]) * scale).astype(dtype)).result
    np.testing.assert_allclose(centres(model), [-2.5 * scale, 2.5 * scale], rtol=2 * np.finfo(dtype).eps)
    assert model.labelling.inertia == pytest.approx(scale**2, rel=1e-6, abs=0)


@pytest.mark.parametrize(("scale", "cause"), [(1e200, "beyond the limit"), (1e-200, "too small")])
def test_values_whose_squares_leave_float64_are_refused(scale, cause):
    with pytest.raises(InputError, match=cause):
        run(Fit(k=2), np.array([-3, -2, 2, 3]) * scale)


def test_a_sentinel_leaves_the_other_mean_exact():
    rows = np.random.default_rng(0).random((1000, 2)).astype(np.float32)
    model = run(Fit(k=2), np.vstack([rows, np.float32([[-3e38, -3e38]])])).result
    assert rows.mean(axis=0, dtype=np.float64).astype(np.float32).tolist() in model.centroids.tolist()


@pytest.mark.parametrize("init", ["auto", "k-means++", "random"])
def test_an_outlier_does_not_stop_the_fit_early(init):
    rows = np.vstack([np.random.default_rng(0).random((20000, 2)), [[-9999, -9999]]])
    default, exhaustive = (run(Fit(k=20, init=init, tol=tol), rows).result.labelling.inertia for tol in (1e-4, 0))
    assert default <= 1.005 * exhaustive


def test_an_empty_cluster_is_refilled():
    model = run(Fit(k=3, start=np.array([[0], [10], [1e6]])), [0.0, 1, 10, 11]).result
    assert model.labelling.sizes.min() > 0
    assert model.labelling.inertia == 0.5


@pytest.mark.parametrize("init", ["auto", "k-means++", "random", "first"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("distinct", [np.eye(3), np.float32([[0.1, 0.7, 3], [0.3, 0.3, 0.1], [1, 2, 3]])])
def test_fewer_distinct_rows_than_clusters(init, metric, distinct):
    model = run(Fit(k=5, init=init, metric=metric, tol=0, max_iter=10**6), np.repeat(distinct, 50, axis=0)).result
    assert (model.n_distinct, model.converged) == (3, True)
    assert model.n_iter <= 4
    assert model.labelling.inertia <= (0 if metric == "euclidean" else 1e-12)
