"""Rows from an array in memory."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kmrt.errors import InputError, cell_place
from kmrt.rows import ROW_TYPES, Array, Rows


def row_type(dtype: DTypeLike) -> np.dtype:
    """The type in which such numbers are clustered: their own if the kernels have it, else float64."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"only real numbers can be clustered, and these values are of type {dtype}")
    return np.dtype(dtype.name if dtype.name in ROW_TYPES else "float64")


def as_rows(array: Array, dtype: DTypeLike | None = None) -> Array:
    """The array in the form that Rows promises, copied only if it is not in that form."""
    wanted = row_type(array.dtype) if dtype is None else np.dtype(dtype)
    rows: Array = np.require(array, wanted, ("C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"))
    return rows


class ArraySource:
    """The caller's array. One in another layout or type is converted a block at a time."""

    def __init__(self, array: ArrayLike, weights: ArrayLike | None = None) -> None:
        self._array = np.asarray(array)
        if self._array.ndim != 2 or 0 in self._array.shape:
            raise InputError(f"expected an array with rows and columns, but its shape is {self._array.shape}")
        self.n_rows, self.n_columns = self._array.shape
        self.dtype = row_type(self._array.dtype)
        self.resident = self._array.dtype == self.dtype and self._array.flags.c_contiguous and self._array.flags.aligned
        self.weighted = weights is not None
        self._weights = None if weights is None else as_rows(as_rows(np.asarray(weights)), np.float64)
        if self._weights is not None and self._weights.shape != (self.n_rows,):
            raise InputError(f"expected {self.n_rows:,} weights, one a row, but their shape is {self._weights.shape}")

    def read(self, start: int, stop: int) -> Rows:
        values = self._array[start:stop]
        weights = None if self._weights is None else self._weights[start:stop]
        return Rows(values if self.resident else as_rows(values, self.dtype), weights)

    def recipe(self) -> None:
        return None

    def locate(self, row: int, column: int | None) -> str:
        return cell_place(row, column)
