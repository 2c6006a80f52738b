"""Only the first of equal centroids can be a label, and the others would tie with it, so they are left out."""

import numpy as np

from kmrt.kernels.assign import tuning
from kmrt.kernels.assign.labeller import Labelled, Labeller
from kmrt.kernels.definition import Points, as_centroids
from kmrt.rows import Array


def distinct_indexes(centroids: Array) -> Array | None:
    """Return the index of the first of each value, in order, or None unless a good many centroids repeat."""
    k, columns = centroids.shape
    if centroids.size < tuning.MIN_CELLS_TO_DEDUPLICATE:
        return None
    digests = np.einsum("ij,j->i", centroids, np.sqrt(np.arange(2, 2 + columns, dtype=centroids.dtype)))
    if len(np.unique(digests)) > tuning.MAX_DISTINCT_SHARE * k:  # quick, but a large column can hide the others
        return None
    distinct = {centroids[number].tobytes(): number for number in reversed(range(k))}
    return np.array(sorted(distinct.values()), np.int32) if len(distinct) <= tuning.MAX_DISTINCT_SHARE * k else None


class DeduplicatedLabeller:
    """Labels by `inner`, which has the `distinct` centroids. No bounds carry over, as equal centroids may part."""

    def __init__(self, centroids: Array, distinct: Array, inner: Labeller) -> None:
        self.exact = as_centroids(centroids, inner.exact.dtype)
        self._distinct, self._inner = distinct, inner

    def label(self, points: Points, known: Labelled | None = None) -> Labelled:
        if known is not None and known.centroids is self.exact:
            return known
        labelled = self._inner.label(points)
        labelled.labels[:], labelled.centroids = self._distinct[labelled.labels], self.exact
        return labelled
