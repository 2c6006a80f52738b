"""A centroid that its score does not rule out is a *candidate*. Float32 measures it, and the definition if need be."""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ZERO, Rounding, lower_bound, upper_bound
from kmrt.kernels.assign.frame import Frame, load_scaled, scale_factor
from kmrt.kernels.assign.yinyang.bounds import GroupBounds, reduce_lower, set_label
from kmrt.kernels.assign.yinyang.scores import MAX_TABLE_ROWS, Scores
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
    prefetch,
    splat,
    sqrt,
    store,
    where,
)
from kmrt.rows import Array

_CACHED_VALUES = 1 << 18  # of centroids; beyond the second-level cache, candidates are fetched ahead

CANDIDATE = np.dtype([("table_row", "u4"), ("slot", "u4"), ("centroid", "i4"), ("estimate", "f4")])


class Centroids(NamedTuple):
    """These are the forms in which candidates are measured."""

    exact: Array  # (k, d)
    scaled: Array  # float32 (k, d padded to 16)
    group: Array  # uint32 (k,)


@inlined
def _take_least(table: Scores, table_row: Index, members: Array) -> int:
    """Return the member that has the least score in a row of the table, and strike that score out."""
    place = 0
    for lane in range(0, len(members), PANEL):
        mask = bits(load(table.scores, (table_row, lane), PANEL) == table.minima[table_row])
        place = lane + lowest_bit(mask) if mask else place
    member: int = members[np.uint64(place)]
    rest = splat(FAR, PANEL)
    for lane in range(0, len(members), PANEL):
        left = where(load(members, lane, PANEL) == member, FAR, load(table.scores, (table_row, lane), PANEL))
        store(table.scores, (table_row, lane), left)
        rest = minimum(rest, left)
    table.minima[table_row] = lane_min(rest)
    return member


@inlined
def estimate_distance(points: Points, row: Index, scaled_centroids: Array, centroid: Index, frame: Frame) -> np.float32:
    """Return E from a row to a centroid."""
    factor, squares = scale_factor(points, row, frame), splat(ZERO, 16)
    for column in range(0, points.values.shape[1], 16):
        difference = load_scaled(points, row, column, factor, frame) - load(scaled_centroids, (centroid, column), 16)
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
    points: Points,
    start: int,
    candidate: Any,
    centroids: Centroids,
    rounding: Rounding,
    bounds: GroupBounds,
    rows: Array,
) -> None:
    """Give the row to the candidate if that is nearer, and bound the loser's group by the loser."""
    slot, centroid, estimate = candidate.slot, candidate.centroid, candidate.estimate
    row, loser, losing_estimate = rows[slot], centroid, estimate
    if lower_bound(estimate, row.abs_error, rounding) <= bounds.upper[slot]:
        upper = upper_bound(estimate, row.abs_error, rounding)
        if row.label < 0 or upper < lower_bound(row.estimate, row.abs_error, rounding):
            wins = True
        elif _are_equal(centroids.exact[centroid], centroids.exact[row.label]):
            wins = centroid < row.label
        else:
            held = squared_distance(points, start + slot, centroids.exact, row.label)
            offered = squared_distance(points, start + slot, centroids.exact, centroid)
            wins = offered < held or (offered == held and centroid < row.label)
        if wins:
            loser, losing_estimate = row.label, row.estimate
            bounds.upper[slot] = set_label(row, centroid, estimate, rounding)
    if loser >= 0:
        lower = lower_bound(losing_estimate, row.abs_error, rounding)
        reduce_lower(bounds.lower, slot, centroids.group[np.uint32(loser)], lower)


@inlined
def refine_candidates(
    points: Points,
    start: int,
    slots: Array,
    members: Array,
    centroids: Centroids,
    frame: Frame,
    bounds: GroupBounds,
    rows: Array,
    table: Scores,
    candidates: Array,
) -> int:
    """Try each row's best candidate, in rounds, until the scores rule out the rest. Return how many were tried.

    Each step is a loop of its own, so that a branch that is hard to predict holds up no arithmetic.
    """
    count = total = 0
    n_fetched = points.values.shape[1] * (centroids.scaled.size > _CACHED_VALUES)
    ruled_out = bits(load(table.minima, 0, MAX_TABLE_ROWS) > load(table.thresholds, 0, MAX_TABLE_ROWS))
    pending = rows_before(len(slots), 0) & ~ruled_out
    while pending:
        candidates[np.uint64(count)].table_row = lowest_bit(pending)
        count, pending = count + 1, pending & (pending - 1)
    while count:
        current, total, count = candidates[:count], total + count, 0
        for candidate in current:
            candidate.slot = slots[candidate.table_row]
            for column in range(0, n_fetched, 16):
                prefetch(points.values, (start + candidate.slot, column))
            candidate.centroid = _take_least(table, candidate.table_row, members)
            for column in range(0, n_fetched, 16):
                prefetch(centroids.scaled, (candidate.centroid, column))
        for candidate in current:
            row = np.uint64(start + candidate.slot)
            candidate.estimate = estimate_distance(points, row, centroids.scaled, candidate.centroid, frame)
        for candidate in current:
            _decide(points, start, candidate, centroids, frame.rounding, bounds, rows)
            candidates[np.uint64(count)].table_row = candidate.table_row
            count += table.minima[candidate.table_row] <= rows[candidate.slot].threshold
    return total
