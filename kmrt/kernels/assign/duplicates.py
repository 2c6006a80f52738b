"""This labels by the distinct centroids alone, when a good many repeat."""

from kmrt.kernels.assign.labeller import Labelled, Labeller
from kmrt.kernels.definition import Points, as_centroids
from kmrt.rows import Array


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
