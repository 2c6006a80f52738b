"""This is Hamerly's method for few columns, with one row in each SIMD lane.

A row that has no margin left is ranked by dot products, and then by differences if that gives it none.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO
from kmrt.kernels.assign.frame import Frame, scale_factor
from kmrt.kernels.assign.hamerly.bounds import MarginBounds, MarginDrift, list_undecided, new_list, pad_list
from kmrt.kernels.assign.hamerly.top2 import Tile, decide, new_tile, rank
from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.simd.compress import rows_before
from kmrt.kernels.simd.cpu import ROW_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import four_columns
from kmrt.kernels.simd.vectors import bits, load, lowest_bit, multiply_add, prefetch, store, to_float, to_float32
from kmrt.rows import Array


class NarrowScratch(NamedTuple):
    listed: Array  # from `new_list`
    factors: Array  # (16,), of the type of the frame's offset: each row's `scale_factor`
    tile: Tile


def new_narrow_scratch(k: int, columns: int, frame: Frame) -> NarrowScratch:
    return NarrowScratch(new_list(), np.empty(16, frame.offset.dtype), new_tile(k, columns))


@inlined
def _load_rows(points: Points, first: int, last: int, top: int, frame: Frame, scratch: NarrowScratch) -> None:
    """Scale 16 listed rows into the tile's lanes from `top`. Those after them, up to `last`, are prefetched."""
    values, listed, factors = points.values, scratch.listed, scratch.factors
    columns, cache_line_columns = values.shape[1], 64 // values.itemsize
    rows, upcoming = listed[first:], listed[min(first + 16 + min(rows_ahead(points), 48), last) :]
    for lane in range(16):
        factors[lane] = scale_factor(points, rows[lane], frame)
    if (len(values) - listed[min(first + 15, last - 1)]) * columns < (columns + 3) & ~3:
        for cell in range(16 * columns):  # too near the end to read in fours; in one loop, which LLVM leaves small
            lane, column = cell & 15, cell >> 4
            moved = multiply_add(to_float(values[rows[lane], column]), factors[lane], frame.offset[column])
            store(scratch.tile.scaled, column * ROW_LANES + top + lane, to_float32(moved))
        return
    for column in range(0, columns, 4):
        if not column & (cache_line_columns - 1):
            for lane in range(16):
                prefetch(values, (upcoming[lane], column))
        raw = four_columns(values, rows, column)
        for step in range(4):
            moved = multiply_add(to_float(raw[step]), load(factors, 0, 16), frame.offset[np.uint64(column + step)])
            store(scratch.tile.scaled, (column + step) * ROW_LANES + top, to_float32(moved))


@inlined
def load_tile(points: Points, first: int, count: int, frame: Frame, scratch: NarrowScratch) -> None:
    """Scale the listed rows from `first`, of `count` in all, into the tile."""
    for top in range(0, min(ROW_LANES, count - first), 16):
        _load_rows(points, first + top, count, top, frame, scratch)


@inlined
def _label_listed(
    points: Points,
    count: int,
    by_products: bool,
    centroids: Array,
    pairs: Array,
    frame: Frame,
    bounds: MarginBounds,
    scratch: NarrowScratch,
) -> int:
    """Label the listed rows. Those that were too close to call stay listed, and their number is returned."""
    listed, tile, n_close = scratch.listed, scratch.tile, 0
    for first in range(0, count, ROW_LANES):
        lanes = min(ROW_LANES, count - first)
        close = rows_before(lanes, 0)
        if not by_products or 3 * n_close <= first + ROW_LANES:  # else products leave too many rows close
            load_tile(points, first, count, frame, scratch)
            rank(tile, pairs, frame.rounding, by_products)
            close &= ~bits(load(tile.margins, 0, ROW_LANES) > ZERO)
            if close and not by_products:
                decide(tile, close, points, listed[first:], centroids, pairs)
            for lane in range(lanes):
                row = listed[np.uint64(first + lane)]
                bounds.margins[row], bounds.labels[row] = tile.margins[lane], tile.labels[lane]
        while close:
            listed[np.uint64(n_close)] = listed[np.uint64(first + lowest_bit(close))]
            n_close, close = n_close + 1, close & (close - 1)
    return pad_list(listed, n_close)


@kernel
def label_narrow(
    points: Points,
    centroids: Array,
    pairs: Array,
    frame: Frame,
    bounds: MarginBounds,
    drift: MarginDrift,
    scratch: NarrowScratch,
) -> int:
    """Bring the bounds up to date, and return how many rows were out of the filter's range."""
    start = n_out_of_range = 0
    while start < len(points.values):
        start, count = list_undecided(bounds, drift, start, len(points.values), scratch.listed)
        for attempt in range(2):  # a loop, so that the ranking is compiled once
            count = _label_listed(points, count, attempt == 0, centroids, pairs, frame, bounds, scratch)
        for row in scratch.listed[:count]:
            n_out_of_range += not bounds.margins[row] > -INFINITY
    return n_out_of_range
