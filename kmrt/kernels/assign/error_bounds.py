"""The float32 frame in which filters work, and how far their distances can be from the definition's.

A filter *stages* a point x as x~ = float32((x - centre) * scale), where the scale is a power of two. Let D be the
definition's distance (not squared) from a row to a centroid, times the scale; D~ the true distance between the two
staged points; E any float32 evaluation of D~ from differences; and u = 2^-24.

1. Staging rounds each coordinate once (twice from float64, which adds 2^-29 u), so it moves a point by at most
   1.01 u |x~|. As |c~| <= |x~| + D~, the two moves change the distance by at most 2.02 u |x~| + 1.01 u D~.
2. Each difference, square and addition rounds once, and the terms are positive, so in any order the sum is within
   (d + 2) u of D~^2, to first order. The root halves that and rounds once more. For d u <= 1/16, which MAX_COLUMNS
   ensures, E is within (0.54 d + 3) u of D~. The definition's own error is 2^-29 of that.
   A sum in 8 lanes or more is shallower, and `for_sums_in_lanes` gives it a smaller error.
3. Underflow adds at most sqrt(d) 2^-74 to E, and sqrt(d) 2^-537 scale to D. Under cosine the factor scale / norm and
   its product with a value are rounded too, which moves the row by at most 2.01 u scale. `floor` covers all three.

So |D - E| <= error * E + blur, with error = (d + 16) u and blur = 4 u |x~| + floor. What these two have to spare,
over 11 u E and u |x~|, pays for the few roundings in the functions below.

Nothing overflows: a row farther out than ROW_LIMIT goes straight to the definition, and centroids are clipped to
+-CENTROID_LIMIT. Clipping only brings a centroid nearer to such rows, so lower bounds hold. It stays farther from
them than some unclipped centroid, which the choice of scale ensures there is, so it is never their last label.
"""

import math
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    lane_sum,
    load,
    load_first,
    multiply_add,
    splat,
    sqrt,
    to_float,
    to_float32,
    to_float64,
    where,
)
from kmrt.rows import Array

MAX_COLUMNS = 1 << 20
UNIT = np.float32(2.0**-24)
ROW_LIMIT = np.float32(2.0**45)
CENTROID_LIMIT = 2.0**48
FAR = np.float32(2.0**120)  # above any squared distance in the frame
SHRINK = np.float32(1 - 2.0**-22)  # turns a rounded positive result into a lower bound
GROW = np.float32(1 + 2.0**-22)
INFINITY = np.float32(np.inf)
ZERO = np.float32(0)

_BLUR = np.float32(4 * UNIT)
_TYPICAL_EXPONENT = 20  # a typical centroid is staged about 2^20 from the centre
_SAMPLE, _FEW = 64, 9  # centroids: for the centre, and for the median that tells its outliers


class Frame(NamedTuple):
    offset: Array  # -centre * scale, padded with zeros to a multiple of 16; float64 for float64 rows, else float32
    scale: float
    error: np.float32
    floor: np.float32


def choose_frame(centroids: Array, row_type: np.dtype, cosine: bool, kept_scale: float | None) -> Frame:
    """Centre on the centroids, ignoring outliers. The scale is kept while it serves, since bounds are stored in it."""
    sample = centroids[:: -(-len(centroids) // _SAMPLE)]
    few = np.sort(sample[:: -(-len(sample) // _FEW)], axis=0)
    median = few[len(few) // 2].astype(np.float64)
    apart = sample - median
    reach = np.maximum(apart.max(axis=1), -apart.min(axis=1))
    typical = float(np.sort(reach)[len(reach) // 2])
    ordinary = reach <= 4 * typical
    centre = median + np.einsum("i,ij->j", ordinary / ordinary.sum(), apart)
    magnitude = float(np.abs(centre).max())
    # The second term keeps the rounding of the offset small beside ROW_LIMIT.
    size = max(typical or magnitude, magnitude * 2.0**-30, 1.0 if cosine else 0.0) or 1.0
    limit = 500 if row_type == np.float64 else 126
    scale = 2.0 ** min(max(_TYPICAL_EXPONENT - math.frexp(size)[1], -limit), limit)
    if kept_scale is not None and 2.0**-8 <= kept_scale / scale <= 2.0**8:
        scale = kept_scale
    columns = centroids.shape[1]
    offset = np.zeros(round_up(columns, 16), np.float64 if row_type == np.float64 else np.float32)
    floor = 2.0**-60 + scale * (3 * float(UNIT) if cosine else 2.0**-520)
    if size * scale < 2.0**30:
        offset[:columns] = -centre * scale
    else:  # the centroids are beyond float32, so the definition settles every row
        floor = math.inf
    return Frame(offset, scale, np.float32(columns + 16) * UNIT, np.float32(floor))


def margins_of(frame: Frame) -> Frame:
    """For kernels that stage nothing, so that they are compiled once for every type of row."""
    return frame._replace(offset=np.empty(0, np.float32))


def for_sums_in_lanes(frame: Frame, columns: int) -> Frame:
    """In 8 lanes or more, a term passes through at most d / 8 + 16 additions, which may stand for d in the error."""
    return frame._replace(error=min(frame.error, np.float32(columns // 8 + 32) * UNIT))


@inlined
def staging_factor(points: Points, row: Index, frame: Frame) -> float:
    return frame.scale / float(points.norms[row]) if len(points.norms) else frame.scale


@inlined
def stage(points: Points, row: Index, column: int, factor: float, frame: Frame) -> Lanes:
    """16 columns of a row, padded with zeros."""
    raw = to_float(load_first(points.values, (row, column), points.values.shape[1] - column, 16))
    return to_float32(multiply_add(raw, factor, load(frame.offset, column, 16)))


@inlined
def products(staged: Array, line: Index, other: Array) -> Lanes:
    """The dot product of a staged point with `other`, in 16 parts that are yet to be added."""
    total = splat(ZERO, 16)
    for column in range(0, staged.shape[1], 16):
        total = multiply_add(load(staged, (line, column), 16), load(other, column, 16), total)
    return total


@inlined
def blur_of(squared_length: Lanes, frame: Frame) -> Lanes:
    """Infinite for a row that the filters must not judge."""
    length = sqrt(squared_length)
    return where(length < ROW_LIMIT, length * _BLUR + frame.floor, INFINITY)


@inlined
def at_most(estimate: Lanes, blur: Lanes, frame: Frame) -> Lanes:
    return estimate + estimate * frame.error + blur


@inlined
def at_least(estimate: Lanes, blur: Lanes, frame: Frame) -> Lanes:
    return estimate - estimate * frame.error - blur


@inlined
def threshold_of(upper: Lanes, blur: Lanes, frame: Frame) -> Lanes:
    """The square beyond which `at_least` passes `upper`: 1 / (1 - error) < 1 + 2 error."""
    reach = upper + blur
    reach = reach + reach * (frame.error + frame.error)
    return reach * reach


@kernel
def measure_drift(before: Array, after: Array, scale: float, drift: Array) -> None:
    """How far each centroid moved, rounded up. By the triangle inequality, no D to it changed by more."""
    columns = before.shape[1]
    for centroid in range(len(before)):
        total = splat(0.0, 8)
        for column in range(0, columns, 8):
            at, left = (centroid, column), columns - column
            step = (to_float64(load_first(after, at, left, 8)) - to_float64(load_first(before, at, left, 8))) * scale
            total = multiply_add(step, step, total)
        # 2^-20 covers this sum's rounding and the definition's; the constant covers underflow.
        drift[centroid] = math.sqrt(lane_sum(total)) * (1 + 2.0**-20) + 2.0**-100
