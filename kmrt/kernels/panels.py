"""Labelling with many columns or centroids: a vector's lanes run across a panel of neighbouring centroids.

Each row keeps an upper bound on the distance to its own centroid, and for each *group* of panels a lower bound on the
distance to the group's other centroids. A chunk of rows goes through three sieves:

1. The bounds, loosened by the centroids' drift, list for each group the rows that might now belong in it.
2. A screen scores the listed rows against the group's panels, a tile at a time.
3. A centroid that the screen cannot rule out *contests* the label: in float32, and if that is close, by definition.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.definition import Points, nearest, squared_distance
from kmrt.kernels.machine import PANEL, TILE_ROWS
from kmrt.kernels.margins import (
    FAR,
    GROW,
    INFINITY,
    SHRINK,
    ZERO,
    Frame,
    at_least,
    at_most,
    blur_of,
    staging_factor,
)
from kmrt.kernels.screens import ROW_BIAS, ROW_LEVELS, Panels, lower_bounds, quantise, set_float_terms
from kmrt.kernels.tiles import dot_tile
from kmrt.kernels.vectors import (
    Lanes,
    bits,
    lane_min,
    lane_sum,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    sqrt,
    store,
    to_float,
    to_float32,
    where,
)
from kmrt.rows import Array

STRIP = 64  # rows whose bounds for one group lie side by side

_UNLABELLED = np.float32(2.0**50)  # above the distance to the nearest centroid, and its square is below FAR
_PREFETCH_BYTES = 2048


class Centroids(NamedTuple):
    exact: Array  # float64 (k, d)
    staged: Array  # float32 (k, d padded to 16)
    group: Array  # uint32 (k,)
    panels_per_group: int


class Drift(NamedTuple):
    of_centroid: Array  # float32 (k,)
    of_group: Array  # float32 (groups,): the largest in each


class Bounds(NamedTuple):
    """Padded to whole strips. To start with no knowledge, `upper` is infinite."""

    labels: Array  # int32 (n,)
    upper: Array  # float32 (n,)
    lower: Array  # float32 (strips, groups, STRIP)


class PanelScratch(NamedTuple):
    """Room for a chunk of rows. A row's *slot* is its position in the chunk."""

    rows: Array  # STAGED_POINT (chunk,)
    staged: Array  # float32 (chunk, d padded to 16)
    quantised: Array  # int32 (chunk, d padded to 16 / 4)
    doubtful: Array  # uint16 (chunk,): slots whose loosened bounds overlap
    listed: Array  # uint16 (groups * (chunk + TILE_ROWS),): a list of slots for each group
    ends: Array  # int64 (groups,): where each list ends
    dots: Array  # float32 (TILE_ROWS, PANEL)


@inlined
def _append(slots: Array, end: int, first: int, mask: int) -> int:
    while mask:
        store(slots, end, np.uint16(first + lowest_bit(mask)))
        end += 1
        mask &= mask - 1
    return end


@inlined
def _rows_before(stop: int, first: int) -> int:
    return -1 if stop - first >= STRIP else (1 << (stop - first)) - 1


@inlined
def _estimate(staged: Array, slot: int, staged_centroids: Array, centroid: int) -> np.float32:
    total = splat(ZERO, 16)
    for column in range(0, staged.shape[1], 16):
        difference = load(staged, (slot, column), 16) - load(staged_centroids, (centroid, column), 16)
        total = multiply_add(difference, difference, total)
    root: np.float32 = sqrt(lane_sum(total))
    return root


@inlined
def _adopt(row: Lanes, label: int, estimate: np.float32, frame: Frame) -> np.float32:
    """Returns the upper bound. The threshold is where `at_least` passes it: 1 / (1 - error) < 1 + 2 error."""
    upper: np.float32 = at_most(estimate, row.blur, frame)
    reach = upper + row.blur
    reach += reach * (frame.error + frame.error)
    row.label, row.estimate, row.threshold = label, estimate, reach * reach
    return upper


@inlined
def _loosen(bounds: Bounds, drift: Drift, start: int, stop: int, doubtful: Array) -> int:
    count = 0
    for first in range(start, stop, STRIP):
        for row in range(first, first + STRIP):
            bounds.upper[np.uint64(row)] += drift.of_centroid[np.uint32(bounds.labels[np.uint64(row)])]
        upper = load(bounds.upper, first, STRIP) * GROW
        store(bounds.upper, first, upper)
        least = splat(INFINITY, STRIP)
        for group in range(len(drift.of_group)):
            at = (first // STRIP, group, 0)
            lower = maximum((load(bounds.lower, at, STRIP) - drift.of_group[group]) * SHRINK, ZERO)
            store(bounds.lower, at, lower)
            least = minimum(least, lower)
        count = _append(doubtful, count, first - start, ~bits(least > upper) & _rows_before(stop, first))
    return count


@inlined
def _tighten(
    points: Points, centroids: Centroids, frame: Frame, bounds: Bounds, start: int, count: int, scratch: PanelScratch
) -> None:
    """Stage the doubtful rows, and measure the distance to their own centroids."""
    values, staged = points.values, scratch.staged
    columns = values.shape[1]
    ahead = 1 + _PREFETCH_BYTES // values.strides[0]
    for position in range(count):
        slot = scratch.doubtful[position]
        index, row = np.uint64(start + slot), scratch.rows[slot]
        upcoming = start + scratch.doubtful[np.uint64(min(position + ahead, count - 1))]
        factor, squares = staging_factor(points, index, frame), splat(ZERO, 16)
        for column in range(0, columns, 16):
            prefetch(values, (upcoming, column))
            raw = to_float(load_first(values, (index, column), columns - column, 16))
            moved = to_float32(multiply_add(raw, factor, load(frame.offset, column, 16)))
            store(staged, (slot, column), moved)
            squares = multiply_add(moved, moved, squares)
        prefetch(values, (upcoming, columns - 1))
        squared_length = lane_sum(squares)
        set_float_terms(row, squared_length, frame)
        row.blur = blur_of(squared_length, frame)
        if row.blur == INFINITY:
            # An upper bound below zero keeps the row off the lists; the kernel's last step makes it infinite.
            row.label, bounds.upper[index] = nearest(points, index, centroids.exact), -INFINITY
        elif bounds.upper[index] == INFINITY:
            bounds.upper[index] = _adopt(row, -1, _UNLABELLED, frame)
            for group in range(bounds.lower.shape[1]):
                store(bounds.lower, (index // STRIP, group, index % STRIP), ZERO)
        else:
            label = bounds.labels[index]
            bounds.upper[index] = _adopt(row, label, _estimate(staged, slot, centroids.staged, label), frame)


@inlined
def _list_rows(bounds: Bounds, start: int, stop: int, frame: Frame, int8: bool, scratch: PanelScratch) -> None:
    """The lower bound of a listed row is cleared, to be rebuilt from the group's scores."""
    groups, room = len(scratch.ends), len(scratch.rows) + TILE_ROWS
    for group in range(groups):
        scratch.ends[group] = group * room
    for first in range(start, stop, STRIP):
        upper, real, wanted = load(bounds.upper, first, STRIP), _rows_before(stop, first), 0
        for group in range(groups):
            at = (first // STRIP, group, 0)
            lower = load(bounds.lower, at, STRIP)
            mask = ~bits(lower > upper) & real
            if mask:
                store(bounds.lower, at, where(lower > upper, lower, INFINITY))
                scratch.ends[group] = _append(scratch.listed, scratch.ends[group], first - start, mask)
                wanted |= mask
        while int8 and wanted:
            slot = first - start + lowest_bit(wanted)
            quantise(scratch.staged, slot, ROW_LEVELS, ROW_BIAS, scratch.quantised, scratch.rows[slot], frame)
            wanted &= wanted - 1


@inlined
def _lower_to(bounds: Bounds, index: int, group: int, bound: np.float32) -> None:
    at = (np.uint64(index) >> 6, np.uint64(group), np.uint64(index) & 63)
    bounds.lower[at] = minimum(bounds.lower[at], bound)


@inlined
def _contest(
    points: Points,
    centroids: Centroids,
    frame: Frame,
    bounds: Bounds,
    index: int,
    row: Lanes,
    challenger: int,
    estimate: np.float32,
) -> None:
    loser, losing_estimate = challenger, estimate
    if at_least(estimate, row.blur, frame) <= bounds.upper[index]:
        if row.label < 0 or at_most(estimate, row.blur, frame) < at_least(row.estimate, row.blur, frame):
            wins = True
        else:
            held = squared_distance(points, index, centroids.exact, row.label)
            offered = squared_distance(points, index, centroids.exact, challenger)
            wins = offered < held or (offered == held and challenger < row.label)
        if wins:
            loser, losing_estimate = row.label, row.estimate
            bounds.upper[index] = _adopt(row, challenger, estimate, frame)
    if loser >= 0:
        _lower_to(bounds, index, centroids.group[loser], at_least(losing_estimate, row.blur, frame))


@kernel
def label_in_panels(
    points: Points,
    centroids: Centroids,
    panels: Panels,
    frame: Frame,
    drift: Drift,
    bounds: Bounds,
    scratch: PanelScratch,
) -> tuple[int, int, int]:
    """Returns the counts of rows staged, of rows scored against a panel, and of contests."""
    n_rows, chunk, listed, int8 = len(points.values), len(scratch.rows), scratch.listed, len(panels.words) > 0
    n_staged = n_scored = n_contests = 0
    for start in range(0, n_rows, chunk):
        stop = min(start + chunk, n_rows)
        count = _loosen(bounds, drift, start, stop, scratch.doubtful)
        _tighten(points, centroids, frame, bounds, start, count, scratch)
        _list_rows(bounds, start, stop, frame, int8, scratch)
        n_staged += count

        for panel in range(len(panels.members)):
            group = panel // centroids.panels_per_group
            begin, end = group * (chunk + TILE_ROWS), scratch.ends[group]
            n_scored += end - begin
            for first in range(begin, end, TILE_ROWS):
                # Past a list's end lie older slots: their products are computed and ignored.
                if int8:
                    dot_tile(scratch.quantised, listed, first, panels.words, panel, scratch.dots)
                else:
                    dot_tile(scratch.staged, listed, first, panels.floats, panel, scratch.dots)
                for number in range(min(TILE_ROWS, end - first)):
                    slot = listed[np.uint64(first + number)]
                    index, row = np.uint64(start + slot), scratch.rows[slot]
                    members = load(panels.members, (panel, 0), PANEL)
                    scores = lower_bounds(load(scratch.dots, (number, 0), PANEL), row, panels, panel)
                    scores = where(members == row.label, FAR, scores)
                    least = lane_min(scores)
                    while least + row.norm <= row.threshold:
                        challenger = panels.members[panel, lowest_bit(bits(scores == least))]
                        estimate = _estimate(scratch.staged, slot, centroids.staged, challenger)
                        _contest(points, centroids, frame, bounds, index, row, challenger, estimate)
                        n_contests += 1
                        scores = where(members == challenger, FAR, scores)
                        least = lane_min(scores)
                    _lower_to(bounds, index, group, at_least(sqrt(maximum(least + row.norm, ZERO)), row.blur, frame))

        for position in range(count):
            slot = scratch.doubtful[position]
            index = np.uint64(start + slot)
            bounds.labels[index], bounds.upper[index] = scratch.rows[slot].label, abs(bounds.upper[index])
    return n_staged, n_scored, n_contests
