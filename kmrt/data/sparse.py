"""Any SciPy sparse matrix becomes clean compressed rows. It is never changed, and is copied only if it must be."""

from typing import Any

import numpy as np
from scipy import sparse

from kmrt.errors import BadRowError, InputError
from kmrt.rows import Array, Csr


def sparse_type(dtype: np.dtype) -> np.dtype:
    """Return the type in which such sparse values are clustered."""
    if dtype.kind not in "biuf":
        raise InputError(f"only real numbers can be clustered, and these values are of type {dtype}")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def as_csr(matrix: Any) -> Csr:
    """Sort each row's columns, add up repeated ones and drop zeros. An index out of range is a BadRowError."""
    if matrix.ndim != 2 or 0 in matrix.shape:
        raise InputError(f"expected a matrix with rows and columns, but its shape is {matrix.shape}")
    if matrix.shape[1] >= 2**31:
        raise InputError(f"the matrix has {matrix.shape[1]:,} columns, which is more than 32 bits can number")
    dtype = sparse_type(matrix.dtype)
    _check_indexes(matrix)
    given = matrix.tocsr()
    if matrix.format == "lil":
        _check_indexes(given)
    count = given.indptr[-1]
    # A matrix of its own has no stale flag that says that it is sorted.
    rows = sparse.csr_array((given.data[:count], given.indices[:count], given.indptr), shape=given.shape)
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy() if given is matrix else rows
        rows.sum_duplicates()
        rows.eliminate_zeros()
    data, indices = np.require(rows.data, dtype, ("C", "A")), np.require(rows.indices, np.int32, ("C", "A"))
    return Csr(data, indices, np.require(rows.indptr, np.int64, ("C", "A")), rows.shape[1])


def _check_indexes(matrix: Any) -> None:
    """SciPy's conversions trust the indexes, and would write outside their arrays."""
    n_rows, n_columns = matrix.shape
    if matrix.format == "coo":
        if (entry := _first_outside(matrix.row, n_rows)) is not None:
            raise _row_outside(matrix.row[entry], n_rows)
        if (entry := _first_outside(matrix.col, n_columns)) is not None:
            raise column_outside(matrix.row[entry], matrix.col[entry], n_columns)
    elif matrix.format in ("csr", "csc", "bsr"):
        height, width = getattr(matrix, "blocksize", (1, 1))
        major, minor = (n_columns, n_rows) if matrix.format == "csc" else (n_rows // height, n_columns // width)
        check_indptr(matrix.indptr, major, min(len(matrix.indices), len(matrix.data)))
        if (entry := _first_outside(matrix.indices[: matrix.indptr[-1]], minor)) is None:
            return
        if matrix.format == "csc":
            raise _row_outside(matrix.indices[entry], n_rows)
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise column_outside(row * height, matrix.indices[entry] * width, n_columns)


def check_indptr(indptr: Array, count: int, n_entries: int) -> None:
    if indptr.shape != (count + 1,) or indptr[0] != 0:
        raise InputError(f"the matrix is damaged: its indptr must begin with 0 and have {count + 1:,} values")
    if (wrong := (indptr[1:] < indptr[:-1]) | (indptr[1:] > n_entries)).any():
        raise InputError(f"the matrix is damaged: its indptr falls, or passes the last value, after {wrong.argmax()}")


def _first_outside(indexes: Array, size: int) -> int | None:
    if not len(indexes) or (indexes.min() >= 0 and indexes.max() < size):
        return None
    return int(((indexes < 0) | (indexes >= size)).argmax())


def column_outside(row: Any, column: Any, n_columns: int) -> BadRowError:
    return BadRowError(int(row), None, f"its column index {column} is outside the matrix's {n_columns:,} columns")


def _row_outside(row: Any, n_rows: int) -> BadRowError:
    return BadRowError(int(row), None, f"it is outside the matrix's {n_rows:,} rows")
