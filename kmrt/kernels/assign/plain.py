"""With little work, every row meets every centroid by the definition, which is sooner than a filter is prepared."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.assign.labeller import Labelled
from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import load, minimum, splat, store, to_float64, where
from kmrt.rows import Array

_LANES = 32  # rows, so many that no addition waits for the one before


@inlined
def load_strip(points: Points, first: int, count: int, strip: Array) -> None:
    """Copy the coordinates of `count` points into a strip (d, lanes) of float64, one point in each lane."""
    columns = np.uint64(points.values.shape[1])
    for lane in range(count):
        row = np.uint64(first + lane)
        for column in range(columns):
            strip[column, np.uint64(lane)] = to_float64(points.values[row, column])
    if len(points.norms):
        for lane in range(count):
            for column in range(columns):
                strip[column, np.uint64(lane)] /= points.norms[np.uint64(first + lane)]


@kernel
def _label(points: Points, centroids: Array, strip: Array, labels: Array, squares: Array) -> None:
    """Lane i adds the terms of `squared_distance` for row first + i, in the same order."""
    n_rows, columns = points.values.shape
    for first in range(0, n_rows, _LANES):
        load_strip(points, first, min(_LANES, n_rows - first), strip)
        label, least = splat(np.int32(0), _LANES), splat(np.inf, _LANES)
        for centroid in range(np.uint64(len(centroids))):
            totals = splat(0.0, _LANES)
            for column in range(np.uint64(columns)):
                differences = load(strip, (column, 0), _LANES) - centroids[centroid, column]
                totals = totals + differences * differences
            label, least = where(totals < least, centroid, label), minimum(totals, least)
        store(labels, first, label)
        store(squares, first, least)


class Measured(NamedTuple):
    labels: Array
    squares: Array  # from each point to its centroid


def measure_all(points: Points, centroids: Array) -> Measured:
    n_rows, columns = points.values.shape
    labels, squares = (np.empty(round_up(n_rows, _LANES), kind) for kind in (np.int32, np.float64))
    strip = aligned_zeros((columns, _LANES), np.float64)
    _label(points, as_centroids(centroids, np.float64), strip, labels, squares)
    return Measured(labels[:n_rows], squares[:n_rows])


def plain_work(n_rows: int, k: int, columns: int) -> int:
    """Return the work of `measure_all`, in columns of distances. Reading a row costs as much as four centroids."""
    return n_rows * (k + 4) * (columns + 1)


class PlainLabeller:
    """Labels as a Labeller does, with no bounds, and no check of the values. It compiles in a tenth of the time."""

    def __init__(self, centroids: Array, row_type: DTypeLike) -> None:
        self.exact = as_centroids(centroids, row_type)

    def label(self, points: Points, known: Labelled | None = None) -> Labelled:
        if known is not None and known.centroids is self.exact:
            return known
        return Labelled(self.exact, None, len(points.values), measure_all(points, self.exact), finite=False)
