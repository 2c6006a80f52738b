"""A fit and a prediction refuse the same tables and centroids. These are the limits, and the checks that they share."""

import numpy as np

from kmrt.algorithms.kmeans.lloyd import directions
from kmrt.algorithms.profile import centroid_type
from kmrt.algorithms.program import Shape
from kmrt.algorithms.views import LARGEST_VALUE
from kmrt.errors import InputError
from kmrt.kernels.assign import MAX_COLUMNS
from kmrt.rows import Array

METRICS = ("euclidean", "cosine")
MAX_CENTROID_CELLS = 1 << 28  # k times d
MAX_SPARSE_COLUMNS, MAX_SPARSE_CELLS = 1 << 26, 1 << 30  # a hashed vocabulary has 2^20 columns by default


def count_rows(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}row" + ("" if count == 1 else "s")


def require(holds: object, message: str) -> None:
    if not holds:
        raise InputError(message)


def check_table(shape: Shape, k: int, metric: str) -> None:
    require(k >= 1, f"k must be at least 1, not {k}")
    require(metric in METRICS, f"the metric must be {' or '.join(METRICS)}, not {metric!r}")
    require(shape.n_rows > 0, "the input has no rows")
    most = MAX_SPARSE_COLUMNS if shape.sparse else MAX_COLUMNS
    require(0 < shape.n_columns <= most, f"the input has {shape.n_columns:,} columns; it needs 1 to {most:,}")
    most = MAX_SPARSE_CELLS if shape.sparse else MAX_CENTROID_CELLS
    advice = f"with {shape.n_columns:,} columns, k may be {most // shape.n_columns:,}"
    require(k * shape.n_columns <= most, f"k times the columns must be at most {most:,}: {advice}")


def check_centroids(centroids: Array, dtype: np.dtype, name: str) -> None:
    limit = min(LARGEST_VALUE, float(np.finfo(dtype).max))
    within = -limit <= float(centroids.min()) and float(centroids.max()) <= limit
    require(within, f"{name} holds NaN, infinity or a value beyond {limit:.3g}")


def check_start(start: Array, k: int, shape: Shape, metric: str) -> None:
    wanted = (k, shape.n_columns)
    require(
        start.ndim in (2, 3) and start.shape[-2:] == wanted and start.size > 0,
        f"the start has shape {start.shape}, but k and the input's columns need {wanted}",
    )
    check_centroids(start, centroid_type(shape), "the start")
    if metric == "cosine":
        has_direction = directions(start.reshape(-1, shape.n_columns).astype(np.float64))[1]
        require(has_direction.all(), "the start has a row of zeros, which has no direction for the cosine metric")
