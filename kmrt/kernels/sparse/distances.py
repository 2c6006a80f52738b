"""These are the distances from sparse rows to every centroid, and each row's few nearest centroids."""

import numpy as np

from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import load, multiply_add, splat, store
from kmrt.kernels.sparse.definition import (
    Centroids,
    SparsePoints,
    entries,
    squared_distance,
    squared_length,
    unpack,
    with_squares,
)
from kmrt.kernels.sparse.panels import Panel, Panels, line_of
from kmrt.rows import Array

_TABLE_CELLS = 1 << 20  # in the table that `nearest` holds at a time
_RESOLVED = 1e-5  # of the squared lengths: a smaller squared distance has lost too many digits, and is measured


@kernel
def _estimate(points: SparsePoints, centroids: Centroids, panel: Panel, table: Array, scratch: Array) -> None:
    for row in range(len(table)):
        square, scale = squared_length(points, row), 1 / points.norms[row] if len(points.norms) else 1.0
        for first in range(0, panel.n_centroids, 16):
            dots = splat(0.0, 16)
            for entry in entries(points, row):
                line = load(panel.lines, (line_of(panel, points.indices[entry]), first), 16)
                dots = multiply_add(line, points.data[entry], dots)
            lengths = load(panel.lengths, first, 16)
            store(scratch, first, multiply_add(lengths, multiply_add(dots, -2 * scale, lengths), square))
        for lane in range(panel.n_centroids):
            estimate = scratch[lane]
            if estimate < _RESOLVED * (square + centroids.squares[panel.first + lane, 0]) + 1e-260:
                estimate = squared_distance(points, row, centroids, panel.first + lane)
            table[row, panel.first + lane] = estimate


@kernel
def _keep_nearest(
    points: SparsePoints, centroids: Centroids, table: Array, limits: Array, squares: Array, labels: Array
) -> None:
    """Measure the centroids whose estimates are within a row's limit, and insert them in order."""
    for row in range(len(table)):
        for centroid in range(table.shape[1]):
            if table[row, centroid] <= limits[row]:
                distance, place = squared_distance(points, row, centroids, centroid), squares.shape[1] - 1
                if distance < squares[row, place]:
                    while place and distance < squares[row, place - 1]:
                        squares[row, place], labels[row, place] = squares[row, place - 1], labels[row, place - 1]
                        place -= 1
                    squares[row, place], labels[row, place] = distance, centroid


class SparseDistances:
    """It measures valid sparse points against one set of centroids (k, d). Threads may share it."""

    def __init__(self, centroids: Array, row_type: np.dtype) -> None:
        self._centroids = with_squares(as_centroids(centroids, row_type))
        self._panels = Panels(self._centroids, np.float64)

    def table(self, points: Points) -> Array:
        """Return the squared distances, float64 (n, k), to about ten digits."""
        table = np.empty((len(points.values), len(self._centroids.values)))
        for panel in self._panels.get():
            _estimate(unpack(points), self._centroids, panel, table, np.empty(len(panel.lengths)))
        return table

    def nearest(self, points: Points, count: int) -> tuple[Array, Array]:
        """Return the squared distances and the labels of each point's nearest centroids, by the definition."""
        n_rows, step = len(points.values), max(64, _TABLE_CELLS // len(self._centroids.values))
        squares, labels = np.full((n_rows, count), np.inf), np.zeros((n_rows, count), np.int32)
        for start in range(0, n_rows, step):
            rows = slice(start, start + step)
            part = Points(points.values[rows], points.weights[:0], points.norms[rows])
            table = self.table(part)
            # An estimate is off by under (m + 6) 2^-53 (|x| + |c|)^2, which is under (m + 6) 2^-50 of it / _RESOLVED.
            error = (np.diff(part.values.indptr) + 6) * 2.0**-48 / _RESOLVED
            limits = np.partition(table, count - 1, axis=1)[:, count - 1] * (1 + error) + 1e-300
            _keep_nearest(unpack(part), self._centroids, table, limits, squares[rows], labels[rows])
        return squares, labels
