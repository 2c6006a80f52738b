"""A fit on sparse rows leaves out the columns that are zero everywhere, such as most of a hashed vocabulary's.

Such columns add nothing to any distance or sum, so only the time and the memory change.
"""

import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Shape
from kmrt.algorithms.views import Selection
from kmrt.rows import Array

_MOST_USED = 0.7  # of the columns; with more, renumbering them is not worth a copy of the indexes


def narrowed(selection: Selection, shape: Shape, profile: Profile, start: Array | None) -> tuple[Selection, Shape]:
    """Return the selection and the shape of the columns that the rows or the start use."""
    if profile.used is None:
        return selection, shape
    used = np.unpackbits(profile.used, count=shape.n_columns).astype(np.bool_)
    if start is not None:
        used |= start.reshape(-1, shape.n_columns).any(axis=0)
    if not 0 < (count := int(used.sum())) <= _MOST_USED * shape.n_columns:
        return selection, shape
    return replace(selection, columns=np.cumsum(used, dtype=np.int32) - 1), replace(shape, n_columns=count)


def narrow(centroids: Array, selection: Selection) -> Array:
    return centroids if selection.columns is None else centroids.take(_kept(selection.columns), axis=1)


def widen(centroids: Array, selection: Selection) -> Array:
    """Centroids that have every column already are returned as they are."""
    if selection.columns is None or centroids.shape[1] == len(selection.columns):
        return centroids
    wide, kept = np.zeros((len(centroids), len(selection.columns)), centroids.dtype), _kept(selection.columns)
    for target, centroid in zip(wide, centroids, strict=True):
        target[kept] = centroid
    return wide


def _kept(columns: Array) -> Array:
    return np.flatnonzero(np.diff(columns, prepend=-1))
