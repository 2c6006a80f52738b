import numpy as np
import pytest

from kmrt.kernels.assign import TopSearcher, nearest_directly
from kmrt.kernels.assign.top.exhaustive import search_exhaustively
from kmrt.kernels.assign.top.selection import new_nearest
from kmrt.kernels.definition import as_points, coordinates, lengths
from tests.kernels.hard_rows import KINDS, defined_squares, hard_rows


def check_top(kind, dtype, seed, cosine=False):
    rng = np.random.default_rng(seed)
    columns, k = rng.choice([1, 3, 7, 16, 33, 70]), rng.choice([1, 2, 17, 70, 300])
    both = hard_rows(kind, rng, (60 + k, columns), dtype)
    norms = lengths(both) if cosine else None
    if cosine and not (norms > 1e-150).all():
        return
    exact = coordinates(as_points(both, None, norms), slice(None))
    centroids = exact[-k - 10 : -10].astype(np.float32 if dtype in ("float32", "float16") else np.float64)
    points = as_points(both[-60:], None, norms[-60:] if cosine else None)
    squares = defined_squares(exact[-60:], centroids)
    for n in {1, min(k, 3), min(k, 32), k}:
        labels = squares.argsort(axis=1, kind="stable")[:, :n]
        searches = [TopSearcher(centroids, dtype, cosine, only) for only in ("float32", "int16", "int8")]
        direct = nearest_directly(points, centroids, n)
        assert direct is not None or not 1e-30 < np.abs(both).max().item() + (not cosine) < 1e12
        exhaustive = new_nearest(60, n)
        search_exhaustively(points, centroids.astype(np.float64), exhaustive)
        for found in filter(None, [direct, exhaustive, *(searcher.nearest(points, n) for searcher in searches)]):
            np.testing.assert_array_equal(found.labels, labels)
            np.testing.assert_array_equal(found.squares, np.take_along_axis(squares, labels, axis=1))


@pytest.mark.parametrize("kind", KINDS)
def test_every_filter_gives_the_definitions_order_and_distances(kind):
    for seed in range(8):
        check_top(kind, "float64", seed, cosine=seed % 4 == 3)
