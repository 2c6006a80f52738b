"""These totals run over all rows: floats are added with no rounding, and labels are counted."""

from fractions import Fraction

import numpy as np

from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    absolute,
    bits,
    float_bits,
    lane_min,
    lane_sum,
    load,
    load_first,
    minimum,
    splat,
    store,
)
from kmrt.rows import Array

_LIMBS = 68  # of 32 bits: the whole range of float64, and room to carry
_RUN, _LANES = 512, 16


@inlined
def _add_term(total: Array, term: float) -> None:
    word = float_bits(term)
    exponent, sign = (word >> 52) & 0x7FF, 1 | (word >> 63)
    mantissa = (word & (2**52 - 1)) | (np.int64(exponent > 0) << 52)
    position = max(exponent, 1)
    limb, shift = np.uint64(position >> 5), position & 31
    upper = mantissa >> (32 - shift)
    for place, part in enumerate(((mantissa << shift) & 0xFFFFFFFF, upper & 0xFFFFFFFF, upper >> 32)):
        total[limb + np.uint64(place)] += sign * part


@kernel
def _add_exactly(terms: Array, weights: Array, total: Array, rests: Array) -> None:
    """Adding and taking away a ceiling far above a run of terms rounds them all to one grid (Rump, Ogita and Oishi).

    Those parts add up with no rounding, in any order. What they leave is exact too, and goes round again.
    """
    for first in range(0, len(terms), _RUN):
        count, lows = min(_RUN, len(terms) - first), splat(0.0, _LANES)
        for at in range(0, count, _LANES):
            rest = load_first(terms, first + at, count - at, _LANES)
            if len(weights):
                rest = rest * load_first(weights, first + at, count - at, _LANES)
            store(rests, at, rest)
            lows = minimum(0.0 - absolute(rest), lows)
        while bits(lows < 0.0):
            ceiling = lane_min(lows) * (-4.0 * _RUN)
            parts = lows = splat(0.0, _LANES)
            for at in range(0, count, _LANES):
                rest = load(rests, at, _LANES)
                part = (rest + ceiling) - ceiling
                store(rests, at, rest - part)
                parts, lows = parts + part, minimum(0.0 - absolute(rest - part), lows)
            _add_term(total, lane_sum(parts))
    for limb in range(len(total) - 1):
        total[limb + 1] += total[limb] >> 32
        total[limb] &= 0xFFFFFFFF


def exact_total(terms: Array, weights: Array) -> Array:
    """Return the sum of terms * weights, as int64 limbs that can be added to those of other totals.

    There must be fewer than 2^31 products, of up to 1e300 in size. `weights` is empty when all are 1.
    """
    total = np.zeros(_LIMBS, np.int64)
    _add_exactly(terms, weights, total, np.empty(_RUN))
    return total


def round_total(total: Array) -> float:
    """Return the float nearest to an exact total."""
    return float(Fraction(sum(limb << (32 * place) for place, limb in enumerate(total.tolist()) if limb), 1 << 1075))


@kernel
def _count(labels: Array, counts: Array) -> None:
    for row in range(
        len(labels)
    ):  # neighbours use different rows of `counts`, so that equal labels do not wait for each other
        counts[np.uint64(row & (len(counts) - 1)), np.uint32(labels[row])] += 1


def count_labels(labels: Array, k: int) -> Array:
    """Return how many rows have each label, as int64 (k,)."""
    counts = np.zeros((4 if k < 64 else 1, k), np.int64)
    _count(labels, counts)
    sizes: Array = counts.sum(axis=0)
    return sizes
