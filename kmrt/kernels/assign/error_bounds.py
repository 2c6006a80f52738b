"""These bounds say how far a filter's float32 distances can be from the definition's.

A filter *scales* a point x to x~ = float32((x - centre) * scale), where the scale is a power of two (frame.py). Let D
be the definition's distance (not squared) from a row to a centroid, times the scale; D~ the true distance between the
two scaled points; E any float32 evaluation of D~ from differences; and u = 2^-24.

1. Scaling rounds each coordinate once (twice from float64, which adds 2^-29 u), so it moves a point by at most
   1.01 u |x~|. As |c~| <= |x~| + D~, the two moves change the distance by at most 2.02 u |x~| + 1.01 u D~.
2. Each difference, square and addition rounds once, and the terms are positive, so in any order the sum is within
   (d + 2) u of D~^2, to first order. The root halves that and rounds once more. For d u <= 1/16, which MAX_COLUMNS
   ensures, E is within (0.54 d + 3) u of D~. The definition's own error is 2^-29 of that.
   A sum in 8 lanes or more is shallower, and `for_sums_in_lanes` gives it a smaller error.
3. Underflow adds at most sqrt(d) 2^-74 to E, and sqrt(d) 2^-537 scale to D. Under cosine the factor scale / norm and
   its product with a value are rounded too, which moves the row by at most 2.01 u scale. `floor` covers all three.

So |D - E| <= relative * E + abs_error, with relative = (d + 16) u and abs_error = 4 u |x~| + floor. What these two have
to spare, over 11 u E and u |x~|, pays for the few roundings in the functions below.

Nothing overflows: a row farther out than ROW_LIMIT goes straight to the definition, and centroids are clipped to
+-CENTROID_LIMIT. Clipping only brings a centroid nearer to such rows, so lower bounds hold. It stays farther from
them than some unclipped centroid, which the choice of scale ensures there is, so it is never their last label.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.vectors import Lanes, sqrt, where

MAX_COLUMNS = 1 << 20
ROUNDOFF = np.float32(2.0**-24)
ROW_LIMIT = np.float32(2.0**45)
CENTROID_LIMIT = 2.0**48
FAR = np.float32(2.0**120)  # above any squared distance in the frame
ROUND_DOWN = np.float32(1 - 2.0**-22)  # turns a rounded positive result into a lower bound
ROUND_UP = np.float32(1 + 2.0**-22)
INFINITY = np.float32(np.inf)
ZERO = np.float32(0)

_LENGTH_ERROR = np.float32(4 * ROUNDOFF)


class Rounding(NamedTuple):
    """These are the two terms of the error bound that are the same for every row."""

    relative: np.float32
    floor: np.float32


def rounding_for(columns: int, scale: float, cosine: bool) -> Rounding:
    floor = 2.0**-60 + scale * (3 * float(ROUNDOFF) if cosine else 2.0**-520)
    return Rounding(np.float32(columns + 16) * ROUNDOFF, np.float32(floor))


def for_sums_in_lanes(rounding: Rounding, columns: int) -> Rounding:
    """In 8 lanes or more, a term passes through at most d / 8 + 16 additions, which may stand for d in the error."""
    return Rounding(min(rounding.relative, np.float32(columns // 8 + 32) * ROUNDOFF), rounding.floor)


@inlined
def abs_error_of(squared_length: Lanes, rounding: Rounding) -> Lanes:
    """Return a row's absolute error, which is infinite for a row that the filters must not judge."""
    length = sqrt(squared_length)
    return where(length < ROW_LIMIT, length * _LENGTH_ERROR + rounding.floor, INFINITY)


@inlined
def upper_bound(estimate: Lanes, abs_error: Lanes, rounding: Rounding) -> Lanes:
    """Return a bound above D, given E."""
    return estimate + estimate * rounding.relative + abs_error


@inlined
def lower_bound(estimate: Lanes, abs_error: Lanes, rounding: Rounding) -> Lanes:
    """Return a bound below D, given E."""
    return estimate - estimate * rounding.relative - abs_error


@inlined
def pruning_threshold(upper: Lanes, abs_error: Lanes, rounding: Rounding) -> Lanes:
    """Return the square beyond which `lower_bound` passes `upper`, as 1 / (1 - relative) < 1 + 2 relative."""
    limit = upper + abs_error
    limit = limit + limit * (rounding.relative + rounding.relative)
    return limit * limit
