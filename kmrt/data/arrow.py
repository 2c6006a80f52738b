"""Conversions between numpy and Arrow that avoid `pyarrow.array`, `scalar` and `to_numpy`, which import pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.rows import Array

FEW_COLUMNS = 8  # pyarrow turns this many into rows faster than numpy does


def to_arrow(values: Array, valid: Array | None = None) -> Any:
    """Return a vector as an array that is null where not `valid`, or a matrix as an array of lists."""
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(to_arrow(values.reshape(-1)), values.shape[1])
    values = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else None)
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def to_arrow_text(texts: Sequence[str]) -> Any:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def to_arrow_repeats(text: str | None, count: int) -> Any:
    return pa.nulls(count, pa.string()) if text is None else pa.repeat(to_arrow_text([text])[0], count)


def text_buffers(cells: Any) -> tuple[Array, Array]:
    """Return where each of an array's strings begins, with the end of the last, and their bytes."""
    _, offsets, text = cells.buffers()
    ends = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return ends - ends[0], np.frombuffer(text or b"", np.uint8)[ends[0] : ends[-1]]


def cast(array: Any, kind: Any) -> Any:
    return array if array.type == kind else array.cast(kind, safe=False)


def to_matrix(batch: Any) -> Array:
    """Return a record batch's numbers, with NaN for null. A wide one stays in column order: numpy turns it faster."""
    holds_nan = (kind := batch.field(0).type) in (pa.float32(), pa.float64())
    with_nan = holds_nan or any(column.null_count for column in batch.columns)  # which takes a call a column
    if with_nan and pa.types.is_float16(kind):  # pyarrow cannot put NaN among float16
        batch = batch.cast(pa.schema([(name, pa.float32()) for name in batch.schema.names]))
    return np.asarray(batch.to_tensor(null_to_nan=with_nan, row_major=batch.num_columns <= FEW_COLUMNS))


def to_vector(array: Any) -> Array:
    if array.null_count or not len(array):
        return to_matrix(pa.record_batch([array], [""]))[:, 0]
    return np.from_dlpack(array)
