"""Labelling with few columns and centroids: a vector's lanes run across rows.

Each row keeps one number, its *slack*: a lower bound on how much farther every other centroid is than its own. Only
rows whose slack has been used up by the centroids' drift are scored again.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.definition import Points, nearest_by_eights, rows_ahead
from kmrt.kernels.lines import transpose
from kmrt.kernels.machine import ROW_LANES
from kmrt.kernels.margins import FAR, GROW, INFINITY, SHRINK, ZERO, Frame, at_least, at_most, blur_of, staging_factor
from kmrt.kernels.vectors import (
    Lanes,
    bits,
    first_lanes,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    sqrt,
    store,
    to_float,
    to_float32,
    where,
)
from kmrt.rows import Array

CHUNK = 4096
_AHEAD = 512  # rows whose bounds are on their way from memory


class LaneScratch(NamedTuple):
    listed: Array  # uint32 (CHUNK + 128,): rows to score
    lines: Array  # float32 (16, 8): eight columns of each row
    staged: Array  # float32 (d padded to 8, ROW_LANES)
    labels: Array  # int32 (ROW_LANES,)
    slack: Array  # float32 (ROW_LANES,)
    squares: Array  # float64 (8, 8)


@inlined
def _rank(squares: Lanes, centroid: int, best: Lanes, second: Lanes, labels: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    return minimum(best, squares), minimum(second, maximum(best, squares)), where(squares < best, centroid, labels)


@inlined
def _score(points: Points, first: int, last: int, staged_centroids: Array, frame: Frame, scratch: LaneScratch) -> None:
    """Find the labels and slack of ROW_LANES listed rows. Those after them, up to `last`, are prefetched."""
    columns, staged, ahead = points.values.shape[1], scratch.staged, 16 + min(rows_ahead(points), 48)
    for top in range(0, ROW_LANES, 16):
        rows, upcoming = scratch.listed[first + top :], scratch.listed[min(first + top + ahead, last) :]
        squared_lengths = splat(ZERO, 16)
        for column in range(0, columns, 8):
            for lane in range(16):
                prefetch(points.values, (upcoming[lane], column))
                raw = to_float(load_first(points.values, (rows[lane], column), columns - column, 8))
                moved = multiply_add(raw, staging_factor(points, rows[lane], frame), load(frame.offset, column, 8))
                store(scratch.lines, (lane, 0), to_float32(moved))
            squared_lengths = squared_lengths + transpose(scratch.lines, staged, column, top)
        store(scratch.slack, top, squared_lengths)

    best = second = splat(FAR, ROW_LANES)
    labels = splat(np.int32(0), ROW_LANES)
    for centroid in range(0, len(staged_centroids), 2):  # two at a time share the loads of the rows
        partner = min(centroid + 1, len(staged_centroids) - 1)
        one = other = splat(ZERO, ROW_LANES)
        for column in range(columns):
            values = load(staged, (column, 0), ROW_LANES)
            difference = values - staged_centroids[np.uint64(centroid), column]
            one = multiply_add(difference, difference, one)
            difference = values - staged_centroids[np.uint64(partner), column]
            other = multiply_add(difference, difference, other)
        best, second, labels = _rank(one, centroid, best, second, labels)
        if partner > centroid:
            best, second, labels = _rank(other, partner, best, second, labels)

    blur = blur_of(load(scratch.slack, 0, ROW_LANES), frame)
    store(scratch.labels, 0, labels)
    store(scratch.slack, 0, (at_least(sqrt(second), blur, frame) - at_most(sqrt(best), blur, frame)) * SHRINK)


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
    for start in range(0, n_rows, 64):
        for row in range(start + _AHEAD, start + _AHEAD + 64, 16):
            prefetch(slack, row)
            prefetch(labels, row)
        for row in range(start, start + 64):
            slack[np.uint64(row)] -= loss[np.uint32(labels[np.uint64(row)])]
        left = load(slack, start, 64) * SHRINK
        store(slack, start, left)
        spent = ~bits(left > ZERO)
        if n_rows - start < 64:
            spent &= (1 << (n_rows - start)) - 1
        while spent:
            listed[np.uint64(count)] = start + lowest_bit(spent)
            count += 1
            spent &= spent - 1
        if count < CHUNK and start + 64 < n_rows:
            continue

        for lane in range(ROW_LANES):
            listed[count + lane] = 0  # any row will do to fill the last vector
        for first in range(0, count, ROW_LANES):
            _score(points, first, count, staged_centroids, frame, scratch)
            lanes = min(ROW_LANES, count - first)
            for lane in range(lanes):
                row = listed[np.uint64(first + lane)]
                slack[row], labels[row] = scratch.slack[lane], scratch.labels[lane]
            close = ~bits(load(scratch.slack, 0, ROW_LANES) > ZERO) & bits(first_lanes(lanes, ROW_LANES))
            while close:
                row = listed[first + lowest_bit(close)]
                labels[row] = nearest_by_eights(points, row, centroids, scratch.labels, scratch.squares)
                n_wild += not slack[row] > -INFINITY
                close &= close - 1
        count = 0
    return n_wild
