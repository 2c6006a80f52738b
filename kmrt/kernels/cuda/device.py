"""This code runs on the GPU.

Labelling takes three kernels. `scale_rows` puts the rows in the float32 frame of the CPU's filters. `score` finds each
row's two least estimates E within each *slice* of the centroids; slices exist only to give a block of few rows enough
thread blocks. `decide` accepts the least estimate where the error bounds prove it, and settles the other rows by the
definition.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from kmrt.kernels.assign import FAR, ZERO, Frame, Rounding
from kmrt.kernels.cuda.shared import (
    abs_error_of,
    device_function,
    kernel,
    lower_bound,
    mul,
    scale_factor,
    split_limb,
    sqrt,
    squared_distance,
    upper_bound,
)
from kmrt.kernels.definition import Points
from kmrt.kernels.sums import Grid
from kmrt.rows import Array

_SPAN = 8  # a thread of `score` holds _SPAN rows by _SPAN centroids in registers
TILE = _SPAN * _SPAN  # the threads in every thread block, and the rows and centroids that one scores at a time
_DEPTH = 16  # columns in shared memory at a time

_TILE_SHAPE, _REGISTERS_SHAPE, _RANKS_SHAPE = (_DEPTH, TILE), (_SPAN, _SPAN), (_SPAN, TILE)


class TopTwo(NamedTuple):
    """Each array is at least (slices, rows padded to TILE). The estimates are squared."""

    best: Array  # float32
    second: Array  # float32
    labels: Array  # int32: whose estimate is the best


@kernel
def scale_rows(points: Points, frame: Frame, scaled: Array, abs_errors: Array) -> None:
    """Each thread takes a row, padding included. `scaled` is (d, rows), so that neighbours read neighbours."""
    row = cuda.grid(1)
    is_real = row < len(points.values)
    factor = scale_factor(points, row, frame) if is_real else 0.0
    squared_length = ZERO
    for column in range(points.values.shape[1]):
        value = ZERO
        if is_real:
            value = np.float32(np.float64(points.values[row, column]) * factor + frame.offset[column])
        scaled[column, row] = value
        squared_length += value * value
    abs_errors[row] = abs_error_of(squared_length, frame.rounding)


@device_function
def _rank(best: Any, second: Any, label: Any, offered: Any, offered_label: Any) -> tuple[Any, Any, Any]:
    """Return the two least estimates and the label of the least, given one more."""
    if offered < best:
        return offered, best, offered_label
    return best, (offered if offered < second else second), label


@device_function
def _merge(scores: TopTwo, count: int, row: int) -> tuple[Any, Any, Any]:
    """Return the same over a row's first `count` parts."""
    best, second, label = FAR, FAR, np.int32(0)
    for part in range(count):
        best, second, label = _rank(best, second, label, scores.best[part, row], scores.labels[part, row])
        second = min(second, scores.second[part, row])
    return best, second, label


@kernel
def score(scaled: Array, scaled_centroids: Array, slice_size: int, scores: TopTwo) -> None:
    """The grid is (tiles of rows, slices). `scaled_centroids` is (d, k), padded to TILE with infinity."""
    rows = cuda.shared.array(_TILE_SHAPE, np.float32)
    centroids = cuda.shared.array(_TILE_SHAPE, np.float32)
    all_best = cuda.shared.array(_RANKS_SHAPE, np.float32)
    all_second = cuda.shared.array(_RANKS_SHAPE, np.float32)
    all_labels = cuda.shared.array(_RANKS_SHAPE, np.int32)
    totals = cuda.local.array(_REGISTERS_SHAPE, np.float32)

    thread, row, part = cuda.threadIdx.x, cuda.grid(1), cuda.blockIdx.y
    # This thread has rows top, top + 1, ... of the tile, and centroids left, left + _SPAN, ...
    top, left = thread // _SPAN * _SPAN, thread % _SPAN
    for down in range(_SPAN):
        all_best[left, top + down] = all_second[left, top + down] = FAR
        all_labels[left, top + down] = 0

    columns, padded_k = scaled_centroids.shape
    for first in range(part * slice_size, min((part + 1) * slice_size, padded_k), TILE):
        for down in range(_SPAN):
            for across in range(_SPAN):
                totals[down, across] = ZERO
        for start in range(0, columns, _DEPTH):
            depth = min(_DEPTH, columns - start)
            for column in range(depth):
                rows[column, thread] = scaled[start + column, row]
                centroids[column, thread] = scaled_centroids[start + column, first + thread]
            cuda.syncthreads()
            for column in range(depth):
                for down in range(_SPAN):
                    value = rows[column, top + down]
                    for across in range(_SPAN):
                        difference = value - centroids[column, left + across * _SPAN]
                        totals[down, across] += difference * difference
            cuda.syncthreads()
        for down in range(_SPAN):
            at = (left, top + down)
            best, second, label = all_best[at], all_second[at], all_labels[at]
            for across in range(_SPAN):
                centroid = np.int32(first + left + across * _SPAN)
                best, second, label = _rank(best, second, label, totals[down, across], centroid)
            all_best[at], all_second[at], all_labels[at] = best, second, label

    cuda.syncthreads()
    merged = _merge(TopTwo(all_best, all_second, all_labels), _SPAN, thread)
    scores.best[part, row], scores.second[part, row], scores.labels[part, row] = merged


@device_function
def _ruled_out(squared_estimate: Any, abs_error: Any, upper: Any, rounding: Rounding) -> Any:
    """Nothing is ruled out for a row whose absolute error is infinite."""
    return lower_bound(sqrt(squared_estimate), abs_error, rounding) > upper


@kernel
def decide(
    points: Points,
    centroids: Array,
    frame: Frame,
    scaled: Array,
    abs_errors: Array,
    scaled_centroids: Array,
    slice_size: int,
    scores: TopTwo,
    labels: Array,
) -> None:
    """Each thread takes a row. Then the thread block takes its undecided rows in turn, a centroid to each thread."""
    undecided = cuda.shared.array(TILE, np.bool_)
    uppers = cuda.shared.array(TILE, np.float32)
    distances = cuda.shared.array(TILE, np.float64)
    nearest = cuda.shared.array(TILE, np.int32)

    thread, own_row, (k, columns) = cuda.threadIdx.x, cuda.grid(1), centroids.shape
    n_slices = (k + slice_size - 1) // slice_size
    best, second, own_label = _merge(scores, n_slices, own_row)
    uppers[thread] = upper_bound(sqrt(best), abs_errors[own_row], frame.rounding)
    undecided[thread] = own_row < len(points.values) and not _ruled_out(
        second, abs_errors[own_row], uppers[thread], frame.rounding
    )
    cuda.syncthreads()

    for owner in range(TILE):
        if not undecided[owner]:  # the same for every thread, so all of them reach the barriers
            continue
        row = own_row - thread + owner
        least, label = np.inf, 0
        for part in range(n_slices):
            if _ruled_out(scores.best[part, row], abs_errors[row], uppers[owner], frame.rounding):
                continue
            for centroid in range(part * slice_size + thread, min((part + 1) * slice_size, k), TILE):
                total = ZERO
                for column in range(columns):
                    difference = scaled[column, row] - scaled_centroids[column, centroid]
                    total += difference * difference
                if not _ruled_out(total, abs_errors[row], uppers[owner], frame.rounding):
                    distance = squared_distance(points, row, centroids, centroid)
                    if distance < least:
                        least, label = distance, centroid
        distances[thread], nearest[thread] = least, label
        cuda.syncthreads()
        if thread == owner:
            least, own_label = distances[0], nearest[0]
            for other in range(1, TILE):
                if distances[other] < least or (distances[other] == least and nearest[other] < own_label):
                    least, own_label = distances[other], nearest[other]
        cuda.syncthreads()
    labels[own_row] = own_label


@kernel
def measure(points: Points, centroids: Array, labels: Array, distances: Array) -> None:
    for row in range(cuda.grid(1), len(points.values), cuda.gridsize(1)):
        distances[row] = squared_distance(points, row, centroids, labels[row])


@kernel
def move(points: Points, moves: Array, grid: Grid, sums: Array) -> None:
    """`moves` is a run of (row, source cluster or -1, target cluster). Integer atomics give one total in any order."""
    columns = points.values.shape[1]
    for cell in range(cuda.grid(1), len(moves) // 3 * (columns + 1), cuda.gridsize(1)):
        at, column = cell // (columns + 1) * 3, cell % (columns + 1)
        row, source, target = moves[at], moves[at + 1], moves[at + 2]
        term = 1.0
        if column < columns:
            term = np.float64(points.values[row, column])
            if len(points.norms):
                term /= points.norms[row]
        if len(points.weights):
            term = mul(term, points.weights[row])
        rest = mul(term, grid.scales[column])
        for limb in range(grid.limbs):
            whole, rest = split_limb(rest, grid)
            if whole:
                cuda.atomic.add(sums, (target, limb, column), whole)
                if source >= 0:
                    cuda.atomic.add(sums, (source, limb, column), -whole)


@kernel
def take(sums: Array, clusters: Array, part: Array) -> None:
    """Copy sums[clusters] to `part`, flattened, and set those sums to zero."""
    limbs, width = sums.shape[1], sums.shape[2]
    for cell in range(cuda.grid(1), len(part), cuda.gridsize(1)):
        at = (clusters[cell // (limbs * width)], cell // width % limbs, cell % width)
        part[cell] = sums[at]
        sums[at] = 0
