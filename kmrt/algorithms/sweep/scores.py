"""The scores of a fit: Calinski and Harabasz's on all rows, and Rousseeuw's silhouette on a sample.

The sample is rounded to whole numbers so small that their products add up exactly, in whatever order a library takes.
"""

import math

import numpy as np

from kmrt.algorithms.program import Record
from kmrt.rows import Array

SAMPLE_ROWS = 2000
SCORING_BYTES = 64 << 20
MOST_AXES = 64
_STRIP_ROWS = 128  # whose distances to the whole sample stay in the cache
_MOST_MOMENTS = 500  # the side of the matrix whose eigenvalues are sought
_POWER_STEPS = 12


class Score(Record, frozen=True):
    """A score is None where it is not defined: for one cluster, or with every row on its centroid."""

    k: int
    inertia: float
    calinski_harabasz: float | None
    silhouette: float | None
    smallest: int  # rows in the smallest cluster


def calinski_harabasz(inertia: float, total: float, k: int, n_rows: int) -> float | None:
    """`total` is the inertia of one cluster."""
    score = (total - inertia) / inertia * (n_rows - k) / (k - 1) if k > 1 and inertia else math.inf
    return score if math.isfinite(score) else None


class Sample:
    """It holds a few rows about their mean. Those with weights are drawn again, in proportion to them."""

    def __init__(self, rows: Array, weights: Array) -> None:
        self._drawn = np.arange(len(rows))
        if len(rows) and weights.min() < weights.max():
            ends = np.cumsum(weights)
            self._drawn = np.searchsorted(ends, (self._drawn + 0.5) / len(rows) * ends[-1])
        rows = rows[self._drawn]
        rows -= np.cumsum(rows, axis=0)[-1:] / max(1, len(rows))
        largest = 2.0 ** ((50 - max(rows.shape).bit_length()) // 2)
        self._rows: Array = np.rint(rows / (np.abs(rows).max(initial=0) or 1) * largest)

    def silhouettes(self, labellings: list[Array]) -> list[float | None]:
        """Return the mean silhouette under each labelling. A row that is alone in its cluster counts as 0."""
        rows, squares = self._rows, np.square(self._rows).sum(axis=1)
        groups = [np.unique(labels[self._drawn], return_inverse=True, return_counts=True)[1:] for labels in labellings]
        values = np.zeros((len(groups), len(rows)))
        for start in range(0, len(rows), _STRIP_ROWS):
            strip = slice(start, start + _STRIP_ROWS)
            distances = np.rint(256 * np.sqrt(squares[strip, None] + squares - 2 * (rows[strip] @ rows.T)))
            for found, (labels, sizes) in zip(values, groups, strict=True):
                in_order = distances.take(np.argsort(labels, kind="stable"), axis=1)
                sums = np.add.reduceat(in_order, np.cumsum(sizes) - sizes, axis=1)
                own, others = (np.arange(len(sums)), labels[strip]), sizes[labels[strip]] - 1
                inside, means = sums[own] / np.maximum(others, 1), sums / sizes
                means[own] = np.inf
                outside = means.min(axis=1)
                longer = np.maximum(inside, outside)
                np.divide(outside - inside, longer, found[strip], where=(others > 0) & (longer > 0) & (longer < np.inf))
        return [
            math.fsum(found.tolist()) / len(rows) if len(sizes) > 1 else None
            for found, (_, sizes) in zip(values, groups, strict=True)
        ]

    def variance_shares(self) -> list[float]:
        """Return the share of the variance along each of the first principal axes, by power iteration."""
        rows = (
            self._rows if self._rows.shape[1] <= _MOST_MOMENTS else self._rows[:: len(self._rows) // _MOST_MOMENTS + 1]
        )
        moments = rows.T @ rows if rows.shape[1] <= len(rows) else rows @ rows.T
        moments /= math.fsum(moments.diagonal().tolist()) or 1
        shares: list[float] = []
        while len(shares) < min(MOST_AXES, len(moments)) and moments.diagonal().max() > 1e-9:
            image = moments[moments.diagonal().argmax()]
            for _ in range(_POWER_STEPS):
                axis = image / math.sqrt(_dot(image, image))
                image = np.cumsum(moments * axis[:, None], axis=0)[-1]
            shares.append(_dot(image, image) / _dot(axis, image))
            moments = moments - image[:, None] * image / _dot(axis, image)
        return shares


def _dot(left: Array, right: Array) -> float:
    return math.fsum((left * right).tolist())
