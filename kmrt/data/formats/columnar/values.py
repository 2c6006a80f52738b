"""Arrow columns to rows of numbers."""

import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kmrt.data.arrow import cast, text_buffers, to_arrow, to_matrix, to_vector
from kmrt.data.cells import VECTOR_MARKS, number, unreadable
from kmrt.data.formats.columnar.schema import is_spark_vector, is_string, is_vector
from kmrt.errors import InputError
from kmrt.rows import Array

MOST_SPARSE_WIDTH = 1 << 14  # Spark's sparse vectors are made dense
TO_LINES = bytes.maketrans(VECTOR_MARKS.encode(), b"\n" * len(VECTOR_MARKS))
NUMPY_SCALAR = re.compile(rb"np\.\w+")  # as in a list's `[np.float32(0.5), ...]`


class Layout(NamedTuple):
    """The rows that are wanted of some columns."""

    dtype: np.dtype
    length: int = 0  # of a vector, if they are one column of vectors
    fills_gaps: bool = False


def to_rows(batch: Any, layout: Layout, file_name: str, first_row: int) -> Array:
    """Return a record batch as a matrix, with NaN for null."""
    if layout.length and is_vector(batch.field(0).type):
        return _vectors(batch[0], layout, file_name, first_row)
    if layout.length:
        return text_vectors(cast(batch[0], pa.string()), layout.length).astype(layout.dtype, copy=False)
    kind = pa.from_numpy_dtype(layout.dtype)
    if set(batch.schema.types) != {kind}:
        batch = pa.record_batch([_numbers(column, kind, layout) for column in batch.columns], batch.schema.names)
    return to_vector(batch[0])[:, None] if batch.num_columns == 1 else to_matrix(batch)


def _numbers(column: Any, kind: Any, layout: Layout) -> Any:
    if is_string(column.type):
        cells = [(cell or "").strip() for cell in column.to_pylist()]
        values = np.array([number(cell, ".") for cell in cells], np.float64)
        for row in np.flatnonzero(np.isnan(values)) if layout.fills_gaps else ():
            values[row] = unreadable(cells[row])
        column = to_arrow(values)
    return cast(column, kind)


def text_vectors(cells: Any, length: int) -> Array:
    """Read strings such as `[0.5, 2]`. Any that is not so many numbers in brackets becomes a row of NaN."""
    ends, codes = text_buffers(cells)
    text = NUMPY_SCALAR.sub(lambda name: b" " * len(name[0]), codes.tobytes()).translate(TO_LINES)
    is_mark = np.frombuffer(b"\n" + text + b"\n", np.uint8) == ord("\n")
    firsts = np.searchsorted(np.flatnonzero(is_mark[:-1] > is_mark[1:]), ends)  # each cell's first number
    is_whole = (np.diff(firsts) == length) & is_mark[ends[:-1] + 1] & is_mark[ends[1:]]
    if not is_whole.any():
        return np.full((len(cells), length), np.nan)
    numbers = _lines_as_numbers(text)
    if is_whole.all():
        return numbers.reshape(-1, length)
    values = np.full((len(cells), length), np.nan)
    values[is_whole] = numbers[np.repeat(is_whole, np.diff(firsts))].reshape(-1, length)
    return values


def _lines_as_numbers(text: bytes) -> Array:
    with suppress(pa.ArrowInvalid):
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=[""])
        conversion = csv.ConvertOptions(column_types={"": pa.float64()})
        table = csv.read_csv(pa.py_buffer(text), reading, csv.ParseOptions(quote_char=False), conversion)
        return to_vector(table[0].combine_chunks())
    return np.array([number(line.decode(), ".") for line in text.split(b"\n") if line], np.float64)


def lengths_of(lists: Any) -> Array:
    """Return the length of each vector, and 0 for null."""
    if is_spark_vector(lists.type):  # only a sparse one has a size
        _, sizes, _, values = lists.flatten()
        return np.maximum(np.nan_to_num(to_vector(sizes)).astype(np.int64), lengths_of(values))
    return np.nan_to_num(to_vector(getattr(lists, "storage", lists).value_lengths())).astype(np.int64)


def _vectors(lists: Any, layout: Layout, file_name: str, first_row: int) -> Array:
    """A null or empty list becomes a row of NaN."""
    lengths, (dtype, length, _) = lengths_of(lists), layout
    is_whole = lengths == length
    if (is_wrong := ~is_whole & (lengths > 0)).any():
        row = int(is_wrong.argmax())
        place = f"{file_name}, row {first_row + row} (counting from 0)"
        raise InputError(f"{place}: a list of {lengths[row]:,} numbers, where the first has {length:,}")
    if is_spark_vector(lists.type):
        return _spark_vectors(lists, is_whole, layout, file_name)
    whole = to_vector(cast(getattr(lists, "storage", lists).flatten(), pa.from_numpy_dtype(dtype))).reshape(-1, length)
    if is_whole.all():
        return whole
    values = np.full((len(lists), length), np.nan, dtype)
    values[is_whole] = whole
    return values


def _spark_vectors(vectors: Any, is_whole: Array, layout: Layout, file_name: str) -> Array:
    _, _, indices, values = vectors.flatten()
    counts, is_sparse, length = lengths_of(values), lengths_of(indices) > 0, layout.length
    if length > MOST_SPARSE_WIDTH and is_sparse.any():
        raise InputError(f"{file_name} has sparse vectors of {length:,}; up to {MOST_SPARSE_WIDTH:,} can be read")
    if (counts == length).all() and not is_sparse.any():
        return to_vector(cast(values.flatten(), pa.from_numpy_dtype(layout.dtype))).reshape(-1, length)
    rows = np.repeat(np.arange(len(vectors)), counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    if not np.array_equal(lengths_of(indices)[is_sparse], counts[is_sparse]):
        raise InputError(f"{file_name} is damaged: a sparse vector has not one index for each value")
    columns[is_sparse[rows]] = to_vector(indices.flatten())
    if ((columns < 0) | (columns >= length)).any():
        raise InputError(f"{file_name} is damaged: a sparse vector has an index beyond its size")
    matrix = np.zeros((len(vectors), length), layout.dtype)
    matrix[rows, columns], matrix[~is_whole] = to_vector(values.flatten()), np.nan
    return matrix
