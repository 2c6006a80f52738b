"""This is the one definition of distance, and so of a label. Every other way to a label is a filter in front of it."""

from operator import mul
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.simd.arrays import aligned_zeros, readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import add_in_order
from kmrt.kernels.simd.vectors import Index, Lanes, load_first, prefetch, splat, store, to_float64
from kmrt.rows import Array, Csr, Values

_ABSENT = readonly(np.empty(0))
_PREFETCH_BYTES = 4096


class Points(NamedTuple):
    """These are rows as kernels see them. Point i is values[i] / norms[i] in float64."""

    values: Values  # (n, d); float16 as its bits. A Csr is for the kernels in sparse/ alone.
    weights: Array  # (n,), or empty when all are 1
    norms: Array  # (n,), or empty when all are 1


def as_points(values: Values, weights: Array | None = None, norms: Array | None = None) -> Points:
    """Wrap values (n, d), weights (n,) and norms (n,) without copying them."""
    return Points(
        values if isinstance(values, Csr) else readonly(values.view("u2") if values.dtype == np.float16 else values),
        _ABSENT if weights is None else readonly(weights),
        _ABSENT if norms is None else readonly(norms),
    )


def as_centroids(centroids: Array, row_type: DTypeLike) -> Array:
    """Return centroids (k, d) as kernels take them. Those in the rows' usual type of centroid need no copy."""
    narrow = centroids.dtype == np.float32 and np.dtype(row_type) in (np.float32, np.float16)
    return readonly(np.require(centroids, np.float32 if narrow else np.float64, ("C", "A")))


def coordinates(points: Points, rows: Array | slice) -> Array:
    """Return some of the points, in float64."""
    values: Array = points.values[rows].toarray() if isinstance(points.values, Csr) else points.values[rows]
    values = (values.view(np.float16) if values.dtype == np.uint16 else values).astype(np.float64)
    return values / points.norms[rows, None] if len(points.norms) else values


@inlined
def rows_ahead(points: Points) -> int:
    """Return how far ahead to prefetch, so that a row has come from memory when its turn comes."""
    return int(1 + _PREFETCH_BYTES / (points.values.shape[1] * points.values.itemsize))


@inlined
def squared_distance(points: Points, row: Index, centroids: Array, centroid: Index) -> float:
    """Add the squared differences in float64, from the first column to the last, with nothing fused."""
    total = 0.0
    for column in range(points.values.shape[1]):
        coordinate = to_float64(points.values[row, column])
        if len(points.norms):
            coordinate /= points.norms[row]
        difference = coordinate - centroids[centroid, column]
        total += mul(difference, difference)  # by name, so that a GPU's compiler can be given one that it cannot fuse
    return total


@inlined
def nearest(points: Points, row: Index, centroids: Array, estimates: Array | None = None, limit: float = 0) -> int:
    """Return the label, the lowest of any that tie. Centroids whose `estimates` (k,) are above `limit` are skipped."""
    label, least = 0, np.inf
    for centroid in range(len(centroids)):
        if estimates is not None and estimates[centroid] > limit:
            continue
        distance = squared_distance(points, row, centroids, centroid)
        if distance < least:
            label, least = centroid, distance
        elif not distance < np.inf:  # the row is invalid, and is about to be refused
            break
    return label


@inlined
def _eight_distances(points: Points, first: int, centroids: Array, labels: Array, squares: Array) -> Lanes:
    """Lane i is `squared_distance` from row first + i to centroid labels[i]. Padding adds only zeros."""
    columns, ahead, totals = points.values.shape[1], 8 + rows_ahead(points), splat(0.0, 8)
    for column in range(0, columns, 8):
        for lane in range(8):
            row, left = first + lane, columns - column
            prefetch(points.values, (row + ahead, column))
            prefetch(centroids, (labels[min(lane + 8, len(labels) - 1)], column))
            values = to_float64(load_first(points.values, (row, column), left, 8))
            if len(points.norms):
                values = values / points.norms[np.uint64(row)]
            differences = values - to_float64(load_first(centroids, (labels[lane], column), left, 8))
            store(squares, (lane, 0), differences * differences)
        totals = add_in_order(totals, squares)
    return totals


@kernel
def _measure(points: Points, centroids: Array, labels: Array, distances: Array, squares: Array) -> None:
    n_rows, columns = points.values.shape
    whole = n_rows - n_rows % 8 if columns > 3 else 0
    for first in range(0, whole, 8):
        store(distances, first, _eight_distances(points, first, centroids, labels[first:], squares))
    for rest in range(np.uint64(whole), np.uint64(n_rows)):  # too few rows, or too few columns, for vectors
        distances[rest] = squared_distance(points, rest, centroids, np.uint32(labels[rest]))


def squared_distances(points: Points, centroids: Array, labels: Array) -> Array:
    """Return the squared distance from each point to the centroid that its label names, as float64 (n,)."""
    distances = np.empty(len(points.values))
    _measure(points, readonly(centroids), readonly(labels), distances, aligned_zeros((8, 8), np.float64))
    return distances


def lengths(values: Array) -> Array:
    """Return the Euclidean length of each row of (n, d), by the definition."""
    origin = as_centroids(np.zeros((1, values.shape[1]), np.float32), values.dtype)
    squares = squared_distances(as_points(values), origin, np.zeros(len(values), np.int32))
    return np.sqrt(squares, out=squares)
