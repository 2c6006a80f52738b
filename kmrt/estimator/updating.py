"""`partial_fit` takes new rows into a fitted model."""

from typing import Self, cast

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from kmrt.algorithms.kmeans.update import Update, Updated
from kmrt.algorithms.program import Program
from kmrt.clustering import centroid_hashes, recount_sizes
from kmrt.data.model import ModelInfo
from kmrt.errors import InputError
from kmrt.estimator.base import BaseKMeans
from kmrt.estimator.parameters import as_seed
from kmrt.rows import Array


class UpdatableKMeans(BaseKMeans):
    """Its clusters are those of the nearest centroid, so each can take in rows by itself."""

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Move each centroid to the mean of the rows that it has had and those of X that are nearest to it.

        On an estimator that is not fitted yet, this is `fit`. `labels_` and `inertia_` are then those of X alone.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        if getattr(self, "size_min", None) is not None or getattr(self, "size_max", None) is not None or self._arrays():
            raise InputError("partial_fit cannot keep to size limits, since they depend on all the rows; use fit")
        table, centroids = self._checked(X), self._centroids()
        info, weights = self._earlier_rows()
        n_updates = info.options.get("n_updates", 0) + 1
        program = Update(
            centroids=centroids,
            metric=self.metric,
            skip_invalid=self._skips(table),
            weights=weights,
            sizes=np.array(info.sizes, np.int64),
            earlier_inertia=info.inertia,
            key=(as_seed(self.random_state), n_updates),
            relocate=self._relocates(),
        )
        updated, labels = self._run_fit(cast(Program[Updated], program), table, sample_weight)
        self.cluster_centers_, self._weights = np.array(updated.centroids), updated.weights
        self._centroid_hashes, self.inertia_ = centroid_hashes(updated.centroids), updated.labelling.inertia
        self._info = replace(
            info,
            sizes=updated.sizes.tolist(),
            inertia=updated.inertia,
            n_rows=int(updated.sizes.sum()) + info.n_skipped + updated.labelling.n_skipped,
            n_skipped=info.n_skipped + updated.labelling.n_skipped,
            options=info.options | {"n_updates": n_updates},
            input=None,
        )
        self.labels_ = self._lazily("predict", table) if labels is None else labels
        return self

    def _relocates(self) -> bool:
        """Tell whether clusters may merge, to free their centroids for rows unlike the earlier ones."""
        return False

    def _earlier_rows(self) -> tuple[ModelInfo, Array]:
        """Return the record of the rows so far, and each cluster's weight. Centroids set by hand have had none."""
        k, info = len(self.cluster_centers_), getattr(self, "_info", None)
        if info is None or info.k != k:
            info = ModelInfo(k=k, n_rows=0, n_iter=0, converged=False, inertia=0.0, sizes=[0] * k, metric=self.metric)
            return info, np.zeros(k)
        hashes, weights = getattr(self, "_centroid_hashes", None), getattr(self, "_weights", None)
        if not np.array_equal(centroid_hashes(self.cluster_centers_), hashes):  # type: ignore[arg-type]
            info, weights = recount_sizes(info, self.cluster_centers_, None, hashes), None
        return info, np.array(info.sizes, np.float64) if weights is None else weights
