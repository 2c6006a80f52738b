import numpy as np
import pytest

from kmrt.kernels.assign import Labeller
from kmrt.kernels.assign.kdtree.build import FAN, LEAF, build_tree
from kmrt.kernels.assign.strategy import TreeSearch
from kmrt.kernels.definition import as_centroids, as_points
from tests.kernels.assign.walks import check_walk
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "d", "k"), [("float32", 8, 7000), ("float64", 2, 7000), ("float32", 3, 70_000)])
def test_deep_trees_of_hard_rows(kind, dtype, d, k):
    rng, n = np.random.default_rng(7), 1_400_000 // k
    rows = hard_rows(kind, rng, (n + k, d), dtype)
    check_walk(rows[:n], rows[n:], rng, "kdtree", steps=2)


@pytest.mark.parametrize("k", [size + more for size in (LEAF * FAN, LEAF * FAN * FAN) for more in (-1, 0, 1, LEAF + 1)])
def test_ties_between_leaves_go_to_the_lowest_index_however_full_the_levels_are(k):
    rng = np.random.default_rng(k)
    cells = rng.permutation(17**3)[:k]
    centroids = np.stack(np.unravel_index(cells, (17, 17, 17)), axis=1).astype(np.float32)
    check_walk((rng.integers(-2, 36, (300, 3)) / 2).astype(np.float32), centroids, rng, "kdtree", steps=1)


def test_earlier_labels_that_mislead_change_nothing():
    rng = np.random.default_rng(8)
    rows, centroids = np.split(rng.random((10_500, 2), np.float32), [500])
    earlier = Labeller(centroids, np.float32, bytes_per_row=100)
    known, shuffled = earlier.label(as_points(rows)), rng.permutation(centroids)
    labelled = Labeller(shuffled, np.float32, earlier=earlier).label(as_points(rows), known)
    assert isinstance(labelled.strategy, TreeSearch) and labelled.bounds is known.bounds
    np.testing.assert_array_equal(labelled.labels, defined_labels(rows, shuffled))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 2e100, -1e300])
def test_an_invalid_row_is_noticed_and_spoils_no_other(value):
    rows, centroids = np.split(np.random.default_rng(9).random((700, 3)), [100])
    labeller, expected = Labeller(centroids, np.float64, only="kdtree"), defined_labels(rows, centroids)
    assert labeller.label(as_points(rows)).finite
    rows[0, 1] = value
    labelled = labeller.label(as_points(rows))
    assert not labelled.finite and 0 <= labelled.labels[0] < len(centroids)
    np.testing.assert_array_equal(labelled.labels[1:], expected[1:])


def test_the_leaves_boxes_do_not_overlap_even_far_from_the_origin():
    centroids = as_centroids(np.random.default_rng(10).random((5000, 3)) - 1e9, np.float64)
    leaves = build_tree(centroids, np.arange(5000)).leaves[:-1]
    assert np.ptp(leaves, axis=2).prod(axis=1).sum() < 1
