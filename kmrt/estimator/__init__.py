"""`kmrt.KMeans` puts the engine behind scikit-learn's interface. `base` has what it shares with its relatives."""

import os
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.clustering import OPTIONS_IF_SET, centroid_hashes, tree_of
from kmrt.data.model import load_model
from kmrt.estimator.bisecting import BisectingKMeans
from kmrt.estimator.parameters import Chance, Init, as_size, check_algorithm, whole_number
from kmrt.estimator.updating import UpdatableKMeans

# model.json has these under their parameters' names.
RESTORED_OPTIONS = (
    "n_init",
    "max_iter",
    "tol",
    "effort",
    "sample",
    "skip_invalid",
    "bisecting_strategy",
    *OPTIONS_IF_SET,
)


class KMeans(UpdatableKMeans):
    """Exact k-means. The same rows, options and seed give the same bytes, wherever the fit runs.

    X may also be a Dask array or frame. The active Dask client's workers then do the work on the chunks that they hold,
    and `labels_`, `predict` and `transform` are lazy Dask arrays.

    Parameters
    ----------
    n_clusters : int, default=8
    init : str, array of shape (n_clusters, n_features) or callable, default="auto"
        "auto", "k-means++", "random", "first", "density" or "canopy"; the centroids to start from; or a function
        `init(X, n_clusters, random_state)` that returns them.
    n_init : int or "auto", default="auto"
        Fit from this many starts and keep the best. "auto" is 10 for "random" and a callable, else 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        The fit ends when the centroids' summed squared shift is at most `tol` times the columns' mean variance, and
        at most a share of `10 * tol` of the rows changed cluster.
    verbose : int, default=0
        Print a line for each iteration.
    random_state : int, RandomState, Generator or None, default=0
        None draws a seed from NumPy's global state.
    copy_x, algorithm
        Accepted for scikit-learn's sake. The input is never changed, and both algorithms have the same answer.
    metric : "euclidean" or "cosine", default="euclidean"
    effort : "quick" or "normal", default="normal"
        "quick" accepts a higher inertia for a shorter fit.
    sample : int, default=None
        Fit on a seeded sample of this many rows. The labels and the inertia still cover every row.
    balance : bool, default=False
        Place the centroids so that the clusters come out even. Each label is still the nearest centroid.
    size_min, size_max : int or float, default=None
        Keep each cluster's number of rows within these limits or, with `sample_weight`, their total weight.
    skip_invalid : bool, default=False
        Leave out rows with NaN or infinity and, under "cosine", rows of zeros. They get the label -1 and NaN distances.
    threads : int, default=None
        For each worker. By default, the CPUs that this process may use, within its limit for OpenMP.
    workers : int, default=None
        Start this many worker processes. By default the work is done in this process.
    master : str or list of str, default=None
        Fit on a standing cluster: "tcp://HOST:PORT", or all of its masters in rank order. No other method needs it.
    device : "auto", "cpu", "cuda" or "cuda:INDEX", default="auto"
    checkpoint_dir : path, default=None
        Keep a journal in this folder, so that the same fit resumes after an interruption.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 and float16 input, else float64.
    labels_ : int32 ndarray of shape (n_samples,)
        Equal to `predict(X)`, but for rows that size limits had to place one by one.
    inertia_ : float
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only after a fit on a table whose columns have names.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Chance = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        effort: str = "normal",
        sample: int | None = None,
        balance: bool = False,
        size_min: float | None = None,
        size_max: float | None = None,
        skip_invalid: bool = False,
        threads: int | None = None,
        workers: int | None = None,
        master: str | Sequence[str] | None = None,
        device: str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.effort = effort
        self.sample = sample
        self.balance = balance
        self.size_min = size_min
        self.size_max = size_max
        self.skip_invalid = skip_invalid
        self.threads = threads
        self.workers = workers
        self.master = master
        self.device = device
        self.checkpoint_dir = checkpoint_dir

    def _fit_program(self, table: Any) -> Fit:
        check_algorithm(self.algorithm)
        sample = None if self.sample is None else whole_number(self.sample, "sample")
        low, high = as_size(self.size_min, "size_min"), as_size(self.size_max, "size_max")
        return Fit(
            effort=self.effort,
            sample=sample,
            balance=bool(self.balance),
            size_min=low,
            size_max=high,
            **self._fit_options(table),
        )


def load(path: str | os.PathLike[str]) -> KMeans | BisectingKMeans:
    """Return the fitted estimator in a folder that `kmrt fit` or `KMeans.save` wrote."""
    saved = load_model(path)
    info = saved.info
    kind = KMeans if tree_of(info.arrays) is None else BisectingKMeans
    model = kind(info.k, metric=info.metric, random_state=info.options.get("seed", 0))
    model.set_params(
        **{name: info.options[name] for name in RESTORED_OPTIONS if name in info.options and hasattr(model, name)}
    )
    if info.options.get("init", "given") != "given":
        model.init = info.options["init"]
    model.cluster_centers_, model.n_features_in_ = saved.centroids, saved.centroids.shape[1]
    model.inertia_, model.n_iter_, model._info = info.inertia, info.n_iter, info
    model._centroid_hashes = centroid_hashes(saved.centroids)
    if info.columns is not None and not info.sparse:  # a sparse matrix has no names to compare them with
        model.feature_names_in_ = np.array(info.columns, dtype=object)
    if info.preparation is not None:
        from kmrt.estimator.prepared import input_names

        model.n_features_in_ = info.layout.count + len(info.preparation.categories)
        if names := input_names(info):
            model.feature_names_in_ = np.array(names, dtype=object)
    if info.sweep:
        model.scores_, model.suggested_k_ = msgspec.to_builtins(info.sweep), info.suggested_k
    if (labels := saved.labels()) is not None:
        model.labels_ = labels
    return model
