"""A few rows are scored against the centroids as they lie, since even checking a prepared copy would take longer.

The frame neither shifts nor scales. Centroids are not clipped, so a score that is out of range ends the attempt.
"""

import functools
import threading

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, INFINITY, ZERO, abs_error_of, for_sums_in_lanes, rounding_for
from kmrt.kernels.assign.frame import Frame, load_scaled, scale_factor
from kmrt.kernels.assign.top.selection import (
    Nearest,
    SelectionScratch,
    new_nearest,
    new_selection_scratch,
    scores_width,
    select_nearest,
)
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import readonly, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, lane_sum, load, load_first, multiply_add, splat, store, to_float32
from kmrt.rows import Array

_CENTROID_TYPES = np.dtype(np.float32), np.dtype(np.float64)
_LEAST_FACTOR = 2.0**-120  # under cosine, a smaller one would lose digits in float32
_STREAMS = 4  # centroids that are read side by side


@inlined
def _add_squares(total: Lanes, point: Lanes, centroids: Array, centroid: int, column: int) -> Lanes:
    difference = point - to_float32(load_first(centroids, (centroid, column), centroids.shape[1] - column, 16))
    return multiply_add(difference, difference, total)


@kernel
def _search(
    points: Points,
    centroids: Array,
    found: Nearest,
    frame: Frame,
    scaled: Array,
    scores: Array,
    members: Array,
    scratch: SelectionScratch,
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
            second, third, fourth = min(first + share, k - 1), min(first + 2 * share, k - 1), k - share + first
            one = two = three = four = splat(ZERO, 16)
            for column in range(0, columns, 16):
                point = load(scaled, (0, column), 16)
                one = _add_squares(one, point, centroids, first, column)
                two = _add_squares(two, point, centroids, second, column)
                three = _add_squares(three, point, centroids, third, column)
                four = _add_squares(four, point, centroids, fourth, column)
            for centroid, total in (first, one), (second, two), (third, three), (fourth, four):
                score = scores[np.uint64(centroid)] = lane_sum(total)
                in_range &= score < FAR
        if not in_range:
            return False
        select_nearest(points, row, abs_error, scores, members, centroids, scaled[:0], frame, found, scratch)
    return True


@functools.lru_cache(32)
def _scratch(
    thread: int, k: int, columns: int, n: int, wide: bool, cosine: bool
) -> tuple[Frame, Array, Array, Array, SelectionScratch]:
    """Return a thread's own arguments for the kernel. Making them anew would add a fifth to a row's time."""
    offset = np.zeros(round_up(columns, 16), np.float64 if wide else np.float32)
    frame = Frame(offset, 1.0, for_sums_in_lanes(rounding_for(columns, 1.0, cosine), columns))
    selection = new_selection_scratch(k, columns, n)
    scaled, scores = np.empty((1, len(offset)), np.float32), np.full(scores_width(k, selection), FAR)
    return frame, scaled, scores, np.arange(k, dtype=np.int32), selection


def nearest_directly(points: Points, centroids: Array, n: int) -> Nearest | None:
    """Return what a TopSearcher would, or None if a point or a centroid is not finite, or is very large."""
    (k, columns), found = centroids.shape, new_nearest(len(points.values), n)
    is_ready = centroids.dtype in _CENTROID_TYPES and centroids.flags.c_contiguous and centroids.flags.aligned
    exact = readonly(centroids if is_ready else np.array(centroids, np.float64, order="C"))
    scratch = _scratch(threading.get_ident(), k, columns, n, points.values.itemsize == 8, len(points.norms) > 0)
    return found if _search(points, exact, found, *scratch) else None
