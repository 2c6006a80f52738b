"""One point is measured against several centroids at once: four in float32, or eight by the definition."""

import numpy as np

from kmrt.kernels.assign.error_bounds import ZERO
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.transpose import four_columns
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    end_step,
    lane_sum,
    load,
    load_first,
    multiply_add,
    splat,
    store,
    to_float32,
    to_float64,
)
from kmrt.rows import Array

MEASURED_AT_ONCE = 8
# Columns are transposed some way ahead of being added. In one chain, the two steps took half as long again on Zen 3.
_LAG, _RING = 32, 64


@inlined
def _add_squares(total: Lanes, point: Lanes, centroid: Lanes) -> Lanes:
    difference = point - to_float32(centroid)
    return multiply_add(difference, difference, total)


@inlined
def estimate_four(point: Array, centroids: Array, chosen: tuple[Index, ...]) -> tuple[np.float32, ...]:
    """Return E^2 from a scaled point, padded to 16, to each chosen centroid. Four streams keep the memory busy."""
    (first, second, third, fourth), columns = chosen, centroids.shape[1]
    one = two = three = four = splat(ZERO, 16)
    for column in range(0, columns, 16):
        values, left = load(point, column, 16), columns - column
        one = _add_squares(one, values, load_first(centroids, (first, column), left, 16))
        two = _add_squares(two, values, load_first(centroids, (second, column), left, 16))
        three = _add_squares(three, values, load_first(centroids, (third, column), left, 16))
        four = _add_squares(four, values, load_first(centroids, (fourth, column), left, 16))
    return lane_sum(one), lane_sum(two), lane_sum(three), lane_sum(four)


def new_ring(centroid_type: np.dtype) -> Array:
    """Return room for the columns that `measure_eight` has transposed and is yet to add."""
    return aligned_zeros((_RING * MEASURED_AT_ONCE,), centroid_type)


@inlined
def measure_eight(point: Array, centroids: Array, labels: Array, squares: Array, ring: Array) -> None:
    """Fill squares[:8] with the squared distances to centroids[labels[:8]]. Each adds as `squared_distance` does."""
    chosen = labels[0], labels[1], labels[2], labels[3], labels[4], labels[5], labels[6], labels[7]
    columns, totals = centroids.shape[1], splat(0.0, MEASURED_AT_ONCE)
    for ahead in range(0, (columns & ~3) + _LAG, 4):
        if ahead >= _LAG:
            place = (ahead - _LAG) & (_RING - 1)
            for offset in range(4):
                values = to_float64(load(ring, (place + offset) * MEASURED_AT_ONCE, MEASURED_AT_ONCE))
                differences = point[np.uint64(ahead - _LAG + offset)] - values
                totals = totals + differences * differences
        if ahead < columns & ~3:
            for offset, values in enumerate(four_columns(centroids, chosen, ahead)):
                store(ring, ((ahead & (_RING - 1)) + offset) * MEASURED_AT_ONCE, values)
        end_step()
    store(squares, 0, totals)
    for column in range(columns & ~3, columns):
        for lane in range(MEASURED_AT_ONCE):
            difference = point[np.uint64(column)] - centroids[np.uint32(labels[lane]), np.uint64(column)]
            squares[lane] += difference * difference
