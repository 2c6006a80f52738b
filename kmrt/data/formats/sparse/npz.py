"""What `scipy.sparse.save_npz` writes. The usual layouts are read a piece at a time, and nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.layout import npy_layout
from kmrt.data.formats.arrays.npz import open_archive
from kmrt.data.formats.containers import check_unpacked
from kmrt.data.formats.sparse.table import PIECE_ENTRIES, Entries, SparseTable, check_shape
from kmrt.data.sparse import check_indptr, sparse_type
from kmrt.errors import InputError
from kmrt.rows import Array, Csr


class _Member:
    """It gives an array's values in order."""

    def __init__(self, archive: zipfile.ZipFile, name: str, kinds: str) -> None:
        if f"{name}.npy" not in archive.namelist():
            raise ValueError(f"it lacks the array {name!r} of a sparse matrix")
        self._content = archive.open(f"{name}.npy")
        layout = npy_layout(self._content, name)
        self.dtype, self.size = layout.dtype, math.prod(layout.shape)
        if self.dtype.kind not in kinds or layout.end != archive.getinfo(f"{name}.npy").file_size:
            raise ValueError(f"its array {name!r} is damaged, or holds {self.dtype} rather than real numbers")

    def take(self, count: int | None = None) -> Array:
        count = self.size if count is None else count
        values = np.frombuffer(self._content.read(count * self.dtype.itemsize), self.dtype, count)
        return values.astype(self.dtype.newbyteorder("="), copy=False)


def _compressed(archive: zipfile.ZipFile, count: int) -> Iterator[tuple[int, Array, Array, Array]]:
    """Yield pieces of a CSR or CSC matrix: the first row or column, and the data, indices and indptr from there."""
    data, indices = _Member(archive, "data", "biuf"), _Member(archive, "indices", "iu")
    indptr, start = _Member(archive, "indptr", "iu").take().astype(np.int64), 0
    check_indptr(indptr, count, min(data.size, indices.size))
    while start < count:
        stop = max(start + 1, int(np.searchsorted(indptr, indptr[start] + PIECE_ENTRIES, side="right")) - 1)
        size = int(indptr[stop] - indptr[start])
        yield start, data.take(size), indices.take(size).astype(np.int64), indptr[start : stop + 1] - indptr[start]
        start = stop


def _entries(file: InputFile, archive: zipfile.ZipFile, layout: str, shape: tuple[int, int]) -> Iterator[Entries]:
    if layout == "csc":
        pieces = (
            (rows, start + np.repeat(np.arange(len(indptr) - 1), np.diff(indptr)), data)
            for start, data, rows, indptr in _compressed(archive, shape[1])
        )
    else:
        members = [_Member(archive, *member) for member in (("row", "iu"), ("col", "iu"), ("data", "biuf"))]
        if len(sizes := {member.size for member in members}) > 1:
            raise ValueError("its rows, columns and values differ in number")
        counts = (min(PIECE_ENTRIES, left) for left in range(sizes.pop(), 0, -PIECE_ENTRIES))
        pieces = ((members[0].take(count), members[1].take(count), members[2].take(count)) for count in counts)
    for rows, columns, data in pieces:
        if (outside := (rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])).any():
            place = f"row {rows[outside.argmax()]}, column {columns[outside.argmax()]} (counting from 0)"
            raise InputError(f"{file.name}, {place}: it is outside the matrix of {shape[0]:,} by {shape[1]:,}")
        yield rows.astype(np.int64), columns, data


class SciPyTable(SparseTable):
    format = "sparse array"

    def _type(self) -> np.dtype:
        types = set()
        for file in self.files:
            with file.open() as stream, open_archive(stream) as archive:
                types.add(sparse_type(_Member(archive, "data", "biuf").dtype))
        return np.result_type(*types)

    def _pieces(self, file: InputFile) -> Iterator[Csr]:
        with file.open() as stream, open_archive(stream) as archive:
            check_unpacked(file, sum(entry.file_size for entry in archive.infolist()))
            layout, shape = (
                _Member(archive, "format", "SU").take().astype(str)[0],
                _Member(archive, "shape", "iu").take(),
            )
            if len(shape) != 2:
                raise InputError(f"{file.name} has the shape {tuple(shape.tolist())}; save it as (rows, columns)")
            n_rows, n_columns = shape.tolist()
            check_shape(file, n_rows, n_columns)
            if layout == "csr":
                for start, *arrays in _compressed(archive, n_rows):
                    yield self.cleaned(file, start, _csr(*arrays, n_columns=n_columns))
            elif layout in ("csc", "coo"):
                yield from self.in_rows(file, _entries(file, archive, layout, (n_rows, n_columns)), (n_rows, n_columns))
            elif n_rows:
                stream.seek(0)
                yield self.cleaned(file, 0, sparse.load_npz(stream))

    def _place(self, shard: int, row: int, column: int | None) -> str:
        return f"row {row}{'' if column is None else f', column {column}{self._named(column)}'} (counting from 0)"


def _csr(*arrays: Array, n_columns: int) -> Any:
    data, indices, indptr = arrays
    data = data.astype(np.float32) if data.dtype == np.float16 else data  # SciPy has no float16
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, n_columns))
