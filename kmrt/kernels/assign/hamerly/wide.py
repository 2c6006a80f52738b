"""This is Hamerly's method for many columns. The SIMD lanes run along a row, which is read just as it lies."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, INFINITY, ZERO, Rounding, abs_error_of, pruning_threshold, upper_bound
from kmrt.kernels.assign.frame import Frame, load_scaled, scale_factor
from kmrt.kernels.assign.hamerly.bounds import MarginBounds, MarginDrift, list_undecided, margin_between, new_list
from kmrt.kernels.definition import Points, nearest
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import COLUMN_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    lane_sum,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    sqrt,
    store,
    where,
)
from kmrt.rows import Array


class WideScratch(NamedTuple):
    """Rows are ranked 16 at a time, and measured 4 at a time."""

    listed: Array  # from `new_list`
    scaled: Array  # float32 (4, d padded to 16)
    partials: Array  # float32 (16, 16): the parts of each row's squared length
    squares: Array  # float32 (k, 16): E^2 to each centroid
    margins: Array  # float32 (16,)
    thresholds: Array  # float32 (16,): a square above this is not the least
    labels: Array  # int32 (16,)


def new_wide_scratch(k: int, columns: int) -> WideScratch:
    return WideScratch(
        listed=new_list(),
        scaled=aligned_zeros((4, round_up(columns, 16)), np.float32),
        partials=aligned_zeros((16, 16), np.float32),
        squares=aligned_zeros((k, 16), np.float32),
        margins=np.empty(16, np.float32),
        thresholds=np.empty(16, np.float32),
        labels=np.empty(16, np.int32),
    )


@inlined
def _add_squares(totals: Lanes, values: Lanes, one: Lanes, other: Lanes) -> Lanes:
    return multiply_add(values - one, values - one, totals[0]), multiply_add(values - other, values - other, totals[1])


@inlined
def _measure_four(points: Points, upcoming: Array, centroids: Array, top: Index, scratch: WideScratch) -> None:
    """Measure four scaled rows against two centroids at a time. The `upcoming` rows are fetched meanwhile."""
    scaled, zero = scratch.scaled, splat(ZERO, COLUMN_LANES)
    for centroid in range(0, len(centroids), 2):
        pair = centroid, min(centroid + 1, len(centroids) - 1)
        first = second = third = fourth = zero, zero
        ahead = upcoming[centroid & 2], upcoming[(centroid & 2) + 1]  # two of the four, by turns
        for column in range(0, points.values.shape[1], COLUMN_LANES):
            prefetch(points.values, (ahead[0], column))
            prefetch(points.values, (ahead[1], column))
            one = load(centroids, (pair[0], column), COLUMN_LANES)
            other = load(centroids, (pair[1], column), COLUMN_LANES)
            first = _add_squares(first, load(scaled, (0, column), COLUMN_LANES), one, other)
            second = _add_squares(second, load(scaled, (1, column), COLUMN_LANES), one, other)
            third = _add_squares(third, load(scaled, (2, column), COLUMN_LANES), one, other)
            fourth = _add_squares(fourth, load(scaled, (3, column), COLUMN_LANES), one, other)
        for side in range(2):
            sums = lane_sum(first[side]), lane_sum(second[side]), lane_sum(third[side]), lane_sum(fourth[side])
            for number in range(4):
                store(scratch.squares, (pair[side], top + number), sums[number])


@inlined
def _rank(rounding: Rounding, scratch: WideScratch) -> None:
    """Find the label, margin and threshold of 16 measured rows."""
    own = others = splat(FAR, 16)
    labels = splat(np.int32(0), 16)
    for centroid in range(len(scratch.squares)):
        squares = load(scratch.squares, (centroid, 0), 16)
        labels = where(squares < own, centroid, labels)
        own, others = minimum(own, squares), minimum(others, maximum(own, squares))
    abs_error = abs_error_of(horizontal_sums(scratch.partials, 16), rounding)
    store(scratch.labels, 0, labels)
    store(scratch.margins, 0, margin_between(own, others, abs_error, rounding))
    store(scratch.thresholds, 0, pruning_threshold(upper_bound(sqrt(own), abs_error, rounding), abs_error, rounding))


@kernel
def label_wide(
    points: Points,
    centroids: Array,
    scaled_centroids: Array,
    frame: Frame,
    bounds: MarginBounds,
    drift: MarginDrift,
    scratch: WideScratch,
) -> int:
    """Bring the bounds up to date, and return how many rows were out of the filter's range."""
    listed, start, n_out_of_range = scratch.listed, 0, 0
    while start < len(points.values):
        start, count = list_undecided(bounds, drift, start, len(points.values), listed)
        for first in range(0, count, 16):
            lanes = min(16, count - first)
            for top in range(0, lanes, 4):
                for number in range(4):
                    row, squares = listed[first + top + number], splat(ZERO, 16)
                    factor = scale_factor(points, row, frame)
                    for column in range(0, points.values.shape[1], 16):
                        scaled = load_scaled(points, row, column, factor, frame)
                        store(scratch.scaled, (number, column), scaled)
                        squares = multiply_add(scaled, scaled, squares)
                    store(scratch.partials, (top + number, 0), squares)
                _measure_four(points, listed[first + top + 4 :], scaled_centroids, top, scratch)
            _rank(frame.rounding, scratch)
            for lane in range(lanes):
                row, margin = listed[first + lane], scratch.margins[lane]
                bounds.margins[row], bounds.labels[row] = margin, scratch.labels[lane]
                if not margin > ZERO:
                    estimates, limit = scratch.squares[:, lane], scratch.thresholds[lane]
                    bounds.labels[row] = nearest(points, row, centroids, estimates, limit)
                    n_out_of_range += not margin > -INFINITY
    return n_out_of_range
