"""How whatever is given to the estimator becomes a source: an array, a list, a DataFrame or a Dask collection."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from kmrt.data import arrays
from kmrt.data.arrays import ArraySource, LazyArray, join_columns, row_type, unmasked
from kmrt.data.source import Source
from kmrt.data.sparse import as_csr
from kmrt.nodes.deploy.placement import WorkerGroup


def is_dask(X: object) -> bool:
    return type(X).__module__.startswith(("dask.array.", "dask.dataframe."))


def is_numeric_array(X: Any) -> bool:
    """Tell whether X can be used as it is. scikit-learn's checks would take longer than a small job."""
    return type(X) in (np.ndarray, np.ma.MaskedArray) and X.ndim == 2 and X.dtype.kind in "biuf" and X.size > 0


def as_table(X: Any, estimator: object) -> tuple[Any, Any]:
    """Return X as an array, a LazyArray or a Dask array, and something with its width and column names.

    The values are not scanned: the programs find those that are not finite.
    """
    if is_numeric_array(X):
        return X, X
    if issparse(X):
        return as_csr(X), X
    if is_dask(X):
        from kmrt.dask.arrays import as_row_chunks

        return as_row_chunks(X)
    if hasattr(X, "iloc") and X.ndim == 2 and 8 * X.size > arrays.CONVERTED_BYTES and _has_numpy_columns(X):
        dtype = row_type(np.result_type(*set(X.dtypes)))
        if X.size * dtype.itemsize > arrays.CONVERTED_BYTES:  # scikit-learn would copy its columns into one array
            columns = [column.to_numpy() for _, column in X.items()]
            return LazyArray(X.shape, dtype, lambda rows: join_columns([each[rows] for each in columns], dtype)), X
    return np.asarray(check_array(unmasked(X), ensure_all_finite=False, estimator=estimator, input_name="X")), X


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
    return nullcontext((ArraySource(table, sample_weight, names), None))
