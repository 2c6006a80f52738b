"""Labelling with few columns and centroids: a vector's lanes run across rows.

Each row keeps one number, its *slack*: a lower bound on how much farther every other centroid is than its own. Only
rows whose slack has been used up by the centroids' drift are scored again.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.definition import Points, nearest_by_eights, rows_ahead
from kmrt.kernels.lines import four_columns
from kmrt.kernels.lists import append_rows, rows_before
from kmrt.kernels.machine import ROW_LANES
from kmrt.kernels.margins import FAR, GROW, INFINITY, SHRINK, ZERO, Frame, at_least, at_most, blur_of, staging_factor
from kmrt.kernels.vectors import (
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
    prefetch,
    splat,
    sqrt,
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
    staged: Array  # float32 (d padded to 4, ROW_LANES)
    labels: Array  # int32 (ROW_LANES,)
    slack: Array  # float32 (ROW_LANES,)
    squares: Array  # float64 (8, 8)
    label_mask: np.int32  # as many low bits as a label needs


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
            store(scratch.staged, (column, top + lane), to_float32(moved))
        return
    for column in range(0, columns, 4):
        if not column & (line_columns - 1):
            for lane in range(16):
                prefetch(values, (upcoming[lane], column))
        raw = four_columns(values, rows, column)
        for step in range(4):
            moved = multiply_add(to_float(raw[step]), load(factors, 0, 16), frame.offset[np.uint64(column + step)])
            store(scratch.staged, (column + step, top), to_float32(moved))


@inlined
def _rank(squares: Lanes, centroid: int, label_mask: Lanes, best: Lanes, second: Lanes) -> tuple[Lanes, Lanes]:
    """A square's bits sort as it does, and integers compare faster. The label takes the place of its lowest bits."""
    key = (float_bits(squares) & ~label_mask) | centroid
    return minimum(best, key), minimum(second, maximum(best, key))


@inlined
def _score(columns: int, staged_centroids: Array, frame: Frame, scratch: LaneScratch) -> None:
    """Find the labels and slack of the staged rows."""
    staged, label_mask = scratch.staged, scratch.label_mask
    best = second = float_bits(splat(FAR, ROW_LANES))
    for centroid in range(0, len(staged_centroids), 2):  # two at a time share the loads of the rows
        partner = min(centroid + 1, len(staged_centroids) - 1)
        one = other = splat(ZERO, ROW_LANES)
        for column in range(columns):
            values = load(staged, (column, 0), ROW_LANES)
            difference = values - staged_centroids[np.uint64(centroid), column]
            one = multiply_add(difference, difference, one)
            difference = values - staged_centroids[np.uint64(partner), column]
            other = multiply_add(difference, difference, other)
            end_step()
        best, second = _rank(one, centroid, label_mask, best, second)
        if partner > centroid:
            best, second = _rank(other, partner, label_mask, best, second)

    squared_lengths = splat(ZERO, ROW_LANES)
    for column in range(columns):
        values = load(staged, (column, 0), ROW_LANES)
        squared_lengths = multiply_add(values, values, squared_lengths)
    blur = blur_of(squared_lengths, frame)
    own, others = sqrt(float_from_bits(best | label_mask)), sqrt(float_from_bits(second & ~label_mask))
    store(scratch.labels, 0, best & label_mask)
    store(scratch.slack, 0, (at_least(others, blur, frame) - at_most(own, blur, frame)) * SHRINK)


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
        count = append_rows(listed, count, start, ~bits(left > ZERO) & rows_before(n_rows, start))
        if count < CHUNK and start + 64 < n_rows:
            continue

        for lane in range(16):
            listed[count + lane] = 0  # any row will do to fill the last vector
        for first in range(0, count, ROW_LANES):
            lanes = min(ROW_LANES, count - first)
            for top in range(0, lanes, 16):
                _stage(points, first + top, count, top, frame, scratch)
            _score(points.values.shape[1], staged_centroids, frame, scratch)
            for lane in range(lanes):
                row = listed[np.uint64(first + lane)]
                slack[row], labels[row] = scratch.slack[lane], scratch.labels[lane]
            close = ~bits(load(scratch.slack, 0, ROW_LANES) > ZERO) & rows_before(lanes, 0)
            while close:
                row = listed[first + lowest_bit(close)]
                labels[row] = nearest_by_eights(points, row, centroids, scratch.labels, scratch.squares)
                n_wild += not slack[row] > -INFINITY
                close &= close - 1
        count = 0
    return n_wild
