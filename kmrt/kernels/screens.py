"""Screens: lower bounds on squared distances from dot products, in float32, int16 or int8.

In the terms of margins.py, D~^2 = |x~|^2 + |c~|^2 - 2 x~ . c~.

float32: the dot product is within 1.07 d u |x~| |c~| of the truth, and 2 |x~| |c~| <= |x~|^2 + |c~|^2. Each squared
length, summed in 16 lanes, is within (d / 16 + 6) u of its own, and putting the terms together rounds a few times. So
taking 1.25 * error of each squared length off it leaves a lower bound. Underflow is within the frame's floor.

Integers: write x~ = x' + e and c~ = c' + f, where x' and c' are whole multiples of a unit of their own. The product
x' . c' is exact in int32, and by Cauchy-Schwarz x~ . c~ - x' . c' = e . c~ + x' . f is at most
|e| |c~| + (|x~| + |e|) |f|. The residuals |e| and |f| are measured and rounded up. The float32 margin stays, and
covers the roundings in scaling the product.

In int8, the unit brings the largest coordinate to the top level. In int16 it brings the length to SHORT_LEVELS, so
that no coordinate overflows and, with |x'| at most SHORT_LEVELS + sqrt(d) / 2 units, nor does the product.

Without VNNI, a short adds up the products of a *half-run*: every other pair of BYTE_RUN columns. The unit is then also
large enough that no half-run is longer than 210 units in a row, or 150 in a centroid. Rounding adds at most
sqrt(32) / 2 to each, and 213 * 153 < 2^15, so by Cauchy-Schwarz the total fits, however it wraps on the way.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.arrays import aligned_zeros
from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.lines import line_maxes, line_mins, line_sums
from kmrt.kernels.machine import BYTE_RUN, CENTROID_LEVELS, PANEL, TILE_ROWS
from kmrt.kernels.margins import CENTROID_LIMIT, FAR, UNIT, ZERO, Frame, at_most, products
from kmrt.kernels.tiles import dot_tile, for_each_line
from kmrt.kernels.vectors import (
    Index,
    Lanes,
    absolute,
    first_lanes,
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
    where,
)
from kmrt.rows import Array

MAX_INTEGER_COLUMNS = 1 << 16  # 255 * 127 * d must fit int32
ROW_LEVELS, ROW_BIAS = 127, 128  # rows are stored as unsigned bytes
SHORT_LEVELS = 32_700

_ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds to a whole number, which is then in the low bits
_ROW_HALF_RUN, _CENTROID_HALF_RUN = 210, 150
_FIRST_PAIRS = np.tile(np.array([1, 1, 0, 0], np.float32), 4)
_SMALLEST_PEAK = np.float32(2.0**-40)
_MARGIN = np.float32(1.25)
_ONE, _TWO, _FOUR = np.float32(1), np.float32(2), np.float32(4)

# What a screen needs to know of a staged point. Its norm is its squared length, less the margin.
_NORM, _UNIT, _LENGTH, _RESIDUAL = TERMS = range(4)
ROW_TERMS = [("norm", "f4"), ("unit", "f4"), ("residual", "f4"), ("reach", "f4"), ("label", "i4")]

BATCH = 16  # points whose terms are worked out together, one to a lane
MOST_LINES = 64  # in a table of scores: one to each bit of a mask


class Panels(NamedTuple):
    """Centroids in panels of PANEL neighbours, laid out for `dot_tile`. Only one of `floats` and `words` is filled."""

    bits: int  # of a coordinate: 32 in `floats`, 16 or 8 in `words`
    members: Array  # int32 (panels * PANEL,): the centroid in each lane, or -1
    terms: Array  # float32 (panels, 4, PANEL), in the order of TERMS; all but the norms are times -2
    floats: Array  # float32 (panels, `panel_lines`, PANEL)
    words: Array  # int32, likewise; in int8 the first line of each run undoes ROW_BIAS


class Staging(NamedTuple):
    """Staged points, and room to work on a batch of them. A point's *slot* is its line in what the screen reads."""

    are_rows: bool  # or centroids
    floats: Array  # float32 (lines, d padded to 16)
    words: Array  # int32 (slots, that width * bits / 32): the same in integers
    partials: Array  # float32 (BATCH, PANEL): for each point, a vector that is waiting to be reduced
    terms: Array  # float32 (4, BATCH)
    stream: Array  # int64 (2,): for `dot_tile`


class Scores(NamedTuple):
    """Lower bounds on D~^2 from some rows to a group's centroids. A row's own centroid scores FAR."""

    span: int  # how many rows: the more, the more their long chains of steps overlap
    scores: Array  # float32 (span padded to BATCH, centroids in a group)
    leasts: Array  # float32 (MOST_LINES,): the least in each line
    thresholds: Array  # likewise: each row's, when it was scored


def panel_lines(columns: int, bits: int) -> int:
    runs = -(-columns // BYTE_RUN) if bits == 8 and BYTE_RUN else 1
    return runs + -(-columns * bits // 32)


def new_scores(group_size: int) -> Scores:
    lines = min(BATCH * max(128 // group_size * 2, 1), MOST_LINES)
    scores = aligned_zeros((lines, group_size), np.float32)
    return Scores(lines // TILE_ROWS * TILE_ROWS, scores, *aligned_zeros((2, MOST_LINES), np.float32))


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
        staging.terms[_UNIT, number] = longest
    units = line_maxes(staging.partials, 16) / (ROW_LEVELS if are_rows else CENTROID_LEVELS)
    if BYTE_RUN:
        half_runs = sqrt(load(staging.terms, (_UNIT, 0), BATCH))
        units = maximum(units, half_runs / (_ROW_HALF_RUN if are_rows else _CENTROID_HALF_RUN))
    return units


@inlined
def find_terms(staging: Staging, lines: Array, slots: Array, squared_lengths: Lanes, bits: int, frame: Frame) -> None:
    """For a batch of `lines` of the floats. Below 32 bits they are quantised too, into `slots` of the words."""
    floats, terms = staging.floats, staging.terms
    lengths = at_most(sqrt(squared_lengths), frame.floor, frame)
    store(terms, (_NORM, 0), squared_lengths - squared_lengths * frame.error * _MARGIN)
    store(terms, (_LENGTH, 0), lengths)
    units, residuals, rounder = splat(_ONE, BATCH), splat(ZERO, BATCH), _ROUNDER
    if bits == 8:
        units = _byte_units(staging, lines)
        rounder += np.float32(ROW_BIAS * staging.are_rows)
    elif bits == 16:
        units = maximum(lengths, _SMALLEST_PEAK) / SHORT_LEVELS
    if bits < 32:
        store(terms, (_UNIT, 0), units)
        store(terms, (_RESIDUAL, 0), _ONE / units)
        for number in range(len(lines)):
            line, slot, unit, per_unit = lines[number], slots[number], terms[_UNIT, number], terms[_RESIDUAL, number]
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
    store(terms, (_UNIT, 0), units)
    store(terms, (_RESIDUAL, 0), residuals)


@inlined
def note_terms(row: Any, staging: Staging, number: int) -> None:
    """Copy one point's terms into a record with the fields of ROW_TERMS."""
    terms = staging.terms
    row.norm, row.unit, row.residual = terms[_NORM, number], terms[_UNIT, number], terms[_RESIDUAL, number]
    row.reach = terms[_LENGTH, number] + terms[_RESIDUAL, number]


@inlined
def _note_scores(scores: Lanes, row: Any, members: Lanes, table: Scores, line: Index, lane: int) -> None:
    store(table.scores, (line, lane), where(members == row.label, FAR, scores))
    table.thresholds[line] = row.threshold


@inlined
def _score_floats(number: int, dots: Lanes, rows: Array, slots: Array, terms: Any, table: Scores, corner: Any) -> None:
    (members, norms), line = terms, np.uint64(corner[0] + number)
    row = rows[slots[line]]
    _note_scores(multiply_add(dots, -_TWO, norms + row.norm), row, members, table, line, corner[1])


@inlined
def _score_words(number: int, dots: Lanes, rows: Array, slots: Array, terms: Any, table: Scores, corner: Any) -> None:
    (members, norms, units, lengths, residuals), line = terms, np.uint64(corner[0] + number)
    row = rows[slots[line]]
    least = multiply_add(lengths, row.residual, multiply_add(residuals, row.reach, norms + row.norm))
    _note_scores(multiply_add(dots * units, row.unit, least), row, members, table, line, corner[1])


@inlined
def screen_floats(staging: Staging, rows: Array, slots: Array, panels: Panels, chosen: range, table: Scores) -> None:
    """Score up to `table.span` slots against some panels. The memory after `slots` must hold a tile of valid slots."""
    for number, panel in enumerate(chosen):
        for top in range(0, len(slots), TILE_ROWS):
            tile = dot_tile(staging.floats, slots, top, panels.floats, panel, staging.stream, 32)
            terms = load(panels.members, panel * PANEL, PANEL), load(panels.terms, (panel, _NORM, 0), PANEL)
            for_each_line(tile, _score_floats, (rows, slots, terms, table, (top, number * PANEL)))


@inlined
def screen_words(staging: Staging, rows: Array, slots: Array, panels: Panels, chosen: range, table: Scores) -> None:
    """The same in integers."""
    for number, panel in enumerate(chosen):
        for top in range(0, len(slots), TILE_ROWS):
            if panels.bits == 16:
                tile = dot_tile(staging.words, slots, top, panels.words, panel, staging.stream, 16)
            else:
                tile = dot_tile(staging.words, slots, top, panels.words, panel, staging.stream, 8)
            terms = (
                load(panels.members, panel * PANEL, PANEL),
                load(panels.terms, (panel, _NORM, 0), PANEL),
                load(panels.terms, (panel, _UNIT, 0), PANEL),
                load(panels.terms, (panel, _LENGTH, 0), PANEL),
                load(panels.terms, (panel, _RESIDUAL, 0), PANEL),
            )
            for_each_line(tile, _score_words, (rows, slots, terms, table, (top, number * PANEL)))


@inlined
def find_leasts(table: Scores, n_lines: int, n_panels: int, partials: Array) -> None:
    for first in range(0, n_lines, BATCH):
        lines = table.scores[first:]
        if n_panels > 1:
            for number in range(BATCH):
                least = load(lines, (number, 0), PANEL)
                for lane in range(PANEL, n_panels * PANEL, PANEL):
                    least = minimum(least, load(lines, (number, lane), PANEL))
                store(partials, (number, 0), least)
            lines = partials
        store(table.leasts, first, line_mins(lines, PANEL))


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


@inlined
def _fill_lane(source: Array, words: Array, lane: int, bits: int) -> None:
    """One centroid's words, down a lane of its panel."""
    run, taken = BYTE_RUN // 4 if bits == 8 and BYTE_RUN else len(words), 0
    for first in range(0, len(words), run + 1):
        low = high = np.int64(0)
        for line in range(first + 1, min(first + 1 + run, len(words))):
            word, taken = source[np.uint64(taken)], taken + 1
            store(words, (line, lane), word)
            low -= ROW_BIAS * (np.int8(word) + np.int8(word >> 8))
            high -= ROW_BIAS * (np.int8(word >> 16) + (word >> 24))
        if bits == 8:
            words[first, lane] = (low & 0xFFFF) | (high << 16) if BYTE_RUN else low + high


@kernel
def fill_panels(staging: Staging, order: Array, frame: Frame, panels: Panels) -> None:
    """Lay the staged centroids out in `order`, which `panels.members` already has. The rest arrives zeroed."""
    floats = staging.floats
    for first in range(0, len(panels.members), BATCH):
        slots, panel, first_lane = order[first : first + BATCH], first // PANEL, first % PANEL
        for number in range(len(slots)):
            store(staging.partials, (number, 0), products(floats, slots[number], floats[slots[number]]))
        find_terms(staging, slots, slots, line_sums(staging.partials, 16), panels.bits, frame)
        for term in range(len(staging.terms)):
            factor, padding = (_ONE, FAR) if term == _NORM else (-_TWO, ZERO)
            values = where(first_lanes(len(slots), BATCH), load(staging.terms, (term, 0), BATCH) * factor, padding)
            store(panels.terms, (panel, term, first_lane), values)
        for number in range(len(slots)):
            slot, lane = slots[number], first_lane + number
            if panels.bits < 32:
                _fill_lane(staging.words[slot], panels.words[panel], lane, panels.bits)
            else:
                for line in range(1, panels.floats.shape[1]):
                    store(panels.floats, (panel, line, lane), floats[slot, np.uint64(line - 1)])
