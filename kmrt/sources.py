"""How whatever is given to the estimator becomes a source: an array, a list, a DataFrame or a Dask collection."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from kmrt.data import arrays
from kmrt.data.arrays import ArraySource, LazyArray, unmasked
from kmrt.data.source import Source
from kmrt.nodes.deploy.placement import WorkerGroup
from kmrt.rows import Array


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
    if is_dask(X):
        from kmrt.dask.arrays import as_row_chunks

        return as_row_chunks(X)

    def checked(part: Any, **form: Any) -> Array:
        return np.asarray(check_array(part, ensure_all_finite=False, estimator=estimator, input_name="X", **form))

    if hasattr(X, "iloc") and X.ndim == 2 and 8 * X.size > arrays.CONVERTED_BYTES:
        dtype = checked(X.iloc[:1]).dtype
        if X.size * arrays.row_type(dtype).itemsize > arrays.CONVERTED_BYTES:
            return LazyArray(X.shape, dtype, lambda rows: checked(X.iloc[rows], dtype=dtype)), X
    return checked(unmasked(X)), X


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
