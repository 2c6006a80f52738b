"""The nearest centroids to a tile of rows, one row to a lane: by products, by differences, or by definition.

Differences give the E of margins.py. Products take half the arithmetic, but lose precision far from the centre. With
N = |x~|^2 + |c~|^2 and m = 3.25 error, they add x~ . c~ onto -(1 + m) N / 2, and S is -2 times the result. N is within
(1.07 d + 4) u of the truth, and no partial sum is larger than (1 + m) N, so S is within (3.21 d + 5) (1 + m) u N of
D~^2 + m N. Up to MAX_PRODUCT_COLUMNS that is less than m N, with 40 u N to spare for the roundings below. As
N <= 3 |x~|^2 + 2 D~^2, it follows that (1 - 4 m) S - 6 m |x~|^2 <= D~^2 <= S. Underflow is within the frame's floor.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined
from kmrt.kernels.definition import Points, squared_distance
from kmrt.kernels.machine import ROW_LANES
from kmrt.kernels.margins import FAR, ZERO, Frame, at_most, blur_of, products, threshold_of
from kmrt.kernels.slack import slack_between
from kmrt.kernels.vectors import (
    Lanes,
    bits,
    end_step,
    float_bits,
    float_from_bits,
    lane_sum,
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


class Tile(NamedTuple):
    columns: int
    label_mask: int  # as many low bits as a label needs
    starts: Array  # float32 (k,): each centroid's share of where a sum of products starts
    staged: Array  # float32 (d padded to 4, ROW_LANES)
    labels: Array  # int32 (ROW_LANES,)
    slack: Array  # float32 (ROW_LANES,)
    thresholds: Array  # float32 (ROW_LANES,)
    leasts: Array  # float64 (ROW_LANES,)


@inlined
def _start(squared_length: Lanes, frame: Frame) -> Lanes:
    return (squared_length + squared_length * (frame.error * _MARGIN)) * np.float32(-0.5)


@inlined
def find_starts(staged_centroids: Array, frame: Frame, tile: Tile) -> None:
    for centroid in range(len(staged_centroids)):
        squares = products(staged_centroids, centroid, staged_centroids[centroid])
        tile.starts[centroid] = _start(lane_sum(squares), frame)


@inlined
def _two_sums(tile: Tile, centroids: Array, first: int, second: int, by_products: bool, starts: Lanes) -> Lanes:
    """Two centroids at a time share the loads of the rows. `starts` is the rows' share, or zero for differences."""
    one = other = starts
    if by_products:
        one, other = starts + tile.starts[np.uint64(first)], starts + tile.starts[np.uint64(second)]
    for column in range(tile.columns):
        values = load(tile.staged, (column, 0), ROW_LANES)
        left, right = centroids[np.uint64(first), column], centroids[np.uint64(second), column]
        if by_products:
            one, other = multiply_add(values, left, one), multiply_add(values, right, other)
        else:
            one = multiply_add(values - left, values - left, one)
            other = multiply_add(values - right, values - right, other)
        end_step()
    return one, other


@inlined
def _enter(key: Lanes, best: Lanes, second: Lanes) -> Lanes:
    return minimum(best, key), minimum(second, maximum(best, key))


@inlined
def _two_least(tile: Tile, centroids: Array, by_products: bool, starts: Lanes) -> Lanes:
    """The bits of a sum's size sort as it does, and integers compare faster. The label replaces the lowest."""
    best = second = float_bits(splat(FAR, ROW_LANES))
    kept = 0x7FFFFFFF & ~tile.label_mask
    for centroid in range(0, len(centroids), 2):
        partner = min(centroid + 1, len(centroids) - 1)
        one, other = _two_sums(tile, centroids, centroid, partner, by_products, starts)
        best, second = _enter((float_bits(one) & kept) | centroid, best, second)
        if partner > centroid:
            best, second = _enter((float_bits(other) & kept) | partner, best, second)
    store(tile.labels, 0, best & tile.label_mask)
    return float_from_bits(best | tile.label_mask), float_from_bits(second & kept)


@inlined
def rank(tile: Tile, staged_centroids: Array, frame: Frame, by_products: bool) -> None:
    """Fill in labels and slack, and by differences the thresholds too. Only a label with slack above zero is sure."""
    squared_lengths = splat(ZERO, ROW_LANES)
    for column in range(tile.columns):
        values = load(tile.staged, (column, 0), ROW_LANES)
        squared_lengths = multiply_add(values, values, squared_lengths)
    if by_products:
        own, others = _two_least(tile, staged_centroids, True, _start(squared_lengths, frame))
        own, others = own + own, others + others
        others = maximum(others - (others * 4 + squared_lengths * 6) * (frame.error * _MARGIN), ZERO)
    else:
        own, others = _two_least(tile, staged_centroids, False, splat(ZERO, ROW_LANES))
    blur = blur_of(squared_lengths, frame)
    store(tile.slack, 0, slack_between(own, others, blur, frame))
    if not by_products:
        store(tile.thresholds, 0, threshold_of(at_most(sqrt(own), blur, frame), blur, frame))


@inlined
def decide(tile: Tile, close: int, points: Points, rows: Array, centroids: Array, staged_centroids: Array) -> None:
    """Label the `close` lanes by definition, among the centroids that differences do not rule out."""
    store(tile.leasts, 0, splat(np.inf, ROW_LANES))
    for first in range(0, len(centroids), 2):
        pair = first, min(first + 1, len(centroids) - 1)
        thresholds = load(tile.thresholds, 0, ROW_LANES)
        one, other = _two_sums(tile, staged_centroids, pair[0], pair[1], False, splat(ZERO, ROW_LANES))
        masks = close & ~bits(one > thresholds), close & ~bits(other > thresholds)
        for side in range(2 if masks[0] | masks[1] else 0):
            mask = masks[side]
            while mask:
                lane, mask = lowest_bit(mask), mask & (mask - 1)
                distance = squared_distance(points, rows[lane], centroids, pair[side])
                if distance < tile.leasts[lane]:
                    tile.labels[lane], tile.leasts[lane] = pair[side], distance
