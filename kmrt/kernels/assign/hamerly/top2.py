"""The nearest centroids to a tile of rows, one row to a lane: by products, by differences, or by definition.

Differences give the E of margins.py. Products take half the arithmetic, but lose precision far from the centre. With
N = |x~|^2 + |c~|^2 and m = 3.25 error, they take x~ . c~ from (1 + m) N / 2, and S is twice the result. N is within
(1.07 d + 4) u of the truth, and no partial sum is larger than (1 + m) N, so S is within (3.21 d + 5) (1 + m) u N of
D~^2 + m N. Up to MAX_PRODUCT_COLUMNS that is less than m N, with 40 u N to spare for the roundings below. As
N <= 3 |x~|^2 + 2 D~^2, it follows that (1 - 4 m) S - 6 m |x~|^2 <= D~^2 <= S. Underflow is within the frame's floor.
"""

from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import FAR, ZERO, Frame, at_most, blur_of, threshold_of
from kmrt.kernels.assign.hamerly.bounds import slack_between
from kmrt.kernels.definition import Points, squared_distance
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

MAX_PRODUCT_COLUMNS = 256  # distances in more columns are too alike for the margin
_MARGIN = np.float32(3.25)
_NOWHERE = np.float32(2.0**54)  # the partner of an odd centroid: beyond all others, and within FAR


class Tile(NamedTuple):
    columns: int
    place_mask: int  # as many low bits as number the lines of the grid, or its files
    files: Array  # int32 (an even number * ROW_LANES,): the least sum in each
    staged: Array  # float32 (d padded to 4 * ROW_LANES,)
    labels: Array  # int32 (ROW_LANES,)
    slack: Array  # float32 (ROW_LANES,)
    thresholds: Array  # float32 (ROW_LANES,)
    leasts: Array  # float64 (ROW_LANES,)


@inlined
def _start(squared_length: Lanes, frame: Frame) -> Lanes:
    return (squared_length + squared_length * (frame.error * _MARGIN)) * np.float32(0.5)


@kernel
def pair_centroids(staged: Array, frame: Frame, pairs: Array) -> None:
    """Each line interleaves two centroids: their shares of where a sum of products starts, then their coordinates."""
    for centroid in range(2 * len(pairs)):
        pair, side, squared_length = centroid >> 1, centroid & 1, ZERO
        for column in range(pairs.shape[1] // 2 - 1):
            value = staged[centroid, column] if centroid < len(staged) else _NOWHERE
            pairs[pair, 2 * column + 2 + side], squared_length = value, squared_length + value * value
        pairs[pair, side] = _start(squared_length, frame)


@inlined
def _two_sums(tile: Tile, pair: Array, by_products: bool, starts: Lanes) -> Lanes:
    """Two centroids at a time share the loads of the rows. `starts` is the rows' share, or zero for differences.

    Returns the sums' bits, which compare faster. One that underflow has left below zero still comes before the rest.
    """
    one = other = starts
    if by_products:
        one, other = starts + pair[0], starts + pair[1]
    for column in range(tile.columns):
        values = load(tile.staged, column * ROW_LANES, ROW_LANES)
        left, right = pair[np.uint64(2 * column + 2)], pair[np.uint64(2 * column + 3)]
        if by_products:
            one, other = multiply_add(-values, left, one), multiply_add(-values, right, other)
        else:
            one = multiply_add(values - left, values - left, one)
            other = multiply_add(values - right, values - right, other)
        end_step()
    return float_bits(one), float_bits(other)


@inlined
def _enter(sums: Lanes, place: int, tile: Tile, leaders: Lanes) -> Lanes:
    """The two least keys so far. A key is a sum whose lowest bits have given way to its place."""
    key = (sums & ~tile.place_mask) | place
    return minimum(leaders[0], key), minimum(leaders[1], maximum(leaders[0], key))


@inlined
def two_least(tile: Tile, pairs: Array, two_sums: Any, arguments: Any) -> Lanes:
    """Sets the labels, and returns bounds: above the least of the integers that `two_sums` gives, and below the next.

    The centroids stand in a grid, so that each costs just two minima: that of its line, and that of its file. The least
    sum is where the least line and file cross, and the next is in another line or another file.
    """
    files, width = tile.files, len(tile.files) // (2 * ROW_LANES)
    far = float_bits(splat(FAR, ROW_LANES))
    for file in range(2 * width):
        store(files, file * ROW_LANES, far)
    by_line = by_file = far, far
    for line, first in enumerate(range(0, len(pairs), width)):
        least = far
        for number in range(min(width, len(pairs) - first)):
            one, other = two_sums(tile, pairs[np.uint64(first + number)], *arguments)
            at = 2 * number * ROW_LANES
            least = minimum(least, minimum(one, other))
            store(files, at, minimum(load(files, at, ROW_LANES), one))
            store(files, at + ROW_LANES, minimum(load(files, at + ROW_LANES, ROW_LANES), other))
        by_line = _enter(least, line, tile, by_line)
    for file in range(2 * width):
        by_file = _enter(load(files, file * ROW_LANES, ROW_LANES), file, tile, by_file)
    store(tile.labels, 0, (by_line[0] & tile.place_mask) * (2 * width) + (by_file[0] & tile.place_mask))
    return by_line[0] | tile.place_mask, minimum(by_line[1], by_file[1]) & ~tile.place_mask


@inlined
def _two_least_floats(tile: Tile, pairs: Array, by_products: bool, starts: Lanes) -> Lanes:
    own, others = two_least(tile, pairs, _two_sums, (by_products, starts))
    return float_from_bits(maximum(own, 0)), float_from_bits(maximum(others, 0))


@inlined
def squared_lengths_of(tile: Tile) -> Lanes:
    squares = splat(ZERO, ROW_LANES)
    for column in range(tile.columns):
        values = load(tile.staged, column * ROW_LANES, ROW_LANES)
        squares = multiply_add(values, values, squares)
    return squares


@inlined
def rank(tile: Tile, pairs: Array, frame: Frame, by_products: bool) -> None:
    """Fill in labels and slack, and by differences the thresholds too. Only a label with slack above zero is sure."""
    squared_lengths = squared_lengths_of(tile)
    if by_products:
        own, others = _two_least_floats(tile, pairs, True, _start(squared_lengths, frame))
        own, others = own + own, others + others
        others = maximum(others - (others * 4 + squared_lengths * 6) * (frame.error * _MARGIN), ZERO)
    else:
        own, others = _two_least_floats(tile, pairs, False, splat(ZERO, ROW_LANES))
    blur = blur_of(squared_lengths, frame)
    store(tile.slack, 0, slack_between(own, others, blur, frame))
    if not by_products:
        store(tile.thresholds, 0, threshold_of(at_most(sqrt(own), blur, frame), blur, frame))


@inlined
def decide(tile: Tile, close: int, points: Points, rows: Array, centroids: Array, pairs: Array) -> None:
    """Label the `close` lanes by definition, among the centroids that differences do not rule out."""
    store(tile.leasts, 0, splat(np.inf, ROW_LANES))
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
                if distance < tile.leasts[lane]:
                    tile.labels[lane], tile.leasts[lane] = centroid, distance
