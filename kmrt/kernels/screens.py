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

from kmrt.kernels.arrays import aligned_zeros
from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.lines import line_maxes, line_mins, line_sums
from kmrt.kernels.machine import CENTROID_LEVELS, PANEL, TILE_ROWS
from kmrt.kernels.margins import CENTROID_LIMIT, FAR, UNIT, ZERO, Frame, at_most
from kmrt.kernels.tiles import dot_tile
from kmrt.kernels.vectors import (
    Lanes,
    absolute,
    first_lanes,
    float_bits,
    lane_min,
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
    where,
)
from kmrt.rows import Array

MAX_INT8_COLUMNS = 1 << 16  # 255 * 127 * d must fit int32
ROW_LEVELS, ROW_BIAS = 127, 128  # rows are stored as unsigned bytes

_ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds to a whole number, which is then in the low bits
_SMALLEST_PEAK = np.float32(2.0**-40)
_MARGIN = np.float32(1.25)
_ONE, _TWO, _FOUR = np.float32(1), np.float32(2), np.float32(4)

# What a screen needs to know of a staged point. Its norm is its squared length, less the margin.
_NORM, _UNIT, _LENGTH, _RESIDUAL = TERMS = range(4)
ROW_TERMS = [("norm", "f4"), ("unit", "f4"), ("residual", "f4"), ("reach", "f4"), ("label", "i4")]

BATCH = 16  # points whose terms are worked out together, one to a lane
SCORED_ROWS = BATCH // TILE_ROWS * TILE_ROWS


class Panels(NamedTuple):
    """Centroids in panels of PANEL neighbours, laid out for `dot_tile`. Only one of `floats` and `words` is filled."""

    members: Array  # int32 (panels * PANEL,): the centroid in each lane, or -1
    terms: Array  # float32 (panels, 4, PANEL), in the order of TERMS
    floats: Array  # float32 (panels, 1 + d, PANEL)
    words: Array  # int32 (panels, 1 + ceil(d / 4), PANEL); the first line undoes ROW_BIAS


class Staging(NamedTuple):
    """Staged points, and room to work on a batch of them. A point's *slot* is its line in the first two."""

    floats: Array  # float32 (slots, d padded to 16)
    words: Array  # int32 (slots, d padded to 16 / 4): the same in bytes
    partials: Array  # float32 (BATCH, PANEL): for each point, a vector that is waiting to be reduced
    terms: Array  # float32 (4, BATCH)


def new_staging(floats: Array) -> Staging:
    words = aligned_zeros((len(floats), floats.shape[1] // 4), np.int32)
    return Staging(floats, words, aligned_zeros((BATCH, PANEL), np.float32), aligned_zeros((4, BATCH), np.float32))


@inlined
def find_terms(staging: Staging, slots: Array, squared_lengths: Lanes, levels: int, bias: int, frame: Frame) -> None:
    """For a batch of slots. If `levels` is not zero, they are quantised too."""
    floats, terms = staging.floats, staging.terms
    lengths = at_most(sqrt(squared_lengths), frame.floor, frame)
    store(terms, (_NORM, 0), squared_lengths - squared_lengths * frame.error * _MARGIN)
    store(terms, (_LENGTH, 0), lengths)
    units, residuals = splat(_ONE, BATCH), splat(ZERO, BATCH)
    if levels:
        for number in range(len(slots)):
            peaks = splat(_SMALLEST_PEAK, 16)
            for column in range(0, floats.shape[1], 16):
                peaks = maximum(peaks, absolute(load(floats, (slots[number], column), 16)))
            store(staging.partials, (number, 0), peaks)
        units = line_maxes(staging.partials, 16) / levels
        store(terms, (_UNIT, 0), units)
        store(terms, (_RESIDUAL, 0), _ONE / units)
        rounder = _ROUNDER + np.float32(bias)
        for number in range(len(slots)):
            slot, unit, per_unit = slots[number], terms[_UNIT, number], terms[_RESIDUAL, number]
            squares = splat(ZERO, 16)
            for column in range(0, floats.shape[1], 16):
                values = load(floats, (slot, column), 16)
                rounded = multiply_add(values, per_unit, rounder)
                store(staging.words, (slot, column >> 2), low_bytes(float_bits(rounded)))
                lost = multiply_add(rounded - rounder, -unit, values)
                squares = multiply_add(lost, lost, squares)
            store(staging.partials, (number, 0), squares)
        # Unfused, each part of a residual is off by u of the rounded value, which is at most twice the value.
        residuals = at_most(sqrt(line_sums(staging.partials, 16)), lengths * (UNIT * _FOUR) + frame.floor, frame)
    store(terms, (_UNIT, 0), units)
    store(terms, (_RESIDUAL, 0), residuals)


@inlined
def note_terms(row: Any, staging: Staging, number: int) -> None:
    """Copy one point's terms into a record with the fields of ROW_TERMS."""
    terms = staging.terms
    row.norm, row.unit, row.residual = terms[_NORM, number], terms[_UNIT, number], terms[_RESIDUAL, number]
    row.reach = terms[_LENGTH, number] + terms[_RESIDUAL, number]


@inlined
def screen(
    staging: Staging, rows: Array, slots: Array, panels: Panels, first_panel: int, n_panels: int, scores: Array
) -> Lanes:
    """Score up to SCORED_ROWS slots against some panels, and return each one's least score.

    A score plus the row's norm is a lower bound on D~^2. The row's own centroid scores FAR. The memory after `slots`
    must hold valid slots too, since whole tiles are computed.
    """
    int8, terms = len(panels.words) > 0, panels.terms
    for offset in range(n_panels):
        for top in range(0, len(slots), TILE_ROWS):
            if int8:
                dot_tile(staging.words, slots, top, panels.words, first_panel + offset, scores, (top, offset * PANEL))
            else:
                dot_tile(staging.floats, slots, top, panels.floats, first_panel + offset, scores, (top, offset * PANEL))
    for offset in range(n_panels):
        panel = first_panel + offset
        members, norms = load(panels.members, panel * PANEL, PANEL), load(terms, (panel, _NORM, 0), PANEL)
        units, lengths = load(terms, (panel, _UNIT, 0), PANEL), load(terms, (panel, _LENGTH, 0), PANEL)
        residuals = load(terms, (panel, _RESIDUAL, 0), PANEL)
        for number in range(len(slots)):
            row, at = rows[slots[number]], (number, offset * PANEL)
            dots = load(scores, at, PANEL)
            if int8:
                dots = multiply_add(residuals, row.reach, multiply_add(lengths, row.residual, dots * units * row.unit))
            scored = where(members == row.label, FAR, multiply_add(dots, -_TWO, norms))
            store(scores, at, scored)
            if offset:
                scored = minimum(scored, load(staging.partials, (number, 0), PANEL))
            store(staging.partials, (number, 0), scored)
    return line_mins(staging.partials, PANEL)


@kernel
def stage_centroids(centroids: Array, frame: Frame, staged: Array) -> float:
    """Returns the largest magnitude staged."""
    columns, least = centroids.shape[1], splat(ZERO, 16)
    for centroid in range(len(centroids)):
        for column in range(0, columns, 16):
            values = load_first(centroids, (centroid, column), columns - column, 16)
            values = multiply_add(values, frame.scale, to_float64(load(frame.offset, column, 16)))
            clipped = to_float32(maximum(minimum(values, CENTROID_LIMIT), -CENTROID_LIMIT))
            store(staged, (centroid, column), clipped)
            least = minimum(least, ZERO - absolute(clipped))
    return -np.float64(lane_min(least))


@kernel
def fill_panels(staging: Staging, order: Array, frame: Frame, panels: Panels) -> None:
    """Lay the staged centroids out in `order`, which `panels.members` already has. The rest arrives zeroed."""
    floats, words, levels = staging.floats, panels.words, CENTROID_LEVELS if len(panels.words) else 0
    for first in range(0, len(panels.members), BATCH):
        slots, panel, first_lane = order[first : first + BATCH], first // PANEL, first % PANEL
        for number in range(len(slots)):
            squares = splat(ZERO, 16)
            for column in range(0, floats.shape[1], 16):
                values = load(floats, (slots[number], column), 16)
                squares = multiply_add(values, values, squares)
            store(staging.partials, (number, 0), squares)
        find_terms(staging, slots, line_sums(staging.partials, 16), levels, 0, frame)
        for term in range(len(staging.terms)):
            padding = FAR if term == _NORM else ZERO
            values = where(first_lanes(len(slots), BATCH), load(staging.terms, (term, 0), BATCH), padding)
            store(panels.terms, (panel, term, first_lane), values)
        for number in range(len(slots)):
            slot, lane, total = slots[number], first_lane + number, 0
            if levels:
                for line in range(1, words.shape[1]):
                    word = staging.words[slot, np.uint64(line - 1)]
                    store(words, (panel, line, lane), word)
                    total += np.int8(word) + np.int8(word >> 8) + np.int8(word >> 16) + (word >> 24)
                words[panel, 0, lane] = -ROW_BIAS * total
            else:
                for line in range(1, panels.floats.shape[1]):
                    store(panels.floats, (panel, line, lane), floats[slot, np.uint64(line - 1)])
