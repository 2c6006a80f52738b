"""The table of distances behind `KMeans.transform`. No result rests on it, so it may use BLAS."""

import functools
import threading

import numpy as np
from threadpoolctl import ThreadpoolController

from kmrt.algorithms.program import HeldBlock, Shape
from kmrt.algorithms.views import Selection, view_of
from kmrt.data.arrays import unmasked
from kmrt.errors import BadRowError
from kmrt.executor import DaemonExecutor
from kmrt.kernels.sparse.distances import SparseDistances
from kmrt.rows import Array, Csr, Rows

BLOCK_VALUES = 1 << 17  # a block's rows and its part of the table stay in the cache
LEAST_BLOCK_ROWS = 512
BLOCKS_IN_A_SHARE = 4  # what a thread takes at a time, and so what Ctrl-C waits for
ORIGIN_VOTES = 9  # a median of so many centroids is not drawn off by a few far ones
_EPSILON, _TINY, _UNIT_NOISE = 2.0**-52, 2.0**-1000, 2.0**-44

_blas = functools.cache(ThreadpoolController)
_limiting_blas = threading.Lock()  # the limit is the whole process's, so two calls at once would restore it wrongly


class Distances:
    """Measures rows against one set of centroids. Preparing those costs more than measuring a few rows."""

    def __init__(self, centroids: Array) -> None:
        self.centroids = centroids = np.array(centroids)
        k, width = centroids.shape
        # Measuring from among the centroids keeps a large offset from cancelling the digits that matter.
        votes = np.sort(centroids[:: -(-k // ORIGIN_VOTES)], axis=0)
        self._origin = votes[len(votes) // 2].astype(np.float64)
        # One product gives |x|^2 - 2 x.c + |c|^2, as [x, |x|^2, 1] . [-2c, 1, |c|^2].
        centred = centroids - self._origin
        self._right = np.column_stack([-2 * centred, np.ones(k), _squared_norms(centred)])
        self._block_rows = max(LEAST_BLOCK_ROWS, BLOCK_VALUES // (k + width))

    def table(self, rows: Array, unit_rows: bool, threads: int, skip_invalid: bool = False) -> Array:
        """Return shape (rows, centroids), in float32 if both are floats at most that wide, else in float64.

        With `skip_invalid`, a row that cannot be measured gets NaN.
        """
        narrow = rows.dtype.kind == "f" and max(rows.itemsize, self.centroids.itemsize) <= 4
        table = np.empty((len(rows), len(self.centroids)), np.float32 if narrow else np.float64)
        share = BLOCKS_IN_A_SHARE * self._block_rows

        def fill(start: int) -> None:
            self._fill(table, rows, range(start, min(start + share, len(rows))), unit_rows, skip_invalid)

        starts = range(0, len(rows), share)
        if len(starts) <= 2 or threads == 1:
            list(map(fill, starts))
        else:
            with _limiting_blas, _blas().limit(limits=1, user_api="blas"), DaemonExecutor(threads) as pool:
                list(pool.map(fill, starts))
        return table

    def _fill(self, table: Array, rows: Array, span: range, unit_rows: bool, skip_invalid: bool) -> None:
        step, (k, width) = min(len(span), self._block_rows), self.centroids.shape
        # NumPy is slow along a short last axis, so few columns are laid out one after the other.
        left_room = np.empty((step, width + 2), order="F" if width < 16 else "C")
        left_room[:, width + 1] = 1
        squares_room = np.empty((step, k))
        for start in span[::step]:
            block = rows[start : min(start + step, span.stop)]
            left, squares, out = left_room[: len(block)], squares_room[: len(block)], table[start : start + len(block)]
            values = left[:, :width]
            values[:] = unmasked(block)
            with np.errstate(all="ignore"):
                if unit_rows:
                    values /= np.sqrt(_squared_norms(values))[:, None]
                values -= self._origin
                left[:, width] = _squared_norms(values)
            invalid = np.flatnonzero(~np.isfinite(left[:, width]))
            if len(invalid):
                if not skip_invalid:
                    raise _bad_row(rows, start + int(invalid[0]))
                left[invalid, : width + 1] = 0
            np.matmul(left, self._right.T, out=squares)
            # What the product's cancellation may leave of a zero. A stored centroid is of unit length only roughly.
            noise = left[:, width] * (8 * (width + 4) * _EPSILON) + (_UNIT_NOISE if unit_rows else _TINY)
            if squares.min() <= noise.max():
                self._measure_again(squares, np.flatnonzero(squares <= noise[:, None]), values, block)
            np.sqrt(squares, out=out)
            out[invalid] = np.nan

    def _measure_again(self, squares: Array, cells: Array, centred: Array, block: Array) -> None:
        """Measure some cells of the table from their differences. A row is at no distance from its equal."""
        step = -(-BLOCK_VALUES // block.shape[1])
        for first in range(0, len(cells), step):
            rows, labels = np.divmod(cells[first : first + step], squares.shape[1])
            centroids = self.centroids[labels]
            differs = (np.asarray(block[rows]) != centroids).any(axis=1)
            squares[rows, labels] = _squared_norms(centred[rows] - (centroids - self._origin)) * differs


class DistancesOfSparseRows:
    """It does for sparse rows what Distances does."""

    def __init__(self, centroids: Array) -> None:
        self.centroids = np.array(centroids)
        self._measurer = SparseDistances(self.centroids, self.centroids.dtype)

    def table(self, rows: Csr, unit_rows: bool, threads: int, skip_invalid: bool = False) -> Array:
        k, shape = len(self.centroids), Shape(*rows.shape, rows.dtype.name)
        table = np.full((len(rows), k), np.nan, np.result_type(rows.dtype, self.centroids.dtype))
        step = max(LEAST_BLOCK_ROWS, BLOCKS_IN_A_SHARE * BLOCK_VALUES // (k + 64))

        def fill(start: int) -> None:
            block = HeldBlock(Rows(rows[start : start + step]), start)
            view = view_of(block, Selection(unit_rows, skip_invalid), shape, check=True)
            table[view.indexes] = np.sqrt(self._measurer.table(view.points))

        with DaemonExecutor(threads) as pool:
            list((map if len(rows) <= step else pool.map)(fill, range(0, len(rows), step)))
        return table


def _squared_norms(rows: Array) -> Array:
    norms: Array = np.einsum("ij,ij->i", rows, rows)
    return norms


def _bad_row(rows: Array, row: int) -> BadRowError:
    if not (finite := np.isfinite(unmasked(rows[row]))).all():
        return BadRowError(row, int(finite.argmin()), "the value is NaN or infinite")
    return BadRowError(row, None, "its length is out of range" if rows[row].any() else "a zero row has no direction")
