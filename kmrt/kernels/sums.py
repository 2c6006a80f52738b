"""Sums are kept in integers, so that any order and grouping gives the same total and a term can be taken out again.

A cluster's sums are int64 (limbs, width). Column d holds its weight; those after it are padding.
"""

from operator import mul
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.simd.arrays import readonly, round_up
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    absolute,
    bits,
    first_lanes,
    float_bits,
    float_from_bits,
    keep_branch,
    load,
    load_first,
    prefetch,
    splat,
    store,
    to_float64,
    where,
)
from kmrt.rows import Array

MAX_LIMBS = 8
_LANES = 8
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which is then in the low bits
_SPLITTER = 2.0**27 + 1
_CACHED_SUMS = 1 << 17  # that the second-level cache holds; beyond that, each row's sums are fetched ahead


class Grid(NamedTuple):
    """A term t is held as whole numbers q with t * scale = q[0] + q[1] / radix + q[2] / radix^2 + ..."""

    scales: Array  # float64 (width,): a power of two for each column
    radix: float
    limbs: int


def choose_grid(largest: Array, smallest: Array, precision_bits: int, n_rows: int) -> Grid:
    """Choose for terms up to `largest`, keeping `precision_bits` of those down to `smallest`. Both are (d + 1,)."""
    limb_bits = min(50, 62 - n_rows.bit_length())  # n terms of 2^limb_bits fit int64
    top = np.maximum(np.frexp(largest)[1], -900)
    span = (top - np.frexp(np.clip(smallest, 5e-324, np.ldexp(1.0, top)))[1]).max() + precision_bits
    scales = np.zeros(round_up(len(largest), _LANES))
    scales[: len(largest)] = np.ldexp(1.0, limb_bits - top)
    return Grid(readonly(scales), 2.0**limb_bits, min(max(1, -(-int(span) // limb_bits)), MAX_LIMBS))


@inlined
def split_limb(rest: Lanes, grid: Grid) -> tuple[Lanes, Lanes]:
    """Return the next limb of a scaled term, and what is left for the limbs after it."""
    rounded = rest + _ROUNDER
    return float_bits(rounded) - float_bits(_ROUNDER), mul(rest - (rounded - _ROUNDER), grid.radix)


@inlined
def _coordinates(points: Points, row: Index, values: Lanes) -> Lanes:
    wide = to_float64(values)
    if len(points.norms):
        keep_branch()
        wide = wide / points.norms[row]
    return wide


@inlined
def _add_terms(terms: Lanes, column: int, grid: Grid, adding: Array, taking: Array) -> None:
    """Add them to one cluster's sums, and take them from another's unless `taking` is empty."""
    rest, limb = terms * load(grid.scales, column, _LANES), 0
    while True:
        whole, rest = split_limb(rest, grid)
        store(adding, (limb, column), load(adding, (limb, column), _LANES) + whole)
        if len(taking):
            store(taking, (limb, column), load(taking, (limb, column), _LANES) - whole)
        limb += 1
        if limb == grid.limbs or not bits(absolute(rest) > 0):
            return


@kernel
def _move(points: Points, before: Array, after: Array, grid: Grid, sums: Array, touched: Array, listed: Array) -> int:
    n_rows, columns = points.values.shape
    n_moved, count, ahead = 0, 0, min(rows_ahead(points), 16)
    last = columns - columns % _LANES  # the vector that holds the weight
    are_far = sums.size > _CACHED_SUMS
    for first in range(0, n_rows, 64):
        left = n_rows - first
        moved = rows_before(n_rows, first)
        if len(before) and left >= 64:
            moved = ~bits(load(before, first, 64) == load(after, first, 64))
        elif len(before):
            for lane in range(left):
                moved ^= int(before[np.uint64(first + lane)] == after[np.uint64(first + lane)]) << lane
        count = append_rows(listed, count, first, moved)  # listing first lets the rows' cache misses overlap
        if count + 64 <= len(listed) and left > 64:
            continue

        for row in listed[: min(ahead, count)]:
            prefetch(points.values, (row, 0))
        for number in range(count):
            row, upcoming = listed[np.uint64(number)], listed[np.uint64(min(number + ahead, count - 1))]
            weight = points.weights[row] if len(points.weights) else 1.0
            n_moved += weight > 0
            target, source = np.uint32(after[row]), np.uint32(before[row] if len(before) else after[row])
            if not (touched[target] and touched[source]):  # threads share this line of memory
                touched[target] = touched[source] = True
            adding, taking = sums[target], sums[source] if len(before) else sums[target, :0]
            following = listed[np.uint64(min(number + 1, count - 1))]
            next_target, next_source = after[following], before[following] if len(before) else after[following]
            for column in range(0, last, _LANES):
                prefetch(points.values, (upcoming, column))
                if are_far:
                    prefetch(sums, (next_target, 0, column))
                    prefetch(sums, (next_source, 0, column))
                terms = _coordinates(points, row, load(points.values, (row, column), _LANES))
                _add_terms(terms * weight, column, grid, adding, taking)
            prefetch(points.values, (upcoming, columns - 1))
            terms = _coordinates(points, row, load_first(points.values, (row, last), columns - last, _LANES))
            _add_terms(where(first_lanes(columns - last, _LANES), terms, 1.0) * weight, last, grid, adding, taking)
        count = 0
    return n_moved


def move_points(points: Points, before: Array, after: Array, grid: Grid, sums: Array, touched: Array) -> int:
    """Move each point whose label changed from one cluster's sums to the other's. An empty `before` adds them all.

    Returns how many moved, not counting those of no weight.
    """
    return _move(points, before, after, grid, sums, touched, np.empty(256, np.uint32))


@kernel
def add_clusters(sums: Array, clusters: Array, part: Array) -> None:
    """Do sums[clusters] += part, with no temporary."""
    for number in range(len(clusters)):
        for limb in range(sums.shape[1]):
            for column in range(0, sums.shape[2], _LANES):
                at = (clusters[number], limb, column)
                store(sums, at, load(sums, at, _LANES) + load(part, (number, limb, column), _LANES))


@kernel
def take_clusters(sums: Array, clusters: Array, part: Array) -> None:
    """Do part += sums[clusters], and set those sums to zero."""
    for number in range(len(clusters)):
        for limb in range(sums.shape[1]):
            for column in range(0, sums.shape[2], _LANES):
                source, target = (clusters[number], limb, column), (number, limb, column)
                store(part, target, load(part, target, _LANES) + load(sums, source, _LANES))
                store(sums, source, splat(np.int64(0), _LANES))


@inlined
def two_sum(left: Lanes, right: Lanes) -> tuple[Lanes, Lanes]:
    """Return the rounded sum, and exactly what the rounding lost (Knuth)."""
    total = left + right
    taken = total - left
    return total, (left - (total - taken)) + (right - taken)


@inlined
def _halves(value: Lanes) -> tuple[Lanes, Lanes]:
    """Split a value into two parts of at most 26 bits each, so that products of such parts are exact (Dekker)."""
    spread = value * _SPLITTER
    high = spread - (spread - value)
    return high, value - high


@inlined
def _as_float(whole: Lanes) -> Lanes:
    """Convert integers of less than 2^51 in size. AVX2 has no instruction for it."""
    return float_from_bits(whole + float_bits(_ROUNDER)) - _ROUNDER


@inlined
def as_floats(sums: Array, cluster: int, column: int, grid: Grid) -> tuple[Lanes, Lanes]:
    """Return scaled sums as a leading part and a remainder, about 100 bits in all."""
    total = lost = splat(0.0, _LANES)
    unit = 1.0
    for limb in range(grid.limbs):
        whole = load(sums, (cluster, limb, column), _LANES)
        total, lost_high = two_sum(total, _as_float(whole >> 32) * 2.0**32 * unit)
        total, lost_low = two_sum(total, _as_float(whole & 0xFFFFFFFF) * unit)
        lost = lost + lost_high + lost_low
        unit /= grid.radix
    return two_sum(total, lost)


@inlined
def quotient(sums: Array, cluster: int, column: int, grid: Grid, weight: float) -> Lanes:
    """Divide scaled sums by a scaled weight. The remainder corrects it, so the mean of equal rows is that row."""
    total, lost = as_floats(sums, cluster, column, grid)
    mean = total / weight
    (high, low), (weight_high, weight_low) = _halves(mean), _halves(splat(weight, _LANES))
    product = mean * weight
    error = high * weight_high - product + high * weight_low + low * weight_high + low * weight_low
    return mean + (total - product - error + lost) / weight


@kernel
def divide_sums(sums: Array, clusters: Array, grid: Grid, means: Array, weights: Array, scratch: Array) -> None:
    """Set the weight of each of `clusters` and, unless it is zero, the mean. `scratch` has a sum's width."""
    columns = means.shape[1]
    for cluster in clusters:
        store(scratch, 0, as_floats(sums, cluster, columns - columns % _LANES, grid)[0])
        weight = scratch[columns % _LANES]
        weights[cluster] = weight / grid.scales[columns]
        if weight == 0:
            continue
        for column in range(0, columns, _LANES):
            mean = quotient(sums, cluster, column, grid, weight)
            store(scratch, column, mean * grid.scales[columns] / load(grid.scales, column, _LANES))
        for column in range(columns):
            means[cluster, column] = scratch[column]
