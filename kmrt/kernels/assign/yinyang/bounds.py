"""Yinyang's bounds carry over from one labelling to the next. A row's *slot* is its position in a chunk of rows."""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import (
    INFINITY,
    ROUND_DOWN,
    ROUND_UP,
    ZERO,
    Rounding,
    lower_bound,
    pruning_threshold,
    upper_bound,
)
from kmrt.kernels.assign.yinyang.grouping import Groups
from kmrt.kernels.assign.yinyang.quantize import BATCH, ROW_TERMS
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.vectors import Index, bits, load, maximum, minimum, prefetch, splat, sqrt, store, where
from kmrt.rows import Array

BOUND_ROWS = 64  # rows whose bounds for one group lie side by side

# `estimate` is E to the row's own centroid. A lower bound on D~^2 above `threshold` proves that a centroid is farther.
ROW = np.dtype([*ROW_TERMS, ("abs_error", "f4"), ("estimate", "f4"), ("threshold", "f4")])


class GroupDrift(NamedTuple):
    """Both arrays are empty when the rows have no labels yet."""

    of_centroid: Array  # float32 (k,)
    of_group: Array  # float32 (groups,): the largest in each


class GroupBounds(NamedTuple):
    """Rows are padded to BOUND_ROWS. If `lower` has room for just one chunk, each chunk starts it afresh."""

    labels: Array  # int32 (n,)
    upper: Array  # float32 (n,)
    lower: Array  # float32 (n / BOUND_ROWS, groups, BOUND_ROWS)


def group_drift(drift: Array, groups: Groups) -> GroupDrift:
    return GroupDrift(drift, np.maximum.reduceat(drift[groups.order], np.arange(0, len(drift), groups.size)))


def new_lower(n_rows: int, n_groups: int) -> Array:
    return aligned_zeros((-(-n_rows // BOUND_ROWS), n_groups, BOUND_ROWS), np.float32)


def new_group_bounds(n_rows: int, lower: Array) -> GroupBounds:
    labels, upper = aligned_zeros((2, round_up(n_rows, BOUND_ROWS)), np.int32)
    return GroupBounds(labels, upper.view(np.float32), lower)


@inlined
def reduce_lower(lower: Array, slot: int, group: int, bound: np.float32) -> None:
    """Bring a row's lower bound for a group down to `bound`."""
    at = (np.uint32(slot // BOUND_ROWS), np.uint32(group), np.uint32(slot % BOUND_ROWS))
    lower[at] = minimum(lower[at], bound)


@inlined
def set_label(row: Any, label: Index, estimate: np.float32, rounding: Rounding) -> np.float32:
    """Give a ROW record its label, and return the upper bound."""
    upper: np.float32 = upper_bound(estimate, row.abs_error, rounding)
    row.label, row.estimate, row.threshold = label, estimate, pruning_threshold(upper, row.abs_error, rounding)
    return upper


@inlined
def update_bounds(bounds: GroupBounds, drift: GroupDrift, n_rows: int, unknown: np.float32, undecided: Array) -> int:
    """Apply the drift, list the rows whose bounds then overlap, and return their number.

    With no drift, every row is listed and every lower bound becomes `unknown`.
    """
    count = 0
    for first in range(0, n_rows, BOUND_ROWS):
        overlapping = rows_before(n_rows, first)
        if len(drift.of_group):
            for slot in range(first, first + BOUND_ROWS):
                bounds.upper[np.uint64(slot)] += drift.of_centroid[np.uint32(bounds.labels[np.uint64(slot)])]
            upper = load(bounds.upper, first, BOUND_ROWS) * ROUND_UP
            store(bounds.upper, first, upper)
            least = splat(INFINITY, BOUND_ROWS)
            for group in range(len(drift.of_group)):
                at = (first // BOUND_ROWS, group, 0)
                for lane in range(0, BOUND_ROWS, 16):
                    prefetch(bounds.lower, (first // BOUND_ROWS, group + 12, lane))
                lower = maximum((load(bounds.lower, at, BOUND_ROWS) - drift.of_group[group]) * ROUND_DOWN, ZERO)
                store(bounds.lower, at, lower)
                least = minimum(least, lower)
            overlapping &= ~bits(least > upper)
        else:
            for group in range(bounds.lower.shape[1]):
                store(bounds.lower, (first // BOUND_ROWS, group, 0), splat(unknown, BOUND_ROWS))
        count = append_rows(undecided, count, first, overlapping)
    return count


@inlined
def list_rows(bounds: GroupBounds, n_rows: int, listed: Array, ends: Array) -> int:
    """List for each group the rows that it may win, and return the total. Their bounds are cleared, to be rebuilt."""
    total = 0
    for group in range(len(ends)):
        ends[group] = group * (len(listed) // len(ends))
    for first in range(0, n_rows, BOUND_ROWS):
        upper, real = load(bounds.upper, first, BOUND_ROWS), rows_before(n_rows, first)
        for group in range(len(ends)):
            at = (first // BOUND_ROWS, group, 0)
            lower = load(bounds.lower, at, BOUND_ROWS)
            mask = ~bits(lower > upper) & real
            if mask:
                store(bounds.lower, at, where(lower > upper, lower, INFINITY))
                end = append_rows(listed, ends[group], first, mask)
                total, ends[group] = total + end - ends[group], end
    return total


@inlined
def bound_by_minima(minima: Array, slots: Array, group: int, rounding: Rounding, lower: Array, rows: Array) -> None:
    """Bound each slot by the least score that is left after refining."""
    for first in range(0, len(slots), BATCH):
        store(minima, first, lower_bound(sqrt(maximum(load(minima, first, BATCH), ZERO)), ZERO, rounding))
    for table_row in range(len(slots)):
        reduce_lower(lower, slots[table_row], group, minima[table_row] - rows[slots[table_row]].abs_error)
