"""This is the group filter of Ding et al., "Yinyang K-Means" (2015), with one centroid in each SIMD lane.

Each row keeps an upper bound on the distance to its own centroid, and for each *group* of centroids a lower bound on
the distance to the group's other centroids. A chunk of rows goes through three steps:

1. The bounds, loosened by the centroids' drift, list for each group the rows that might now belong in it.
2. The listed rows are scored against the group's panels, a tile at a time.
3. A centroid that its score does not rule out is a *candidate*, and is measured more exactly.

Where centroids crowd together, the gaps between a row's centroid and the groups give lower bounds too. Rows with no
bounds yet then try a guessed group first, and the gaps from its best centroid rule out most of the rest.
"""

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO, abs_error_of
from kmrt.kernels.assign.frame import Frame, load_scaled, scale_factor
from kmrt.kernels.assign.yinyang.bounds import (
    BOUND_ROWS,
    GroupBounds,
    GroupDrift,
    bound_by_minima,
    list_rows,
    reduce_lower,
    set_label,
    update_bounds,
)
from kmrt.kernels.assign.yinyang.gaps import bound_by_gaps
from kmrt.kernels.assign.yinyang.grouping import Tree, guess_groups
from kmrt.kernels.assign.yinyang.packing import Panels, panels_of
from kmrt.kernels.assign.yinyang.quantize import BATCH, Operand, copy_terms, find_terms
from kmrt.kernels.assign.yinyang.refine import Centroids, refine_candidates
from kmrt.kernels.assign.yinyang.scores import find_minima, score_floats, score_integers
from kmrt.kernels.assign.yinyang.scratch import YinyangScratch
from kmrt.kernels.definition import Points, nearest, rows_ahead
from kmrt.kernels.simd.cpu import PANEL, TILE_ROWS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import Lanes, load, multiply_add, prefetch, splat, sqrt, store
from kmrt.rows import Array

_UNLABELLED = np.float32(2.0**50)  # above the distance to the nearest centroid, and its square is below FAR
_NONE = np.int32(-1)
_STREAM_BYTES = 400_000  # of the next chunk: what the second-level cache has room for


@inlined
def _take_projections(projected: Array, slots: Array, sources: Array, operand: Operand) -> Lanes:
    """Copy a batch of projections into the operand, and return their squared lengths."""
    for number in range(len(slots)):
        squares = splat(ZERO, 16)
        for column in range(0, projected.shape[1], 16):
            values = load(projected, (slots[number], column), 16)
            store(operand.floats, (sources[number], column), values)
            squares = multiply_add(values, values, squares)
        store(operand.partials, (number, 0), squares)
    return horizontal_sums(operand.partials, 16)


@inlined
def _tighten(
    points: Points,
    projected: Array,
    start: int,
    undecided: Array,
    centroids: Centroids,
    frame: Frame,
    bounds: GroupBounds,
    labelled: bool,
    panels: Panels,
    tree: Tree,
    guessing: bool,
    scratch: YinyangScratch,
) -> None:
    """Scale the undecided rows and measure them to their own centroids. If `guessing`, open their likeliest groups."""
    values, operand, ahead, bits = points.values, scratch.operand, rows_ahead(points), panels.bits
    for first in range(0, len(undecided), BATCH):
        slots = undecided[first : first + BATCH]
        sources = slots if bits == 32 else scratch.counting[: len(slots)]  # only float32 scores read them again
        for number in range(len(slots)):
            row, source, label = np.uint64(start + slots[number]), sources[number], bounds.labels[slots[number]]
            upcoming = start + undecided[np.uint64(min(first + number + ahead, len(undecided) - 1))]
            next_label = bounds.labels[undecided[np.uint64(min(first + number + 1, len(undecided) - 1))]]
            factor = scale_factor(points, row, frame)
            squares = apart = splat(ZERO, 16)
            for column in range(0, values.shape[1], 16):
                prefetch(values, (upcoming, column))
                prefetch(centroids.scaled, (next_label, column))
                scaled = load_scaled(points, row, column, factor, frame)
                store(scratch.scaled, (source, column), scaled)
                squares = multiply_add(scaled, scaled, squares)
                difference = scaled - load(centroids.scaled, (label, column), 16)
                apart = multiply_add(difference, difference, apart)
            store(operand.partials, (number, 0), squares)
            store(scratch.own_partials, (number, 0), apart)
        squared_lengths = horizontal_sums(operand.partials, 16)
        store(scratch.estimates, 0, sqrt(horizontal_sums(scratch.own_partials, 16)))
        store(scratch.abs_errors, 0, abs_error_of(squared_lengths, frame.rounding))
        if guessing:
            guess_groups(tree, scratch.scaled, operand, sources, scratch.nodes)
            for number in range(len(slots)):
                reduce_lower(bounds.lower, slots[number], scratch.nodes[number], ZERO)
        if len(projected):
            squared_lengths = _take_projections(projected[start:], slots, sources, operand)
        find_terms(operand, sources, slots, squared_lengths, bits, panels.rounding)
        for number in range(len(slots)):
            slot = slots[number]
            row = scratch.rows[slot]
            copy_terms(row, operand, number)
            row.abs_error = scratch.abs_errors[number]
            if row.abs_error < INFINITY:
                label, estimate = (bounds.labels[slot], scratch.estimates[number]) if labelled else (_NONE, _UNLABELLED)
                bounds.upper[slot] = set_label(row, label, estimate, frame.rounding)
            else:
                # An upper bound below zero keeps the row off the lists; the kernel's last step makes it infinite.
                row.label, bounds.upper[slot] = nearest(points, start + slot, centroids.exact), -INFINITY
                for group in range(bounds.lower.shape[1]):
                    reduce_lower(bounds.lower, slot, group, ZERO)


@inlined
def _plan_prefetch(upcoming: Array, n_scorings: int, bits: int, stream: Array) -> None:
    """Have the tiles fetch the upcoming rows as they go, at most a cache line a step."""
    steps = 1 + n_scorings * upcoming.shape[1] * bits // 32 // TILE_ROWS
    stream[0], stream[1] = upcoming.ctypes.data, min(min(upcoming.nbytes, _STREAM_BYTES) // steps, 64)


@kernel
def label_yinyang(
    points: Points,
    projected: Array,
    centroids: Centroids,
    panels: Panels,
    frame: Frame,
    drift: GroupDrift,
    tree: Tree,
    gaps: Array,
    all_bounds: GroupBounds,
    scratch: YinyangScratch,
) -> tuple[int, int, int, int]:
    """Bring the bounds up to date. `gaps` may be empty, and so may `projected`, unless the panels hold projections.

    Returns counts: of rows out of the filter's range, undecided rows, rows scored against a panel, and candidates.
    """
    chunk, rows, per_group = len(scratch.rows), scratch.rows, panels.per_group
    labelled = len(drift.of_group) > 0
    guessing = len(gaps) > 0 and not labelled
    table, candidates = scratch.table, scratch.candidates
    n_out_of_range = n_undecided = n_scored = n_candidates = 0
    for start in range(0, len(points.values), chunk):
        n_rows = min(chunk, len(points.values) - start)
        first_lower = start // BOUND_ROWS if len(all_bounds.lower) * BOUND_ROWS > chunk else 0
        bounds = GroupBounds(all_bounds.labels[start:], all_bounds.upper[start:], all_bounds.lower[first_lower:])
        count = update_bounds(bounds, drift, n_rows, INFINITY if guessing else ZERO, scratch.undecided)
        undecided = scratch.undecided[:count]
        _tighten(
            points, projected, start, undecided, centroids, frame, bounds, labelled, panels, tree, guessing, scratch
        )
        n_undecided += len(undecided)
        wanted = chunk if 2 * len(undecided) > n_rows else 0  # the next chunk is likely to be like this one

        for attempt in range(1 + guessing):
            is_last = attempt == guessing
            if is_last and len(gaps) and len(undecided):
                bound_by_gaps(gaps, bounds, n_rows)
            n_listed = list_rows(bounds, n_rows, scratch.listed, scratch.ends)
            n_scored += n_listed * per_group
            upcoming = points.values[start + n_rows : start + n_rows + wanted * is_last]
            _plan_prefetch(upcoming, n_listed * per_group, panels.bits, scratch.operand.stream)
            for group in range(len(scratch.ends)):
                chosen, end = panels_of(panels, group), scratch.ends[group]
                members = panels.members[chosen.start * PANEL : chosen.stop * PANEL]
                for first in range(group * (chunk + BATCH), end, table.span):
                    slots = scratch.listed[first : min(first + table.span, end)]
                    if panels.bits == 32:
                        score_floats(scratch.operand, rows, slots, panels, chosen, table)
                    else:
                        score_integers(scratch.operand, rows, slots, panels, chosen, table)
                    find_minima(table, len(slots), chosen, scratch.operand.partials)
                    n_candidates += refine_candidates(
                        points, start, slots, members, centroids, frame, bounds, rows, table, candidates
                    )
                    bound_by_minima(table.minima, slots, group, frame.rounding, bounds.lower, rows)
            for slot in undecided:
                bounds.labels[slot] = rows[slot].label

        for slot in undecided:
            bounds.upper[slot] = abs(bounds.upper[slot])
            n_out_of_range += bounds.upper[slot] == INFINITY
    return n_out_of_range, n_undecided, n_scored, n_candidates
