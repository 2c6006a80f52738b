"""The forms in which rows pass from a reader to a program."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = Any  # an Array of (rows, columns), or a Csr

ROW_TYPES = ("float64", "float32", "float16", "uint8", "int8")
HUGE_PAGE_BYTES = 2 << 20


class Csr(msgspec.Struct, frozen=True, eq=False):
    """These are compressed sparse rows. Within a row the columns rise, and no stored value is zero."""

    data: Array  # float32 or float64
    indices: Array  # int32
    indptr: Array  # int64 (rows + 1,), from 0
    n_columns: int

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Wrap a SciPy CSR matrix that is known to be clean."""
        indices, indptr = np.asarray(matrix.indices, np.int32), np.asarray(matrix.indptr, np.int64)
        return cls(matrix.data, indices, indptr, matrix.shape[1])

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        indptr = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum()
        data, indices = np.concatenate([part.data for part in parts]), np.concatenate([part.indices for part in parts])
        return cls(data, indices, indptr, parts[0].n_columns)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Array) -> Self:
        """Consecutive rows share this one's memory. Indexes or a mask give a copy."""
        if not isinstance(rows, slice) or rows.step is not None:
            return self.of(self.to_scipy()[rows])
        start, stop, _ = rows.indices(len(self))
        indptr = self.indptr[start : max(start, stop) + 1]
        entries = slice(indptr[0], indptr[-1])
        return type(self)(self.data[entries], self.indices[entries], indptr - indptr[0], self.n_columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def nbytes(self) -> int:
        return self.data.nbytes + self.indices.nbytes + self.indptr.nbytes

    def rows_of(self, entries: Array) -> Array:
        """Return the row in which each of these positions in `data` lies."""
        return np.searchsorted(self.indptr, entries, side="right") - 1

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        indptr = self.indptr.astype(np.int32) if len(self.data) < 2**31 else self.indptr  # or SciPy widens `indices`
        matrix = csr_array(self.shape, dtype=self.dtype)  # given a small part of a larger array, it would copy that
        matrix.data, matrix.indices, matrix.indptr = self.data, self.indices.astype(indptr.dtype, copy=False), indptr
        return matrix

    def toarray(self, dtype: Any = None) -> Array:
        dense = np.zeros(self.shape, dtype or self.dtype)
        dense[np.repeat(np.arange(len(self)), np.diff(self.indptr)), self.indices] = self.data
        return dense


class Rows(NamedTuple):
    """Consecutive rows of the input. The arrays are C-contiguous, aligned, in native byte order, and never written."""

    values: Values  # of one of ROW_TYPES; a cell that held no number is NaN
    weights: NDArray[np.float64] | None = None

    @classmethod
    def of(cls, arrays: Sequence[Array], n_columns: int, weighted: bool) -> "Rows":
        """Undo `arrays`."""
        first, *index = arrays[: len(arrays) - weighted]
        return cls(Csr(first, index[0], index[1], n_columns) if index else first, arrays[-1] if weighted else None)

    def arrays(self) -> list[Array]:
        """Return all that there is to hash, send or store."""
        values = self.values
        arrays = [values.data, values.indices, values.indptr] if isinstance(values, Csr) else [values]
        return arrays if self.weights is None else [*arrays, self.weights]
