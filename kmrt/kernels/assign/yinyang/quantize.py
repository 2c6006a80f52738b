"""Scaled points are made ready for scoring here: quantised for integer scores, and with the terms of their error.

In int8, the step brings the largest coordinate to the top level. In int16 it brings the length to INT16_LEVELS, so that
no coordinate overflows and, with |x'| at most INT16_LEVELS + sqrt(d) / 2 steps, nor does the product.

Without VNNI, an int16 adds up the products of a *half-run*: every other pair of BYTE_RUN columns. The step is then also
large enough that no half-run is longer than 210 steps in a row, or 150 in a centroid. Rounding adds at most
sqrt(32) / 2 to each, and 213 * 153 < 2^15, so by Cauchy-Schwarz the total fits, however it wraps on the way.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import ROUNDOFF, ZERO, Rounding, upper_bound
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import BYTE_RUN, CENTROID_LEVELS, PANEL, ROW_BIAS
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.products import INT16_LEVELS, ROUNDER
from kmrt.kernels.simd.transpose import horizontal_maxes, horizontal_sums
from kmrt.kernels.simd.vectors import (
    Lanes,
    absolute,
    float_bits,
    lane_sum,
    load,
    low_int8s,
    low_int16s,
    maximum,
    multiply_add,
    splat,
    sqrt,
    store,
)
from kmrt.rows import Array

MAX_INTEGER_COLUMNS = 1 << 16  # 255 * 127 * d must fit int32
ROW_LEVELS = 127

_ROW_HALF_RUN, _CENTROID_HALF_RUN = 210, 150
_FIRST_PAIRS = np.tile(np.array([1, 1, 0, 0], np.float32), 4)
_SMALLEST_PEAK = np.float32(2.0**-40)
_ERROR_FACTOR = np.float32(1.25)
_ONE, _FOUR = np.float32(1), np.float32(4)

# What a score needs to know of a scaled point. Its norm is its squared length, less the error bound.
NORM_TERM, STEP_TERM, LENGTH_TERM, RESIDUAL_TERM = TERMS = range(4)
ROW_TERMS = [("norm", "f4"), ("step", "f4"), ("residual", "f4"), ("quantized_length", "f4"), ("label", "i4")]

BATCH = 16  # points whose terms are worked out together, one to a lane


class Operand(NamedTuple):
    """This is one side of the product, with room to work on a batch. A *slot* is an index in what is scored."""

    are_rows: bool  # or centroids
    floats: Array  # float32 (points, d padded to 16)
    words: Array  # int32 (slots, that width * bits / 32): the same in integers
    partials: Array  # float32 (BATCH, PANEL): for each point, a vector that is waiting to be reduced
    terms: Array  # float32 (4, BATCH)
    stream: Array  # int64 (2,): the address that `dot_tile` prefetches, and its stride


def new_operand(floats: Array, slots: int, bits: int, *, are_rows: bool) -> Operand:
    words = aligned_zeros((slots if bits < 32 else 0, floats.shape[1] * bits // 32), np.int32)
    partials, terms = aligned_zeros((BATCH, PANEL), np.float32), aligned_zeros((4, BATCH), np.float32)
    return Operand(are_rows, floats, words, partials, terms, np.array([floats.ctypes.data, 0], np.int64))


@inlined
def _int8_steps(operand: Operand, sources: Array) -> Lanes:
    """Return the int8 step of each of a batch of `sources`."""
    are_rows, floats, run = operand.are_rows, operand.floats, BYTE_RUN or operand.floats.shape[1]
    for number in range(len(sources)):
        peaks, longest = splat(_SMALLEST_PEAK, 16), ZERO
        for first in range(0, floats.shape[1], run):
            squares = splat(ZERO, 16)
            for column in range(first, min(first + run, floats.shape[1]), 16):
                values = load(floats, (sources[number], column), 16)
                peaks, squares = maximum(peaks, absolute(values)), multiply_add(values, values, squares)
            if BYTE_RUN:
                half = squares * load(_FIRST_PAIRS, 0, 16)
                longest = maximum(longest, maximum(lane_sum(half), lane_sum(squares - half)))
        store(operand.partials, (number, 0), peaks)
        operand.terms[STEP_TERM, number] = longest
    steps = horizontal_maxes(operand.partials, 16) / (ROW_LEVELS if are_rows else CENTROID_LEVELS)
    if BYTE_RUN:
        half_runs = sqrt(load(operand.terms, (STEP_TERM, 0), BATCH))
        steps = maximum(steps, half_runs / (_ROW_HALF_RUN if are_rows else _CENTROID_HALF_RUN))
    return steps


@inlined
def find_terms(
    operand: Operand, sources: Array, slots: Array, squared_lengths: Lanes, bits: int, rounding: Rounding
) -> None:
    """Find the terms of a batch of `sources` in the floats. Below 32 bits, also quantise them into `slots`."""
    floats, terms = operand.floats, operand.terms
    lengths = upper_bound(sqrt(squared_lengths), rounding.floor, rounding)
    store(terms, (NORM_TERM, 0), squared_lengths - squared_lengths * rounding.relative * _ERROR_FACTOR)
    store(terms, (LENGTH_TERM, 0), lengths)
    steps, residuals, rounder = splat(_ONE, BATCH), splat(ZERO, BATCH), ROUNDER
    if bits == 8:
        steps = _int8_steps(operand, sources)
        rounder += np.float32(ROW_BIAS * operand.are_rows)
    elif bits == 16:
        steps = maximum(lengths, _SMALLEST_PEAK) / INT16_LEVELS
    if bits < 32:
        store(terms, (STEP_TERM, 0), steps)
        store(terms, (RESIDUAL_TERM, 0), _ONE / steps)
        for number in range(len(sources)):
            source, slot = sources[number], slots[number]
            step, per_step = terms[STEP_TERM, number], terms[RESIDUAL_TERM, number]
            squares = splat(ZERO, 16)
            for column in range(0, floats.shape[1], 16):
                values = load(floats, (source, column), 16)
                rounded = multiply_add(values, per_step, rounder)
                if bits == 8:
                    store(operand.words, (slot, column >> 2), low_int8s(float_bits(rounded)))
                else:
                    store(operand.words, (slot, column >> 1), low_int16s(float_bits(rounded)))
                lost = multiply_add(rounded - rounder, -step, values)
                squares = multiply_add(lost, lost, squares)
            store(operand.partials, (number, 0), squares)
        # Unfused, each part of a residual is off by u of the rounded value, which is at most twice the value.
        abs_error = lengths * (ROUNDOFF * _FOUR) + rounding.floor
        residuals = upper_bound(sqrt(horizontal_sums(operand.partials, 16)), abs_error, rounding)
    store(terms, (STEP_TERM, 0), steps)
    store(terms, (RESIDUAL_TERM, 0), residuals)


@inlined
def copy_terms(row: Any, operand: Operand, number: int) -> None:
    """Copy one point's terms into a record with the fields of ROW_TERMS."""
    terms = operand.terms
    row.norm, row.step, row.residual = terms[NORM_TERM, number], terms[STEP_TERM, number], terms[RESIDUAL_TERM, number]
    row.quantized_length = terms[LENGTH_TERM, number] + terms[RESIDUAL_TERM, number]
