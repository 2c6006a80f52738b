import numpy as np
import pytest

from kmrt.kernels.assign import Labeller
from kmrt.kernels.definition import as_points, lengths
from tests.kernels.assign.walks import check_walk
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows, wandering


def test_bounds_carry_over_as_the_scores_widen():
    rng = np.random.default_rng(7)
    rows = rng.normal(size=(500, 90)).astype(np.float32)
    labeller = known = None
    for bits, centroids in zip((8, 8, 16, 32, 32), wandering(rows[:70], rows, rng, 5), strict=True):
        labeller = Labeller(centroids, rows.dtype, bytes_per_row=1000, earlier=labeller, only="int8")
        labeller._strategy.bits = bits
        known = labeller.label(as_points(rows), known)
        np.testing.assert_array_equal(known.labels, defined_labels(rows, centroids))


@pytest.mark.parametrize(("only", "expected"), [("int8", [1, 3, 7]), ("int16", [1])])  # the latter has gaps
def test_bounds_carry_over_each_regrouping(only, expected):
    rng = np.random.default_rng(8)
    rows = rng.normal(size=(1500, 40)).astype(np.float32)
    centroids, labeller, known, regrouped = rows[:384], None, None, []
    for step in range(9):
        labeller = Labeller(centroids, rows.dtype, bytes_per_row=1000, earlier=labeller, only=only)
        regrouped += [step] if known and labeller._strategy.regrouped_from is known.strategy else []
        known = labeller.label(as_points(rows), known)
        np.testing.assert_array_equal(known.labels, defined_labels(rows, centroids))
        speeds = rng.choice([0, 1e-3, 0.1], (384, 1))
        centroids = (centroids + speeds * rng.normal(size=centroids.shape)).astype(np.float32)
    assert regrouped == expected


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_gaps_for_rows_that_have_bounds(kind, cosine):
    rng = np.random.default_rng(9)
    rows = hard_rows(kind, rng, (4000, 4), "float32")
    rows[lengths(rows) == 0] = 1
    centroids = (rows / lengths(rows)[:, None] if cosine else rows)[:100].astype(np.float32)
    labeller = check_walk(rows, centroids, rng, "float32", steps=3, cosine=cosine)
    assert "gaps" in labeller._made or not labeller._all_near


@pytest.mark.parametrize(("rows_per_centroid", "measured"), [(8, False), (9, True)])
def test_gaps_are_measured_only_for_many_rows_to_a_centroid(rows_per_centroid, measured):
    rows = np.random.default_rng(10).random((1600, 3), np.float32)
    points, centroids = rows[:600], rows[600:]
    labeller = Labeller(centroids, rows.dtype, n_rows=1000 * rows_per_centroid, only="float32")
    np.testing.assert_array_equal(labeller.label(as_points(points)).labels, defined_labels(points, centroids))
    assert ("gaps" in labeller._made) == measured
    if measured:
        assert (labeller._made["gaps"].table.max(axis=1) > 0).all()
