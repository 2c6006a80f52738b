"""`search` gathers its result from a job or, for a few rows, finds it without one."""

from typing import Any

import numpy as np

from kmrt.algorithms.views import SHORTEST_ROW
from kmrt.kernels.assign import nearest_directly
from kmrt.kernels.definition import as_points, lengths
from kmrt.rows import ROW_TYPES, Array

_FEW_ROWS = 8  # at 1,024 x 384, a row takes 35 us by itself, and a job at least 300 us
_LARGE_MODEL = 1 << 16  # values; with fewer, a `predict` is over too soon to be worth compiling another kernel
_ROW_TYPES = frozenset(map(np.dtype, ROW_TYPES))


class TopCollector:
    """An `on_rows` callback that gathers each row's nearest centroids."""

    def __init__(self, n_rows: int, n: int) -> None:
        self.distances, self.labels = np.empty((n_rows, n)), np.empty((n_rows, n), np.int32)

    def __call__(self, start: int, columns: dict[str, Array]) -> None:
        rows = slice(start, start + len(columns["label"]))
        self.distances[rows], self.labels[rows] = columns["top_distances"], columns["top_labels"]


def search_few(table: Any, centroids: Array, metric: str, n: int) -> tuple[Array, Array] | None:
    """Return what a job would, or None if there are many rows or anything about them needs a job's checks."""
    if type(table) is not np.ndarray or len(table) > _FEW_ROWS or table.dtype not in _ROW_TYPES:
        return None
    norms, values = None, table.copy()
    if metric == "cosine":
        norms = lengths(values)
        if min(norms.tolist()) < SHORTEST_ROW:
            return None
    elif metric != "euclidean":
        return None
    found = nearest_directly(as_points(values, None, norms), centroids, n)
    return None if found is None else (np.sqrt(found.squares), found.labels)


def predict_few(table: Any, centroids: Array, metric: str) -> Array | None:
    """Return the nearest centroids, or None unless finding them costs less than checking a prepared copy of them."""
    columns = centroids.shape[1]
    if centroids.size < _LARGE_MODEL or table.shape[0] * (columns + 16) > _FEW_ROWS * columns:
        return None
    found = search_few(table, centroids, metric, 1)
    return None if found is None else found[1][:, 0]
