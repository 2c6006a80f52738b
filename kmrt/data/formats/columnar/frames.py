"""A column of vectors in memory: a series of pandas or polars, an Arrow array, or the one such column of a frame."""

from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.account import listed
from kmrt.data.arrays import row_type
from kmrt.data.cells import vector_length
from kmrt.data.fields import LEAST_PLAIN_LENGTH, SAMPLE_ROWS, VECTOR_NAME
from kmrt.data.formats.columnar.schema import element, is_string, is_vector, number_type
from kmrt.data.formats.columnar.values import Layout, lengths_of, to_rows
from kmrt.errors import InputError
from kmrt.rows import Array


def other_columns(frame: Any) -> dict[Any, Any]:
    """Return the columns that are not plain numbers, by name. A lone column has the name None."""
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return {field.name: frame[field.name] for field in frame.schema if number_type(field.type) is None}
    if not hasattr(frame, "columns"):
        return {} if getattr(getattr(frame, "dtype", None), "kind", "O") in "biuf" else {None: frame}
    if hasattr(frame, "iloc"):
        return {name: frame[name] for name, dtype in frame.dtypes.items() if dtype.kind not in "biuf"}
    return {column.name: column for column in frame if not column.dtype.is_numeric()}


def _as_arrow(column: Any) -> Any:
    column = column.to_arrow() if hasattr(column, "to_arrow") else column
    converted = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
    return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])


def _layout(column: Any) -> Layout | None:
    """Return the type and length of a column's first vectors, or None if it holds something else."""
    try:
        head = _as_arrow(column[:SAMPLE_ROWS]).combine_chunks()
    except pa.ArrowException:
        return None
    if is_string(head.type):
        length = vector_length(next(filter(None, head.to_pylist()), ""))
        return Layout(np.dtype(np.float64), length) if length else None
    if not is_vector(head.type) or (dtype := number_type(element(head.type))) is None:
        return None
    lengths = lengths_of(head)
    return Layout(row_type(dtype), int(lengths[lengths > 0][0])) if lengths.any() else None


def _is_matrix(cell: Any) -> bool:
    value = cell.as_py() if isinstance(cell, pa.Scalar) else cell.to_list() if hasattr(cell, "to_list") else cell
    is_nested = isinstance(value, list) and any(isinstance(each, list | np.ndarray) for each in value[:1])
    return is_nested or getattr(value, "ndim", 0) > 1


def find_vectors(frame: Any) -> tuple[Any, Layout] | None:
    """Return the name and the layout of the one column of vectors, if there is any."""
    others = other_columns(frame)
    found = {name: layout for name, column in others.items() if (layout := _layout(column))}
    if len(found) > 1:
        raise InputError(f"X has vectors in the columns {listed(list(found))}; pass one of them")
    for name in (
        () if found else (name for name, column in others.items() if any(map(_is_matrix, column[:SAMPLE_ROWS])))
    ):
        place = "X" if name is None else f"the column {name!r} of X"
        advice = "for one row a cell, flatten each or take its mean; for one row a line of a matrix, use numpy.vstack"
        raise InputError(f"{place} holds a matrix in each cell, not a vector; {advice}")
    for name, layout in found.items() if len(getattr(frame, "columns", ())) > len(others) else ():
        if layout.length < LEAST_PLAIN_LENGTH and not VECTOR_NAME.search(str(name)):
            raise InputError(f"X has both numbers and the short vectors {name!r}; pass that column, or the others")
    return next(iter(found.items()), None)


def vector_rows(column: Any, layout: Layout) -> Array:
    """Return the vectors as a matrix, in which a missing one is a row of NaN."""
    try:
        chunks = _as_arrow(column).chunks if len(column) else []
    except pa.ArrowException as error:
        raise InputError(f"X holds something other than vectors of numbers of one type: {error}") from error
    if layout.dtype.kind != "f" and any(chunk.null_count or chunk.flatten().null_count for chunk in chunks):
        layout = layout._replace(dtype=np.dtype(np.float64))
    parts, first_row = [], 0
    for chunk in filter(len, chunks):
        parts.append(to_rows(pa.record_batch([chunk], [""]), layout, "X", first_row))
        first_row += len(chunk)
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty((0, layout.length), layout.dtype)])
