"""A row's *scores* are lower bounds on D~^2, one for each centroid. Its n nearest are found from them in two steps.

1. The definition measures about n centroids of the least scores. The nth of those bounds the true nth from above.
2. Any other centroid whose score that bound does not rule out is estimated in float32, and measured if need be.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ROUND_UP, ZERO, lower_bound, pruning_threshold
from kmrt.kernels.assign.frame import Frame
from kmrt.kernels.assign.yinyang.refine import estimate_distance
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.transpose import four_columns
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

MAX_TOP = 4096  # a row's nearest are sorted by insertion, which from here on takes several times as long as measuring
_LANES = 16  # centroids that the definition measures at once
_ONE = np.float32(1)


class Nearest(NamedTuple):
    """Both arrays are (rows, n), with the nearest first. Of centroids that tie, the lowest index comes first."""

    squares: Array  # float64
    labels: Array  # int32


class SelectionScratch(NamedTuple):
    minima: Array  # float32 (classes,): the least score of the places that are equal modulo `classes`
    listed: Array  # int32 (k + 128,): places in the scores, and then their centroids
    point: Array  # float64 (d padded to 16,)
    batch: Array  # int32 (16,): the centroids to measure
    totals: Array  # float64 (16,)


def new_nearest(n_rows: int, n: int) -> Nearest:
    return Nearest(np.empty((n_rows, n)), np.empty((n_rows, n), np.int32))


def new_selection_scratch(k: int, columns: int, n: int) -> SelectionScratch:
    """With six classes to a neighbour, few of the n least scores share a class."""
    minima, listed = np.empty(round_up(min(6 * n, k), 64), np.float32), np.empty(k + 128, np.int32)
    return SelectionScratch(minima, listed, np.empty(columns + _LANES), np.zeros(_LANES, np.int32), np.empty(_LANES))


def scores_width(k: int, scratch: SelectionScratch) -> int:
    """Return the length of a row's scores. Those after the first k must be FAR."""
    return round_up(k, len(scratch.minima)) + 16  # so that the rows of a table fall in different sets of the cache


@inlined
def _first_count(n: int) -> int:
    """Return how many to measure at first. On embeddings, the int8 scores put a tenth of the n nearest further down."""
    return (n + n // 4 + _LANES - 1) // _LANES * _LANES


@inlined
def _first_cut(scores: Array, k: int, n: int, minima: Array) -> np.float32:
    """Return a value that at least n scores do not exceed, and not many more. The classes' minima stand in for all."""
    least, wanted = splat(FAR, 64), _first_count(n)
    fewest, most = min(max(n, wanted - _LANES + 4), k), wanted - wanted // 8
    for first in range(0, len(minima), 64):
        lows = splat(FAR, 64)
        for place in range(first, k, len(minima)):
            lows = minimum(lows, load(scores, place, 64))
        store(minima, first, lows)
        least = minimum(least, lows)
    # Floats above zero are in the order of their bits, so this ends within 31 steps whatever their range.
    low, high = np.int64(float_bits(maximum(lane_min(least), ZERO))) - 1, np.int64(float_bits(FAR))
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
    start = end
    for first in range(0, len(members), 64):
        some = load(scores, first, 64)
        mask = bits(some > low) & ~bits(some > high) & rows_before(len(members), first)
        if mask != 0:
            end = append_rows(listed, end, first, mask)
    for number in range(np.uint64(start), np.uint64(end)):
        listed[number] = members[np.uint32(listed[number])]
    return end


@inlined
def _measure(centroids: Array, scratch: SelectionScratch) -> None:
    """Find the totals of the batch. Each lane adds as `squared_distance` does."""
    point, batch, columns, totals = scratch.point, scratch.batch, centroids.shape[1], splat(0.0, _LANES)
    for column in range(0, columns - 3, 4):
        for offset, values in enumerate(four_columns(centroids, batch, column)):
            differences = point[np.uint64(column + offset)] - to_float64(values)
            totals = totals + differences * differences
    store(scratch.totals, 0, totals)
    for column in range(columns & ~3, columns):
        for lane in range(_LANES):
            difference = point[np.uint64(column)] - centroids[np.uint32(batch[lane]), np.uint64(column)]
            scratch.totals[lane] += difference * difference


@inlined
def _insert(count: int, squares: Array, labels: Array, scratch: SelectionScratch) -> None:
    """Insert the first `count` of the batch among a row's nearest so far."""
    for lane in range(count):
        square, label, place = scratch.totals[lane], scratch.batch[lane], len(labels)
        while place > 0:
            before = np.uint64(place - 1)
            if squares[before] < square or (squares[before] == square and labels[before] < label):
                break
            if place < len(labels):
                squares[np.uint64(place)], labels[np.uint64(place)] = squares[before], labels[before]
            place -= 1
        if place < len(labels):
            squares[np.uint64(place)], labels[np.uint64(place)] = square, label


@inlined
def select_nearest(
    points: Points,
    row: Index,
    abs_error: np.float32,
    scores: Array,
    members: Array,
    exact: Array,
    scaled: Array,
    frame: Frame,
    found: Nearest,
    scratch: SelectionScratch,
) -> None:
    """Fill a row of `found`. `members` (k,) has the centroid of each score. With `scaled` empty, none is estimated."""
    squares, labels, listed, columns = found.squares[row], found.labels[row], scratch.listed, exact.shape[1]
    n, norm = len(labels), points.norms[row] if len(points.norms) else 1.0
    for column in range(0, columns, _LANES):
        values = to_float64(load_first(points.values, (row, column), columns - column, _LANES))
        store(scratch.point, column, values / norm if len(points.norms) else values)
    cut = _first_cut(scores, len(members), n, scratch.minima)
    end = _list_between(scores, members, -np.float32(np.inf), cut, listed, 0)
    for place in range(n):
        squares[place] = np.inf
    taken, upper, complete = 0, np.float32(np.inf), False
    while taken < end:
        count = 0
        while taken < end and count < _LANES:
            centroid = scratch.batch[np.uint64(count)] = listed[np.uint64(taken)]
            taken += 1
            estimate = estimate_distance(points, row, scaled, centroid, frame) if complete and len(scaled) else ZERO
            count += not lower_bound(estimate, abs_error, frame.rounding) > upper
        if count:
            filled = n if complete else min(taken, n)
            _measure(exact, scratch)
            _insert(count, squares[:filled], labels[:filled], scratch)
        upper = np.float32(np.sqrt(squares[n - 1]) * frame.scale) * ROUND_UP
        if taken >= min(end, _first_count(n)) and not complete:
            threshold = pruning_threshold(upper, abs_error, frame.rounding)
            end, complete = _list_between(scores, members, cut, threshold, listed, end), True
