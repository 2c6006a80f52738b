"""Labelling with many columns or centroids: a vector's lanes run across a panel of neighbouring centroids.

Each row keeps an upper bound on the distance to its own centroid, and for each *group* of panels a lower bound on the
distance to the group's other centroids. A chunk of rows goes through three sieves:

1. The bounds, loosened by the centroids' drift, list for each group the rows that might now belong in it.
2. A screen scores the listed rows against the group's panels, a tile at a time.
3. A centroid that the screen cannot rule out *contests* the label: in float32, and if that is close, by definition.

Rows with no bounds yet may be *guided*: they try their likeliest group first, and the gaps between the centroid found
there and the other groups give the missing bounds.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.definition import Points, nearest, rows_ahead, squared_distance
from kmrt.kernels.guides import Tree, guess_groups
from kmrt.kernels.lines import line_sums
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
    stage,
    staging_factor,
)
from kmrt.kernels.screens import (
    BATCH,
    ROW_TERMS,
    Panels,
    Scores,
    Staging,
    find_terms,
    note_terms,
    screen,
)
from kmrt.kernels.vectors import (
    Index,
    bits,
    lane_min,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    sqrt,
    store,
    where,
)
from kmrt.rows import Array

STRIP = 64  # rows whose bounds for one group lie side by side

# `estimate` is E to the row's own centroid. A lower bound on D~^2 above `threshold` proves that a centroid is farther.
ROW = np.dtype([*ROW_TERMS, ("blur", "f4"), ("estimate", "f4"), ("threshold", "f4")])
CONTEST = np.dtype([("line", "u4"), ("slot", "u4"), ("challenger", "i4"), ("estimate", "f4")])

_UNLABELLED = np.float32(2.0**50)  # above the distance to the nearest centroid, and its square is below FAR
_NONE = np.int32(-1)
_STREAM_BYTES = 400_000  # of the next chunk: what the second-level cache has room for


class Centroids(NamedTuple):
    exact: Array  # float64 (k, d)
    staged: Array  # float32 (k, d padded to 16)
    group: Array  # uint32 (k,)
    panels_per_group: int


class Drift(NamedTuple):
    """Both are empty when the rows have no labels yet."""

    of_centroid: Array  # float32 (k,)
    of_group: Array  # float32 (groups,): the largest in each


class Bounds(NamedTuple):
    """Padded to whole strips. If `lower` has room for just one chunk, each chunk starts it afresh."""

    labels: Array  # int32 (n,)
    upper: Array  # float32 (n,)
    lower: Array  # float32 (strips, groups, STRIP)


class PanelScratch(NamedTuple):
    """Room for a chunk of rows. A row's slot is its position in the chunk."""

    rows: Array  # ROW (chunk,)
    staging: Staging
    doubtful: Array  # uint16 (chunk,): slots whose loosened bounds overlap
    listed: Array  # uint16 (groups * (chunk + BATCH),): a list of slots for each group
    ends: Array  # int64 (groups,): where each list ends
    table: Scores
    contests: Array  # CONTEST (span,)
    lines: Array  # float32 (BATCH, 16)
    nodes: Array  # uint32 (BATCH,)
    counting: Array  # uint16 (BATCH,): 0, 1, 2...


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
def _lower_to(lower: Array, slot: int, group: int, bound: np.float32) -> None:
    at = (np.uint32(slot // STRIP), np.uint32(group), np.uint32(slot % STRIP))
    lower[at] = minimum(lower[at], bound)


@inlined
def _adopt(row: Any, label: Index, estimate: np.float32, frame: Frame) -> np.float32:
    """Returns the upper bound. The threshold is where `at_least` passes it: 1 / (1 - error) < 1 + 2 error."""
    upper: np.float32 = at_most(estimate, row.blur, frame)
    reach = upper + row.blur
    reach += reach * (frame.error + frame.error)
    row.label, row.estimate, row.threshold = label, estimate, reach * reach
    return upper


@inlined
def _loosen(bounds: Bounds, drift: Drift, n_rows: int, unknown: np.float32, doubtful: Array) -> int:
    """With no drift, every row is doubtful and every lower bound becomes `unknown`."""
    count = 0
    for first in range(0, n_rows, STRIP):
        doubts = _rows_before(n_rows, first)
        if len(drift.of_group):
            for slot in range(first, first + STRIP):
                bounds.upper[np.uint64(slot)] += drift.of_centroid[np.uint32(bounds.labels[np.uint64(slot)])]
            upper = load(bounds.upper, first, STRIP) * GROW
            store(bounds.upper, first, upper)
            least = splat(INFINITY, STRIP)
            for group in range(len(drift.of_group)):
                at = (first // STRIP, group, 0)
                for lane in range(0, STRIP, 16):
                    prefetch(bounds.lower, (first // STRIP, group + 12, lane))
                lower = maximum((load(bounds.lower, at, STRIP) - drift.of_group[group]) * SHRINK, ZERO)
                store(bounds.lower, at, lower)
                least = minimum(least, lower)
            doubts &= ~bits(least > upper)
        else:
            for group in range(bounds.lower.shape[1]):
                store(bounds.lower, (first // STRIP, group, 0), splat(unknown, STRIP))
        count = _append(doubtful, count, first, doubts)
    return count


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
                _lower_to(bounds.lower, slots[number], scratch.nodes[number], ZERO)
        find_terms(staging, lines, slots, squared_lengths, bits, True, frame)
        for number in range(len(slots)):
            slot = slots[number]
            row = scratch.rows[slot]
            note_terms(row, staging, number)
            row.blur = scratch.lines[1, number]
            if row.blur < INFINITY:
                label, estimate = (bounds.labels[slot], scratch.lines[0, number]) if labelled else (_NONE, _UNLABELLED)
                bounds.upper[slot] = _adopt(row, label, estimate, frame)
            else:
                # An upper bound below zero keeps the row off the lists; the kernel's last step makes it infinite.
                row.label, bounds.upper[slot] = nearest(points, start + slot, centroids.exact), -INFINITY
                for group in range(bounds.lower.shape[1]):
                    _lower_to(bounds.lower, slot, group, ZERO)


@inlined
def _bound_by_gaps(gaps: Array, bounds: Bounds, n_rows: int, rows: Array) -> None:
    """By the triangle inequality, D~ to another centroid is at least the gap less D~ to the row's own."""
    for slot in range(n_rows):
        label, reach = np.uint32(rows[slot].label), bounds.upper[slot] + rows[slot].blur
        if reach > ZERO:
            for group in range(gaps.shape[1]):
                _lower_to(bounds.lower, slot, group, gaps[label, group] - reach * GROW)


@inlined
def _list_rows(bounds: Bounds, n_rows: int, scratch: PanelScratch) -> int:
    """The lower bound of a listed row is cleared, to be rebuilt from the group's scores. Returns the lists' total."""
    total = 0
    for group in range(len(scratch.ends)):
        scratch.ends[group] = group * (len(scratch.rows) + BATCH)
    for first in range(0, n_rows, STRIP):
        upper, real = load(bounds.upper, first, STRIP), _rows_before(n_rows, first)
        for group in range(len(scratch.ends)):
            at = (first // STRIP, group, 0)
            lower = load(bounds.lower, at, STRIP)
            mask = ~bits(lower > upper) & real
            if mask:
                store(bounds.lower, at, where(lower > upper, lower, INFINITY))
                end = _append(scratch.listed, scratch.ends[group], first, mask)
                total, scratch.ends[group] = total + end - scratch.ends[group], end
    return total


@inlined
def _aim_stream(upcoming: Array, n_scorings: int, bits: int, stream: Array) -> None:
    """Have the tiles fetch the upcoming rows as they go, at most a cache line a step."""
    steps = 1 + n_scorings * upcoming.shape[1] * bits // 32 // TILE_ROWS
    stream[0], stream[1] = upcoming.ctypes.data, min(min(upcoming.nbytes, _STREAM_BYTES) // steps, 64)


@inlined
def _take_least(table: Scores, line: Index, members: Array) -> int:
    """The member that has the least score in a line, which is struck out."""
    place = 0
    for lane in range(0, len(members), PANEL):
        mask = bits(load(table.scores, (line, lane), PANEL) == table.leasts[line])
        place = lane + lowest_bit(mask) if mask else place
    member: int = members[np.uint64(place)]
    rest = splat(FAR, PANEL)
    for lane in range(0, len(members), PANEL):
        left = where(load(members, lane, PANEL) == member, FAR, load(table.scores, (line, lane), PANEL))
        store(table.scores, (line, lane), left)
        rest = minimum(rest, left)
    table.leasts[line] = lane_min(rest)
    return member


@inlined
def _estimate(points: Points, row: Index, staged_centroids: Array, centroid: Index, frame: Frame) -> np.float32:
    factor, squares = staging_factor(points, row, frame), splat(ZERO, 16)
    for column in range(0, points.values.shape[1], 16):
        difference = stage(points, row, column, factor, frame) - load(staged_centroids, (centroid, column), 16)
        squares = multiply_add(difference, difference, squares)
    estimate: np.float32 = sqrt(lane_sum(squares))
    return estimate


@inlined
def _decide(
    points: Points, start: int, contest: Any, centroids: Centroids, frame: Frame, bounds: Bounds, rows: Array
) -> None:
    slot, challenger, estimate = contest.slot, contest.challenger, contest.estimate
    row, loser, losing_estimate = rows[slot], challenger, estimate
    if at_least(estimate, row.blur, frame) <= bounds.upper[slot]:
        if row.label < 0 or at_most(estimate, row.blur, frame) < at_least(row.estimate, row.blur, frame):
            wins = True
        else:
            held = squared_distance(points, start + slot, centroids.exact, row.label)
            offered = squared_distance(points, start + slot, centroids.exact, challenger)
            wins = offered < held or (offered == held and challenger < row.label)
        if wins:
            loser, losing_estimate = row.label, row.estimate
            bounds.upper[slot] = _adopt(row, challenger, estimate, frame)
    if loser >= 0:
        _lower_to(bounds.lower, slot, centroids.group[np.uint32(loser)], at_least(losing_estimate, row.blur, frame))


@inlined
def _hold_contests(
    points: Points,
    start: int,
    slots: Array,
    members: Array,
    centroids: Centroids,
    frame: Frame,
    bounds: Bounds,
    scratch: PanelScratch,
) -> int:
    """In rounds, until the screen rules out all that is left in each line. Returns how many there were.

    Each step is a loop of its own, so that a branch that is hard to predict holds up no arithmetic.
    """
    table, contests, rows = scratch.table, scratch.contests, scratch.rows
    count = total = 0
    for line in range(len(slots)):
        contests[np.uint64(count)].line = line
        count += table.leasts[line] <= rows[slots[line]].threshold
    while count:
        current, total, count = contests[:count], total + count, 0
        for contest in current:
            contest.slot, contest.challenger = slots[contest.line], _take_least(table, contest.line, members)
        for contest in current:
            row = np.uint64(start + contest.slot)
            contest.estimate = _estimate(points, row, centroids.staged, contest.challenger, frame)
        for contest in current:
            _decide(points, start, contest, centroids, frame, bounds, rows)
            contests[np.uint64(count)].line = contest.line
            count += table.leasts[contest.line] <= rows[contest.slot].threshold
    return total


@inlined
def _note_leasts(slots: Array, group: int, frame: Frame, lower: Array, scratch: PanelScratch) -> None:
    leasts = scratch.table.leasts
    for first in range(0, len(slots), BATCH):
        store(leasts, first, at_least(sqrt(maximum(load(leasts, first, BATCH), ZERO)), ZERO, frame))
    for line in range(len(slots)):
        _lower_to(lower, slots[line], group, leasts[line] - scratch.rows[slots[line]].blur)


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
    """Guided if there are `gaps`.

    Returns counts: of rows out of the filters' range, of rows staged, of rows scored against a panel, and of contests.
    """
    chunk, rows, per_group = len(scratch.rows), scratch.rows, centroids.panels_per_group
    guided, labelled = len(gaps) > 0, len(drift.of_group) > 0
    n_wild = n_staged = n_scored = n_contests = 0
    for start in range(0, len(points.values), chunk):
        n_rows = min(chunk, len(points.values) - start)
        strip = start // STRIP if len(all_bounds.lower) * STRIP > chunk else 0
        bounds = Bounds(all_bounds.labels[start:], all_bounds.upper[start:], all_bounds.lower[strip:])
        doubtful = scratch.doubtful[: _loosen(bounds, drift, n_rows, INFINITY if guided else ZERO, scratch.doubtful)]
        _tighten(points, start, doubtful, centroids, frame, bounds, labelled, panels.bits, tree, guided, scratch)
        n_staged += len(doubtful)
        wanted = chunk if 2 * len(doubtful) > n_rows else 0  # the next chunk is likely to be like this one

        for attempt in range(1 + guided):
            if attempt:
                _bound_by_gaps(gaps, bounds, n_rows, rows)
            n_listed = _list_rows(bounds, n_rows, scratch)
            n_scored += n_listed * per_group
            upcoming = points.values[start + n_rows : start + n_rows + wanted * (attempt == guided)]
            _aim_stream(upcoming, n_listed * per_group, panels.bits, scratch.staging.stream)
            for group in range(len(scratch.ends)):
                first_panel, end = group * per_group, scratch.ends[group]
                n_panels = min(per_group, len(panels.terms) - first_panel)
                members = panels.members[first_panel * PANEL : (first_panel + n_panels) * PANEL]
                for first in range(group * (chunk + BATCH), end, scratch.table.span):
                    slots = scratch.listed[first : min(first + scratch.table.span, end)]
                    screen(scratch.staging, rows, slots, panels, first_panel, n_panels, scratch.table)
                    n_contests += _hold_contests(points, start, slots, members, centroids, frame, bounds, scratch)
                    _note_leasts(slots, group, frame, bounds.lower, scratch)

        for slot in doubtful:
            bounds.labels[slot], bounds.upper[slot] = rows[slot].label, abs(bounds.upper[slot])
            n_wild += bounds.upper[slot] == INFINITY
    return n_wild, n_staged, n_scored, n_contests
