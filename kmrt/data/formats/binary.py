"""Arrays in files: .npy, fvecs and fbin with their kin, and bare arrays."""

import math
from collections.abc import Iterator
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from kmrt.data.arrays import as_rows, row_type
from kmrt.data.fields import MOST_COLUMNS, Field
from kmrt.data.files import InputFile, fill
from kmrt.data.formats.format import Format
from kmrt.data.source import Columns, ReadOptions
from kmrt.data.table import Shard, Table, overlaps
from kmrt.errors import InputError, cell_place
from kmrt.rows import HUGE_PAGE_BYTES, Array, Rows

LENGTH_BYTES = 4  # before each row of a vecs file
VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}


class Layout(NamedTuple):
    n_rows: int
    width: int
    dtype: np.dtype
    offset: int = 0
    by_column: bool = False
    prefix_bytes: int = 0

    @property
    def row_bytes(self) -> int:
        return self.prefix_bytes + self.width * self.dtype.itemsize


def _npy_layout(file: InputFile) -> Layout:
    with file.open() as stream:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        try:
            shape, by_column, dtype = read_header(stream)
        except (TokenError, SyntaxError, TypeError) as error:
            raise InputError(f"{file.name} has a damaged header") from error
        offset = stream.tell()
    if dtype.kind not in "biuf":
        raise InputError(f"{file.name} holds values of type {dtype}, and only real numbers can be clustered")
    if len(shape) not in (1, 2):
        raise InputError(f"{file.name} has the shape {shape}; save it with one row for each item, as (rows, columns)")
    return Layout(shape[0], math.prod(shape[1:]), dtype, offset, by_column)


def _leading_integers(file: InputFile, count: int) -> list[int]:
    with file.open() as stream:
        head = stream.read(4 * count)
    if len(head) < 4 * count:
        raise InputError(f"{file.name} is truncated: it ends within its header")
    return [int(number) for number in np.frombuffer(head, "<u4")]


def _raw_layout(options: ReadOptions) -> Layout:
    if options.raw_type is None or options.raw_width is None or options.raw_width < 1:
        raise InputError("a bare array needs both --raw-type, such as float32, and --raw-width, its numbers in a row")
    try:
        dtype = np.dtype(options.raw_type)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"--raw-type {options.raw_type!r} is no numpy type, such as float32 or uint8") from None
    row_type(dtype)
    return Layout(0, options.raw_width, dtype)


def _layout(file: InputFile, options: ReadOptions) -> Layout:
    """Find where the rows lie, checked against the file's size."""
    is_raw = options.raw_type is not None or options.raw_width is not None
    if file.codec is not None:
        raise InputError(f"{file.name} is a compressed array, which cannot be read in parts; decompress it first")
    if is_raw:
        layout = _raw_layout(options)
        with file.open() as stream:  # as reading a header does, this takes note of the file's version
            stream.read(1)
    elif file.suffix in VECS_TYPES:
        width = _leading_integers(file, 1)[0] if file.size else 1
        layout = Layout(0, width, np.dtype(VECS_TYPES[file.suffix]), prefix_bytes=LENGTH_BYTES)
    elif file.suffix in BIN_TYPES:
        n_rows, width = _leading_integers(file, 2)
        layout = Layout(n_rows, width, np.dtype(BIN_TYPES[file.suffix]), offset=8)
    else:
        layout = _npy_layout(file)
    if not 1 <= layout.width <= MOST_COLUMNS or layout.n_rows < 0:
        raise InputError(f"{file.name} has rows of {layout.width:,} numbers; from 1 to {MOST_COLUMNS:,} can be read")
    if not layout.offset:
        layout = layout._replace(n_rows=-(-file.size // layout.row_bytes))
    needed = layout.offset + layout.n_rows * layout.row_bytes
    if file.size != needed:
        fault = "is truncated" if file.size < needed else "is longer than its header says"
        rows = f"{layout.n_rows:,} rows of {layout.width:,} {layout.dtype.name}"
        raise InputError(f"{file.name} {fault}: {rows} need {needed:,} bytes, and it has {file.size:,}")
    return layout


def _empty_bytes(size: int) -> Array:
    """A block that can fill whole huge pages begins on one: faults on small pages take longer than the reading."""
    if size % HUGE_PAGE_BYTES:
        return np.empty(size, np.uint8)
    room = np.empty(size + HUGE_PAGE_BYTES, np.uint8)
    return room[-room.ctypes.data % HUGE_PAGE_BYTES :][:size]


def _records(stream: Any, layout: Layout, start: int, stop: int) -> Iterator[Array]:
    """Yield one array: the rows' bytes, or their columns if the file holds one column after another."""
    if layout.by_column:
        records = np.empty((layout.width, stop - start), layout.dtype)
        for at, column in enumerate(records):
            fill(stream, layout.offset + (at * layout.n_rows + start) * layout.dtype.itemsize, column)
    else:
        records = _empty_bytes((stop - start) * layout.row_bytes).reshape(-1, layout.row_bytes)
        fill(stream, layout.offset + start * layout.row_bytes, records)
    yield records


def _stored(file: InputFile, layout: Layout, start: int, stop: int) -> Array:
    """Return rows with every column, in the file's own type and order."""
    blocks: Iterator[Array] = file.read(_records, layout, start, stop)
    (records,) = blocks
    if layout.by_column:
        return records.T
    if layout.prefix_bytes and (wrong := records[:, :LENGTH_BYTES].view("<u4") != layout.width).any():
        row = start + int(wrong.argmax())
        raise InputError(f"{file.name}, row {row} (counting from 0): its length is not the first row's {layout.width}")
    return records[:, layout.prefix_bytes :].view(layout.dtype)


class BinaryTable(Table):
    """Rows are read from the files each time they are asked for."""

    format = "array"
    resident = False

    def __init__(self, files: list[InputFile], options: ReadOptions, like: Columns | None) -> None:
        super().__init__(files, options, like)
        self._layouts: list[Layout] = []
        for file in files:
            layout = _layout(file, options)
            if layout.n_rows:
                choice = self._choose(file, [Field()] * layout.width)
                self._add(Shard(file, choice, layout.n_rows), len(choice.used))
                self._layouts.append(layout)
        self._finish_opening()
        self._stored_type = np.result_type(*{layout.dtype for layout in self._layouts})
        self.dtype = row_type(self._stored_type)
        self._choice = self.shards[0].choice
        self._uses_all = self._choice.used == list(range(len(self._choice.fields)))

    def _stored(self, start: int, stop: int) -> Array:
        parts = [
            _stored(self.shards[shard].file, self._layouts[shard], first, last)
            for shard, first, last in overlaps(self._starts, start, stop)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, dtype=self._stored_type)

    def _read(self, start: int, stop: int) -> Rows:
        stored, choice = self._stored(start, stop), self._choice
        values = as_rows(stored if self._uses_all else stored.take(choice.used, axis=1), self.dtype)
        return Rows(values, None if choice.weights is None else as_rows(stored[:, choice.weights], np.float64))

    def _place(self, shard: int, row: int, column: int | None) -> str:
        cell = cell_place(row, None if column is None else self._choice.used[column])
        return f"{cell} (counting from 0)"

    def ids(self) -> Iterator[Any]:
        from kmrt.data.arrow import to_arrow

        for start, stop in self.blocks():
            yield to_arrow(self._stored(start, stop)[:, self._choice.id].astype(self._stored_type.name))


FORMAT = Format(
    BinaryTable.format,
    lambda request: BinaryTable(request.files, request.options, request.like),
    " ".join([".npy", *VECS_TYPES, *BIN_TYPES]),
    rb"\x93NUMPY",
)
