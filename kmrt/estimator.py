"""`kmrt.KMeans` puts the engine behind scikit-learn's interface."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from copy import copy
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from kmrt.algorithms.backends.devices import check_device
from kmrt.algorithms.kmeans.programs import Fit, Labelling, Predict
from kmrt.algorithms.program import Shape
from kmrt.clustering import centroid_hashes, describe_fit, recount_sizes, warning_of_empty_clusters
from kmrt.data.arrays import as_rows, unmasked
from kmrt.data.model import load_model
from kmrt.distances import Distances
from kmrt.errors import BadRowError, InputError, cell_place
from kmrt.events import Event, Iteration, Seeding
from kmrt.nodes.deploy.placement import Placement, WorkerGroup
from kmrt.nodes.deploy.resources import allowed_cpus
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.rows import Array
from kmrt.runner import LabelCollector, is_one_block, print_line, print_notice, run_program
from kmrt.sources import as_table, is_dask, is_numeric_array, open_source

Predictor = tuple[Predict, dict[str, Any]]  # with its workspace's cache

THIS_THREAD = Placement(threads=1, device="cpu")
RESTORED_OPTIONS = ("n_init", "max_iter", "tol", "effort", "sample")  # in model.json under their parameters' names
RANDOM_STARTS = 10  # what n_init="auto" means for a start that is mere chance, as in scikit-learn

_OPENMP = ThreadpoolController().select(user_api="openmp").lib_controllers  # scikit-learn's is loaded by now

# Beside the estimators, not in them: `predict` must not change an estimator, nor what a pickle of it holds.
_predictors: WeakKeyDictionary["KMeans", dict[tuple[str, str, bool], Predictor]] = WeakKeyDictionary()
_distances: WeakKeyDictionary["KMeans", Distances] = WeakKeyDictionary()


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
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
        Always equal to `predict(X)`.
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
        init: str | ArrayLike | Callable[..., ArrayLike] = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        effort: str = "normal",
        sample: int | None = None,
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
        self.threads = threads
        self.workers = workers
        self.master = master
        self.device = device
        self.checkpoint_dir = checkpoint_dir

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters of X, of shape (n_samples, n_features). `y` is ignored."""
        draft = copy(self)  # takes X's width and names, so that a fit that fails leaves this model as it was
        table = draft._checked(X, reset=True)
        program = self._fit_program(table)
        collector = None if is_dask(table) else LabelCollector(table.shape[0])
        with open_source(table, sample_weight, draft._names()) as (source, group):
            listener = _print_progress if self.verbose else None
            model = run_program(program, source, self._fit_placement(group), on_event=listener, on_rows=collector)
        self.__dict__ = draft.__dict__
        self.cluster_centers_ = np.array(model.centroids)
        self.labels_ = collector.labels if collector else self._lazily("predict", table)
        self.inertia_ = float(model.labelling.inertia)
        self.n_iter_ = model.n_iter
        self._info, self._centroid_hashes = describe_fit(program, model), centroid_hashes(model.centroids)
        if shortfall := warning_of_empty_clusters(model):
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit X and return its labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit X and return its distances to the centroids."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Array:
        """Return the index of each row's nearest centroid."""
        if is_dask(table := self._checked(X)):
            return self._lazily("predict", table)
        collector = LabelCollector(table.shape[0])
        self._label(table, None, collector)
        return collector.labels

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of X."""
        return -float(self._label(self._checked(X), sample_weight, None).inertia)

    def transform(self, X: ArrayLike) -> Array:
        """Return each row's distance to each centroid. Under "cosine", rows are first scaled to unit length."""
        if is_dask(table := self._checked(X)):
            return self._lazily("transform", table)
        distances = _distances.get(self)
        if distances is None or not _same(distances.centroids, self.cluster_centers_):
            distances = _distances[self] = Distances(self.cluster_centers_)
        try:
            return distances.table(table[:], unit_rows=self.metric == "cosine", threads=self._threads())
        except BadRowError as error:
            error.place = cell_place(error.row, error.column, self._names())
            raise

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that `kmrt.load` and `kmrt predict` read. It holds JSON and .npy files, and no pickle."""
        from kmrt.data.results.writer import save_model

        check_is_fitted(self)
        if not hasattr(self, "_info") or self.cluster_centers_.shape != (self._info.k, self.n_features_in_):
            raise InputError("cluster_centers_ does not come from a fit or from kmrt.load, so it cannot be saved")
        labels = np.asarray(self.labels_) if hasattr(self, "labels_") else None
        info = recount_sizes(self._info, self.cluster_centers_, labels, getattr(self, "_centroid_hashes", None))
        names = None if (known := self._names()) is None else list(known)
        save_model(path, self.cluster_centers_, replace(info, columns=names, metric=self.metric), labels, overwrite)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a pickle from an older release the defaults of the parameters that it lacks."""
        super().__setstate__(vars(KMeans()) | state)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: ArrayLike, reset: bool = False) -> Any:
        """Return X as a table, after recording its width and names, or comparing them with the model's."""
        if not reset and not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if is_numeric_array(X) and not hasattr(self, "feature_names_in_"):
            width = cast(Array, X).shape[1]
            if reset:
                self.n_features_in_ = width
            if reset or width == self.cluster_centers_.shape[1]:
                return X
        table, heading = as_table(X, self)
        validate_data(self, heading, reset=reset, skip_check_array=True)
        if not reset and table.shape[1] != (width := self.cluster_centers_.shape[1]):  # they were set by hand
            raise InputError(f"X has {table.shape[1]} features, but cluster_centers_ has {width}")
        return table

    def _names(self) -> Sequence[str] | None:
        return getattr(self, "feature_names_in_", None)

    def _fit_program(self, table: Any) -> Fit:
        if self.algorithm not in ("lloyd", "elkan"):
            raise InputError(f"algorithm must be 'lloyd' or 'elkan', not {self.algorithm!r}")
        k = _whole(self.n_clusters, "n_clusters")
        named = isinstance(self.init, str)
        if self.n_init == "auto":
            n_init = RANDOM_STARTS if callable(self.init) or (named and self.init == "random") else 1
        else:
            n_init = _whole(self.n_init, "n_init")
        seed, start = _seed(self.random_state), None
        if callable(self.init):
            chance = np.random.RandomState(np.random.MT19937(seed))
            rows = table[:]
            start = np.stack([_start(self.init(rows, k, random_state=chance)) for _ in range(n_init)])
        elif not named:
            if n_init != 1:
                message = f"init gives the starting centroids, so there is one run and not n_init={n_init}."
                warnings.warn(message, RuntimeWarning, stacklevel=3)
            start, n_init = _start(self.init), 1
        return Fit(
            k=k,
            init=str(self.init) if named else "auto",
            start=start,
            seed=seed,
            n_init=n_init,
            max_iter=_whole(self.max_iter, "max_iter"),
            tol=float(check_scalar(self.tol, "tol", Real, min_val=0)),
            metric=self.metric,
            effort=self.effort,
            sample=None if self.sample is None else _whole(self.sample, "sample"),
            progress=bool(self.verbose or self.master or self.checkpoint_dir),
            picture=bool(self.master),  # for whoever watches the cluster
        )

    def _label(self, table: Any, sample_weight: ArrayLike | None, collector: LabelCollector | None) -> Labelling:
        """Gather the labels or, with no collector, measure the inertia."""
        with open_source(table, sample_weight, self._names()) as (source, group):
            shape = shape_of(source)
            program, cache = self._predictor(shape, inertia=collector is None)
            if group is None and is_one_block(program, shape):
                return run_program(program, source, THIS_THREAD, on_rows=collector, cache=cache)
            return run_program(program, source, self._predict_placement(group), on_rows=collector)

    def _predictor(self, shape: Shape, inertia: bool) -> Predictor:
        """Return a program that is kept between calls, as preparing the centroids costs more than a few rows do."""
        kept, key = _predictors.setdefault(self, {}), (shape.dtype, self.metric, inertia)
        if key not in kept or not np.array_equal(kept[key][0].centroids, self.cluster_centers_):
            centroids = np.array(self.cluster_centers_, np.result_type(self.cluster_centers_, np.float32), order="C")
            kept[key] = Predict(centroids=centroids, metric=self.metric, inertia=inertia), {}
        return kept[key]

    def _lazily(self, method: str, table: Any) -> Array:
        from kmrt.dask.arrays import map_rows

        light = KMeans(metric=self.metric, threads=1, device="cpu")  # Dask runs a task on each of its threads
        light.cluster_centers_ = self.cluster_centers_.copy()
        return cast(Array, map_rows(getattr(light, method), table, self._names()))

    def _threads(self) -> int:
        """Keep to OpenMP's limit by default: with it, joblib and threadpoolctl stop parallel fits from crowding."""
        if self.threads is None:
            return int(min([allowed_cpus(), *(library.num_threads for library in _OPENMP)]))
        return _whole(self.threads, "threads")

    def _fit_placement(self, group: WorkerGroup | None) -> Placement:
        masters = self.master.split(",") if isinstance(self.master, str) else self.master or ()
        journal = None if self.checkpoint_dir is None else Path(self.checkpoint_dir) / "journal"
        return self._placement(group, self.device, tuple(address.strip() for address in masters), journal)

    def _predict_placement(self, group: WorkerGroup | None) -> Placement:
        """A model may be unpickled far from its cluster and its GPU, and its labels are the same without them."""
        try:
            check_device(self.device, here=group is None)
        except InputError:
            return self._placement(group, "cpu")
        return self._placement(group, self.device)

    def _placement(
        self, group: WorkerGroup | None, device: str, masters: Sequence[str] = (), journal: Path | None = None
    ) -> Placement:
        return Placement(
            threads=None if self.threads is None and (masters or self.workers or group) else self._threads(),
            workers=_whole(self.workers or 0, "workers", least=0),
            masters=masters,
            group=group,
            device=device,
            journal=journal,
        )


def load(path: str | os.PathLike[str]) -> KMeans:
    """Return the fitted estimator in a folder that `kmrt fit` or `KMeans.save` wrote."""
    saved = load_model(path)
    info = saved.info
    model = KMeans(info.k, metric=info.metric, random_state=info.options.get("seed", 0))
    model.set_params(**{name: info.options[name] for name in RESTORED_OPTIONS if name in info.options})
    if info.options.get("init", "given") != "given":
        model.init = info.options["init"]
    model.cluster_centers_, model.n_features_in_ = saved.centroids, saved.centroids.shape[1]
    model.inertia_, model.n_iter_, model._info = info.inertia, info.n_iter, info
    model._centroid_hashes = centroid_hashes(saved.centroids)
    if info.columns is not None:
        model.feature_names_in_ = np.array(info.columns, dtype=object)
    if (labels := saved.labels()) is not None:
        model.labels_ = labels
    return model


def _whole(value: object, name: str, least: int = 1) -> int:
    return int(check_scalar(value, name, Integral, min_val=least, max_val=2**64 - 1))


def _print_progress(event: Event) -> None:
    print_notice(event)
    if isinstance(event, Iteration):
        print_line(f"Iteration {event.iteration}, inertia {event.inertia}, {event.changed} rows moved.", sys.stdout)
    elif isinstance(event, Seeding):
        print_line(f"Seeding, {event.centres} of {event.k} centres, about {event.done:.0%} done.", sys.stdout)


def _same(kept: Array, centroids: Array) -> bool:
    return kept.dtype == centroids.dtype and np.array_equal(kept, centroids)


def _start(centroids: Any) -> Array:
    return as_rows(check_array(unmasked(centroids), dtype=(np.float64, np.float32), input_name="init"))


def _seed(random_state: Any) -> int:
    """Draw a seed. An integer is the seed itself, as with `kmrt fit --seed`."""
    if isinstance(random_state, Integral):
        return _whole(random_state, "random_state", least=0)
    chance = random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)
    return int.from_bytes(chance.bytes(4), "little")
