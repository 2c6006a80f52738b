"""The geometry of a Picture, for the dashboard and for `kmrt plot`."""

import numpy as np

from kmrt.rows import Array


def bounds(points: Array) -> tuple[Array, Array]:
    """The corners of a frame around the points, leaving out any so far off that the rest would shrink to a dot."""
    low, high = np.quantile(points, [0.01, 0.99], axis=0)
    reach = (high - low) / 2
    low, high = np.maximum(points.min(axis=0), low - reach), np.minimum(points.max(axis=0), high + reach)
    margin = np.where(high > low, (high - low) / 50, 1.0)
    return low - margin, high + margin


def nearest(points: Array, centroids: Array) -> Array:
    """Each point's nearest centroid in the plane: with more than two columns, only a hint of its cluster."""
    if not len(centroids):
        return np.zeros(len(points), int)
    return np.asarray(np.abs((points @ (1, 1j))[:, None] - centroids @ (1, 1j)).argmin(axis=1))
