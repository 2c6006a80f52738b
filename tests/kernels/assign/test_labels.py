import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmrt.kernels.assign.hamerly.top2 import MAX_PRODUCT_COLUMNS
from kmrt.kernels.assign.labeller import Labeller
from kmrt.kernels.definition import as_points, lengths, squared_distances
from kmrt.kernels.simd.cpu import PANEL, TILE_ROWS
from tests.kernels.hard_rows import KINDS, defined_labels, hard_rows, wandering

FILTERS = ["lanes", "shorts", "columns", "float32", "int16", "int8"]


def check_walk(rows, centroids, rng, only, steps=4, cosine=False, bytes_per_row=1000):
    norms = lengths(rows) if cosine else None
    points, exact = as_points(rows, norms=norms), rows / norms[:, None] if cosine else rows
    labeller = known = None
    for current in wandering(centroids, exact, rng, steps):
        labeller = Labeller(
            current, rows.dtype, cosine=cosine, bytes_per_row=bytes_per_row, earlier=labeller, only=only
        )
        known = labeller.label(points, known)
        np.testing.assert_array_equal(known.labels, defined_labels(exact, current))
    return labeller


@pytest.mark.parametrize("only", FILTERS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8", "int8"])
@settings(max_examples=120)
@given(
    kind=st.sampled_from(KINDS),
    n=st.integers(1, 400),
    d=st.integers(1, 70),
    k=st.integers(1, 140),
    bytes_per_row=st.sampled_from([0, 16, 1000]),
    seed=st.integers(0, 2**32),
)
def test_labels_equal_the_definition(only, dtype, kind, n, d, k, bytes_per_row, seed):
    rng = np.random.default_rng(seed)
    rows = hard_rows(kind, rng, (n + k, d), dtype)
    centroids = rows[rng.integers(n + k, size=k)].astype(np.float32 if dtype in ("float32", "float16") else np.float64)
    check_walk(rows[:n], centroids, rng, only, bytes_per_row=bytes_per_row)


@pytest.mark.parametrize("only", FILTERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@settings(max_examples=60)
@given(kind=st.sampled_from(KINDS), d=st.integers(1, 70), k=st.integers(1, 100), seed=st.integers(0, 2**32))
def test_cosine_labels_equal_the_definition(only, dtype, kind, d, k, seed):
    rng = np.random.default_rng(seed)
    rows = hard_rows(kind, rng, (200, d), dtype)
    rows[lengths(rows) == 0] = 1
    centroids = (rows / lengths(rows)[:, None])[rng.integers(200, size=k)].astype(dtype)
    check_walk(rows, centroids, rng, only, cosine=True)


@pytest.mark.parametrize("only", FILTERS)
def test_every_remainder_over_the_tile_sizes(only):
    rng = np.random.default_rng(0)
    shapes = [(n, 5, 40) for n in range(1, 129 + TILE_ROWS)]
    shapes += [(70, d, 40) for d in range(1, 66)] + [(70, 5, k) for k in range(1, 4 * PANEL + 2)]
    for n, d, k in shapes:
        rows = (rng.integers(0, 4, (n + k, d)) / 10).astype(np.float32)
        check_walk(rows[:n], rows[n:], rng, only, steps=2)


@pytest.mark.parametrize("only", FILTERS)
@pytest.mark.parametrize(("n", "d", "k"), [(9000, 3, 130), (3000, 20, 300), (400, 256, 70), (300, 1500, 19)])
@pytest.mark.parametrize("bytes_per_row", [0, 1000])
def test_many_chunks_and_long_walks(only, n, d, k, bytes_per_row):
    if only in ("lanes", "shorts") and d > MAX_PRODUCT_COLUMNS:
        only = None
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(n, d)) + 3 * rng.normal(size=(n, 1))).astype(np.float32)
    check_walk(rows, rows[:k], rng, only, steps=6, bytes_per_row=bytes_per_row)


@pytest.mark.parametrize("only", FILTERS)
@pytest.mark.parametrize("scale", [1e-90, 1e-40, 1e40, 1e90])
def test_a_model_far_outside_the_rows_type(only, scale):
    rng = np.random.default_rng(2)
    check_walk(rng.normal(size=(100, 4)).astype(np.float32), rng.normal(size=(40, 4)) * scale, rng, only, steps=2)


@pytest.mark.parametrize("kind", KINDS)
def test_lanes_with_so_many_centroids_that_labels_blunt_the_scores(kind):
    rng = np.random.default_rng(5)
    rows = hard_rows(kind, rng, (5300, 6), "float32")
    check_walk(rows[:300], rows[300:], rng, "lanes", steps=2)


@pytest.mark.parametrize("only", ["int16", "int8", "shorts"])
@pytest.mark.parametrize("d", [64, 130, 1000])
def test_the_largest_integer_products_do_not_overflow(only, d):
    d = min(d, MAX_PRODUCT_COLUMNS) if only == "shorts" else d
    rng = np.random.default_rng(4)
    signs = rng.choice(np.float32([-1, 1]), (40, d))
    centroids = np.vstack([signs, -signs])  # every coordinate is at the top level, and a row agrees with them all
    rows = np.vstack([centroids * scale for scale in np.float32([1, 0.7, 1.098, 3])])
    check_walk(rows, centroids, rng, only, steps=2)


@pytest.mark.parametrize("only", FILTERS)
def test_bounds_hold_where_every_rounding_goes_one_way(only):
    """A sum of equal terms does that, so it comes near the margins, which random rows never do."""
    rng, d = np.random.default_rng(6), MAX_PRODUCT_COLUMNS if only in ("lanes", "shorts") else 16384
    levels = rng.uniform(1, 2, (300, 1)).astype(np.float32)
    at = np.float32([[-1.7], [-1.3], [1.3], [1.7]])
    labelled = Labeller(at.repeat(d, 1), np.float32, bytes_per_row=1000, only=only).label(
        as_points(levels.repeat(d, 1))
    )
    apart = np.abs(levels.astype(np.float64) - at.T) * np.sqrt(d) * labelled.layout.scale
    own, others = np.sort(apart)[:, :2].T
    bound = labelled.bounds.upper[:300]
    if only in ("lanes", "shorts", "columns"):
        assert (bound <= others - own).all() and np.median(bound / (others - own)) > 0.99
    else:
        assert (bound >= own).all() and (labelled.bounds.lower[:, 0].ravel()[:300] <= others).all()


def test_bounds_carry_over_as_the_screen_widens():
    rng = np.random.default_rng(7)
    rows = rng.normal(size=(500, 90)).astype(np.float32)
    labeller = known = None
    for bits, centroids in zip((8, 8, 16, 32, 32), wandering(rows[:70], rows, rng, 5), strict=True):
        labeller = Labeller(centroids, rows.dtype, bytes_per_row=1000, earlier=labeller, only="int8")
        labeller._layout.bits = bits
        known = labeller.label(as_points(rows), known)
        np.testing.assert_array_equal(known.labels, defined_labels(rows, centroids))


def test_bounds_carry_over_a_regrouping():
    rng = np.random.default_rng(8)
    rows = rng.normal(size=(2000, 40)).astype(np.float32)
    labeller = known = None
    for step in range(3):
        centroids = rows[:192].copy()
        centroids[::2] += np.float32(0.02 * step) * rows[200:296]
        labeller = Labeller(centroids, rows.dtype, bytes_per_row=1000, earlier=labeller, only="int16")
        known = labeller.label(as_points(rows), known)
        np.testing.assert_array_equal(known.labels, defined_labels(rows, centroids))
    assert known.layout.regrouped_from is not None


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_gaps_for_rows_that_have_bounds(kind, cosine):
    rng = np.random.default_rng(9)
    rows = hard_rows(kind, rng, (4000, 4), "float32")
    rows[lengths(rows) == 0] = 1
    centroids = (rows / lengths(rows)[:, None] if cosine else rows)[:100].astype(np.float32)
    labeller = check_walk(rows, centroids, rng, "float32", steps=3, cosine=cosine)
    assert len(labeller._gaps) or not labeller._all_near


def test_shorts_settle_most_rows_and_leave_those_that_are_not_finite(monkeypatch):
    rng = np.random.default_rng(10)
    rows, centroids = np.split(rng.normal(size=(2500, 7)).astype(np.float32), [2000])
    rows[5, 3], centroids[0] = np.nan, 1e4
    assert not Labeller(centroids, np.float32, only="shorts").label(as_points(rows)).finite
    monkeypatch.setattr("kmrt.kernels.assign.labeller.label_in_lanes", lambda *_: 0)
    labelled = Labeller(centroids, np.float32, only="shorts").label(as_points(rows))
    sure = labelled.bounds.upper[:2000] > 0
    assert sure.mean() > 0.95 and not sure[5]
    np.testing.assert_array_equal(labelled.labels[sure], defined_labels(rows[sure], centroids))


def test_distances_add_column_by_column():
    rng = np.random.default_rng(3)
    for n, d in (1, 1), (7, 3), (50, 8), (50, 100):
        rows, centroids, labels = (
            rng.normal(size=(n, d)),
            rng.normal(size=(4, d)),
            rng.integers(4, size=n, dtype=np.int32),
        )
        expected = np.cumsum(np.square(rows - centroids[labels]), axis=1)[:, -1]
        assert squared_distances(as_points(rows), centroids, labels).tobytes() == expected.tobytes()


def test_every_float16_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)].reshape(-1, 1)
    np.testing.assert_array_equal(lengths(halves), np.abs(halves[:, 0].astype(np.float64)))
