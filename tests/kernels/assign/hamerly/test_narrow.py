import numpy as np
import pytest

from kmrt.kernels.assign import Labeller
from kmrt.kernels.definition import as_points
from tests.kernels.assign.walks import check_walk
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows


@pytest.mark.parametrize("kind", KINDS)
def test_narrow_rows_with_so_many_centroids_that_labels_blunt_the_scores(kind):
    rng = np.random.default_rng(5)
    rows = hard_rows(kind, rng, (5300, 6), "float32")
    check_walk(rows[:300], rows[300:], rng, "narrow", steps=2)


def test_the_int16_pass_settles_most_rows_and_leaves_those_that_are_not_finite(monkeypatch):
    rng = np.random.default_rng(10)
    rows, centroids = np.split(rng.normal(size=(2500, 7)).astype(np.float32), [2000])
    rows[5, 3], centroids[0] = np.nan, 1e4
    assert not Labeller(centroids, np.float32, only="narrow_int16").label(as_points(rows)).finite
    monkeypatch.setattr("kmrt.kernels.assign.labeller.label_narrow", lambda *_: 0)
    labelled = Labeller(centroids, np.float32, only="narrow_int16").label(as_points(rows))
    sure = labelled.bounds.margins[:2000] > 0
    assert sure.mean() > 0.95 and not sure[5]
    np.testing.assert_array_equal(labelled.labels[sure], defined_labels(rows[sure], centroids))


@pytest.mark.parametrize("n_outliers", [0, 5000], ids=["to the end", "stopping early"])
def test_each_margin_shrinks_once_whichever_pass_reaches_it(n_outliers):
    centroids = np.float32([[-100, 0], [100, 0]])
    rows = np.float32([[0, 1e4]] * n_outliers + [[-100, 0]] * 200)  # ties outside the int16 ball, and then clear rows
    earlier = Labeller(centroids, np.float32, only="narrow_int16")
    known = earlier.label(as_points(rows))
    before = known.bounds.margins[n_outliers : len(rows)].copy()
    labeller = Labeller(centroids + np.float32([0, 10]), np.float32, earlier=earlier)
    after = labeller.label(as_points(rows), known).bounds.margins[n_outliers : len(rows)]
    np.testing.assert_allclose(after / before, (200 - 2 * 10) / 200, rtol=1e-3)
