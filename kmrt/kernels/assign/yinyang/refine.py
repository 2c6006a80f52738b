"""A centroid that a screen cannot rule out contests the label: in float32, and if that is close, by definition."""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ZERO, Frame, at_least, at_most, stage, staging_factor
from kmrt.kernels.assign.yinyang.bounds import Bounds, adopt, lower_to
from kmrt.kernels.assign.yinyang.scores import MOST_LINES, Scores
from kmrt.kernels.definition import Points, squared_distance
from kmrt.kernels.simd.compress import rows_before
from kmrt.kernels.simd.cpu import PANEL
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.vectors import (
    Index,
    bits,
    lane_min,
    lane_sum,
    load,
    load_first,
    lowest_bit,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
    where,
)
from kmrt.rows import Array

CONTEST = np.dtype([("line", "u4"), ("slot", "u4"), ("challenger", "i4"), ("estimate", "f4")])


class Centroids(NamedTuple):
    exact: Array  # (k, d)
    staged: Array  # float32 (k, d padded to 16)
    group: Array  # uint32 (k,)
    panels_per_group: int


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
def _are_equal(one: Array, other: Array) -> bool:
    """Equal centroids tie for every row, and this is far quicker than the definition."""
    for column in range(0, len(one), 16):
        left = len(one) - column
        if bits(load_first(one, column, left, 16) == load_first(other, column, left, 16)) != 0xFFFF:
            return False
    return True


@inlined
def _decide(
    points: Points, start: int, contest: Any, centroids: Centroids, frame: Frame, bounds: Bounds, rows: Array
) -> None:
    slot, challenger, estimate = contest.slot, contest.challenger, contest.estimate
    row, loser, losing_estimate = rows[slot], challenger, estimate
    if at_least(estimate, row.blur, frame) <= bounds.upper[slot]:
        if row.label < 0 or at_most(estimate, row.blur, frame) < at_least(row.estimate, row.blur, frame):
            wins = True
        elif _are_equal(centroids.exact[challenger], centroids.exact[row.label]):
            wins = challenger < row.label
        else:
            held = squared_distance(points, start + slot, centroids.exact, row.label)
            offered = squared_distance(points, start + slot, centroids.exact, challenger)
            wins = offered < held or (offered == held and challenger < row.label)
        if wins:
            loser, losing_estimate = row.label, row.estimate
            bounds.upper[slot] = adopt(row, challenger, estimate, frame)
    if loser >= 0:
        lower_to(bounds.lower, slot, centroids.group[np.uint32(loser)], at_least(losing_estimate, row.blur, frame))


@inlined
def hold_contests(
    points: Points,
    start: int,
    slots: Array,
    members: Array,
    centroids: Centroids,
    frame: Frame,
    bounds: Bounds,
    rows: Array,
    table: Scores,
    contests: Array,
) -> int:
    """In rounds, until the screen rules out all that is left in each line. Returns how many there were.

    Each step is a loop of its own, so that a branch that is hard to predict holds up no arithmetic.
    """
    count = total = 0
    ruled_out = bits(load(table.leasts, 0, MOST_LINES) > load(table.thresholds, 0, MOST_LINES))
    contested = rows_before(len(slots), 0) & ~ruled_out
    while contested:
        contests[np.uint64(count)].line = lowest_bit(contested)
        count, contested = count + 1, contested & (contested - 1)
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
