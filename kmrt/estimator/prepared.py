"""A model that `kmrt fit` prepared takes the raw columns of a frame, and prepares them as the command does."""

import warnings
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrays import LazyArray, unmasked
from kmrt.data.cells import number, split_unit, unreadable
from kmrt.data.columns import find_columns
from kmrt.data.fields import Field
from kmrt.data.model import ModelInfo
from kmrt.data.prepare.categories import Encoder
from kmrt.data.prepare.source import PreparedSource, options_to_replay
from kmrt.errors import BadRowError, InputError, cell_place
from kmrt.files import as_files
from kmrt.rows import Array
from kmrt.sources import MaskedPixels, is_dask


def input_names(info: ModelInfo) -> list[str] | None:
    """Return the names of the columns that the model reads: those of numbers, then those of categories."""
    categories = info.preparation.categories if info.preparation else []
    return None if info.layout.names is None else [*info.layout.names, *(str(column.key) for column in categories)]


def _input_columns(X: Any, info: ModelInfo) -> list[Any]:
    """Find them by name. Without names, X has just those columns, or all that the fit's input had."""
    assert info.preparation is not None
    layout, categories = info.layout, info.preparation.categories
    names = list(getattr(X, "column_names", getattr(X, "columns", ())))
    wanted = [layout.vector, *(str(column.key) for column in categories)] if layout.vector else input_names(info)
    if wanted and any(isinstance(name, str) for name in names):
        return [X[names[at]] for at in find_columns([Field(str(name)) for name in names], wanted, "X")]
    array, width = np.asarray(unmasked(X), object if isinstance(X, list) else None), layout.count + len(categories)
    if array.ndim != 2 or array.shape[1] not in (width, layout.input_width if layout.positions is not None else width):
        raise InputError(f"X has shape {array.shape}, but the model takes rows of {width:,} columns")
    places = [*(layout.positions or range(layout.count)), *(column.position for column in categories)]
    return [array[:, at] for at in (range(width) if array.shape[1] == width else places)]


def _as_arrow(column: Any) -> Any:
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # it mixes text and numbers
        array = pa.array(list(map(str, column)))
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _numbers(column: Any) -> Array:
    """Text is read as in a file, so that `$11.00` is a number here too."""
    array = _as_arrow(column)
    if pa.types.is_nested(array.type):
        return np.stack(array.to_numpy(zero_copy_only=False))
    if pa.types.is_primitive(array.type) or pa.types.is_decimal(array.type):
        return np.asarray(array.cast(pa.float64(), safe=False))
    cells = ["" if cell is None else str(cell) for cell in array.to_pylist()]
    values = {cell: number(cell, ".", split_unit(cell)[1]) for cell in set(cells)}
    return np.array([unreadable(cell) if values[cell] is None else values[cell] for cell in cells], np.float64)


def _prepare(X: Any, info: ModelInfo, dtype: np.dtype, skip_invalid: bool) -> Array:
    assert info.preparation is not None
    preparation, columns, codes = info.preparation, _input_columns(X, info), []
    n_numbers = len(columns) - len(preparation.categories)
    values = np.column_stack([np.empty((len(columns[0]), 0)), *map(_numbers, columns[:n_numbers])])
    if values.shape[1] != info.layout.count:
        raise InputError(f"X has {values.shape[1]:,} numbers in a row, but the model takes {info.layout.count:,}")
    for categories, column in zip(preparation.categories, columns[n_numbers:], strict=True):
        encoder = Encoder(f"X, column {categories.key!r}", categories.values)
        codes.append(encoder.encode(_as_arrow(column)))
        if unseen := encoder.warning(categories.key):
            warnings.warn(unseen, stacklevel=5)
    prepared = preparation.apply(values, codes, dtype)
    for row, column in [] if skip_invalid else np.argwhere(~np.isfinite(prepared))[:1].tolist():
        if reason := preparation.why_invalid(column, values[row, column]):
            error = BadRowError(row, column, reason)
            error.place = cell_place(row, column, info.layout.names)
            raise error
    return prepared


def prepared_rows(X: Any, info: ModelInfo, dtype: np.dtype, skip_invalid: bool) -> Any:
    """Return a frame, an array, a Dask collection or the table at a path as rows in the space of the centroids."""
    assert info.preparation is not None
    if files := as_files(X):
        files = copy(files)
        files.options = options_to_replay(files.options, info.preparation)
        source = PreparedSource(table := files.open(info.layout, threads=1), info.preparation)
        shape = source.n_rows, source.n_columns
        lazy = MaskedPixels if table.has_no_data else LazyArray
        return lazy(shape, source.dtype, lambda rows: source.read(*rows.indices(shape[0])[:2]).values)
    if getattr(X, "ndim", 0) == 3:
        X = X.reshape(-1, X.shape[2])
    prepare = partial(_prepare, info=info, dtype=dtype, skip_invalid=skip_invalid)
    if not is_dask(X):
        return prepare(X)
    meta = np.empty((0, info.n_features), dtype)
    if hasattr(X, "map_partitions"):
        return X.map_partitions(prepare, meta=meta).compute_chunk_sizes()
    return (rows := X.rechunk({1: -1})).map_blocks(prepare, chunks=(rows.chunks[0], (info.n_features,)), meta=meta)
