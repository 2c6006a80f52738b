"""Rows from an array in memory."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from kmrt.errors import InputError, cell_place
from kmrt.rows import ROW_TYPES, Array, Csr, Rows, Values

CACHE_SET_BYTES = 4096  # columns a multiple of this apart evict each other from the cache while they are transposed
CONVERTED_BYTES = 256 << 20  # a worker keeps this much of an array's converted rows, and converts the rest in each pass


@functools.cache
def row_type(dtype: DTypeLike) -> np.dtype:
    """Return the type in which such numbers are clustered: their own if the kernels have it, else float64."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise InputError(f"only real numbers can be clustered, and these values are of type {dtype}")
    return np.dtype(dtype.name if dtype.name in ROW_TYPES else "float64")


def has_masked_cells(array: object) -> bool:
    return isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array)


def unmasked_type(array: Array) -> np.dtype:
    """Return the type of `unmasked(array)`, in which integers widen to hold NaN."""
    return np.dtype(np.float64) if array.dtype.kind in "biu" and has_masked_cells(array) else array.dtype


def unmasked(values: Any) -> Any:
    """Return a masked array, or a list of masked rows, with NaN in its masked cells. Anything else is unchanged."""
    if isinstance(values, list | tuple) and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
        return [unmasked(row) for row in values]
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(unmasked_type(values)), np.nan) if has_masked_cells(values) else values.data
    return values


def join_columns(columns: Sequence[Array], dtype: np.dtype) -> Array:
    """Return the columns as a Fortran-order table, with a gap after each that makes it quick to transpose."""
    length = len(columns[0])
    table = np.empty((len(columns), -(-length // 32) * 32 + 16), dtype)[:, :length]
    return np.stack(columns, out=table, casting="unsafe").T


def as_rows(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return the array in the form that Rows promises. It is copied only if it is not in that form."""
    array = np.asarray(unmasked(array))
    wanted = row_type(array.dtype) if dtype is None else np.dtype(dtype)
    if array.ndim == 2 and array.strides[1] % CACHE_SET_BYTES == 0 and len(array) >= 1024 and array.shape[1] > 16:
        array = join_columns(list(array.T), wanted)
    rows: Array = np.require(array, wanted, ("C_CONTIGUOUS", "ALIGNED"))
    return rows


@dataclass(frozen=True)
class LazyArray:
    """A table that would be copied if it were made one array, such as a large DataFrame. Slices of it are arrays."""

    shape: tuple[int, int]
    dtype: np.dtype
    read: Callable[[slice], Array]

    def __getitem__(self, rows: slice) -> Array:
        return self.read(rows)


class ArraySource:
    """The caller's array. One in another layout or type is converted a block at a time, and masked cells are gaps."""

    def __init__(
        self, array: ArrayLike | LazyArray | Csr, weights: ArrayLike | None = None, names: Sequence[str] | None = None
    ) -> None:
        self._array: Values
        self.nonzeros = len(array.data) if isinstance(array, Csr) else None
        if isinstance(array, Csr):
            self._array, self.dtype, self.resident = array, array.dtype, True
        elif isinstance(array, LazyArray):
            self._array, self.dtype, self.resident = array, row_type(array.dtype), False
        elif isinstance(array, np.ndarray) and has_masked_cells(array):
            self._array, self.dtype, self.resident = array, row_type(unmasked_type(array)), False
        else:
            self._array = plain = np.asarray(array if isinstance(array, np.ndarray) else unmasked(array))
            self.dtype = row_type(plain.dtype)
            self.resident = plain.dtype == self.dtype and plain.flags.c_contiguous and plain.flags.aligned
        if len(self._array.shape) != 2 or 0 in self._array.shape:
            raise InputError(f"expected an array with rows and columns, but its shape is {self._array.shape}")
        self.n_rows, self.n_columns = self._array.shape
        self.weighted, self._names = weights is not None, names
        self._weights = None if weights is None else as_rows(as_rows(np.asarray(unmasked(weights))), np.float64)
        if self._weights is not None and self._weights.shape != (self.n_rows,):
            raise InputError(f"expected {self.n_rows:,} weights, one a row, but their shape is {self._weights.shape}")

    def read(self, start: int, stop: int) -> Rows:
        values = self._array[start:stop]
        weights = None if self._weights is None else self._weights[start:stop]
        return Rows(values if self.resident else as_rows(values, self.dtype), weights)

    def worth_keeping(self, stop: int) -> bool:
        """Tell whether a worker should keep the rows before `stop`, which saves converting them but is a copy."""
        return self.resident or stop * self.n_columns * self.dtype.itemsize <= CONVERTED_BYTES

    def recipe(self) -> None:
        return None

    def locate(self, row: int, column: int | None) -> str:
        return cell_place(row, column, self._names)
