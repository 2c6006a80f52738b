"""These estimate what prices add to a process's memory, beside the rows and the blocks' caches."""

from kmrt.algorithms.limits.border import border_rows
from kmrt.algorithms.program import Shape

_BLOCK_ROW_BYTES = 56  # a row's index, draw, unit, stratum, label and margin, while its block is worked on
_BORDER_ROW_BYTES = 900  # its choices as they arrive, its arcs while they are merged, and its moves in the solver


def pricing_bytes(shape: Shape, k: int, block_rows: int, threads: int) -> int:
    """Each thread has its own float64 centroids."""
    return threads * (8 * (k + 8) * (shape.n_columns + 8) + _BLOCK_ROW_BYTES * min(block_rows, shape.n_rows))


def limited_bytes(shape: Shape, k: int, block_rows: int, threads: int) -> int:
    return pricing_bytes(shape, k, block_rows, threads) + _BORDER_ROW_BYTES * border_rows(shape.n_rows, k)
