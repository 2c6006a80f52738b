"""A sparse row meets two centres, as in a binary tree. Dot products say which is nearer, or else the definition.

The error bound is labeller.py's for float64, with 2 |x| |c| at most |x|^2 + |c|^2, added for both centres.
"""

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import keep_branch
from kmrt.kernels.sparse.definition import (
    Centroids,
    SparsePoints,
    coordinate,
    entries,
    prefetch_row,
    squared_distance,
    unpack,
    with_squares,
)
from kmrt.rows import Array


@kernel
def _step(points: SparsePoints, rows: Array, children: Array, centres: Centroids, labels: Array) -> None:
    for place, row in enumerate(rows):
        prefetch_row(points, points.data, rows[min(place + 4, len(rows) - 1)])
        left, right = np.uint32(children[labels[row], 0]), np.uint32(children[labels[row], 1])
        along_left = along_right = square = count = 0.0
        for entry in entries(points, row):
            keep_branch()
            value, column = coordinate(points, row, entry), points.indices[entry]
            along_left += value * centres.values[left, column]
            along_right += value * centres.values[right, column]
            square, count = square + value * value, count + 1
        left_square, right_square = centres.squares[left, 0], centres.squares[right, 0]
        lead = (left_square - 2 * along_left) - (right_square - 2 * along_right)
        if not abs(lead) > (count + 40) * 2.0**-49 * (left_square + right_square + square) + 1e-270:
            lead = squared_distance(points, row, centres, left) - squared_distance(points, row, centres, right)
        labels[row] = right if lead > 0 else left


class SparsePairLabeller:
    """It does for sparse rows what PairLabeller does."""

    def __init__(self, centres: Array, row_type: DTypeLike) -> None:
        self._centres = with_squares(as_centroids(centres, np.dtype(row_type)))

    def step(self, points: Points, rows: Array, children: Array, labels: Array) -> None:
        _step(unpack(points), readonly(rows), readonly(children), self._centres, labels)
