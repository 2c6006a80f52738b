"""Dask collections as tables of rows, and lazy work on each of their chunks."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed
from sklearn.utils import check_array

from kmrt.data.fields import SAMPLE_ROWS
from kmrt.data.formats.columnar.frames import find_vectors, other_columns, vector_rows
from kmrt.data.formats.columnar.values import Layout
from kmrt.data.pictures import picture_of, pixel_type
from kmrt.errors import BadRowError, InputError, cell_place
from kmrt.rows import Array


def as_row_chunks(collection: Any) -> tuple[da.Array, Any]:
    """Return an array that is chunked by rows alone, and an empty table with its width and column names."""
    if hasattr(collection, "map_partitions") and (vectors := _vectors(collection)) is not None:
        collection = vectors
    if hasattr(collection, "map_partitions") and collection.ndim == 2:
        heading = collection._meta
        dtype = check_array(collection._meta_nonempty, ensure_all_finite=False).dtype
        return collection.map_partitions(_frame_values, dtype, meta=np.empty(heading.shape, dtype)), heading
    if collection.dtype.name == "bfloat16":
        collection = collection.astype(np.float32)
    if collection.ndim == 3:
        picture_of(collection.shape, collection.dtype, "X")
        collection = collection.astype(pixel_type(collection.dtype, False)).reshape(-1, collection.shape[2])
    if collection.ndim != 2:
        raise InputError(f"expected a Dask array with rows and columns, but its shape is {collection.shape}")
    if math.isnan(collection.shape[1]):
        collection = collection.copy().compute_chunk_sizes()
    return collection.rechunk({1: -1}), np.empty((0, collection.shape[1]))


def _vectors(frame: Any) -> da.Array | None:
    """Return the rows of a column of vectors. Its first cells are computed now, to learn their type and length."""
    if not other_columns(frame._meta):
        return None
    heads = (part.map_partitions(_first_rows, meta=frame._meta).compute() for part in frame.partitions)
    if (found := find_vectors(next(filter(len, heads), frame._meta))) is None:
        return None
    name, layout = found
    meta = np.empty((0, layout.length), layout.dtype)
    rows: da.Array = (frame if name is None else frame[name]).map_partitions(_vector_rows, layout, meta=meta)
    return rows


def _first_rows(partition: Any) -> Any:
    return partition.iloc[:SAMPLE_ROWS]


def _vector_rows(column: Any, layout: Layout) -> Array:
    if (rows := vector_rows(column, layout)).dtype != layout.dtype:
        raise InputError(f"X has gaps among its vectors of {layout.dtype}; drop those rows")
    return rows


def as_weights(weights: Any, table: da.Array) -> da.Array:
    """Return a Dask array, given one, a Dask series, a NumPy array or one number for all rows."""
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    elif np.isscalar(weights):
        weights = da.full_like(table[:, 0], weights, dtype=np.float64)
    column: da.Array = da.asarray(weights)
    if column.ndim != 1:
        raise InputError(f"expected one weight a row, but their shape is {column.shape}")
    return column


def map_rows(method: Callable[[Array], Array], table: da.Array, names: Sequence[str] | None) -> da.Array:
    """Apply `method` to each chunk, lazily. It gives a value, or a row of values, for each row."""
    nothing = method(np.ones((1, table.shape[1]), table.dtype))[:0]
    sizes = table.chunks[0]
    places = da.from_array(np.column_stack([range(len(sizes)), np.cumsum([0, *sizes[:-1]])]), chunks=(1, 2))
    shared = delayed(partial(_apply, method, nothing, names))  # one copy of the model in the graph, not one a chunk
    mapped: da.Array = da.blockwise(
        operator.call,
        "ik"[: nothing.ndim],
        *(shared, None, table, "ij", places, "ip"),
        new_axes=dict(zip("k", nothing.shape[1:], strict=False)),
        adjust_chunks={"i": sizes},
        align_arrays=False,
        meta=nothing,
        token=method.__name__,
    )
    return mapped


def _apply(
    method: Callable[[Array], Array],
    nothing: Array,
    names: Sequence[str] | None,
    chunks: list[Array],
    places: list[Array],
) -> Array:
    index, start = places[0][0]
    try:
        return method(chunks[0]) if chunks[0].shape[0] else nothing
    except BadRowError as error:
        if math.isnan(start):
            place = cell_place(error.row, error.column, names)
            raise InputError(f"chunk {int(index)}, {place}: {error.reason}") from None
        moved = BadRowError(int(start) + error.row, error.column, error.reason)
        moved.place = cell_place(moved.row, moved.column, names)
        raise moved from None


def _frame_values(frame: Any, dtype: np.dtype) -> Array:
    values: Array = check_array(frame, dtype=dtype, order="C", ensure_all_finite=False, ensure_min_samples=0)
    return values
