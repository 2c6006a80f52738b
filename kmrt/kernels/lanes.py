"""Labelling with few columns or few centroids: a vector's lanes run across rows.

Each row keeps one number, its *slack*: a lower bound on how much farther every other centroid is than its own. Only
rows whose slack has been used up by the centroids' drift are ranked again: quickly at first, and with more care if
that leaves them no slack.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.lines import four_columns
from kmrt.kernels.lists import append_rows, rows_before
from kmrt.kernels.machine import ROW_LANES
from kmrt.kernels.margins import GROW, INFINITY, SHRINK, ZERO, Frame, staging_factor
from kmrt.kernels.ranking import MAX_PRODUCT_COLUMNS, Tile, decide, find_starts, rank
from kmrt.kernels.vectors import (
    bits,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    splat,
    store,
    to_float,
    to_float32,
)
from kmrt.rows import Array

CHUNK = 4096
_AHEAD = 512  # rows whose bounds are on their way from memory


class LaneScratch(NamedTuple):
    listed: Array  # uint32 (CHUNK + 128,): rows to score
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
            store(scratch.tile.staged, (column, top + lane), to_float32(moved))
        return
    for column in range(0, columns, 4):
        if not column & (line_columns - 1):
            for lane in range(16):
                prefetch(values, (upcoming[lane], column))
        raw = four_columns(values, rows, column)
        for step in range(4):
            moved = multiply_add(to_float(raw[step]), load(factors, 0, 16), frame.offset[np.uint64(column + step)])
            store(scratch.tile.staged, (column + step, top), to_float32(moved))


@inlined
def _sieve(
    points: Points,
    count: int,
    by_products: bool,
    centroids: Array,
    staged_centroids: Array,
    frame: Frame,
    labels: Array,
    slack: Array,
    scratch: LaneScratch,
) -> int:
    """Label the listed rows. Those that were too close to call stay listed, and their number is returned."""
    listed, tile, n_close = scratch.listed, scratch.tile, 0
    store(listed, count, splat(np.uint32(0), 16))  # any row will do to fill the last vector
    for first in range(0, count, ROW_LANES):
        lanes = min(ROW_LANES, count - first)
        close = rows_before(lanes, 0)
        if not by_products or 3 * n_close <= first + ROW_LANES:  # else products are not paying their way
            for top in range(0, lanes, 16):
                _stage(points, first + top, count, top, frame, scratch)
            rank(tile, staged_centroids, frame, by_products)
            close &= ~bits(load(tile.slack, 0, ROW_LANES) > ZERO)
            if close and not by_products:
                decide(tile, close, points, listed[first:], centroids, staged_centroids)
            for lane in range(lanes):
                row = listed[np.uint64(first + lane)]
                slack[row], labels[row] = tile.slack[lane], tile.labels[lane]
        while close:
            listed[np.uint64(n_close)] = listed[np.uint64(first + lowest_bit(close))]
            n_close, close = n_close + 1, close & (close - 1)
    return n_close


@kernel
def add_fastest_other(drift: Array) -> None:
    """Turn drifts into losses: a row loses most when its centroid moves away and the fastest other comes closer."""
    fastest = runner_up = ZERO
    for moved in drift:
        fastest, runner_up = max(fastest, moved), max(runner_up, min(fastest, moved))
    for centroid in range(len(drift)):
        drift[centroid] = (drift[centroid] + (runner_up if drift[centroid] == fastest else fastest)) * GROW


@kernel
def label_in_lanes(
    points: Points,
    centroids: Array,
    staged_centroids: Array,
    frame: Frame,
    loss: Array,
    labels: Array,
    slack: Array,
    scratch: LaneScratch,
) -> int:
    """`loss[j]` is the most that a row labelled j can have lost. `labels` and `slack` are padded to 64 rows.

    Returns how many rows were out of the filter's range.
    """
    n_rows, listed = len(points.values), scratch.listed
    count = n_wild = 0
    tries_products = scratch.tile.columns <= MAX_PRODUCT_COLUMNS
    if tries_products:
        find_starts(staged_centroids, frame, scratch.tile)
    for start in range(0, n_rows, 64):
        for row in range(start + _AHEAD, start + _AHEAD + 64, 16):
            prefetch(slack, row)
            prefetch(labels, row)
        for row in range(start, start + 64):
            slack[np.uint64(row)] -= loss[np.uint32(labels[np.uint64(row)])]
        left = load(slack, start, 64) * SHRINK
        store(slack, start, left)
        count = append_rows(listed, count, start, ~bits(left > ZERO) & rows_before(n_rows, start))
        if count < CHUNK and start + 64 < n_rows:
            continue

        for tier in range(0 if tries_products else 1, 2):  # a loop, so that the sieve is compiled once
            count = _sieve(points, count, tier == 0, centroids, staged_centroids, frame, labels, slack, scratch)
        for row in listed[:count]:
            n_wild += not slack[row] > -INFINITY
        count = 0
    return n_wild
