"""Labelling with few columns: a vector's lanes run across rows.

A row whose slack is spent is ranked quickly at first, and with more care if that leaves it none.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO, Frame, staging_factor
from kmrt.kernels.assign.hamerly.bounds import Slack, list_spent
from kmrt.kernels.assign.hamerly.top2 import Tile, decide, rank
from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.simd.compress import rows_before
from kmrt.kernels.simd.cpu import ROW_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import four_columns
from kmrt.kernels.simd.vectors import bits, load, lowest_bit, multiply_add, prefetch, splat, store, to_float, to_float32
from kmrt.rows import Array


class LaneScratch(NamedTuple):
    listed: Array  # from `new_list`
    factors: Array  # (16,), of the type of the frame's offset: each row's `staging_factor`
    tile: Tile


@inlined
def _stage(points: Points, first: int, last: int, top: int, frame: Frame, scratch: LaneScratch) -> None:
    """Put 16 listed rows in the lanes from `top`. Those after them, up to `last`, are prefetched."""
    values, listed, factors = points.values, scratch.listed, scratch.factors
    columns, line_columns = values.shape[1], 64 // values.itemsize
    rows, upcoming = listed[first:], listed[min(first + 16 + min(rows_ahead(points), 48), last) :]
    for lane in range(16):
        factors[lane] = staging_factor(points, rows[lane], frame)
    if (len(values) - listed[min(first + 15, last - 1)]) * columns < (columns + 3) & ~3:
        for cell in range(16 * columns):  # too near the end to read in fours; in one loop, which LLVM leaves small
            lane, column = cell & 15, cell >> 4
            moved = multiply_add(to_float(values[rows[lane], column]), factors[lane], frame.offset[column])
            store(scratch.tile.staged, column * ROW_LANES + top + lane, to_float32(moved))
        return
    for column in range(0, columns, 4):
        if not column & (line_columns - 1):
            for lane in range(16):
                prefetch(values, (upcoming[lane], column))
        raw = four_columns(values, rows, column)
        for step in range(4):
            moved = multiply_add(to_float(raw[step]), load(factors, 0, 16), frame.offset[np.uint64(column + step)])
            store(scratch.tile.staged, (column + step) * ROW_LANES + top, to_float32(moved))


@inlined
def stage_tile(points: Points, first: int, count: int, frame: Frame, scratch: LaneScratch) -> None:
    """The listed rows from `first`, of `count` in all."""
    store(scratch.listed, count, splat(np.uint32(0), 16))  # any row will do to fill the last vector
    for top in range(0, min(ROW_LANES, count - first), 16):
        _stage(points, first + top, count, top, frame, scratch)


@inlined
def _sieve(
    points: Points,
    count: int,
    by_products: bool,
    centroids: Array,
    pairs: Array,
    frame: Frame,
    slack: Slack,
    scratch: LaneScratch,
) -> int:
    """Label the listed rows. Those that were too close to call stay listed, and their number is returned."""
    listed, tile, n_close = scratch.listed, scratch.tile, 0
    for first in range(0, count, ROW_LANES):
        lanes = min(ROW_LANES, count - first)
        close = rows_before(lanes, 0)
        if not by_products or 3 * n_close <= first + ROW_LANES:  # else products are not paying their way
            stage_tile(points, first, count, frame, scratch)
            rank(tile, pairs, frame, by_products)
            close &= ~bits(load(tile.slack, 0, ROW_LANES) > ZERO)
            if close and not by_products:
                decide(tile, close, points, listed[first:], centroids, pairs)
            for lane in range(lanes):
                row = listed[np.uint64(first + lane)]
                slack.left[row], slack.labels[row] = tile.slack[lane], tile.labels[lane]
        while close:
            listed[np.uint64(n_close)] = listed[np.uint64(first + lowest_bit(close))]
            n_close, close = n_close + 1, close & (close - 1)
    return n_close


@kernel
def label_in_lanes(
    points: Points, centroids: Array, pairs: Array, frame: Frame, slack: Slack, scratch: LaneScratch
) -> int:
    """Returns how many rows were out of the filter's range."""
    start = n_wild = 0
    while start < len(points.values):
        start, count = list_spent(slack, start, len(points.values), scratch.listed)
        for tier in range(2):  # a loop, so that the sieve is compiled once
            count = _sieve(points, count, tier == 0, centroids, pairs, frame, slack, scratch)
        for row in scratch.listed[:count]:
            n_wild += not slack.left[row] > -INFINITY
    return n_wild
