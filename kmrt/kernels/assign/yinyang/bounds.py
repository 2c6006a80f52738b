"""The bounds that rows keep between labellings in panels. A row's *slot* is its position in a chunk of rows."""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import GROW, INFINITY, SHRINK, ZERO, Frame, at_least, at_most, threshold_of
from kmrt.kernels.assign.yinyang.quantize import BATCH, ROW_TERMS
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.transpose import four_columns
from kmrt.kernels.simd.vectors import Index, absolute, bits, load, maximum, minimum, prefetch, splat, sqrt, store, where
from kmrt.rows import Array

STRIP = 64  # rows whose bounds for one group lie side by side

# `estimate` is E to the row's own centroid. A lower bound on D~^2 above `threshold` proves that a centroid is farther.
ROW = np.dtype([*ROW_TERMS, ("blur", "f4"), ("estimate", "f4"), ("threshold", "f4")])


class Drift(NamedTuple):
    """Both are empty when the rows have no labels yet."""

    of_centroid: Array  # float32 (k,)
    of_group: Array  # float32 (groups,): the largest in each


class Bounds(NamedTuple):
    """Padded to whole strips. If `lower` has room for just one chunk, each chunk starts it afresh."""

    labels: Array  # int32 (n,)
    upper: Array  # float32 (n,)
    lower: Array  # float32 (strips, groups, STRIP)


@inlined
def lower_to(lower: Array, slot: int, group: int, bound: np.float32) -> None:
    at = (np.uint32(slot // STRIP), np.uint32(group), np.uint32(slot % STRIP))
    lower[at] = minimum(lower[at], bound)


@inlined
def adopt(row: Any, label: Index, estimate: np.float32, frame: Frame) -> np.float32:
    """Returns the upper bound."""
    upper: np.float32 = at_most(estimate, row.blur, frame)
    row.label, row.estimate, row.threshold = label, estimate, threshold_of(upper, row.blur, frame)
    return upper


@inlined
def loosen(bounds: Bounds, drift: Drift, n_rows: int, unknown: np.float32, doubtful: Array) -> int:
    """With no drift, every row is doubtful and every lower bound becomes `unknown`."""
    count = 0
    for first in range(0, n_rows, STRIP):
        doubts = rows_before(n_rows, first)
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
        count = append_rows(doubtful, count, first, doubts)
    return count


@inlined
def bound_by_gaps(gaps: Array, bounds: Bounds, n_rows: int) -> None:
    """By the triangle inequality, D to another centroid is at least its gap from the row's own, less D to that.

    An infinite lower bound stands for a group that a guided row has yet to meet; no other bound is ever infinite.
    """
    n_groups = bounds.lower.shape[1]
    for first in range(0, n_rows, 16):
        reach = absolute(load(bounds.upper, first, 16)) * GROW
        for four in range(0, n_groups, 4):
            apart = four_columns(gaps, bounds.labels[first:], four)
            for number in range(4):
                if four + number < n_groups:
                    at = (first // STRIP, four + number, first % STRIP)
                    lower = load(bounds.lower, at, 16)
                    store(bounds.lower, at, maximum(apart[number] - reach, where(lower < INFINITY, lower, ZERO)))


@inlined
def list_rows(bounds: Bounds, n_rows: int, listed: Array, ends: Array) -> int:
    """The lower bound of a listed row is cleared, to be rebuilt from the group's scores. Returns the lists' total."""
    total = 0
    for group in range(len(ends)):
        ends[group] = group * (len(listed) // len(ends))
    for first in range(0, n_rows, STRIP):
        upper, real = load(bounds.upper, first, STRIP), rows_before(n_rows, first)
        for group in range(len(ends)):
            at = (first // STRIP, group, 0)
            lower = load(bounds.lower, at, STRIP)
            mask = ~bits(lower > upper) & real
            if mask:
                store(bounds.lower, at, where(lower > upper, lower, INFINITY))
                end = append_rows(listed, ends[group], first, mask)
                total, ends[group] = total + end - ends[group], end
    return total


@inlined
def note_leasts(leasts: Array, slots: Array, group: int, frame: Frame, lower: Array, rows: Array) -> None:
    """Bound each slot by the least score that its contests left."""
    for first in range(0, len(slots), BATCH):
        store(leasts, first, at_least(sqrt(maximum(load(leasts, first, BATCH), ZERO)), ZERO, frame))
    for line in range(len(slots)):
        lower_to(lower, slots[line], group, leasts[line] - rows[slots[line]].blur)
