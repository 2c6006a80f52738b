"""Sparse rows are read once, cleaned, and kept in memory or in a spool."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from kmrt.data.account import Account
from kmrt.data.columns import Choice
from kmrt.data.fields import Field
from kmrt.data.files import InputFile
from kmrt.data.formats.containers import check_unpacked
from kmrt.data.formats.format import Request
from kmrt.data.listing import find_files
from kmrt.data.source import Columns, Recipe
from kmrt.data.store import ParsedMatrix
from kmrt.data.table import Shard, Table
from kmrt.errors import BadRowError, InputError
from kmrt.rows import Array, Csr, Rows

PIECE_ENTRIES = 1 << 20
MOST_COLUMNS = 2**31 - 1
NAME_BYTES = 300  # a name as a string, in a list, and twice in model.json
_SORTING_BYTES = 64  # for each entry of the rows that are being put in order
_FOR_TABLES = ("columns", "exclude", "id_column", "header", "delimiter", "decimal")

Entries = tuple[Array, Array, Array]  # rows, columns and values, in any order


class SparseTable(Table):
    """A subclass yields each file's rows from `_pieces`."""

    nonzeros: int
    result_suffix = ".csv"
    fields: tuple[Field, ...] = (Field(),)  # what a row has beside its values

    def __init__(self, request: Request) -> None:
        super().__init__(request.files, request.options, request.like)
        self._refuse_options()
        self._request, self.nonzeros = request, 0
        self.names = None if self.options.column_names is None else _read_names(self.options.column_names)
        self.dtype = self._type()
        share = request.memory_bytes / (self.dtype.itemsize + 4)
        self._data = ParsedMatrix(1, self.dtype, share * self.dtype.itemsize)
        self._indices = ParsedMatrix(1, np.int32, share * 4)
        counts, self.widths = [np.zeros(1, np.int64)], list[int]()
        for file in request.files:
            n_rows = width = 0
            for piece in self._pieces(file):
                self._data.put(self.nonzeros, piece.data[:, None])
                self._indices.put(self.nonzeros, piece.indices[:, None])
                counts.append(np.diff(piece.indptr))
                self.nonzeros, n_rows = self.nonzeros + len(piece.data), n_rows + len(piece)
                width = max(width, piece.n_columns)
                if request.progress:
                    request.progress(self.n_rows + n_rows)
            if n_rows:
                self.shards.append(Shard(file, Choice(self.fields, [], None, None, {}, True), n_rows))
                self._starts.append(self.n_rows + n_rows)
                self.widths.append(width)
        self._finish_opening()
        self._indptr = np.concatenate(counts).cumsum()
        self.columns = replace(self._columns(), names=self.names)
        self._check_names()

    def _type(self) -> np.dtype:
        return np.dtype(np.float64)

    @abstractmethod
    def _pieces(self, file: InputFile) -> Iterator[Csr]: ...

    def _columns(self) -> Columns:
        for shard, width in zip(self.shards, self.widths, strict=True):
            if width != self.widths[0]:
                raise self._unlike(shard.file, f"{width:,} columns", f"{self.widths[0]:,}")
        if self._like and self._like.count != self.widths[0]:
            raise InputError(f"the model has {self._like.count:,} columns, but {self.title} has {self.widths[0]:,}")
        return Columns(self.widths[0])

    def _refuse_options(self) -> None:
        for name in _FOR_TABLES:
            if getattr(self.options, name) not in (None, ()):
                option = "--exclude or --categorical" if name == "exclude" else f"--{name.replace('_', '-')}"
                raise InputError(f"{self.title} holds sparse rows, to which {option} does not apply")
        if self.options.weights is not None:
            raise InputError(f"{self.title} holds sparse rows, so --weights must be a file with a number for each row")

    def _check_names(self) -> None:
        if self.names is None:
            return
        if len(self.names) != self.n_columns:
            has = f"{self.options.column_names} has {len(self.names):,} lines"
            advice = ". It has that many rows, so save its transpose" * (len(self.names) == self.n_rows)
            raise InputError(f"{has}, but {self.title} has {self.n_columns:,} columns to name{advice}")
        if self._like and self._like.names and self._like.names != self.names:
            raise InputError(f"{self.options.column_names} names other columns than the model's, or in another order")

    @property
    def resident(self) -> bool:
        return self._data.resident and self._indices.resident

    @property
    def held_bytes(self) -> int:
        """Return the size of the values, which are in memory if they fit."""
        return self.nonzeros * (self.dtype.itemsize + 4)

    @property
    def library_bytes(self) -> int:
        return self._indptr.nbytes + NAME_BYTES * len(self.names or ())

    @property
    def _scan_rows(self) -> int:
        return max(1, PIECE_ENTRIES * self.n_rows // (self.nonzeros + self.n_rows))

    def _read(self, start: int, stop: int) -> Rows:
        indptr = self._indptr[start : stop + 1]
        data, indices = (part.get(int(indptr[0]), int(indptr[-1]))[:, 0] for part in (self._data, self._indices))
        return Rows(Csr(data, indices, indptr - indptr[0], self.n_columns))

    def _named(self, column: int) -> str:
        return f" ({self.names[column]!r})" if self.names else ""

    def ids(self) -> Iterator[Any]:
        return iter(())

    def recipe(self) -> Recipe | None:
        """Workers need no names, but do need what the names have settled."""
        recipe = super().recipe()
        options = recipe and replace(recipe.options, column_names=None)
        return recipe and replace(recipe, options=options, like=replace(self.columns, names=None))

    def account(self) -> Account:
        found = f"The rows are sparse, with {self.nonzeros:,} values that are not zero"
        return replace(super().account(), notes=[found, *self.notes])

    def cleaned(self, file: InputFile, first_row: int, matrix: Any) -> Csr:
        """Return a piece of a file, given as a SciPy matrix."""
        from kmrt.data.sparse import as_csr

        try:
            return as_csr(matrix)
        except BadRowError as error:
            raise InputError(f"{file.name}, row {first_row + error.row} (counting from 0): {error.reason}") from None

    def in_rows(self, file: InputFile, pieces: Iterable[Entries], shape: tuple[int, int]) -> Iterator[Csr]:
        """Sort entries that lie within the shape into rows. What does not fit in memory is dealt into runs of rows."""
        from scipy import sparse

        memory_bytes = self._request.memory_bytes / 2
        held, ends, total = ParsedMatrix(3, np.float64, memory_bytes), np.zeros(shape[0] + 1, np.int64), 0
        for piece in pieces:
            held.put(total, np.column_stack(piece))
            np.add.at(ends, piece[0] + 1, 1)
            total += len(piece[0])
        step = max(PIECE_ENTRIES, int(memory_bytes) // _SORTING_BYTES)
        np.cumsum(ends, out=ends)
        edges = np.unique([0, *np.searchsorted(ends, np.arange(step, total, step)), shape[0]])
        if len(edges) > 2:
            held = _dealt(held, total, edges, ends[edges])
        for start, stop in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
            rows, columns, values = held.get(int(ends[start]), int(ends[stop])).T
            places = (rows - start).astype(np.int32), columns.astype(np.int32)
            yield self.cleaned(file, start, sparse.coo_array((values, places), shape=(stop - start, shape[1])))


def _dealt(held: ParsedMatrix, total: int, edges: Array, offsets: Array) -> ParsedMatrix:
    """Return the entries in a spool, with those of each run of rows together from its offset."""
    dealt = ParsedMatrix(3, np.float64, 0)
    for start in range(0, total, PIECE_ENTRIES):
        piece = held.get(start, min(start + PIECE_ENTRIES, total))
        runs = np.searchsorted(edges, piece[:, 0], side="right") - 1
        parts = np.split(piece[np.argsort(runs, kind="stable")], np.bincount(runs).cumsum()[:-1])
        for run, part in enumerate(parts):
            dealt.put(int(offsets[run]), part)
            offsets[run] += len(part)
    return dealt


def check_shape(file: InputFile, n_rows: int, n_columns: int) -> None:
    if not (0 <= n_rows <= MOST_COLUMNS and 1 <= n_columns <= MOST_COLUMNS):
        raise InputError(f"{file.name} has {n_rows:,} rows of {n_columns:,}; up to {MOST_COLUMNS:,} of each are read")
    check_unpacked(file, 8 * n_rows)


def _read_names(path: str) -> list[str]:
    """Return a name for each line of a text file."""
    file, *others = find_files([path])
    with file.stream() as stream:
        content = stream.read()
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if others or "\0" in text:
        raise InputError(f"--column-names {file.name} must be one text file in UTF-8, with a name on each line")
    return [line.removesuffix("\r") for line in text.rstrip("\r\n").split("\n")]
