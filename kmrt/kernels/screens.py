"""Screens: lower bounds on squared distances from dot products, in float32 or in int8.

In the terms of margins.py, D~^2 = |x~|^2 + |c~|^2 - 2 x~ . c~.

float32: the dot product is within 1.07 d u |x~| |c~| of the truth, and 2 |x~| |c~| <= |x~|^2 + |c~|^2. Each squared
length, summed in 16 lanes, is within (d / 16 + 6) u of its own, and putting the terms together rounds a few times. So
taking 1.25 * error of each squared length off it leaves a lower bound. Underflow is within the frame's floor.

int8: write x~ = x' + e and c~ = c' + f, where x' and c' are whole multiples of a unit of their own. The product
x' . c' is exact in int32, and by Cauchy-Schwarz x~ . c~ - x' . c' = e . c~ + x' . f is at most
|e| |c~| + (|x~| + |e|) |f|. The residuals |e| and |f| are measured and rounded up. The float32 margin stays, and
covers the roundings in scaling the product.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.machine import CENTROID_LEVELS, PANEL
from kmrt.kernels.margins import CENTROID_LIMIT, FAR, UNIT, ZERO, Frame, at_most
from kmrt.kernels.vectors import (
    Lanes,
    absolute,
    float_bits,
    lane_max,
    lane_sum,
    load,
    load_first,
    low_bytes,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
    to_float32,
    to_float64,
)
from kmrt.rows import Array

MAX_INT8_COLUMNS = 1 << 16  # 255 * 127 * d must fit int32
ROW_LEVELS, ROW_BIAS = 127, 128  # rows are stored as unsigned bytes

_ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds to a whole number, which is then in the low bits
_SMALLEST_PEAK = np.float32(2.0**-40)
_MARGIN = np.float32(1.25)
_ONE, _TWO = np.float32(1), np.float32(2)

STAGED_POINT = np.dtype(
    [
        ("norm", "f4"),  # the squared length, less the margin
        ("unit", "f4"),
        ("length", "f4"),
        ("residual", "f4"),
        # For rows only:
        ("blur", "f4"),
        ("label", "i4"),
        ("estimate", "f4"),  # E to that centroid
        ("threshold", "f4"),  # a lower bound on D~^2 above this proves that a centroid is farther
    ]
)
_NORM, _UNIT, _LENGTH, _RESIDUAL = TERMS = range(4)


class Panels(NamedTuple):
    """Centroids in panels of PANEL neighbours, laid out for `dot_tile`. Only one of `floats` and `words` is filled."""

    members: Array  # int32 (panels, PANEL): the centroid in each lane, or -1
    terms: Array  # float32 (panels, 4, PANEL), in the order of TERMS
    floats: Array  # float32 (panels, 1 + d, PANEL)
    words: Array  # int32 (panels, 1 + ceil(d / 4), PANEL); the first line undoes ROW_BIAS


@inlined
def set_float_terms(terms: Any, squared_length: np.float32, frame: Frame) -> None:
    terms.norm = squared_length - squared_length * frame.error * _MARGIN
    terms.length = at_most(sqrt(squared_length), frame.floor, frame)
    terms.unit, terms.residual = _ONE, ZERO


@inlined
def quantise(staged: Array, slot: int, levels: int, bias: int, quantised: Array, terms: Any, frame: Frame) -> None:
    """Turn a staged point's float32 terms into int8 ones. `quantised` is int32, four bytes to a word."""
    peaks = splat(_SMALLEST_PEAK, 16)
    for column in range(0, staged.shape[1], 16):
        peaks = maximum(peaks, absolute(load(staged, (slot, column), 16)))
    peak = lane_max(peaks)
    unit, per_unit = peak / np.float32(levels), np.float32(levels) / peak
    rounder, squares = _ROUNDER + np.float32(bias), splat(ZERO, 16)
    for column in range(0, staged.shape[1], 16):
        values = load(staged, (slot, column), 16)
        rounded = multiply_add(values, per_unit, rounder)
        store(quantised, (slot, column >> 2), low_bytes(float_bits(rounded)))
        residuals = multiply_add(rounded - rounder, -unit, values)
        squares = multiply_add(residuals, residuals, squares)
    # Unfused, each residual is off by u of its rounded value, which is at most twice the value.
    terms.unit = unit
    terms.residual = at_most(sqrt(lane_sum(squares)), frame.floor + terms.length * UNIT * np.float32(4), frame)


@inlined
def lower_bounds(dots: Lanes, row: Any, panels: Panels, panel: int) -> Lanes:
    """On D~^2 - row.norm, for each centroid of a panel."""
    terms = panels.terms
    excess = dots * load(terms, (panel, _UNIT, 0), PANEL) * row.unit
    excess = multiply_add(load(terms, (panel, _LENGTH, 0), PANEL), row.residual, excess)
    excess = multiply_add(load(terms, (panel, _RESIDUAL, 0), PANEL), row.length + row.residual, excess)
    return multiply_add(excess, -_TWO, load(terms, (panel, _NORM, 0), PANEL))


@kernel
def stage_centroids(centroids: Array, frame: Frame, staged: Array) -> None:
    columns = centroids.shape[1]
    for centroid in range(len(centroids)):
        for column in range(0, columns, 16):
            values = load_first(centroids, (centroid, column), columns - column, 16)
            values = multiply_add(values, frame.scale, to_float64(load(frame.offset, column, 16)))
            store(staged, (centroid, column), to_float32(maximum(minimum(values, CENTROID_LIMIT), -CENTROID_LIMIT)))


@kernel
def fill_panels(staged: Array, frame: Frame, panels: Panels, quantised: Array, all_terms: Array) -> None:
    """`panels` arrives zeroed but for its members. The last two are scratch, with one entry for each centroid."""
    for panel in range(len(panels.members)):
        for lane in range(PANEL):
            centroid = panels.members[panel, lane]
            if centroid < 0:
                panels.terms[panel, _NORM, lane] = FAR
                continue
            terms, squares = all_terms[centroid], splat(ZERO, 16)
            for column in range(0, staged.shape[1], 16):
                values = load(staged, (centroid, column), 16)
                squares = multiply_add(values, values, squares)
            set_float_terms(terms, lane_sum(squares), frame)
            if len(panels.words):
                quantise(staged, centroid, CENTROID_LEVELS, 0, quantised, terms, frame)
                total = 0
                for line in range(panels.words.shape[1] - 1):
                    word = panels.words[panel, 1 + line, lane] = quantised[centroid, line]
                    total += np.int8(word) + np.int8(word >> 8) + np.int8(word >> 16) + (word >> 24)
                panels.words[panel, 0, lane] = -ROW_BIAS * total
            else:
                for line in range(panels.floats.shape[1] - 1):
                    panels.floats[panel, 1 + line, lane] = staged[centroid, line]
            panels.terms[panel, _NORM, lane], panels.terms[panel, _UNIT, lane] = terms.norm, terms.unit
            panels.terms[panel, _LENGTH, lane], panels.terms[panel, _RESIDUAL, lane] = terms.length, terms.residual
