"""A *score* is a lower bound on a squared distance, from a dot product in float32, int16 or int8.

In the terms of error_bounds.py, D~^2 = |x~|^2 + |c~|^2 - 2 x~ . c~.

float32: the dot product is within 1.07 d u |x~| |c~| of the truth, and 2 |x~| |c~| <= |x~|^2 + |c~|^2. Each squared
length, summed in 16 lanes, is within (d / 16 + 6) u of its own, and putting the terms together rounds a few times. So
taking 1.25 * relative of each squared length off it leaves a lower bound. Underflow is within the floor.

Integers: write x~ = x' + e and c~ = c' + f, where x' and c' are whole multiples of a step of their own. The product
x' . c' is exact in int32, and by Cauchy-Schwarz x~ . c~ - x' . c' = e . c~ + x' . f is at most
|e| |c~| + (|x~| + |e|) |f|. The residuals |e| and |f| are measured and rounded up. The squared lengths are still
reduced, but the smaller error of `for_sums_in_lanes` will do: that of each length, and 12 u for putting terms together.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR
from kmrt.kernels.assign.yinyang.microkernel import dot_tile, for_each_row
from kmrt.kernels.assign.yinyang.packing import Panels
from kmrt.kernels.assign.yinyang.quantize import BATCH, LENGTH_TERM, NORM_TERM, RESIDUAL_TERM, STEP_TERM, Operand
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import PANEL, TILE_ROWS
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.transpose import horizontal_mins
from kmrt.kernels.simd.vectors import Index, Lanes, load, minimum, multiply_add, store, where
from kmrt.rows import Array

_TWO = np.float32(2)
MAX_TABLE_ROWS = 64  # one to each bit of a mask


class Scores(NamedTuple):
    """These are lower bounds on D~^2 from some rows to a group's centroids. A row's own centroid scores FAR."""

    span: int  # how many rows: with more, their long chains of instructions overlap more
    scores: Array  # float32 (span padded to BATCH, centroids in a group)
    minima: Array  # float32 (MAX_TABLE_ROWS,): each row's least score
    thresholds: Array  # likewise: each row's, when it was scored


def new_scores(group_size: int) -> Scores:
    n_rows = min(BATCH * max(128 // group_size * 2, 1), MAX_TABLE_ROWS)
    scores = aligned_zeros((n_rows, group_size), np.float32)
    return Scores(n_rows // TILE_ROWS * TILE_ROWS, scores, *aligned_zeros((2, MAX_TABLE_ROWS), np.float32))


@inlined
def _store_scores(scores: Lanes, row: Any, members: Lanes, table: Scores, table_row: Index, lane: int) -> None:
    store(table.scores, (table_row, lane), where(members == row.label, FAR, scores))
    table.thresholds[table_row] = row.threshold


@inlined
def _store_float_scores(
    number: int, dots: Lanes, rows: Array, slots: Array, terms: Any, table: Scores, top: int, lane: int
) -> None:
    (members, norms), table_row = terms, np.uint64(top + number)
    row = rows[slots[table_row]]
    _store_scores(multiply_add(dots, -_TWO, norms + row.norm), row, members, table, table_row, lane)


@inlined
def _store_integer_scores(
    number: int, dots: Lanes, rows: Array, slots: Array, terms: Any, table: Scores, top: int, lane: int
) -> None:
    (members, norms, steps, lengths, residuals), table_row = terms, np.uint64(top + number)
    row = rows[slots[table_row]]
    least = multiply_add(lengths, row.residual, multiply_add(residuals, row.quantized_length, norms + row.norm))
    _store_scores(multiply_add(dots * steps, row.step, least), row, members, table, table_row, lane)


@inlined
def score_floats(operand: Operand, rows: Array, slots: Array, panels: Panels, chosen: range, table: Scores) -> None:
    """Score up to `table.span` slots against some panels. The memory after `slots` must hold a tile of valid slots."""
    for number, panel in enumerate(chosen):
        for top in range(0, len(slots), TILE_ROWS):
            tile = dot_tile(operand.floats, slots, top, panels.floats, panel, operand.stream, 32)
            terms = load(panels.members, panel * PANEL, PANEL), load(panels.terms, (panel, NORM_TERM, 0), PANEL)
            for_each_row(tile, _store_float_scores, (rows, slots, terms, table, top, number * PANEL))


@inlined
def score_integers(operand: Operand, rows: Array, slots: Array, panels: Panels, chosen: range, table: Scores) -> None:
    """Score as `score_floats` does, from the quantised points."""
    for number, panel in enumerate(chosen):
        for top in range(0, len(slots), TILE_ROWS):
            if panels.bits == 16:
                tile = dot_tile(operand.words, slots, top, panels.words, panel, operand.stream, 16)
            else:
                tile = dot_tile(operand.words, slots, top, panels.words, panel, operand.stream, 8)
            terms = (
                load(panels.members, panel * PANEL, PANEL),
                load(panels.terms, (panel, NORM_TERM, 0), PANEL),
                load(panels.terms, (panel, STEP_TERM, 0), PANEL),
                load(panels.terms, (panel, LENGTH_TERM, 0), PANEL),
                load(panels.terms, (panel, RESIDUAL_TERM, 0), PANEL),
            )
            for_each_row(tile, _store_integer_scores, (rows, slots, terms, table, top, number * PANEL))


@inlined
def find_minima(table: Scores, n_rows: int, chosen: range, partials: Array) -> None:
    """Find the least score in each of the table's first `n_rows`."""
    n_panels = chosen.stop - chosen.start
    for first in range(0, n_rows, BATCH):
        scores = table.scores[first:]
        if n_panels > 1:
            for number in range(BATCH):
                least = load(scores, (number, 0), PANEL)
                for lane in range(PANEL, n_panels * PANEL, PANEL):
                    least = minimum(least, load(scores, (number, lane), PANEL))
                store(partials, (number, 0), least)
            scores = partials
        store(table.minima, first, horizontal_mins(scores, PANEL))
