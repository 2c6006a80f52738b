"""These are scikit-learn's two k-means functions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kmrt.algorithms.kmeans.start import FindStart
from kmrt.algorithms.profile import centroid_type
from kmrt.errors import InputError
from kmrt.estimator import KMeans
from kmrt.estimator.parameters import Chance, Init, as_seed, whole_number
from kmrt.kernels.definition import as_points, coordinates
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.rows import Array
from kmrt.runner import run_program
from kmrt.sources import as_table, open_source


def k_means(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    init: Init = "auto",
    n_init: int | str = "auto",
    max_iter: int = 300,
    verbose: bool = False,
    tol: float = 1e-4,
    random_state: Chance = 0,
    copy_x: bool = True,
    algorithm: str = "lloyd",
    return_n_iter: bool = False,
) -> tuple[Any, ...]:
    """Fit a `KMeans`, and return its centroids, labels and inertia and, with `return_n_iter`, its iterations."""
    model = KMeans(n_clusters, init=init, n_init=n_init, max_iter=max_iter, verbose=verbose, tol=tol)
    model.set_params(random_state=random_state, copy_x=copy_x, algorithm=algorithm).fit(X, sample_weight=sample_weight)
    return (model.cluster_centers_, model.labels_, model.inertia_, model.n_iter_)[: 4 if return_n_iter else 3]


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: Chance = 0,
    n_local_trials: int | None = None,
) -> tuple[Array, Array]:
    """Return `n_clusters` rows of X that make a good start, and their indexes, of which none repeats.

    They are the rows of greedy k-means++ or, on a large input, the rows nearest to the centres of k-means||.
    `n_local_trials` is the number of rows tried for each centre. `x_squared_norms` is not needed.
    """
    model, k = KMeans(), whole_number(n_clusters, "n_clusters")
    trials = None if n_local_trials is None else whole_number(n_local_trials, "n_local_trials")
    program = FindStart(k=k, init="k-means++", seed=as_seed(random_state), trials=trials, distances=True)
    table = as_table(X, model)[0]
    if x_squared_norms is not None and np.shape(x_squared_norms) != table.shape[:1]:
        raise InputError(f"x_squared_norms has shape {np.shape(x_squared_norms)}, but X has {table.shape[0]:,} rows")
    with open_source(table, sample_weight, None) as (source, group):
        nearest = _NearestRows(k, np.asarray(sample_weight) if np.ndim(sample_weight) else None)  # type: ignore[arg-type]
        run_program(program, source, model._fit_placement(group), on_rows=nearest)
        indexes = nearest.indexes()
        rows = [coordinates(as_points(source.read(index, index + 1).values), slice(None)) for index in indexes.tolist()]
        return np.concatenate(rows, dtype=centroid_type(shape_of(source))), indexes


class _NearestRows:
    """An `on_rows` callback that finds each cluster's first row of the least distance, among those with a weight."""

    def __init__(self, k: int, weights: Array | None) -> None:
        self._weights, self._distances, self._rows = weights, np.full(k, np.inf), np.full(k, -1)

    def __call__(self, start: int, columns: dict[str, Array]) -> None:
        labels, distances, least = columns["label"], columns["distance"], self._distances.copy()
        if self._weights is not None:
            distances = np.where(self._weights[start : start + len(labels)] > 0, distances, np.inf)
        np.minimum.at(least, labels, distances)
        best = np.flatnonzero((distances == least.take(labels)) & (distances < np.inf))
        self._rows[least < self._distances] = np.iinfo(np.int64).max
        np.minimum.at(self._rows, labels[best], start + best)
        self._distances = least

    def indexes(self) -> Array:
        """Return the rows. A cluster that has none, since too few rows differ, gets the first that is not taken."""
        missing = np.flatnonzero(self._rows < 0)
        self._rows[missing] = np.setdiff1d(np.arange(len(self._rows)), self._rows)[: len(missing)]
        return self._rows
