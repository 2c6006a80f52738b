"""This finds the two nearest centroids to a tile of rows, one row to a lane: by products, differences or definition.

Differences give the E of error_bounds.py. Products take half the arithmetic, but lose precision far from the centre.
With N = |x~|^2 + |c~|^2 and m = 3.25 relative, they take x~ . c~ from (1 + m) N / 2, and S is twice the result. N is
within (1.07 d + 4) u of the truth, and no partial sum is larger than (1 + m) N, so S is within
(3.21 d + 5) (1 + m) u N of D~^2 + m N. Up to MAX_PRODUCT_COLUMNS that is less than m N, with 40 u N to spare for the
roundings below. As N <= 3 |x~|^2 + 2 D~^2, it follows that (1 - 4 m) S - 6 m |x~|^2 <= D~^2 <= S. Underflow is within
the floor.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ZERO, Rounding, abs_error_of, pruning_threshold, upper_bound
from kmrt.kernels.assign.hamerly.bounds import margin_between
from kmrt.kernels.definition import Points, squared_distance
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import ROW_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Lanes,
    bits,
    end_step,
    float_bits,
    float_from_bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
)
from kmrt.rows import Array

MAX_PRODUCT_COLUMNS = 256  # distances in more columns are too alike for the error bound
_ERROR_FACTOR = np.float32(3.25)
_PADDING = np.float32(2.0**54)  # the partner of an odd centroid: beyond all others, and within FAR


class Tile(NamedTuple):
    """A tile holds ROW_LANES rows, column by column, and what is found for them."""

    columns: int
    place_mask: int  # as many low bits as can number the rows of the grid, or its columns
    grid_minima: Array  # int32 (an even number * ROW_LANES,): the least sum in each of the grid's columns
    scaled: Array  # float32 (d padded to 4 * ROW_LANES,)
    labels: Array  # int32 (ROW_LANES,)
    margins: Array  # float32 (ROW_LANES,)
    thresholds: Array  # float32 (ROW_LANES,)
    minima: Array  # float64 (ROW_LANES,)


def new_tile(k: int, columns: int) -> Tile:
    assert columns <= MAX_PRODUCT_COLUMNS
    grid_width = round_up(math.isqrt(k - 1) + 1, 2)  # no less than its height
    return Tile(
        columns=columns,
        place_mask=(1 << (grid_width - 1).bit_length()) - 1,
        grid_minima=aligned_zeros((grid_width * ROW_LANES,), np.int32),
        scaled=aligned_zeros((round_up(columns, 4) * ROW_LANES,), np.float32),
        labels=np.empty(ROW_LANES, np.int32),
        margins=np.empty(ROW_LANES, np.float32),
        thresholds=np.empty(ROW_LANES, np.float32),
        minima=np.empty(ROW_LANES),
    )


@inlined
def _first_term(squared_length: Lanes, rounding: Rounding) -> Lanes:
    return (squared_length + squared_length * (rounding.relative * _ERROR_FACTOR)) * np.float32(0.5)


@kernel
def _fill_pairs(scaled: Array, rounding: Rounding, pairs: Array) -> None:
    for centroid in range(2 * len(pairs)):
        pair, side, squared_length = centroid >> 1, centroid & 1, ZERO
        for column in range(pairs.shape[1] // 2 - 1):
            value = scaled[centroid, column] if centroid < len(scaled) else _PADDING
            pairs[pair, 2 * column + 2 + side], squared_length = value, squared_length + value * value
        pairs[pair, side] = _first_term(squared_length, rounding)


def pair_centroids(scaled: Array, columns: int, rounding: Rounding) -> Array:
    """Interleave the centroids two to a row, (k / 2, 2 d + 2): their shares of the first term, then the coordinates."""
    pairs = np.empty((-(-len(scaled) // 2), 2 * columns + 2), np.float32)
    _fill_pairs(scaled, rounding, pairs)
    return pairs


@inlined
def _two_sums(tile: Tile, pair: Array, by_products: bool, starts: Lanes) -> Lanes:
    """Sum for two centroids, which share the loads of the rows. `starts` is the rows' term, or zero for differences.

    Returns the sums' bits, which compare faster. One that underflow has left below zero still comes before the rest.
    """
    one = other = starts
    if by_products:
        one, other = starts + pair[0], starts + pair[1]
    for column in range(tile.columns):
        values = load(tile.scaled, column * ROW_LANES, ROW_LANES)
        left, right = pair[np.uint64(2 * column + 2)], pair[np.uint64(2 * column + 3)]
        if by_products:
            one, other = multiply_add(-values, left, one), multiply_add(-values, right, other)
        else:
            one = multiply_add(values - left, values - left, one)
            other = multiply_add(values - right, values - right, other)
        end_step()
    return float_bits(one), float_bits(other)


@inlined
def _insert_key(sums: Lanes, place: int, tile: Tile, best_two: Lanes) -> Lanes:
    """Return the two least keys so far. A key is a sum whose lowest bits have given way to its place."""
    key = (sums & ~tile.place_mask) | place
    return minimum(best_two[0], key), minimum(best_two[1], maximum(best_two[0], key))


@inlined
def two_least(tile: Tile, pairs: Array, two_sums: Any, arguments: Any) -> Lanes:
    """Set the labels, and return bounds: above the least of the integers that `two_sums` gives, and below the next.

    The centroids stand in a grid, so that each costs just two minima: that of its grid row, and that of its grid
    column. The least sum is where the least of each cross, and the next is in another row or another column.
    """
    grid_minima, width = tile.grid_minima, len(tile.grid_minima) // (2 * ROW_LANES)
    far = float_bits(splat(FAR, ROW_LANES))
    for across in range(2 * width):
        store(grid_minima, across * ROW_LANES, far)
    by_row = by_column = far, far
    for down, first in enumerate(range(0, len(pairs), width)):
        least = far
        for number in range(min(width, len(pairs) - first)):
            one, other = two_sums(tile, pairs[np.uint64(first + number)], *arguments)
            at = 2 * number * ROW_LANES
            least = minimum(least, minimum(one, other))
            store(grid_minima, at, minimum(load(grid_minima, at, ROW_LANES), one))
            store(grid_minima, at + ROW_LANES, minimum(load(grid_minima, at + ROW_LANES, ROW_LANES), other))
        by_row = _insert_key(least, down, tile, by_row)
    for across in range(2 * width):
        by_column = _insert_key(load(grid_minima, across * ROW_LANES, ROW_LANES), across, tile, by_column)
    store(tile.labels, 0, (by_row[0] & tile.place_mask) * (2 * width) + (by_column[0] & tile.place_mask))
    return by_row[0] | tile.place_mask, minimum(by_row[1], by_column[1]) & ~tile.place_mask


@inlined
def _two_least_floats(tile: Tile, pairs: Array, by_products: bool, starts: Lanes) -> Lanes:
    own, others = two_least(tile, pairs, _two_sums, (by_products, starts))
    return float_from_bits(maximum(own, 0)), float_from_bits(maximum(others, 0))


@inlined
def squared_lengths_of(tile: Tile) -> Lanes:
    squares = splat(ZERO, ROW_LANES)
    for column in range(tile.columns):
        values = load(tile.scaled, column * ROW_LANES, ROW_LANES)
        squares = multiply_add(values, values, squares)
    return squares


@inlined
def rank(tile: Tile, pairs: Array, rounding: Rounding, by_products: bool) -> None:
    """Fill in labels and margins, and by differences the thresholds too. Only a label with a margin is sure."""
    squared_lengths = squared_lengths_of(tile)
    if by_products:
        own, others = _two_least_floats(tile, pairs, True, _first_term(squared_lengths, rounding))
        own, others = own + own, others + others
        others = maximum(others - (others * 4 + squared_lengths * 6) * (rounding.relative * _ERROR_FACTOR), ZERO)
    else:
        own, others = _two_least_floats(tile, pairs, False, splat(ZERO, ROW_LANES))
    abs_error = abs_error_of(squared_lengths, rounding)
    store(tile.margins, 0, margin_between(own, others, abs_error, rounding))
    if not by_products:
        store(tile.thresholds, 0, pruning_threshold(upper_bound(sqrt(own), abs_error, rounding), abs_error, rounding))


@inlined
def decide(tile: Tile, close: int, points: Points, rows: Array, centroids: Array, pairs: Array) -> None:
    """Label the `close` lanes by definition, among the centroids that differences do not rule out."""
    store(tile.minima, 0, splat(np.inf, ROW_LANES))
    # A row with NaN finds no centroid below, and the grid may have given it a place where there is none.
    store(tile.labels, 0, minimum(load(tile.labels, 0, ROW_LANES), len(centroids) - 1))
    for number in range(len(pairs)):
        thresholds = load(tile.thresholds, 0, ROW_LANES)
        one, other = _two_sums(tile, pairs[number], False, splat(ZERO, ROW_LANES))
        masks = close & ~bits(float_from_bits(one) > thresholds), close & ~bits(float_from_bits(other) > thresholds)
        for centroid in range(2 * number, min(2 * number + 2, len(centroids)) if masks[0] | masks[1] else 0):
            mask = masks[centroid & 1]
            while mask:
                lane, mask = lowest_bit(mask), mask & (mask - 1)
                distance = squared_distance(points, rows[lane], centroids, centroid)
                if distance < tile.minima[lane]:
                    tile.labels[lane], tile.minima[lane] = centroid, distance
