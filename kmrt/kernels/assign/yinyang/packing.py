"""Centroids are packed for `dot_tile` as in a matrix product: PANEL to a *panel*, with one in each SIMD lane."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ZERO, Rounding
from kmrt.kernels.assign.frame import partial_dot
from kmrt.kernels.assign.yinyang.grouping import Groups
from kmrt.kernels.assign.yinyang.quantize import BATCH, NORM_TERM, TERMS, Operand, find_terms, new_operand
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import BYTE_RUN, PANEL, ROW_BIAS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import first_lanes, load, store, where
from kmrt.rows import Array

_ONE, _TWO = np.float32(1), np.float32(2)


class Panels(NamedTuple):
    """Only one of `floats` and `words` is filled."""

    bits: int  # of a coordinate: 32 in `floats`, 16 or 8 in `words`
    rounding: Rounding  # from which the terms are worked out, for the rows too
    per_group: int  # panels in a group
    members: Array  # int32 (panels * PANEL,): the centroid in each lane, or -1
    terms: Array  # float32 (panels, 4, PANEL), in the order of TERMS; all but the norms are times -2
    floats: Array  # float32 (panels, `panel_depth`, PANEL)
    words: Array  # int32, likewise; in int8 the first row of each run undoes ROW_BIAS


def panel_depth(columns: int, bits: int) -> int:
    """Return how many vectors a panel holds: one for each word of a centroid, and one that starts each run."""
    runs = -(-columns // BYTE_RUN) if bits == 8 and BYTE_RUN else 1
    return runs + -(-columns * bits // 32)


@inlined
def panels_of(panels: Panels, group: int) -> range:
    """Return the numbers of a group's panels."""
    first = group * panels.per_group
    return range(first, first + min(panels.per_group, len(panels.terms) - first))


@inlined
def _fill_lane(source: Array, words: Array, lane: int, bits: int) -> None:
    """Write one centroid's words down a lane of its panel."""
    run, taken = BYTE_RUN // 4 if bits == 8 and BYTE_RUN else len(words), 0
    for first in range(0, len(words), run + 1):
        low = high = np.int64(0)
        for depth in range(first + 1, min(first + 1 + run, len(words))):
            word, taken = source[np.uint64(taken)], taken + 1
            store(words, (depth, lane), word)
            low -= ROW_BIAS * (np.int8(word) + np.int8(word >> 8))
            high -= ROW_BIAS * (np.int8(word >> 16) + (word >> 24))
        if bits == 8:
            words[first, lane] = (low & 0xFFFF) | (high << 16) if BYTE_RUN else low + high


@kernel
def _fill_panels(operand: Operand, order: Array, panels: Panels) -> None:
    """Lay the scaled centroids out in `order`, which `panels.members` already has. The rest arrives zeroed."""
    floats = operand.floats
    for first in range(0, len(panels.members), BATCH):
        slots, panel, first_lane = order[first : first + BATCH], first // PANEL, first % PANEL
        for number in range(len(slots)):
            store(operand.partials, (number, 0), partial_dot(floats, slots[number], floats[slots[number]]))
        find_terms(operand, slots, slots, horizontal_sums(operand.partials, 16), panels.bits, panels.rounding)
        for term in range(len(operand.terms)):
            factor, padding = (_ONE, FAR) if term == NORM_TERM else (-_TWO, ZERO)
            values = where(first_lanes(len(slots), BATCH), load(operand.terms, (term, 0), BATCH) * factor, padding)
            store(panels.terms, (panel, term, first_lane), values)
        for number in range(len(slots)):
            slot, lane = slots[number], first_lane + number
            if panels.bits < 32:
                _fill_lane(operand.words[slot], panels.words[panel], lane, panels.bits)
            else:
                for depth in range(1, panels.floats.shape[1]):
                    store(panels.floats, (panel, depth, lane), floats[slot, np.uint64(depth - 1)])


def pack_panels(scaled: Array, columns: int, groups: Groups, bits: int, rounding: Rounding) -> Panels:
    """Pack the scaled centroids (k, d padded to 16), group by group, with `bits` to a coordinate."""
    count, depth = len(groups.members) // PANEL, panel_depth(columns, bits)
    panels = Panels(
        bits=bits,
        rounding=rounding,
        per_group=groups.size // PANEL,
        members=groups.members,
        terms=aligned_zeros((count, len(TERMS), PANEL), np.float32),
        floats=aligned_zeros((count if bits == 32 else 0, depth, PANEL), np.float32),
        words=aligned_zeros((count if bits < 32 else 0, depth, PANEL), np.int32),
    )
    _fill_panels(new_operand(scaled, len(scaled), bits, are_rows=False), groups.order, panels)
    return panels
