"""A row's *scores* are lower bounds on D~^2, one for each centroid. Its n nearest are found from them in two steps.

1. The definition measures about n centroids of the least scores. The nth of those bounds the true nth from above.
2. Any other centroid whose score that bound does not rule out is estimated in float32, and measured if need be.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, INFINITY, ROUND_UP, ZERO, pruning_threshold
from kmrt.kernels.assign.frame import Frame
from kmrt.kernels.assign.top.measuring import MEASURED_AT_ONCE, estimate_four, measure_eight, new_ring
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.vectors import (
    Index,
    bits,
    float_bits,
    float_from_bits,
    lane_min,
    lane_sum,
    load,
    load_first,
    maximum,
    minimum,
    splat,
    store,
    to_float64,
    where,
)
from kmrt.rows import Array

MAX_TOP = 4096  # sorting a row's nearest takes time n^2, which from here on is several times that of measuring them
_ONE = np.float32(1)


class Nearest(NamedTuple):
    """Both arrays are (rows, n), with the nearest first. Of centroids that tie, the lowest index comes first."""

    squares: Array  # float64
    labels: Array  # int32


class Scaled(NamedTuple):
    """These are what a row's float32 estimates need."""

    point: Array  # float32 (d padded to 16,)
    abs_error: np.float32
    centroids: Array  # float32 (k, d padded to 16), or empty if the scores are such estimates already


class SelectionScratch(NamedTuple):
    minima: Array  # float32 (classes,): the least score of the places that are equal modulo `classes`
    listed: Array  # int32 (k + 128,): places in the scores, and then their centroids
    point: Array  # float64 (d padded to 16,)
    labels: Array  # int32: the pool of centroids that may be among the nearest
    squares: Array  # float64: their squared distances
    ranks: Array  # float64 (16,)
    ring: Array


def new_nearest(n_rows: int, n: int) -> Nearest:
    return Nearest(np.empty((n_rows, n)), np.empty((n_rows, n), np.int32))


def new_selection_scratch(k: int, columns: int, n: int, centroid_type: np.dtype) -> SelectionScratch:
    """With eight classes to a neighbour, few of the n least scores share a class."""
    minima, listed = np.empty(round_up(min(8 * n, k), 64), np.float32), np.zeros(k + 128, np.int32)
    pool = np.zeros(2 * n + 48, np.int32)
    point, squares, ranks = np.empty(columns + 16), np.empty(len(pool)), np.empty(16)
    return SelectionScratch(minima, listed, point, pool, squares, ranks, new_ring(centroid_type))


def scores_width(k: int, scratch: SelectionScratch) -> int:
    """Return the length of a row's scores. Those after the first k must be FAR."""
    return round_up(k, len(scratch.minima)) + 16  # so that the rows of a table fall in different sets of the cache


@inlined
def _first_count(n: int) -> int:
    """Return how many to measure at first. A quarter more gained nothing on embeddings."""
    return (n + MEASURED_AT_ONCE - 1) // MEASURED_AT_ONCE * MEASURED_AT_ONCE


@inlined
def _first_cut(scores: Array, k: int, n: int, minima: Array) -> np.float32:
    """Return a value that at least n scores do not exceed, and not many more. The classes' minima stand in for all."""
    least, greatest, wanted = splat(FAR, 32), splat(ZERO, 32), _first_count(n)
    most = max(n, wanted - wanted // 10)
    fewest = min(max(n, most - 2), k)
    for first in range(0, len(minima), 32):
        lows = splat(FAR, 32)
        for place in range(first, k, len(minima)):
            lows = minimum(lows, load(scores, place, 32))
        store(minima, first, lows)
        least, greatest = minimum(least, lows), maximum(greatest, lows)
    # Floats above zero are in the order of their bits, so this ends within 31 steps whatever their range.
    low, high = np.int64(float_bits(maximum(lane_min(least), ZERO))) - 1, np.int64(float_bits(abs(lane_min(-greatest))))
    while high - low > 1:
        middle = (low + high) >> 1
        cut, counts = float_from_bits(splat(np.int32(middle), 16)), splat(ZERO, 16)
        for first in range(0, len(minima), 16):
            counts = counts + where(load(minima, first, 16) > cut, splat(ZERO, 16), _ONE)
        count = lane_sum(counts)
        low, high = (middle, high) if count < fewest else (low, middle)
        if fewest <= count <= most:
            break
    found: np.float32 = lane_min(float_from_bits(splat(np.int32(high), 16)))
    return found


@inlined
def _list_between(scores: Array, members: Array, low: np.float32, high: np.float32, listed: Array, end: int) -> int:
    """Add to listed[:end] the centroids whose scores are above `low` and at most `high`, and return the new end."""
    start, above = end, float_from_bits(splat(float_bits(minimum(high, FAR)), 64) + 1)
    for first in range(0, len(members), 64):
        some = load(scores, first, 64)
        mask = bits(where(some > low, some, INFINITY) < above) & rows_before(len(members), first)
        if mask != 0:
            end = append_rows(listed, end, first, mask)
    for number in range(np.uint64(start), np.uint64(end)):
        listed[number] = members[np.uint32(listed[number])]
    return end


@inlined
def _sort_pool(count: int, squares: Array, labels: Array, scratch: SelectionScratch) -> None:
    """Put the nearest of the pool's first `count` in order. Counting those that are nearer takes no branch."""
    for place in range(len(labels)):
        labels[place] = -1
    for first in range(0, count, 16):
        some, ranks = load(scratch.squares, first, 16), splat(0.0, 16)
        for other in range(np.uint64(count)):
            ranks = ranks + where(some > scratch.squares[other], splat(1.0, 16), 0.0)
        store(scratch.ranks, 0, ranks)
        for lane in range(min(16, count - first)):
            square, label = scratch.squares[np.uint64(first + lane)], scratch.labels[np.uint64(first + lane)]
            for place in range(np.uint64(np.int64(scratch.ranks[lane])), np.uint64(len(labels))):
                tied, squares[place] = labels[place], square
                if tied < 0:
                    labels[place] = label
                    break
                labels[place], label = min(tied, label), max(tied, label)


@inlined
def select_nearest(
    points: Points,
    row: Index,
    scaled: Scaled,
    scores: Array,
    members: Array,
    exact: Array,
    frame: Frame,
    found: Nearest,
    scratch: SelectionScratch,
) -> None:
    """Fill a row of `found`. `members` (k,) has the centroid of each score."""
    squares, labels, listed, columns = found.squares[row], found.labels[row], scratch.listed, exact.shape[1]
    n, norm, pool = len(labels), points.norms[row] if len(points.norms) else 1.0, scratch.labels
    for column in range(0, columns, 16):
        values = to_float64(load_first(points.values, (row, column), columns - column, 16))
        store(scratch.point, column, values / norm if len(points.norms) else values)
    cut = _first_cut(scores, len(members), n, scratch.minima)
    end = _list_between(scores, members, -INFINITY, cut, listed, 0)
    taken = count = min(end, _first_count(n))
    for place in range(count):
        pool[place] = listed[place]
    n_measured = 0
    while count > n_measured:
        for first in range(n_measured, count, MEASURED_AT_ONCE):
            measure_eight(scratch.point, exact, pool[first:], scratch.squares[first:], scratch.ring)
        _sort_pool(count, squares, labels, scratch)
        upper = np.float32(np.sqrt(squares[n - 1]) * frame.scale) * ROUND_UP
        threshold = pruning_threshold(upper, scaled.abs_error, frame.rounding)
        if not n_measured:
            end = _list_between(scores, members, cut, threshold, listed, end)
        count = n_measured = n
        while taken < end and count < len(pool) - 24:
            last = end - 1
            four = (
                listed[taken],
                listed[min(taken + 1, last)],
                listed[min(taken + 2, last)],
                listed[min(taken + 3, last)],
            )
            estimates: tuple[np.float32, ...] = ZERO, ZERO, ZERO, ZERO
            if len(scaled.centroids):
                estimates = estimate_four(scaled.point, scaled.centroids, four)
            for lane in range(4):
                pool[np.uint64(count)] = four[lane]
                count += taken + lane < end and not estimates[lane] > threshold
            taken += 4
        for place in range(n if count > n else 0):
            pool[place], scratch.squares[place] = labels[place], squares[place]
