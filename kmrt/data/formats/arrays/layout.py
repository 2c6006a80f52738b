"""Arrays whose numbers lie one after another, as they would in memory."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from kmrt.data.files import InputFile, fill
from kmrt.data.formats.arrays.stored import ReadRows, StoredArray, as_stored, by_lines, matrix_shape, type_name
from kmrt.errors import InputError
from kmrt.rows import HUGE_PAGE_BYTES, Array

Fill = Callable[[int, Array], None]  # fills an array with the bytes at an offset


class Layout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int = 0
    by_column: bool = False

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def check_size(self, name: str, size: int) -> None:
        if size != self.end:
            fault = "is truncated" if size < self.end else "is longer than its header says"
            rows = "{:,} rows of {:,} {}".format(*matrix_shape(self.shape), type_name(self.dtype))
            raise InputError(f"{name} {fault}: {rows} need {self.end:,} bytes, and it has {size:,}")


def npy_layout(stream: Any, name: str) -> Layout:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    try:
        shape, by_column, dtype = read_header(stream)
    except (TokenError, SyntaxError, TypeError) as error:
        raise InputError(f"{name} has a damaged header") from error
    return Layout(shape, dtype, stream.tell(), by_column)


def empty_bytes(size: int) -> Array:
    """A block that can fill whole huge pages begins on one: faults on small pages take longer than the reading."""
    if size % HUGE_PAGE_BYTES:
        return np.empty(size, np.uint8)
    room = np.empty(size + HUGE_PAGE_BYTES, np.uint8)
    return room[-room.ctypes.data % HUGE_PAGE_BYTES :][:size]


def _fetch(fill: Fill, layout: Layout, start: int, stop: int) -> Array:
    """Return a range of rows or, from a file that holds one column after another, of the first axis."""
    shape, dtype, offset, by_column = layout
    if by_column:
        columns = np.empty((math.prod(shape[1:]), stop - start), dtype)
        for at, column in enumerate(columns):
            fill(offset + (at * shape[0] + start) * dtype.itemsize, column)
        return columns.reshape(*shape[:0:-1], -1).T
    row_bytes = matrix_shape(shape)[1] * dtype.itemsize
    rows = empty_bytes((stop - start) * row_bytes).reshape(-1, row_bytes)
    fill(offset + start * row_bytes, rows)
    return rows.view(dtype)


def _pieces(stream: Any, layout: Layout, start: int, stop: int) -> Iterator[Array]:
    yield _fetch(partial(fill, stream), layout, start, stop)


def _as_rows(fetch: ReadRows, layout: Layout) -> ReadRows:
    return by_lines(fetch, layout.shape) if layout.by_column else fetch


def rows_by(fill: Fill, layout: Layout) -> ReadRows:
    return _as_rows(partial(_fetch, fill, layout), layout)


def rows_in(file: InputFile, layout: Layout) -> ReadRows:
    """Return a reader that goes to the file each time."""

    def fetch(start: int, stop: int) -> Array:
        pieces: Iterator[Array] = file.read(_pieces, layout, start, stop)
        (piece,) = pieces
        return piece

    return _as_rows(fetch, layout)


def array_in(file: InputFile, layout: Layout, name: str) -> StoredArray:
    return as_stored(name, layout.shape, layout.dtype, rows_in(file, layout))
