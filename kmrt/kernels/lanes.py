"""Labelling with few columns and centroids: a vector's lanes run across rows.

Each row keeps one number, its *slack*: a lower bound on how much farther every other centroid is than its own. Only
rows whose slack has been used up by the centroids' drift are scored again.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.definition import Points, nearest
from kmrt.kernels.machine import ROW_LANES
from kmrt.kernels.margins import FAR, SHRINK, ZERO, Frame, at_least, at_most, blur_of, staging_factor
from kmrt.kernels.vectors import (
    bits,
    load,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    splat,
    sqrt,
    store,
    to_float32,
    to_float64,
    where,
)
from kmrt.rows import Array

CHUNK = 4096


class LaneScratch(NamedTuple):
    listed: Array  # uint32 (CHUNK + 2 * ROW_LANES,): rows to score
    staged: Array  # float32 (d, ROW_LANES)
    labels: Array  # int32 (ROW_LANES,)
    slack: Array  # float32 (ROW_LANES,)


@inlined
def _score(points: Points, first: int, staged_centroids: Array, frame: Frame, scratch: LaneScratch) -> None:
    """Find the labels and slack of ROW_LANES listed rows."""
    columns, staged = points.values.shape[1], scratch.staged
    for lane in range(ROW_LANES):
        row = scratch.listed[first + lane]
        factor = staging_factor(points, row, frame)
        for column in range(columns):
            value = multiply_add(to_float64(points.values[row, column]), factor, frame.offset[column])
            store(staged, (column, lane), to_float32(value))

    squared_length = splat(ZERO, ROW_LANES)
    for column in range(columns):
        values = load(staged, (column, 0), ROW_LANES)
        squared_length = multiply_add(values, values, squared_length)

    best = second = splat(FAR, ROW_LANES)
    labels = splat(np.int32(0), ROW_LANES)
    for centroid in range(len(staged_centroids)):
        total = splat(ZERO, ROW_LANES)
        for column in range(columns):
            difference = load(staged, (column, 0), ROW_LANES) - staged_centroids[centroid, column]
            total = multiply_add(difference, difference, total)
        second = minimum(second, maximum(best, total))
        labels = where(total < best, centroid, labels)
        best = minimum(best, total)

    blur = blur_of(squared_length, frame)
    store(scratch.labels, 0, labels)
    store(scratch.slack, 0, (at_least(sqrt(second), blur, frame) - at_most(sqrt(best), blur, frame)) * SHRINK)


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
) -> None:
    """`loss[j]` is the most that a row labelled j can have lost. `labels` and `slack` are padded to 64 rows."""
    n_rows, listed = len(points.values), scratch.listed
    count = 0
    for start in range(0, n_rows, 64):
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
            _score(points, first, staged_centroids, frame, scratch)
            for lane in range(min(ROW_LANES, count - first)):
                row = listed[np.uint64(first + lane)]
                slack[row] = scratch.slack[lane]
                labels[row] = scratch.labels[lane] if slack[row] > ZERO else nearest(points, row, centroids)
        count = 0
