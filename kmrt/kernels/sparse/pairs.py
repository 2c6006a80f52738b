"""Each sparse row meets only two centres, as in a binary tree."""

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.sparse.definition import Centroids, SparsePoints, squared_distance, unpack, with_squares
from kmrt.rows import Array


@kernel
def _step(points: SparsePoints, rows: Array, children: Array, centres: Centroids, labels: Array) -> None:
    for row in rows:
        left, right = children[labels[row], 0], children[labels[row], 1]
        is_right = squared_distance(points, row, centres, right) < squared_distance(points, row, centres, left)
        labels[row] = right if is_right else left


class SparsePairLabeller:
    """It does for sparse rows what PairLabeller does."""

    def __init__(self, centres: Array, row_type: DTypeLike) -> None:
        self._centres = with_squares(as_centroids(centres, np.dtype(row_type)))

    def step(self, points: Points, rows: Array, children: Array, labels: Array) -> None:
        _step(unpack(points), readonly(rows), readonly(children), self._centres, labels)
