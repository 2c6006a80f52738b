"""Centroids that repeat. Only the first of equals can be a label, and each other would tie with it for every row."""

import numpy as np

from kmrt.kernels.assign.labeller import Labelled, Labeller
from kmrt.kernels.definition import Points, as_centroids
from kmrt.rows import Array

_MOST_DISTINCT = 0.75
_FEWEST_CELLS = 256  # of centroids, for ties to cost more than looking for them


def firsts_of_repeats(centroids: Array) -> Array | None:
    """The first of each value, in order; or None unless a good many centroids repeat."""
    k, columns = centroids.shape
    if centroids.size < _FEWEST_CELLS:
        return None
    digests = np.einsum("ij,j->i", centroids, np.sqrt(np.arange(2, 2 + columns, dtype=centroids.dtype)))
    if len(np.unique(digests)) > _MOST_DISTINCT * k:  # quick, but a large column can hide the others
        return None
    firsts = {centroids[number].tobytes(): number for number in reversed(range(k))}
    return np.array(sorted(firsts.values()), np.int32) if len(firsts) <= _MOST_DISTINCT * k else None


class WithoutRepeats:
    """Labels by `inner`, which has the `firsts` of the centroids. No bounds carry over, as repeats may part."""

    def __init__(self, centroids: Array, firsts: Array, inner: Labeller) -> None:
        self.exact = as_centroids(centroids, inner.exact.dtype)
        self._firsts, self._inner = firsts, inner

    def label(self, points: Points, known: Labelled | None = None) -> Labelled:
        if known is not None and known.centroids is self.exact:
            return known
        labelled = self._inner.label(points)
        labelled.labels[:], labelled.centroids = self._firsts[labelled.labels], self.exact
        return labelled
