"""Labelling with many centroids: a vector's lanes run across a panel of neighbouring centroids.

Each row keeps an upper bound on the distance to its own centroid, and for each *group* of panels a lower bound on the
distance to the group's other centroids. A chunk of rows goes through three sieves:

1. The bounds, loosened by the centroids' drift, list for each group the rows that might now belong in it.
2. A screen scores the listed rows against the group's panels, a tile at a time.
3. A centroid that the screen cannot rule out *contests* the label.

Where centroids crowd together, the *gaps* between a row's centroid and the groups give lower bounds too. Rows with no
bounds yet are then *guided*: they try their likeliest group first, and the gaps from its best centroid do the rest.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO, Frame, blur_of, stage, staging_factor
from kmrt.kernels.assign.yinyang.bounds import (
    STRIP,
    Bounds,
    Drift,
    adopt,
    bound_by_gaps,
    list_rows,
    loosen,
    lower_to,
    note_leasts,
)
from kmrt.kernels.assign.yinyang.grouping import Tree, guess_groups
from kmrt.kernels.assign.yinyang.quantize import BATCH, Staging, find_terms, note_terms
from kmrt.kernels.assign.yinyang.refine import Centroids, hold_contests
from kmrt.kernels.assign.yinyang.scores import Panels, Scores, find_leasts, screen_floats, screen_words
from kmrt.kernels.definition import Points, nearest, rows_ahead
from kmrt.kernels.simd.cpu import PANEL, TILE_ROWS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import line_sums
from kmrt.kernels.simd.vectors import load, multiply_add, prefetch, splat, sqrt, store
from kmrt.rows import Array

_UNLABELLED = np.float32(2.0**50)  # above the distance to the nearest centroid, and its square is below FAR
_NONE = np.int32(-1)
_STREAM_BYTES = 400_000  # of the next chunk: what the second-level cache has room for


class PanelScratch(NamedTuple):
    """Room for a chunk of rows."""

    rows: Array  # ROW (chunk,)
    staging: Staging
    doubtful: Array  # uint32 (chunk,): slots whose loosened bounds overlap
    listed: Array  # uint16 (groups * (chunk + BATCH),): a list of slots for each group
    ends: Array  # int64 (groups,): where each list ends
    table: Scores
    contests: Array  # CONTEST (span,)
    lines: Array  # float32 (BATCH, 16)
    nodes: Array  # uint32 (BATCH,)
    counting: Array  # uint32 (BATCH,): 0, 1, 2...


@inlined
def _tighten(
    points: Points,
    start: int,
    doubtful: Array,
    centroids: Centroids,
    frame: Frame,
    bounds: Bounds,
    labelled: bool,
    bits: int,
    tree: Tree,
    guided: bool,
    scratch: PanelScratch,
) -> None:
    """Stage the doubtful rows, and measure the distance to their own centroids. Guided, open their likeliest groups."""
    values, staging, ahead = points.values, scratch.staging, rows_ahead(points)
    for first in range(0, len(doubtful), BATCH):
        slots = doubtful[first : first + BATCH]
        lines = slots if bits == 32 else scratch.counting[: len(slots)]  # floats that no screen reads are not kept
        for number in range(len(slots)):
            row, line, label = np.uint64(start + slots[number]), lines[number], bounds.labels[slots[number]]
            upcoming = start + doubtful[np.uint64(min(first + number + ahead, len(doubtful) - 1))]
            factor = staging_factor(points, row, frame)
            squares = apart = splat(ZERO, 16)
            for column in range(0, values.shape[1], 16):
                prefetch(values, (upcoming, column))
                staged = stage(points, row, column, factor, frame)
                store(staging.floats, (line, column), staged)
                squares = multiply_add(staged, staged, squares)
                difference = staged - load(centroids.staged, (label, column), 16)
                apart = multiply_add(difference, difference, apart)
            store(staging.partials, (number, 0), squares)
            store(scratch.lines, (number, 0), apart)
        squared_lengths = line_sums(staging.partials, 16)
        store(scratch.lines, (0, 0), sqrt(line_sums(scratch.lines, 16)))
        store(scratch.lines, (1, 0), blur_of(squared_lengths, frame))
        if guided:
            guess_groups(tree, staging, lines, scratch.nodes)
            for number in range(len(slots)):
                lower_to(bounds.lower, slots[number], scratch.nodes[number], ZERO)
        find_terms(staging, lines, slots, squared_lengths, bits, frame)
        for number in range(len(slots)):
            slot = slots[number]
            row = scratch.rows[slot]
            note_terms(row, staging, number)
            row.blur = scratch.lines[1, number]
            if row.blur < INFINITY:
                label, estimate = (bounds.labels[slot], scratch.lines[0, number]) if labelled else (_NONE, _UNLABELLED)
                bounds.upper[slot] = adopt(row, label, estimate, frame)
            else:
                # An upper bound below zero keeps the row off the lists; the kernel's last step makes it infinite.
                row.label, bounds.upper[slot] = nearest(points, start + slot, centroids.exact), -INFINITY
                for group in range(bounds.lower.shape[1]):
                    lower_to(bounds.lower, slot, group, ZERO)


@inlined
def _aim_stream(upcoming: Array, n_scorings: int, bits: int, stream: Array) -> None:
    """Have the tiles fetch the upcoming rows as they go, at most a cache line a step."""
    steps = 1 + n_scorings * upcoming.shape[1] * bits // 32 // TILE_ROWS
    stream[0], stream[1] = upcoming.ctypes.data, min(min(upcoming.nbytes, _STREAM_BYTES) // steps, 64)


@kernel
def label_in_panels(
    points: Points,
    centroids: Centroids,
    panels: Panels,
    frame: Frame,
    drift: Drift,
    tree: Tree,
    gaps: Array,
    all_bounds: Bounds,
    scratch: PanelScratch,
) -> tuple[int, int, int, int]:
    """`gaps` may be empty.

    Returns counts: of rows out of the filters' range, of rows staged, of rows scored against a panel, and of contests.
    """
    chunk, rows, per_group = len(scratch.rows), scratch.rows, centroids.panels_per_group
    labelled = len(drift.of_group) > 0
    guided = len(gaps) > 0 and not labelled
    table, contests = scratch.table, scratch.contests
    n_wild = n_staged = n_scored = n_contests = 0
    for start in range(0, len(points.values), chunk):
        n_rows = min(chunk, len(points.values) - start)
        strip = start // STRIP if len(all_bounds.lower) * STRIP > chunk else 0
        bounds = Bounds(all_bounds.labels[start:], all_bounds.upper[start:], all_bounds.lower[strip:])
        doubtful = scratch.doubtful[: loosen(bounds, drift, n_rows, INFINITY if guided else ZERO, scratch.doubtful)]
        _tighten(points, start, doubtful, centroids, frame, bounds, labelled, panels.bits, tree, guided, scratch)
        n_staged += len(doubtful)
        wanted = chunk if 2 * len(doubtful) > n_rows else 0  # the next chunk is likely to be like this one

        for attempt in range(1 + guided):
            is_last = attempt == guided
            if is_last and len(gaps) and len(doubtful):
                bound_by_gaps(gaps, bounds, n_rows)
            n_listed = list_rows(bounds, n_rows, scratch.listed, scratch.ends)
            n_scored += n_listed * per_group
            upcoming = points.values[start + n_rows : start + n_rows + wanted * is_last]
            _aim_stream(upcoming, n_listed * per_group, panels.bits, scratch.staging.stream)
            for group in range(len(scratch.ends)):
                first_panel, end = group * per_group, scratch.ends[group]
                n_panels = min(per_group, len(panels.terms) - first_panel)
                chosen = range(first_panel, first_panel + n_panels)
                members = panels.members[first_panel * PANEL : (first_panel + n_panels) * PANEL]
                for first in range(group * (chunk + BATCH), end, table.span):
                    slots = scratch.listed[first : min(first + table.span, end)]
                    if panels.bits == 32:
                        screen_floats(scratch.staging, rows, slots, panels, chosen, table)
                    else:
                        screen_words(scratch.staging, rows, slots, panels, chosen, table)
                    find_leasts(table, len(slots), n_panels, scratch.staging.partials)
                    n_contests += hold_contests(
                        points, start, slots, members, centroids, frame, bounds, rows, table, contests
                    )
                    note_leasts(table.leasts, slots, group, frame, bounds.lower, rows)
            for slot in doubtful:
                bounds.labels[slot] = rows[slot].label

        for slot in doubtful:
            bounds.upper[slot] = abs(bounds.upper[slot])
            n_wild += bounds.upper[slot] == INFINITY
    return n_wild, n_staged, n_scored, n_contests
