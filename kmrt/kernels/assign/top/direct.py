"""A few rows are scored against the centroids as they lie, since even checking a prepared copy would take longer.

The frame neither shifts nor scales. Centroids are not clipped, so a score that is out of range ends the attempt.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, INFINITY, ZERO, abs_error_of, for_sums_in_lanes, rounding_for
from kmrt.kernels.assign.frame import Frame, load_scaled, scale_factor
from kmrt.kernels.assign.top.measuring import estimate_four
from kmrt.kernels.assign.top.selection import (
    Nearest,
    Scaled,
    SelectionScratch,
    new_nearest,
    new_selection_scratch,
    scores_width,
    select_nearest,
)
from kmrt.kernels.definition import Points, as_points
from kmrt.kernels.simd.arrays import readonly, round_up
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import lane_sum, multiply_add, splat, store
from kmrt.rows import Array

_CENTROID_TYPES = np.dtype(np.float32), np.dtype(np.float64)
_LEAST_FACTOR = 2.0**-120  # under cosine, a smaller one would lose digits in float32
_STREAMS = 4  # centroids that are read side by side


@kernel
def _search(
    frame: Frame,
    scaled: Array,
    scores: Array,
    members: Array,
    scratch: SelectionScratch,
    points: Points,
    centroids: Array,
    found: Nearest,
) -> bool:
    k, columns = centroids.shape
    share = -(-k // _STREAMS)
    for row in range(np.uint64(len(points.values))):
        factor, squares = scale_factor(points, row, frame), splat(ZERO, 16)
        for column in range(0, columns, 16):
            point = load_scaled(points, row, column, factor, frame)
            store(scaled, (0, column), point)
            squares = multiply_add(point, point, squares)
        abs_error = abs_error_of(lane_sum(squares), frame.rounding)
        in_range = abs_error < INFINITY and factor > _LEAST_FACTOR
        for first in range(share):
            four = first, min(first + share, k - 1), min(first + 2 * share, k - 1), k - share + first
            for lane, score in enumerate(estimate_four(scaled[0], centroids, four)):
                scores[np.uint64(four[lane])] = score
                in_range &= score < FAR
        if not in_range:
            return False
        in_frame = Scaled(scaled[0], abs_error, scaled[:0])
        select_nearest(points, row, in_frame, scores, members, centroids, frame, found, scratch)
    return True


@functools.lru_cache(32)
def _bound_search(
    thread: int, k: int, columns: int, n: int, row_type: np.dtype, centroid_type: np.dtype, cosine: bool
) -> Callable[[Points, Array, Nearest], bool]:
    """Return the compiled kernel with a thread's own scratch. Numba's dispatch would add a tenth to a row's time."""
    offset = np.zeros(round_up(columns, 16), np.float64 if row_type == np.float64 else np.float32)
    frame = Frame(offset, 1.0, for_sums_in_lanes(rounding_for(columns, 1.0, cosine), columns))
    selection = new_selection_scratch(k, columns, n, centroid_type)
    scaled, scores = np.empty((1, len(offset)), np.float32), np.full(scores_width(k, selection), FAR)
    own = frame, scaled, scores, np.arange(k, dtype=np.int32), selection
    given = as_points(np.empty((1, 1), row_type)), readonly(np.empty((1, 1), centroid_type)), new_nearest(1, 1)
    compiled = cast(Any, _search).compile(tuple(map(numba.typeof, (*own, *given))))
    return functools.partial(compiled, *own)


def nearest_directly(points: Points, centroids: Array, n: int) -> Nearest | None:
    """Return what a TopSearcher would, or None if a point or a centroid is not finite, or is very large."""
    values, found = points.values, new_nearest(len(points.values), n)
    assert values.flags.c_contiguous
    if not (centroids.dtype in _CENTROID_TYPES and centroids.flags.c_contiguous and centroids.flags.aligned):
        centroids = np.array(centroids, np.float64, order="C")
    search = _bound_search(
        threading.get_ident(), *centroids.shape, n, values.dtype, centroids.dtype, len(points.norms) > 0
    )
    return found if search(points, centroids, found) else None
