"""Each row meets only two centres, as in a binary tree. Float32 says which is nearer, and the definition if need be."""

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.assign.error_bounds import ROW_LIMIT, ZERO, abs_error_of, for_sums_in_lanes, lower_bound, upper_bound
from kmrt.kernels.assign.frame import Frame, choose_frame, load_scaled, scale_centroids, scale_factor
from kmrt.kernels.definition import Points, as_centroids, rows_ahead, squared_distance
from kmrt.kernels.simd.arrays import aligned_zeros, readonly, round_up
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import (
    bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    sqrt,
    store,
)
from kmrt.rows import Array

_BATCH = 16  # rows that are judged together, one to a lane
_MOST_PREFETCHED_ROWS = 32


@kernel
def _step(
    points: Points,
    rows: Array,
    children: Array,
    exact: Array,
    scaled: Array,
    frame: Frame,
    labels: Array,
    partials: Array,
) -> None:
    values, rounding, ahead = points.values, frame.rounding, min(rows_ahead(points), _MOST_PREFETCHED_ROWS)
    for first in range(0, len(rows), _BATCH):
        batch = rows[first : first + _BATCH]
        for lane in range(len(batch)):
            row, upcoming = np.uint64(batch[lane]), rows[np.uint64(min(first + lane + ahead, len(rows) - 1))]
            pair, factor = children[np.uint32(labels[row])], scale_factor(points, row, frame)
            squares = to_left = to_right = splat(ZERO, 16)
            for column in range(0, values.shape[1], 16):
                prefetch(values, (upcoming, column))
                point = load_scaled(points, row, column, factor, frame)
                left, right = point - load(scaled, (pair[0], column), 16), point - load(scaled, (pair[1], column), 16)
                squares = multiply_add(point, point, squares)
                to_left, to_right = multiply_add(left, left, to_left), multiply_add(right, right, to_right)
            store(partials, (0, lane, 0), squares)
            store(partials, (1, lane, 0), to_left)
            store(partials, (2, lane, 0), to_right)
        abs_errors = abs_error_of(horizontal_sums(partials[0], 16), rounding)
        left, right = sqrt(horizontal_sums(partials[1], 16)), sqrt(horizontal_sums(partials[2], 16))
        upper = upper_bound(minimum(left, right), abs_errors, rounding)
        # A centre that was clipped is farther than ROW_LIMIT from any row in range, and has no upper bound.
        sure = bits((upper < lower_bound(maximum(left, right), abs_errors, rounding)) & (upper < ROW_LIMIT))
        sides, unsure = bits(right < left) & sure, ~sure & ((1 << len(batch)) - 1)
        while unsure:
            lane, unsure = lowest_bit(unsure), unsure & (unsure - 1)
            row = np.uint64(batch[lane])
            pair = children[np.uint32(labels[row])]
            is_right = squared_distance(points, row, exact, pair[1]) < squared_distance(points, row, exact, pair[0])
            sides |= np.int64(is_right) << lane
        for lane in range(len(batch)):
            row = np.uint64(batch[lane])
            labels[row] = children[np.uint32(labels[row]), np.uint64((sides >> lane) & 1)]


class PairLabeller:
    """Chooses between pairs of one set of centres (k, d) for blocks of valid points. Threads may share it."""

    def __init__(self, centres: Array, row_type: DTypeLike, cosine: bool) -> None:
        self._exact, (k, columns) = as_centroids(centres, row_type), centres.shape
        self._scaled = aligned_zeros((k, round_up(columns, 16)), np.float32)
        frame = choose_frame(self._exact, np.dtype(row_type), cosine, None)
        self._frame = frame._replace(rounding=for_sums_in_lanes(frame.rounding, columns))
        scale_centroids(self._exact, frame, self._scaled)

    def step(self, points: Points, rows: Array, children: Array, labels: Array) -> None:
        """Replace the label of each of `rows` by the nearer centre of children[label], or by the first on a tie."""
        partials = np.zeros((3, _BATCH, 16), np.float32)
        _step(points, readonly(rows), readonly(children), self._exact, self._scaled, self._frame, labels, partials)
