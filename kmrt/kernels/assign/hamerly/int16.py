"""This pass goes ahead of the narrow kernel where it must meet many centroids. int16 takes two columns at a time.

Scaled points within a ball around the centre are rounded to whole steps, which moves each by at most 0.51 sqrt(d)
steps, and the distances between them are then exact. A centroid outside the ball is first drawn in to its surface. That
only brings it nearer to rows inside, so lower bounds hold. A row outside, or one that such a centroid wins, is left to
float32, as is any close call. Half a squared distance is at most 2 (INT16_LEVELS + 8)^2, which fits int32.
"""

import math
from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO, Rounding, abs_error_of
from kmrt.kernels.assign.frame import Frame
from kmrt.kernels.assign.hamerly.bounds import MarginBounds, MarginDrift, list_undecided, margin_between
from kmrt.kernels.assign.hamerly.narrow import NarrowScratch, load_tile
from kmrt.kernels.assign.hamerly.top2 import Tile, squared_lengths_of, two_least
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.cpu import ROW_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.products import INT16_LEVELS, ROUNDER, add_int16_products
from kmrt.kernels.simd.vectors import (
    Lanes,
    end_step,
    float_bits,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    to_float32,
    where,
)
from kmrt.rows import Array

_PADDING = 0x7000_0000  # the partner of an odd centroid: a sum is at most 1.5 INT16_LEVELS^2


class Int16Centroids(NamedTuple):
    """These are the centroids in whole steps."""

    pairs: Array  # int32, two centroids interleaved in a row: half the squared length, then the negated coordinates
    inside: Array  # bool (k,)
    step: np.float32  # the ball's radius is INT16_LEVELS steps
    abs_error: np.float32  # what rounding both points can do to a distance


def quantize_centroids(scaled: Array, columns: int) -> Int16Centroids:
    k, points = len(scaled), scaled[:, : round_up(columns, 2)].astype(np.float64)
    lengths = np.sqrt(np.square(points).sum(axis=1))
    step = np.float32(max(1.1 * min(lengths.max(), 4 * np.median(lengths)), 1.0) / INT16_LEVELS)
    radius = float(step) * INT16_LEVELS
    whole = np.rint(points * (INT16_LEVELS / np.maximum(lengths, radius))[:, None]).astype(np.int16)
    table = np.zeros((round_up(k, 2), 1 + whole.shape[1] // 2), np.int32)
    table[:k, 0], table[k:, 0] = np.square(whole, dtype=np.int64).sum(axis=1) // 2, _PADDING
    table[:k, 1:] = (-whole).view(np.int32)
    pairs = table.reshape(len(table) // 2, 2, -1).transpose(0, 2, 1).reshape(len(table) // 2, -1)
    abs_error = np.float32(1.05 * math.sqrt(columns)) * step
    return Int16Centroids(np.ascontiguousarray(pairs), lengths < radius, step, abs_error)


@inlined
def _quantize_rows(tile: Tile, step: np.float32) -> Lanes:
    """Quantise the tile in place, two columns to a word. Return half of each row's squared length, in steps."""
    if tile.columns & 1:
        store(tile.scaled, tile.columns * ROW_LANES, splat(ZERO, ROW_LANES))
    per_step, squares = np.float32(1) / step, splat(np.int32(0), ROW_LANES)
    for word in range((tile.columns + 1) >> 1):
        low = multiply_add(load(tile.scaled, 2 * word * ROW_LANES, ROW_LANES), per_step, ROUNDER)
        high = multiply_add(load(tile.scaled, (2 * word + 1) * ROW_LANES, ROW_LANES), per_step, ROUNDER)
        packed = (float_bits(low) & 0xFFFF) | float_bits(high) * 0x10000
        store(tile.scaled, word * ROW_LANES, packed)
        squares = add_int16_products(packed, packed, squares)
    return squares >> 1


@inlined
def _two_sums(tile: Tile, pair: Array) -> Lanes:
    """Return half the squared distances to two centroids, less the row's own term."""
    one, other = splat(pair[0], ROW_LANES), splat(pair[1], ROW_LANES)
    for word in range((tile.columns + 1) >> 1):
        packed = float_bits(load(tile.scaled, word * ROW_LANES, ROW_LANES))
        one = add_int16_products(packed, splat(pair[np.uint64(2 * word + 2)], ROW_LANES), one)
        other = add_int16_products(packed, splat(pair[np.uint64(2 * word + 3)], ROW_LANES), other)
        end_step()
    return one, other


@inlined
def _rank(tile: Tile, centroids: Int16Centroids, rounding: Rounding) -> None:
    squared_lengths, radius = squared_lengths_of(tile), centroids.step * np.float32(0.999 * INT16_LEVELS)
    abs_error = abs_error_of(squared_lengths, rounding) + centroids.abs_error
    abs_error = where(squared_lengths < radius * radius, abs_error, INFINITY)
    row_terms, twice_square = _quantize_rows(tile, centroids.step), np.float32(2) * centroids.step * centroids.step
    own, others = two_least(tile, centroids.pairs, _two_sums, ())
    # Both halves were rounded down.
    own, others = to_float32(own + row_terms + 1), to_float32(maximum(others + row_terms, 0))
    store(tile.margins, 0, margin_between(own * twice_square, others * twice_square, abs_error, rounding))


@kernel
def label_narrow_int16(
    points: Points,
    centroids: Int16Centroids,
    frame: Frame,
    bounds: MarginBounds,
    drift: MarginDrift,
    scratch: NarrowScratch,
) -> int:
    """Give a label and a margin to the rows that are clear, and stop if those are under two in three.

    Returns the row up to which the drift has been applied.
    """
    tile, start, credit = scratch.tile, 0, 4 * ROW_LANES
    while start < len(points.values) and credit > 0:
        start, count = list_undecided(bounds, drift, start, len(points.values), scratch.listed)
        for first in range(0, count, ROW_LANES):
            load_tile(points, first, count, frame, scratch)
            _rank(tile, centroids, frame.rounding)
            for lane in range(min(ROW_LANES, count - first)):
                row, label = scratch.listed[np.uint64(first + lane)], np.uint32(tile.labels[lane])
                if tile.margins[lane] > ZERO and centroids.inside[label]:
                    bounds.margins[row], bounds.labels[row], credit = tile.margins[lane], label, credit + 1
                else:
                    credit -= 2
            if credit <= 0:
                break
    return start
