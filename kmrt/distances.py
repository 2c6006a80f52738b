"""The table of distances behind `KMeans.transform`. No result rests on it, so it may use BLAS."""

import numpy as np

from kmrt.errors import BadRowError
from kmrt.rows import Array

BLOCK_VALUES = 1 << 18  # a block's rows and its part of the table stay in the cache
LEAST_BLOCK_ROWS = 256
ORIGIN_VOTES = 9  # a median of so many centroids is not drawn off by a few far ones


def distance_table(rows: Array, centroids: Array, unit_rows: bool) -> Array:
    """Shape (rows, centroids); float32 if both inputs are floats at most that wide, else float64."""
    k, width = centroids.shape
    narrow = rows.dtype.kind == "f" and max(rows.itemsize, centroids.itemsize) <= 4
    table = np.empty((len(rows), k), np.float32 if narrow else np.float64)
    # Measuring from among the centroids keeps a large offset from cancelling the digits that matter.
    votes = np.sort(centroids[:: -(-k // ORIGIN_VOTES)], axis=0)
    origin = votes[len(votes) // 2].astype(np.float64)
    # One product gives |x|^2 - 2 x.c + |c|^2, as [x, |x|^2, 1] . [-2c, 1, |c|^2].
    right = np.empty((k, width + 2))
    centred = np.subtract(centroids, origin, out=right[:, :width])
    right[:, width], right[:, width + 1] = 1, _squared_norms(centred)
    centred *= -2
    step = min(len(rows), max(LEAST_BLOCK_ROWS, min(k, width), BLOCK_VALUES // (k + width)))
    left_room, squares_room = np.ones((step, width + 2)), np.empty((step, k))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        left, squares = left_room[: len(block)], squares_room[: len(block)]
        values = left[:, :width]
        values[:] = block
        with np.errstate(all="ignore"):
            if unit_rows:
                values /= np.sqrt(_squared_norms(values))[:, None]
            values -= origin
            left[:, width] = _squared_norms(values)
        if not (measured := np.isfinite(left[:, width])).all():
            raise _bad_row(rows, start + int(measured.argmin()))
        np.maximum(np.matmul(left, right.T, out=squares), 0, out=squares)
        np.sqrt(squares, out=table[start : start + step])
    return table


def _squared_norms(rows: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", rows, rows)
    return norms


def _bad_row(rows: Array, row: int) -> BadRowError:
    if not (finite := np.isfinite(rows[row])).all():
        return BadRowError(row, int(finite.argmin()), "the value is NaN or infinite")
    return BadRowError(row, None, "its length is out of range" if rows[row].any() else "a zero row has no direction")
