"""The clusters' integer sums of sparse rows are sparse too. Their terms are those of `kernels/sums.py`.

Here the grid has one scale for all columns, and then the weights' scale. Column d holds a cluster's weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Index, keep_branch, store
from kmrt.kernels.sparse.definition import SparsePoints, coordinate, entries, prefetch_row, unpack
from kmrt.kernels.sums import Grid, as_floats, quotient, split_limb
from kmrt.rows import Array


class SparseSums(NamedTuple):
    """Each cluster has a run of the cells that are not zero, in no particular order."""

    indptr: Array  # int64 (k + 1,)
    columns: Array  # uint32 (cells,)
    limbs: Array  # int64 (cells, limbs)


class Accumulator(NamedTuple):
    """It holds one cluster's sums in full while they are added up. Between kernels it is all zeros."""

    limbs: Array  # int64 (d + 1, limbs)
    seen: Array  # uint8 (d + 1,)
    places: tuple[int, ...]  # one for each limb, so that their number is part of the type


def new_accumulator(columns: int, limbs: int) -> Accumulator:
    return Accumulator(np.zeros((columns + 1, limbs), np.int64), np.zeros(columns + 1, np.uint8), (0,) * limbs)


def _room(k: int, cells: int, accumulator: Accumulator) -> SparseSums:
    """There is a spare cell, since `_note` always writes one."""
    cells, limbs = min(cells, k * len(accumulator.seen)) + 1, accumulator.limbs.shape[1]
    return SparseSums(np.zeros(k + 1, np.int64), np.empty(cells, np.uint32), np.empty((cells, limbs), np.int64))


def _trimmed(sums: SparseSums) -> SparseSums:
    return SparseSums(sums.indptr, sums.columns[: sums.indptr[-1]], sums.limbs[: sums.indptr[-1]])


@inlined
def _note(column: Index, accumulator: Accumulator, sums: SparseSums, count: Index) -> Index:
    """List the column if it is new to this cluster, with no branch to mispredict."""
    sums.columns[count] = column
    count += np.uint64(1) - accumulator.seen[column]
    accumulator.seen[column] = 1
    return count


@inlined
def _gather(cluster: int, listed: Index, accumulator: Accumulator, sums: SparseSums) -> None:
    """Move the listed columns out of the accumulator, and leave out those that came to zero."""
    count = np.uint64(sums.indptr[cluster])
    for place in range(count, listed):
        column, any_bits = sums.columns[place], 0
        for limb in range(len(accumulator.places)):
            sums.limbs[count, limb] = accumulator.limbs[column, limb]
            any_bits |= accumulator.limbs[column, limb]
            accumulator.limbs[column, limb] = 0
        sums.columns[count], accumulator.seen[column] = column, 0
        count += np.uint64(any_bits != 0)
    sums.indptr[cluster + 1] = count


@inlined
def _add_term(rest: float, column: Index, grid: Grid, accumulator: Accumulator) -> None:
    for limb in range(len(accumulator.places)):
        whole, rest = split_limb(rest, grid)
        accumulator.limbs[column, limb] += whole


@kernel
def _sort_moves(points: SparsePoints, before: Array, after: Array, moved: Array, ends: Array, moves: Array) -> int:
    """List the rows that join each cluster and, as their complements, those that leave it. Count their terms."""
    terms = np.int64(0)
    for row in moved:
        terms += np.int64(points.indptr[row + 1] - points.indptr[row]) + 1
        ends[after[row] + 1] += 1
        if len(before):
            ends[before[row] + 1] += 1
    for cluster in range(1, len(ends)):
        ends[cluster] += ends[cluster - 1]
    for row in moved:
        moves[ends[after[row]]] = row
        ends[after[row]] += 1
        if len(before):
            moves[ends[before[row]]] = ~row
            ends[before[row]] += 1
    return int(2 * terms if len(before) else terms)


@kernel
def _add_moves(
    points: SparsePoints, ends: Array, moves: Array, grid: Grid, accumulator: Accumulator, sums: SparseSums
) -> None:
    """Rounding to the grid is symmetric, so a negated term takes out just what the term put in."""
    start, last, scale = 0, np.uint64(len(accumulator.seen) - 1), grid.scales[0]
    for cluster in range(len(ends) - 1):
        listed = np.uint64(sums.indptr[cluster])
        for place in range(start, ends[cluster]):
            move, upcoming = moves[np.uint64(place)], moves[np.uint64(min(place + 4, ends[-1] - 1))]
            prefetch_row(points, points.data, max(upcoming, ~upcoming))
            row = max(move, ~move)
            weight = (points.weights[row] if len(points.weights) else 1.0) * (1.0 if move >= 0 else -1.0)
            for entry in entries(points, row):
                keep_branch()
                _add_term(coordinate(points, row, entry) * weight * scale, points.indices[entry], grid, accumulator)
                listed = _note(points.indices[entry], accumulator, sums, listed)
            _add_term(weight * grid.scales[1], last, grid, accumulator)
            listed = _note(last, accumulator, sums, listed)
        _gather(cluster, listed, accumulator, sums)
        start = ends[cluster]


def changes_of_sums(
    points: Points, before: Array, after: Array, k: int, grid: Grid, accumulator: Accumulator
) -> tuple[SparseSums, int]:
    """Return the sums under `after` less those under `before`, if any, and how many rows of some weight moved."""
    moved = np.flatnonzero(before != after) if len(before) else np.arange(len(after))
    rows, ends, moves = unpack(points), np.zeros(k + 1, np.int64), np.empty(2 * len(moved), np.int64)
    sums = _room(k, _sort_moves(rows, before, after, moved, ends, moves), accumulator)
    _add_moves(rows, ends, moves, grid, accumulator, sums)
    return _trimmed(sums), int(np.count_nonzero(points.weights[moved])) if len(points.weights) else len(moved)


@kernel
def _merge(left: SparseSums, right: SparseSums, accumulator: Accumulator, sums: SparseSums) -> None:
    for cluster in range(len(sums.indptr) - 1):
        listed = np.uint64(sums.indptr[cluster])
        for part in (left, right):
            for cell in range(np.uint64(part.indptr[cluster]), np.uint64(part.indptr[cluster + 1])):
                column = part.columns[cell]
                for limb in range(len(accumulator.places)):
                    accumulator.limbs[column, limb] += part.limbs[cell, limb]
                listed = _note(column, accumulator, sums, listed)
        _gather(cluster, listed, accumulator, sums)


def no_sums(k: int, limbs: int) -> SparseSums:
    return SparseSums(np.zeros(k + 1, np.int64), np.empty(0, np.uint32), np.empty((0, limbs), np.int64))


def _readonly(sums: Sequence[Array]) -> SparseSums:
    return SparseSums(*map(readonly, sums))


def add_sums(left: SparseSums, right: SparseSums, accumulator: Accumulator) -> SparseSums:
    sums = _room(len(left.indptr) - 1, len(left.columns) + len(right.columns), accumulator)
    _merge(_readonly(left), _readonly(right), accumulator, sums)
    return _trimmed(sums)


@inlined
def _eight_cells(sums: SparseSums, first: int, count: int, cells: Array) -> None:
    """Lay cells out as one cluster's dense sums."""
    for lane in range(np.uint64(count)):
        for limb in range(np.uint64(cells.shape[1])):
            cells[0, limb, lane] = sums.limbs[np.uint64(first) + lane, limb]


@kernel
def _divide(
    earlier: SparseSums, sums: SparseSums, grid: Grid, means: Array, weights: Array, cells: Array, scratch: Array
) -> None:
    last = means.shape[1]
    for cluster in range(len(means)):
        start, stop, weight = sums.indptr[cluster], sums.indptr[cluster + 1], 0.0
        for column in earlier.columns[earlier.indptr[cluster] : earlier.indptr[cluster + 1]]:
            if column < last:
                means[cluster, column] = 0
        for cell in range(start, stop):
            if sums.columns[np.uint64(cell)] == last:
                _eight_cells(sums, cell, 1, cells)
                store(scratch, 0, as_floats(cells, 0, 0, grid)[0])
                weight = scratch[0]
                break
        weights[cluster] = weight / grid.scales[1]
        for first in range(start, stop if weight else start, 8):
            count = min(8, stop - first)
            _eight_cells(sums, first, count, cells)
            store(scratch, 0, quotient(cells, 0, 0, grid, weight) * grid.scales[1] / grid.scales[0])
            for lane in range(np.uint64(count)):
                column = sums.columns[np.uint64(first) + lane]
                if column < last:
                    means[cluster, column] = scratch[lane]


class RunningSums:
    """It keeps `means` (k, d) and `weights` (k,), which are zero at first, in step with the sums that it is given."""

    def __init__(self, grid: Grid, means: Array, weights: Array) -> None:
        self._grid, self._means, self._weights = grid, means, weights
        self._sums, self._accumulator = no_sums(len(means), grid.limbs), new_accumulator(means.shape[1], grid.limbs)

    def add(self, changes: SparseSums) -> None:
        earlier, self._sums = _readonly(self._sums), add_sums(self._sums, changes, self._accumulator)
        cells = np.zeros((1, self._grid.limbs, 8), np.int64)
        _divide(earlier, _readonly(self._sums), self._grid, self._means, self._weights, cells, np.empty(8))

    def overall(self) -> Array:
        """Return the mean of all rows, (1, d)."""
        mean = np.zeros((1, self._means.shape[1]))
        RunningSums(self._grid, mean, np.zeros(1)).add(self._sums._replace(indptr=self._sums.indptr[[0, -1]]))
        return mean
