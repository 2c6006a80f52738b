"""Staged points made ready for a screen: quantised if it is an integer one, and with the terms of its margin.

In int8, the unit brings the largest coordinate to the top level. In int16 it brings the length to SHORT_LEVELS, so
that no coordinate overflows and, with |x'| at most SHORT_LEVELS + sqrt(d) / 2 units, nor does the product.

Without VNNI, a short adds up the products of a *half-run*: every other pair of BYTE_RUN columns. The unit is then also
large enough that no half-run is longer than 210 units in a row, or 150 in a centroid. Rounding adds at most
sqrt(32) / 2 to each, and 213 * 153 < 2^15, so by Cauchy-Schwarz the total fits, however it wraps on the way.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import CENTROID_LIMIT, UNIT, ZERO, Frame, at_most
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import BYTE_RUN, CENTROID_LEVELS, PANEL
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import line_maxes, line_sums
from kmrt.kernels.simd.vectors import (
    Lanes,
    absolute,
    float_bits,
    lane_min,
    lane_sum,
    load,
    load_first,
    low_bytes,
    low_shorts,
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

MAX_INTEGER_COLUMNS = 1 << 16  # 255 * 127 * d must fit int32
ROW_LEVELS, ROW_BIAS = 127, 128  # rows are stored as unsigned bytes
SHORT_LEVELS = 32_700

ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds to a whole number, which is then in the low bits
_ROW_HALF_RUN, _CENTROID_HALF_RUN = 210, 150
_FIRST_PAIRS = np.tile(np.array([1, 1, 0, 0], np.float32), 4)
_SMALLEST_PEAK = np.float32(2.0**-40)
_MARGIN = np.float32(1.25)
_ONE, _FOUR = np.float32(1), np.float32(4)

# What a screen needs to know of a staged point. Its norm is its squared length, less the margin.
NORM_TERM, UNIT_TERM, LENGTH_TERM, RESIDUAL_TERM = TERMS = range(4)
ROW_TERMS = [("norm", "f4"), ("unit", "f4"), ("residual", "f4"), ("reach", "f4"), ("label", "i4")]

BATCH = 16  # points whose terms are worked out together, one to a lane


class Staging(NamedTuple):
    """Staged points, and room to work on a batch of them. A point's *slot* is its line in what the screen reads."""

    are_rows: bool  # or centroids
    floats: Array  # float32 (lines, d padded to 16)
    words: Array  # int32 (slots, that width * bits / 32): the same in integers
    partials: Array  # float32 (BATCH, PANEL): for each point, a vector that is waiting to be reduced
    terms: Array  # float32 (4, BATCH)
    stream: Array  # int64 (2,): for `dot_tile`


def new_staging(floats: Array, slots: int, bits: int, *, are_rows: bool) -> Staging:
    words = aligned_zeros((slots if bits < 32 else 0, floats.shape[1] * bits // 32), np.int32)
    partials, terms = aligned_zeros((BATCH, PANEL), np.float32), aligned_zeros((4, BATCH), np.float32)
    return Staging(are_rows, floats, words, partials, terms, np.array([floats.ctypes.data, 0], np.int64))


@inlined
def _byte_units(staging: Staging, lines: Array) -> Lanes:
    are_rows, floats, run = staging.are_rows, staging.floats, BYTE_RUN or staging.floats.shape[1]
    for number in range(len(lines)):
        peaks, longest = splat(_SMALLEST_PEAK, 16), ZERO
        for first in range(0, floats.shape[1], run):
            squares = splat(ZERO, 16)
            for column in range(first, min(first + run, floats.shape[1]), 16):
                values = load(floats, (lines[number], column), 16)
                peaks, squares = maximum(peaks, absolute(values)), multiply_add(values, values, squares)
            if BYTE_RUN:
                half = squares * load(_FIRST_PAIRS, 0, 16)
                longest = maximum(longest, maximum(lane_sum(half), lane_sum(squares - half)))
        store(staging.partials, (number, 0), peaks)
        staging.terms[UNIT_TERM, number] = longest
    units = line_maxes(staging.partials, 16) / (ROW_LEVELS if are_rows else CENTROID_LEVELS)
    if BYTE_RUN:
        half_runs = sqrt(load(staging.terms, (UNIT_TERM, 0), BATCH))
        units = maximum(units, half_runs / (_ROW_HALF_RUN if are_rows else _CENTROID_HALF_RUN))
    return units


@inlined
def find_terms(staging: Staging, lines: Array, slots: Array, squared_lengths: Lanes, bits: int, frame: Frame) -> None:
    """For a batch of `lines` of the floats. Below 32 bits they are quantised too, into `slots` of the words."""
    floats, terms = staging.floats, staging.terms
    lengths = at_most(sqrt(squared_lengths), frame.floor, frame)
    store(terms, (NORM_TERM, 0), squared_lengths - squared_lengths * frame.error * _MARGIN)
    store(terms, (LENGTH_TERM, 0), lengths)
    units, residuals, rounder = splat(_ONE, BATCH), splat(ZERO, BATCH), ROUNDER
    if bits == 8:
        units = _byte_units(staging, lines)
        rounder += np.float32(ROW_BIAS * staging.are_rows)
    elif bits == 16:
        units = maximum(lengths, _SMALLEST_PEAK) / SHORT_LEVELS
    if bits < 32:
        store(terms, (UNIT_TERM, 0), units)
        store(terms, (RESIDUAL_TERM, 0), _ONE / units)
        for number in range(len(lines)):
            line, slot, unit, per_unit = (
                lines[number],
                slots[number],
                terms[UNIT_TERM, number],
                terms[RESIDUAL_TERM, number],
            )
            squares = splat(ZERO, 16)
            for column in range(0, floats.shape[1], 16):
                values = load(floats, (line, column), 16)
                rounded = multiply_add(values, per_unit, rounder)
                if bits == 8:
                    store(staging.words, (slot, column >> 2), low_bytes(float_bits(rounded)))
                else:
                    store(staging.words, (slot, column >> 1), low_shorts(float_bits(rounded)))
                lost = multiply_add(rounded - rounder, -unit, values)
                squares = multiply_add(lost, lost, squares)
            store(staging.partials, (number, 0), squares)
        # Unfused, each part of a residual is off by u of the rounded value, which is at most twice the value.
        residuals = at_most(sqrt(line_sums(staging.partials, 16)), lengths * (UNIT * _FOUR) + frame.floor, frame)
    store(terms, (UNIT_TERM, 0), units)
    store(terms, (RESIDUAL_TERM, 0), residuals)


@inlined
def note_terms(row: Any, staging: Staging, number: int) -> None:
    """Copy one point's terms into a record with the fields of ROW_TERMS."""
    terms = staging.terms
    row.norm, row.unit, row.residual = terms[NORM_TERM, number], terms[UNIT_TERM, number], terms[RESIDUAL_TERM, number]
    row.reach = terms[LENGTH_TERM, number] + terms[RESIDUAL_TERM, number]


@kernel
def stage_centroids(centroids: Array, frame: Frame, staged: Array) -> float:
    """Returns the largest magnitude staged."""
    columns, least = centroids.shape[1], splat(ZERO, 16)
    for centroid in range(len(centroids)):
        for column in range(0, columns, 16):
            values = to_float64(load_first(centroids, (centroid, column), columns - column, 16))
            values = multiply_add(values, frame.scale, to_float64(load(frame.offset, column, 16)))
            clipped = to_float32(maximum(minimum(values, CENTROID_LIMIT), -CENTROID_LIMIT))
            store(staged, (centroid, column), clipped)
            least = minimum(least, ZERO - absolute(clipped))
    return -np.float64(lane_min(least))
