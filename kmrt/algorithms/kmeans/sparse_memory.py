"""These do for sparse rows what `memory` does for dense ones. A centroid's cell is *filled* if it is not zero."""

from kmrt.algorithms.init.sparse import sample_size
from kmrt.algorithms.program import Shape
from kmrt.kernels.simd.arrays import round_up

_CELL_BYTES = 28  # a filled cell of the sums, with three limbs


def _used_columns(shape: Shape) -> int:
    return min(shape.n_columns, shape.nonzeros or 0)


def _itemsize(shape: Shape) -> int:
    return 4 if shape.dtype == "float32" else 8


def sparse_labelling_bytes(shape: Shape, k: int, threads: int) -> int:
    """There are two sets of centroids, and their panels."""
    return (2 * k * _itemsize(shape) + 4 * round_up(k, 16) + k // 8 + 4) * shape.n_columns


def sparse_fit_bytes(shape: Shape, k: int, threads: int, init: str | None) -> int:
    """`init` is None for a given start."""
    cells, filled = k * shape.n_columns, min(k * _used_columns(shape), shape.nonzeros or 0)
    iterating = sparse_labelling_bytes(shape, k, threads) + cells * (16 + 2 * _itemsize(shape))
    iterating += _CELL_BYTES * (2 * filled + (threads + 2) * shape.n_columns)
    if init is None:
        return iterating
    sampled = min(shape.n_rows, 2 * sample_size(init, shape, k, quick=False))
    return max(iterating, sampled * (200 + 70 * shape.row_width) + 16 * cells)
