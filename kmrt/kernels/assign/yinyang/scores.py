"""Screens: lower bounds on squared distances from dot products, in float32, int16 or int8.

In the terms of margins.py, D~^2 = |x~|^2 + |c~|^2 - 2 x~ . c~.

float32: the dot product is within 1.07 d u |x~| |c~| of the truth, and 2 |x~| |c~| <= |x~|^2 + |c~|^2. Each squared
length, summed in 16 lanes, is within (d / 16 + 6) u of its own, and putting the terms together rounds a few times. So
taking 1.25 * error of each squared length off it leaves a lower bound. Underflow is within the frame's floor.

Integers: write x~ = x' + e and c~ = c' + f, where x' and c' are whole multiples of a unit of their own. The product
x' . c' is exact in int32, and by Cauchy-Schwarz x~ . c~ - x' . c' = e . c~ + x' . f is at most
|e| |c~| + (|x~| + |e|) |f|. The residuals |e| and |f| are measured and rounded up. The squared lengths keep their
margin, but the smaller error of `for_sums_in_lanes` will do: that of each length, and 12 u for putting terms together.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ZERO, Frame, products
from kmrt.kernels.assign.yinyang.microkernel import dot_tile, for_each_line
from kmrt.kernels.assign.yinyang.quantize import (
    BATCH,
    LENGTH_TERM,
    NORM_TERM,
    RESIDUAL_TERM,
    ROW_BIAS,
    UNIT_TERM,
    Staging,
    find_terms,
)
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import BYTE_RUN, PANEL, TILE_ROWS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import line_mins, line_sums
from kmrt.kernels.simd.vectors import Index, Lanes, first_lanes, load, minimum, multiply_add, store, where
from kmrt.rows import Array

_ONE, _TWO = np.float32(1), np.float32(2)
MOST_LINES = 64  # in a table of scores: one to each bit of a mask


class Panels(NamedTuple):
    """Centroids in panels of PANEL neighbours, laid out for `dot_tile`. Only one of `floats` and `words` is filled."""

    bits: int  # of a coordinate: 32 in `floats`, 16 or 8 in `words`
    members: Array  # int32 (panels * PANEL,): the centroid in each lane, or -1
    terms: Array  # float32 (panels, 4, PANEL), in the order of TERMS; all but the norms are times -2
    floats: Array  # float32 (panels, `panel_lines`, PANEL)
    words: Array  # int32, likewise; in int8 the first line of each run undoes ROW_BIAS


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
            terms = load(panels.members, panel * PANEL, PANEL), load(panels.terms, (panel, NORM_TERM, 0), PANEL)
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
                load(panels.terms, (panel, NORM_TERM, 0), PANEL),
                load(panels.terms, (panel, UNIT_TERM, 0), PANEL),
                load(panels.terms, (panel, LENGTH_TERM, 0), PANEL),
                load(panels.terms, (panel, RESIDUAL_TERM, 0), PANEL),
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
            factor, padding = (_ONE, FAR) if term == NORM_TERM else (-_TWO, ZERO)
            values = where(first_lanes(len(slots), BATCH), load(staging.terms, (term, 0), BATCH) * factor, padding)
            store(panels.terms, (panel, term, first_lane), values)
        for number in range(len(slots)):
            slot, lane = slots[number], first_lane + number
            if panels.bits < 32:
                _fill_lane(staging.words[slot], panels.words[panel], lane, panels.bits)
            else:
                for line in range(1, panels.floats.shape[1]):
                    store(panels.floats, (panel, line, lane), floats[slot, np.uint64(line - 1)])
