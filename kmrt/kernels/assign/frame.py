"""Filters work in a float32 frame, centred on the centroids and scaled by a power of two so that nothing overflows."""

import math
from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import CENTROID_LIMIT, ZERO, Rounding, rounding_for
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    absolute,
    lane_min,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    to_float,
    to_float32,
    to_float64,
)
from kmrt.rows import Array

_TYPICAL_EXPONENT = 20  # a typical centroid is scaled to about 2^20 from the centre
_SAMPLE, _FEW = 64, 9  # centroids: for the centre, and for the median that tells its outliers


class Frame(NamedTuple):
    """A point x becomes float32(x * scale + offset)."""

    offset: Array  # -centre * scale, padded with zeros to a multiple of 16; float64 for float64 rows, else float32
    scale: float
    rounding: Rounding


def choose_frame(centroids: Array, row_type: np.dtype, cosine: bool, kept_scale: float | None) -> Frame:
    """Centre on the centroids, ignoring outliers. The scale is kept while it serves, since bounds are stored in it."""
    sample = centroids[:: -(-len(centroids) // _SAMPLE)]
    few = np.sort(sample[:: -(-len(sample) // _FEW)], axis=0)
    median = few[len(few) // 2].astype(np.float64)
    deviations = sample - median
    spread = np.maximum(deviations.max(axis=1), -deviations.min(axis=1))
    typical = float(np.sort(spread)[len(spread) // 2])
    ordinary = spread <= 4 * typical
    centre = median + np.einsum("i,ij->j", ordinary / ordinary.sum(), deviations)
    magnitude = float(np.abs(centre).max())
    # The second term keeps the rounding of the offset small beside ROW_LIMIT.
    size = max(typical or magnitude, magnitude * 2.0**-30, 1.0 if cosine else 0.0) or 1.0
    limit = 500 if row_type == np.float64 else 126
    scale = 2.0 ** min(max(_TYPICAL_EXPONENT - math.frexp(size)[1], -limit), limit)
    if kept_scale is not None and 2.0**-8 <= kept_scale / scale <= 2.0**8:
        scale = kept_scale
    columns = centroids.shape[1]
    offset = np.zeros(round_up(columns, 16), np.float64 if row_type == np.float64 else np.float32)
    if not size * scale < 2.0**30:  # the centroids are beyond float32, so the definition settles every row
        return Frame(offset, scale, rounding_for(columns, math.inf, cosine))
    offset[:columns] = -centre * scale
    return Frame(offset, scale, rounding_for(columns, scale, cosine))


@inlined
def scale_factor(points: Points, row: Index, frame: Frame) -> float:
    """Return what to multiply a row's values by, which under cosine also normalises them."""
    return frame.scale / float(points.norms[row]) if len(points.norms) else frame.scale


@inlined
def load_scaled(points: Points, row: Index, column: int, factor: float, frame: Frame) -> Lanes:
    """Return 16 columns of a row in the frame, padded with zeros."""
    raw = to_float(load_first(points.values, (row, column), points.values.shape[1] - column, 16))
    return to_float32(multiply_add(raw, factor, load(frame.offset, column, 16)))


@inlined
def partial_dot(scaled: Array, row: Index, other: Array) -> Lanes:
    """Return the dot product of a scaled point with `other`, in 16 parts that are yet to be added."""
    total = splat(ZERO, 16)
    for column in range(0, scaled.shape[1], 16):
        total = multiply_add(load(scaled, (row, column), 16), load(other, column, 16), total)
    return total


@kernel
def scale_centroids(centroids: Array, frame: Frame, scaled: Array) -> float:
    """Fill `scaled`, float32 (k, d padded to 16), and return the largest magnitude in it."""
    columns, least = centroids.shape[1], splat(ZERO, 16)
    for centroid in range(len(centroids)):
        for column in range(0, columns, 16):
            values = to_float64(load_first(centroids, (centroid, column), columns - column, 16))
            values = multiply_add(values, frame.scale, to_float64(load(frame.offset, column, 16)))
            clipped = to_float32(maximum(minimum(values, CENTROID_LIMIT), -CENTROID_LIMIT))
            store(scaled, (centroid, column), clipped)
            least = minimum(least, ZERO - absolute(clipped))
    return -np.float64(lane_min(least))
