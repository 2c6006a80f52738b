import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmrt.kernels.assign import Labeller
from kmrt.kernels.assign.hamerly.top2 import MAX_PRODUCT_COLUMNS
from kmrt.kernels.definition import as_points, lengths
from kmrt.kernels.simd.cpu import PANEL, TILE_ROWS
from tests.kernels.assign.walks import FILTERS, check_walk
from tests.kernels.hard_rows import KINDS, hard_rows


def in_types(**filters_of):
    """Pair every type with every filter. Each pair is compiled apart, so those not named are long tests."""
    pairs = [
        pytest.param(dtype, only, marks=() if only in usual else pytest.mark.long)
        for dtype, usual in filters_of.items()
        for only in FILTERS
    ]
    return pytest.mark.parametrize(("dtype", "only"), pairs)


@in_types(
    float32=FILTERS,
    float64=["narrow", "wide", "kdtree", "int8"],
    float16=["int8"],
    uint8=["narrow", "int8"],
    int8=["wide"],
)
@settings(max_examples=60)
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
@settings(max_examples=30)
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
    if only in ("narrow", "narrow_int16") and d > MAX_PRODUCT_COLUMNS:
        only = None
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(n, d)) + 3 * rng.normal(size=(n, 1))).astype(np.float32)
    check_walk(rows, rows[:k], rng, only, steps=6, bytes_per_row=bytes_per_row)


@pytest.mark.parametrize("only", FILTERS)
@pytest.mark.parametrize("scale", [1e-90, 1e-40, 1e40, 1e90])
def test_a_model_far_outside_the_rows_type(only, scale):
    rng = np.random.default_rng(2)
    check_walk(rng.normal(size=(100, 4)).astype(np.float32), rng.normal(size=(40, 4)) * scale, rng, only, steps=2)


@pytest.mark.parametrize("only", ["int16", "int8", "narrow_int16"])
@pytest.mark.parametrize("d", [64, 130, 1000])
def test_the_largest_integer_products_do_not_overflow(only, d):
    d = min(d, MAX_PRODUCT_COLUMNS) if only == "narrow_int16" else d
    rng = np.random.default_rng(4)
    signs = rng.choice(np.float32([-1, 1]), (40, d))
    centroids = np.vstack([signs, -signs])  # every coordinate is at the top level, and a row agrees with them all
    rows = np.vstack([centroids * scale for scale in np.float32([1, 0.7, 1.098, 3])])
    check_walk(rows, centroids, rng, only, steps=2)


@pytest.mark.parametrize("only", [name for name in FILTERS if name != "kdtree"])
def test_bounds_hold_where_every_rounding_goes_one_way(only):
    """A sum of equal terms does that, so it comes near the error bounds, which random rows never do."""
    rng, d = np.random.default_rng(6), MAX_PRODUCT_COLUMNS if only in ("narrow", "narrow_int16") else 16384
    levels = rng.uniform(1, 2, (300, 1)).astype(np.float32)
    at = np.float32([[-1.7], [-1.3], [1.3], [1.7]])
    labeller = Labeller(at.repeat(d, 1), np.float32, bytes_per_row=1000, only=only)
    labelled = labeller.label(as_points(levels.repeat(d, 1)))
    apart = np.abs(levels.astype(np.float64) - at.T) * np.sqrt(d) * labeller._frame.scale
    own, others = np.sort(apart)[:, :2].T
    if only in ("narrow", "narrow_int16", "wide"):
        bound = labelled.bounds.margins[:300]
        assert (bound <= others - own).all() and np.median(bound / (others - own)) > 0.99
    else:
        assert (labelled.bounds.upper[:300] >= own).all()
        assert (labelled.bounds.lower[:, 0].ravel()[:300] <= others).all()
