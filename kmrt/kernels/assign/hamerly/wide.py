"""Labelling with few centroids and many columns: a vector's lanes run along a row, which is read just as it lies."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import (
    FAR,
    INFINITY,
    ZERO,
    Frame,
    at_most,
    blur_of,
    stage,
    staging_factor,
    threshold_of,
)
from kmrt.kernels.assign.hamerly.bounds import Slack, list_spent, slack_between
from kmrt.kernels.definition import Points, squared_distance
from kmrt.kernels.simd.cpu import COLUMN_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import line_sums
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


class ColumnScratch(NamedTuple):
    """Rows are ranked 16 at a time, and measured 4 at a time."""

    listed: Array  # from `new_list`
    staged: Array  # float32 (4, d padded to 16)
    partials: Array  # float32 (16, 16): the parts of each row's squared length
    squares: Array  # float32 (k, 16): E^2 to each centroid
    results: Array  # float32 (2, 16): slack, and the threshold for a square that may be the least
    labels: Array  # int32 (16,)


@inlined
def _add_squares(totals: Lanes, values: Lanes, one: Lanes, other: Lanes) -> Lanes:
    return multiply_add(values - one, values - one, totals[0]), multiply_add(values - other, values - other, totals[1])


@inlined
def _measure_four(points: Points, upcoming: Array, centroids: Array, top: Index, scratch: ColumnScratch) -> None:
    """From the staged rows to two centroids at a time. The memory is idle meanwhile, so it fetches `upcoming` rows."""
    staged, zero = scratch.staged, splat(ZERO, COLUMN_LANES)
    for centroid in range(0, len(centroids), 2):
        pair = centroid, min(centroid + 1, len(centroids) - 1)
        first = second = third = fourth = zero, zero
        ahead = upcoming[centroid & 2], upcoming[(centroid & 2) + 1]  # two of the four, by turns
        for column in range(0, points.values.shape[1], COLUMN_LANES):
            prefetch(points.values, (ahead[0], column))
            prefetch(points.values, (ahead[1], column))
            one = load(centroids, (pair[0], column), COLUMN_LANES)
            other = load(centroids, (pair[1], column), COLUMN_LANES)
            first = _add_squares(first, load(staged, (0, column), COLUMN_LANES), one, other)
            second = _add_squares(second, load(staged, (1, column), COLUMN_LANES), one, other)
            third = _add_squares(third, load(staged, (2, column), COLUMN_LANES), one, other)
            fourth = _add_squares(fourth, load(staged, (3, column), COLUMN_LANES), one, other)
        for side in range(2):
            sums = lane_sum(first[side]), lane_sum(second[side]), lane_sum(third[side]), lane_sum(fourth[side])
            for number in range(4):
                store(scratch.squares, (pair[side], top + number), sums[number])


@inlined
def _rank(frame: Frame, scratch: ColumnScratch) -> None:
    own = others = splat(FAR, 16)
    labels = splat(np.int32(0), 16)
    for centroid in range(len(scratch.squares)):
        squares = load(scratch.squares, (centroid, 0), 16)
        labels = where(squares < own, centroid, labels)
        own, others = minimum(own, squares), minimum(others, maximum(own, squares))
    blur = blur_of(line_sums(scratch.partials, 16), frame)
    store(scratch.labels, 0, labels)
    store(scratch.results, (0, 0), slack_between(own, others, blur, frame))
    store(scratch.results, (1, 0), threshold_of(at_most(sqrt(own), blur, frame), blur, frame))


@inlined
def _decide(points: Points, row: Index, lane: int, centroids: Array, scratch: ColumnScratch) -> int:
    """By definition, among the centroids that are not ruled out."""
    label, least = 0, np.inf
    for centroid in range(len(centroids)):
        if not scratch.squares[centroid, lane] > scratch.results[1, lane]:
            distance = squared_distance(points, row, centroids, centroid)
            if distance < least:
                label, least = centroid, distance
    return label


@kernel
def label_along_columns(
    points: Points, centroids: Array, staged_centroids: Array, frame: Frame, slack: Slack, scratch: ColumnScratch
) -> int:
    """Returns how many rows were out of the filter's range."""
    listed, start, n_wild = scratch.listed, 0, 0
    while start < len(points.values):
        start, count = list_spent(slack, start, len(points.values), listed)
        store(listed, count, splat(np.uint32(0), 16))  # any row will do to fill the last four
        for first in range(0, count, 16):
            lanes = min(16, count - first)
            for top in range(0, lanes, 4):
                for number in range(4):
                    row, squares = listed[first + top + number], splat(ZERO, 16)
                    factor = staging_factor(points, row, frame)
                    for column in range(0, points.values.shape[1], 16):
                        staged = stage(points, row, column, factor, frame)
                        store(scratch.staged, (number, column), staged)
                        squares = multiply_add(staged, staged, squares)
                    store(scratch.partials, (top + number, 0), squares)
                _measure_four(points, listed[first + top + 4 :], staged_centroids, top, scratch)
            _rank(frame, scratch)
            for lane in range(lanes):
                row, left = listed[first + lane], scratch.results[0, lane]
                slack.left[row], slack.labels[row] = left, scratch.labels[lane]
                if not left > ZERO:
                    slack.labels[row] = _decide(points, row, lane, centroids, scratch)
                    n_wild += not left > -INFINITY
    return n_wild
