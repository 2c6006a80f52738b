"""How whatever is given to the estimator becomes a source: files, an array, a frame or a Dask collection."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from kmrt.data import arrays
from kmrt.data.arrays import ArraySource, LazyArray, has_masked_cells, join_columns, row_type, unmasked
from kmrt.data.formats.arrays.stored import from_bfloat16, is_bfloat16
from kmrt.data.pictures import COLOURS, picture_of, pixel_type
from kmrt.data.source import Columns, Source
from kmrt.data.sparse import as_csr
from kmrt.files import FileRows, WeightedTable, as_files
from kmrt.nodes.deploy.placement import WorkerGroup
from kmrt.rows import Array, Csr


def is_dask(X: object) -> bool:
    return type(X).__module__.startswith(("dask.array.", "dask.dataframe."))


def is_sparse(table: Any) -> bool:
    """Tell whether what `as_table` gave has sparse rows."""
    return isinstance(table, Csr) or (isinstance(table, FileRows) and table.table.nonzeros is not None)


def is_numeric_array(X: Any) -> bool:
    """Tell whether X can be used as it is. scikit-learn's checks would take longer than a small job."""
    return type(X) in (np.ndarray, np.ma.MaskedArray) and X.ndim == 2 and X.dtype.kind in "biuf" and X.size > 0


class MaskedPixels(LazyArray):
    """Its masked pixels have no data, as with a raster's."""

    has_no_data = True


def has_no_data(table: Any) -> bool:
    """Tell whether the input itself marks rows as missing, so that they are skipped unasked."""
    return getattr(table, "has_no_data", False) is True


def as_table(X: Any, estimator: Any, reset: bool = True) -> tuple[Any, Any]:
    """Return X as an array or something like one, and something with its width and column names.

    Without `reset`, the fitted estimator's columns are looked for in files. The values are not scanned: the programs
    find those that are not finite.
    """
    if is_numeric_array(X):
        return X, X
    if issparse(X):
        return as_csr(X), X
    names = None if reset else getattr(estimator, "feature_names_in_", None)
    if files := as_files(X):
        table = files.open(None if reset else _columns_of(estimator, names), estimator._threads())
        if reset and table.columns.names != COLOURS:  # which every array of pixels has, unnamed
            names = table.columns.names
        return FileRows(table), _heading(table.n_columns, names)
    if is_dask(X):
        from kmrt.dask.arrays import as_row_chunks

        return as_row_chunks(X)
    if "bfloat16" in str(getattr(X, "dtype", "")) or (isinstance(X, np.ndarray) and is_bfloat16(X.dtype)):
        X = X.float() if hasattr(X, "float") else _widened(np.asarray(X))  # a tensor of PyTorch has `float`
        if isinstance(X, LazyArray):
            return X, _heading(X.shape[1])
    if getattr(X, "ndim", 0) == 3:
        pixels = _pixels(np.asanyarray(X))
        return pixels, _heading(pixels.shape[1], names)
    if (vectors := _vectors(X)) is not None:
        return vectors, vectors
    if hasattr(X, "iloc") and X.ndim == 2 and 8 * X.size > arrays.CONVERTED_BYTES and _has_numpy_columns(X):
        dtype = row_type(np.result_type(*set(X.dtypes)))
        if X.size * dtype.itemsize > arrays.CONVERTED_BYTES:  # scikit-learn would copy its columns into one array
            columns = [column.to_numpy() for _, column in X.items()]
            return LazyArray(X.shape, dtype, lambda rows: join_columns([each[rows] for each in columns], dtype)), X
    checked = check_array(unmasked(X), accept_sparse=True, ensure_all_finite=False, estimator=estimator, input_name="X")
    return as_csr(checked) if issparse(checked) else np.asarray(checked), X  # a frame may be sparse


def _heading(width: int, names: Sequence[str] | None = None) -> Any:
    """Return a table with no rows, from which scikit-learn takes a width and names."""
    if names is None or len(names) != width:
        return np.empty((0, width))
    import pyarrow as pa

    return pa.Table.from_arrays([pa.nulls(0)] * width, list(names))


def _columns_of(estimator: Any, names: Sequence[str] | None) -> Columns:
    """A model that the command saved knows more of its columns than their names."""
    saved, count = getattr(getattr(estimator, "_info", None), "layout", None), estimator.cluster_centers_.shape[1]
    return saved if saved and saved.count == count else Columns(count, None if names is None else list(names))


def _widened(X: Array) -> Array | LazyArray:
    if X.ndim != 2:
        return from_bfloat16(X)
    return LazyArray((len(X), X.shape[1]), np.dtype(np.float32), lambda rows: from_bfloat16(X[rows]))


def _pixels(image: Array) -> Array | LazyArray:
    """Return an (H, W, C) array as rows, in the type that the same picture has when it is read from a file."""
    picture, is_masked = picture_of(image.shape, image.dtype, "X"), has_masked_cells(image)
    row_type(image.dtype)
    rows, dtype = image.reshape(picture.height * picture.width, image.shape[2]), pixel_type(image.dtype, is_masked)
    if rows.dtype == dtype and not is_masked:
        return np.asarray(rows)
    shape = len(rows), rows.shape[1]
    return (MaskedPixels if is_masked else LazyArray)(shape, dtype, lambda part: unmasked(rows[part].astype(dtype)))


def _vectors(X: Any) -> Array | None:
    """Return the rows of a column of vectors, or of a frame's one such column."""
    is_column = isinstance(X, np.ndarray) and X.ndim == 1
    if not is_column and not type(X).__module__.startswith(("pandas", "polars", "pyarrow")):
        return None
    from kmrt.data.formats.columnar.frames import find_vectors, vector_rows

    if (found := find_vectors(X)) is None:
        return None
    name, layout = found
    return vector_rows(X if name is None else X[name], layout)


def _has_numpy_columns(frame: Any) -> bool:
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes)


def open_source(
    table: Any, sample_weight: Any, names: Sequence[str] | None
) -> AbstractContextManager[tuple[Source, WorkerGroup | None]]:
    """Open what `as_table` gave. The group is the workers that hold its rows, if those lie on a Dask cluster."""
    if sample_weight is not None and not is_dask(sample_weight) and not isinstance(sample_weight, Real):
        weights = unmasked(sample_weight)
        sample_weight = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if is_dask(table):
        from kmrt.dask.workers import open_chunks

        return open_chunks(table, sample_weight, names)
    if sample_weight is not None:
        sample_weight = np.full(table.shape[0], sample_weight) if np.isscalar(sample_weight) else sample_weight
    if isinstance(table, FileRows):
        source = table.table if sample_weight is None else WeightedTable(table.table, sample_weight)
        return nullcontext((source, None))
    return nullcontext((ArraySource(table, sample_weight, names), None))
