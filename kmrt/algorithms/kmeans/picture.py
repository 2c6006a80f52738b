"""A plane through the data lets a dashboard draw a sample of the rows, and the centroids."""

import math

import numpy as np

from kmrt.algorithms.kmeans.choosing import fetch, fetch_sparse
from kmrt.algorithms.program import Record, Shape, Steps
from kmrt.algorithms.views import Selection, sampled_rows
from kmrt.rows import Array, Csr

_POINTS, _CELLS = 2000, 2_000_000


class Plane(Record, frozen=True):
    axes: Array  # (2, d)
    points: Array  # (at most 2,000, 2)
    rows: Array  # which rows those are

    def project(self, rows: Array) -> list[tuple[float, float]]:
        return as_pairs(np.einsum("ij,kj->ik", rows, self.axes))


def as_pairs(points: Array) -> list[tuple[float, float]]:
    """Round the points to float32's precision, which keeps the events short."""
    return [(float(f"{x:.7g}"), float(f"{y:.7g}")) for x, y in points.tolist()]


def _mix(lines: Array, shares: Array) -> Array:
    """Return shares @ lines. The journalled plane must be the same everywhere, and a running sum has one order."""
    total: Array = np.cumsum(lines * shares[:, None], axis=0)[-1]
    return total


def _principal_axes(rows: Array) -> Array:
    rest = rows - _mix(rows, np.full(len(rows), 1 / len(rows)))
    # Far outliers are pulled in, so that they do not turn the plane towards themselves.
    reach = np.abs(rest).max(axis=1)
    rest /= np.maximum(reach, 4 * np.sort(reach)[len(reach) // 2] or 1.0)[:, None]
    axes = []
    for _ in range(2):
        axis = rest[np.abs(rest).max(axis=1).argmax()]
        for _ in range(4):
            axis = _mix(rest, _mix(rest.T, axis))
            axis /= np.sqrt(np.cumsum(axis * axis)[-1]) or 1.0
        rest = rest - _mix(rest.T, axis)[:, None] * axis
        axes.append(axis)
    return np.array(axes)


def _sparse_plane(rows: Csr, indexes: Array) -> Plane:
    """Do the same power iteration without centring the rows themselves. `bincount` adds in one order."""
    owners, axes, points = rows.rows_of(np.arange(len(rows.data))), np.zeros((2, rows.n_columns)), []
    for axis, other in zip(axes, axes[::-1], strict=True):
        along = np.resize([1.0, -1.0, 0.5], len(rows))
        for _ in range(12):
            along -= math.fsum(along.tolist()) / max(1, len(rows))
            axis[:] = np.bincount(rows.indices, rows.data * along[owners], rows.n_columns)
            axis -= np.cumsum(axis * other)[-1] * other
            axis /= np.abs(axis).max() or 1.0
            axis /= np.sqrt(np.cumsum(axis * axis)[-1]) or 1.0
            along = np.bincount(owners, rows.data * axis[rows.indices], len(rows)).astype(float)
        points.append(along)
    return Plane(axes, np.stack(points, axis=1), indexes)


def find_plane(selection: Selection, shape: Shape) -> Steps[Plane]:
    count = min(shape.n_rows, _POINTS, max(1, _CELLS // max(1, shape.row_width)))
    wanted = sampled_rows(0, shape.n_rows, shape.n_rows, count, seed=0)
    found = yield from (fetch_sparse if shape.sparse else fetch)(selection, wanted)
    if found.sparse is not None:
        return _sparse_plane(found.sparse, found.indexes)
    rows = found.rows
    axes = _principal_axes(rows) if shape.n_columns > 2 and len(rows) else np.eye(2, shape.n_columns)
    return Plane(axes, np.stack([_mix(rows.T, axis) for axis in axes], axis=1), found.indexes)
