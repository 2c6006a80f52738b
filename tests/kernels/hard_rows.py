"""Rows and centroids that are hard on a filter, and the definition written plainly."""

import numpy as np


def defined_squares(rows, centroids):
    """The float64 definition, column by column."""
    rows, centroids = rows.astype(np.float64), centroids.astype(np.float64)
    squares = np.zeros((len(rows), len(centroids)))
    for column in range(rows.shape[1]):
        squares += np.square(rows[:, column, None] - centroids[None, :, column])
    return squares


def defined_labels(rows, centroids):
    return defined_squares(rows, centroids).argmin(axis=1)


def _ties(rng, shape, dtype):
    return rng.integers(0, 3, shape) / 10


def _near_ties(rng, shape, dtype):
    return rng.integers(0, 2, shape) * (1 + np.finfo(dtype).eps * rng.integers(-2, 3, shape))


def _large_offset(rng, shape, dtype):
    return rng.normal(size=shape) + 0.05 / np.finfo(dtype).eps


def _far_clumps(rng, shape, dtype):
    return rng.normal(size=shape) + rng.integers(-1, 2, (shape[0], 1)) * 3e4


def _tiny(rng, shape, dtype):
    return rng.normal(size=shape) * max(float(np.finfo(dtype).tiny), 1e-99)


def _huge(rng, shape, dtype):
    return rng.uniform(-1, 1, shape) * min(float(np.finfo(dtype).max), 1e99)


def _every_scale(rng, shape, dtype):
    limit = min(np.finfo(dtype).maxexp - 1, 300)
    return rng.uniform(-1, 1, shape) * 2.0 ** rng.integers(-limit, limit, (shape[0], 1))


def _sentinels(rng, shape, dtype):
    return np.where(rng.random((shape[0], 1)) < 0.05, -min(float(np.finfo(dtype).max), 1e99), rng.random(shape))


def _one_loud_column(rng, shape, dtype):
    return rng.normal(size=shape) * np.where(np.arange(shape[1]) == 0, 300, 1)


def _plain(rng, shape, dtype):
    return rng.normal(size=shape)


KINDS = [
    _plain,
    _ties,
    _near_ties,
    _large_offset,
    _far_clumps,
    _tiny,
    _huge,
    _every_scale,
    _sentinels,
    _one_loud_column,
]


def hard_rows(kind, rng, shape, dtype):
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.min + 3 if kind is _ties else limits.max + 1, shape).astype(dtype)
    return kind(rng, shape, dtype).astype(dtype)


def wandering(centroids, rows, rng, steps):
    """The centroids, then sets that follow: some stay, some creep, some jump to a row or onto another centroid."""
    for _ in range(steps):
        yield centroids
        k, others = len(centroids), rows[rng.integers(len(rows), size=len(centroids))].astype(np.float64)
        share = rng.choice([0, 0, 1e-7, 1e-3, 0.1], size=(k, 1)) * rng.choice([1e-3, 1])
        moved = centroids * (1 - share) + others * share
        if rng.random() < 0.4:
            moved[rng.integers(k)] = others[0] if rng.random() < 0.5 else moved[rng.integers(k)]
        centroids = moved.astype(centroids.dtype)
