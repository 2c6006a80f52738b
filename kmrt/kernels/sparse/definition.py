"""This is the one definition of the distance from a sparse row to a centroid, and so of a sparse row's label.

It is the sum of the squared differences in the row's own columns, plus the centroid's squares in all other columns.
The latter is the centroid's squared length less its squares in the row's columns. Both of those are compensated sums,
added in the order of the columns, so that a large column does not cancel the small ones, and a row that equals a
centroid is at distance 0.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points
from kmrt.kernels.keyed import hash_cell
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Index, absolute, bits, keep_branch, load_first, lowest_bit, prefetch
from kmrt.kernels.sums import two_sum
from kmrt.rows import Array, Csr

_CACHED_CELLS = 1 << 20  # of the centroids; with fewer, prefetching them costs more than it saves


class SparsePoints(NamedTuple):
    """These are sparse rows as kernels see them. The indexes are unsigned, which numba follows faster."""

    data: Array
    indices: Array
    indptr: Array
    weights: Array  # (n,), or empty when all are 1
    norms: Array  # likewise


class Centroids(NamedTuple):
    values: Array  # (k, d)
    squares: Array  # float64 (k, 2): each one's squared length, and what rounding took from it


def unpack(points: Points) -> SparsePoints:
    rows = points.values
    indices, indptr = readonly(rows.indices.view(np.uint32)), readonly(rows.indptr.view(np.uint64))
    return SparsePoints(readonly(rows.data), indices, indptr, points.weights, points.norms)


@inlined
def entries(points: SparsePoints, row: Index) -> range:
    """A loop over these should call `keep_branch`. Unrolled, it would mispredict its end several times in each row."""
    return range(points.indptr[np.uint64(row)], points.indptr[np.uint64(row + 1)])


@inlined
def prefetch_row(points: SparsePoints, values: Array, row: Index) -> None:
    start = points.indptr[np.uint64(row)]
    for entry in (start, start + np.uint64(16), start + np.uint64(32)):
        prefetch(points.indices, entry)
        prefetch(values, entry)


@inlined
def prefetch_values(points: SparsePoints, row: Index, centroids: Centroids, centroid: Index) -> None:
    """A centroid's values in a row's columns lie far apart, and come sooner if all are asked for at once."""
    for entry in entries(points, row):
        keep_branch()
        prefetch(centroids.values, (np.uint64(centroid), points.indices[entry]))


@inlined
def coordinate(points: SparsePoints, row: Index, entry: Index) -> float:
    value = np.float64(points.data[entry])
    if len(points.norms):
        keep_branch()
        value /= points.norms[np.uint64(row)]
    return value


@inlined
def nonzero_lanes(values: Array, centroid: Index, first: int) -> int:
    """Return a bit for each of the 32 columns from `first` in which the centroid is not zero."""
    found: int = bits(absolute(load_first(values, (centroid, first), values.shape[1] - first, 32)) > 0)
    return found


@kernel
def _add_squares(values: Array, squares: Array) -> None:
    for centroid in range(len(values)):
        total = lost = 0.0
        for first in range(0, values.shape[1], 32):
            left = nonzero_lanes(values, centroid, first)
            while left:
                value = np.float64(values[centroid, np.uint64(first + lowest_bit(left))])
                total, error = two_sum(total, value * value)
                lost, left = lost + error, left & (left - 1)
        squares[centroid, 0], squares[centroid, 1] = total, lost


def with_squares(values: Array) -> Centroids:
    """Measure centroids (k, d) that are in the form of `as_centroids`."""
    squares = np.empty((len(values), 2))
    _add_squares(readonly(values), squares)
    return Centroids(values, squares)


@inlined
def completed(within: float, covered: float, lost: float, centroids: Centroids, centroid: Index) -> float:
    """Add the centroid's squares outside the row's columns to the squared differences `within` them."""
    outside: float = (centroids.squares[centroid, 0] - covered) + (centroids.squares[centroid, 1] - lost)
    return within + max(outside, 0.0)


@inlined
def squared_distance(points: SparsePoints, row: Index, centroids: Centroids, centroid: Index) -> float:
    within = covered = lost = 0.0
    for entry in entries(points, row):
        keep_branch()
        value = np.float64(centroids.values[np.uint64(centroid), points.indices[entry]])
        difference = coordinate(points, row, entry) - value
        covered, error = two_sum(covered, value * value)
        within, lost = within + difference * difference, lost + error
    return completed(within, covered, lost, centroids, centroid)


@inlined
def squared_length(points: SparsePoints, row: Index) -> float:
    total = 0.0
    for entry in entries(points, row):
        value = coordinate(points, row, entry)
        total += value * value
    return total


@kernel
def _measure(points: SparsePoints, centroids: Centroids, labels: Array, distances: Array) -> None:
    for row in range(len(distances)):
        if centroids.values.size > _CACHED_CELLS:
            upcoming = min(row + 1, len(distances) - 1)
            prefetch_values(points, upcoming, centroids, labels[upcoming])
        distances[row] = squared_distance(points, row, centroids, labels[row])


def squared_distances(points: Points, centroids: Centroids, labels: Array) -> Array:
    """Return the squared distance from each point to the centroid that its label names, as float64 (n,)."""
    distances = np.empty(len(points.values))
    _measure(unpack(points), centroids._replace(values=readonly(centroids.values)), readonly(labels), distances)
    return distances


@kernel
def _measure_lengths(points: SparsePoints, squares: Array) -> None:
    for row in range(len(squares)):
        squares[row] = squared_length(points, row)


def squared_lengths(points: Points) -> Array:
    squares = np.empty(len(points.values))
    _measure_lengths(unpack(points), squares)
    return squares


@kernel
def mark_columns(indices: Array, used: Array) -> None:
    for column in indices:
        used[np.uint32(column)] = True


@kernel
def _hash(rows: SparsePoints, words: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        for entry in entries(rows, row):
            hashes[row] += hash_cell(words[entry], rows.indices[entry])


def hash_points(points: Points, rows: Array) -> Array:
    """Equal points get equal hashes."""
    chosen, hashes = sparse_coordinates(points, rows), np.zeros(len(rows), np.uint64)
    _hash(unpack(points._replace(values=chosen)), chosen.data.view(np.uint64), hashes)
    return hashes


def sparse_coordinates(points: Points, rows: Array | slice) -> Csr:
    """Return some of the points, in float64."""
    chosen = points.values[rows]
    data = chosen.data.astype(np.float64)
    if len(points.norms):
        data /= np.repeat(points.norms[rows], np.diff(chosen.indptr))
    return Csr(data, chosen.indices, chosen.indptr, chosen.n_columns)
