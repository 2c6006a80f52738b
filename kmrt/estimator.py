"""`kmrt.KMeans`: the engine behind scikit-learn's interface."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self, TextIO, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from kmrt.algorithms.kmeans.programs import Fit, Labelling, Predict
from kmrt.algorithms.program import HeldBlock, Program, Shape, Workspace, run_here
from kmrt.clustering import describe_fit, too_few_distinct
from kmrt.data.arrays import ArraySource, as_rows
from kmrt.data.model import load_model
from kmrt.distances import Distances
from kmrt.errors import InputError
from kmrt.events import Event, Iteration, Notice
from kmrt.nodes.deploy.hooks import kernel_notices
from kmrt.nodes.deploy.placement import Crew, Placement
from kmrt.nodes.deploy.resources import allowed_cpus
from kmrt.nodes.jobs import run_job
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.rows import Array

Result = TypeVar("Result")
Predictor = tuple[Predict, dict[str, Any]]  # with its workspace's cache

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
    threads : int, default=None
        For each worker. By default, the CPUs that this process may use, within its limit for OpenMP.
    workers : int, default=None
        Start this many worker processes. By default the work is done in this process.
    master : str or list of str, default=None
        Run on a standing cluster: "tcp://HOST:PORT", or all of its masters in rank order.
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
        self.threads = threads
        self.workers = workers
        self.master = master
        self.device = device
        self.checkpoint_dir = checkpoint_dir

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters of X, of shape (n_samples, n_features). `y` is ignored."""
        draft = copy(self)  # takes X's width and names, so that a fit that fails leaves this model as it was
        rows = draft._checked(X, reset=True)
        program = self._program(rows)
        journal = None if self.checkpoint_dir is None else Path(self.checkpoint_dir) / "journal"
        if _is_dask(rows):
            model, labels = self._run_on_chunks(program, rows, sample_weight, journal), None
        else:
            model, labels = self._run(program, _source(rows, sample_weight), journal)
        self.__dict__ = draft.__dict__
        self.cluster_centers_ = np.array(model.centroids)
        self.labels_ = self._lazily("predict", rows) if labels is None else labels
        self.inertia_ = float(model.labelling.inertia)
        self.n_iter_ = model.n_iter
        self._info = describe_fit(program, model)
        if shortfall := too_few_distinct(model):
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """`fit`, then `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Array:
        """The index of each row's nearest centroid."""
        if _is_dask(rows := self._checked(X)):
            return self._lazily("predict", rows)
        return self._label(ArraySource(rows), inertia=False)[1]

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of X."""
        if _is_dask(rows := self._checked(X)):
            return -float(self._run_on_chunks(self._predict_program(inertia=True), rows, sample_weight).inertia)
        return -float(self._label(_source(rows, sample_weight), inertia=True)[0].inertia)

    def transform(self, X: ArrayLike) -> Array:
        """Each row's distance to each centroid. Under "cosine", rows are first scaled to unit length."""
        if _is_dask(rows := self._checked(X)):
            return self._lazily("transform", rows)
        distances = _distances.get(self)
        if distances is None or not _same(distances.centroids, self.cluster_centers_):
            distances = _distances[self] = Distances(self.cluster_centers_)
        return distances.table(rows, unit_rows=self.metric == "cosine", threads=self._threads())

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that `kmrt.load` and `kmrt predict` read. It holds JSON and .npy files, and no pickle."""
        from kmrt.data.results.writer import save_model

        check_is_fitted(self)
        if not hasattr(self, "_info") or self.cluster_centers_.shape != (self._info.k, self.n_features_in_):
            raise InputError("cluster_centers_ does not come from a fit or from kmrt.load, so it cannot be saved")
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        labels = getattr(self, "labels_", None)
        save_model(path, self.cluster_centers_, replace(self._info, columns=names), labels, overwrite)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: ArrayLike, reset: bool = False) -> Array:
        """X as an array, neither copied nor scanned if it is one: the programs find the values that are not finite."""
        if not reset and not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf" and X.size > 0
        if plain and not hasattr(self, "feature_names_in_"):  # scikit-learn's checks would take longer than a small job
            rows = np.asarray(X)
            if reset:
                self.n_features_in_ = rows.shape[1]
            if reset or rows.shape[1] == self.cluster_centers_.shape[1]:
                return rows
        if _is_dask(X):
            from kmrt.dask.arrays import as_table

            table, heading = as_table(X)
            validate_data(self, heading, reset=reset, skip_check_array=True)
            rows = cast(Array, table)
        else:
            rows = np.asarray(validate_data(self, X, reset=reset, skip_check_array=plain, ensure_all_finite=False))
        if not reset and rows.shape[1] != (width := self.cluster_centers_.shape[1]):  # they were set by hand
            raise InputError(f"X has {rows.shape[1]} features, but cluster_centers_ has {width}")
        return rows

    def _program(self, rows: Array) -> Fit:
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
            progress=bool(self.verbose or self.master or self.checkpoint_dir),
            picture=bool(self.master),  # for whoever watches the cluster
        )

    def _label(self, source: ArraySource, inertia: bool) -> tuple[Labelling, Array]:
        shape = shape_of(source)
        program, cache = self._predictor(shape, inertia)
        if source.n_rows > program.block_rows(shape):
            return self._run(program, source)
        with contextlib.nullcontext() if cache else _printing_notices():  # only a first call can compile
            return _run_one_block(program, source, Workspace(shape, cache=cache))

    def _predictor(self, shape: Shape, inertia: bool) -> Predictor:
        """Kept between calls, as preparing the centroids costs more than labelling a few rows."""
        kept, key = _predictors.setdefault(self, {}), (shape.dtype, self.metric, inertia)
        if key not in kept or not np.array_equal(kept[key][0].centroids, self.cluster_centers_):
            program = self._predict_program(inertia)
            program.check(shape)
            kept[key] = program, {}
        return kept[key]

    def _predict_program(self, inertia: bool) -> Predict:
        centroids = np.array(self.cluster_centers_, np.result_type(self.cluster_centers_, np.float32), order="C")
        return Predict(centroids=centroids, metric=self.metric, inertia=inertia)

    def _lazily(self, method: str, table: Any) -> Array:
        from kmrt.dask.arrays import map_rows

        light = KMeans(metric=self.metric, threads=1, device="cpu")  # Dask runs a task on each of its threads
        light.cluster_centers_ = self.cluster_centers_.copy()
        return cast(Array, map_rows(getattr(light, method), table))

    def _threads(self) -> int:
        """OpenMP's limit is how joblib and threadpoolctl keep parallel fits from crowding each other."""
        if self.threads is None:
            return int(min([allowed_cpus(), *(library.num_threads for library in _OPENMP)]))
        return _whole(self.threads, "threads")

    def _placement(self, journal: Path | None, crew: Crew | None = None) -> Placement:
        masters = self.master.split(",") if isinstance(self.master, str) else self.master or ()
        return Placement(
            threads=None if self.threads is None and (masters or self.workers or crew) else self._threads(),
            workers=_whole(self.workers or 0, "workers", least=0),
            masters=tuple(address.strip() for address in masters),
            crew=crew,
            device=self.device,
            journal=journal,
        )

    def _run_on_chunks(self, program: Program[Result], table: Any, weights: Any, journal: Path | None = None) -> Result:
        from kmrt.dask.jobs import run_on_chunks

        return run_on_chunks(program, table, weights, partial(self._placement, journal), self._tell)

    def _tell(self, event: Event) -> None:
        if isinstance(event, Notice):
            _print_notice(event)
        elif isinstance(event, Iteration) and self.verbose:
            _print(f"Iteration {event.iteration}, inertia {event.inertia}, {event.changed} rows moved.", sys.stdout)

    def _run(self, program: Program[Result], source: ArraySource, journal: Path | None = None) -> tuple[Result, Array]:
        placement = self._placement(journal)
        shape, plain = shape_of(source), placement == Placement(threads=placement.threads, device=placement.device)
        if plain and not self.verbose and self.device in ("auto", "cpu") and shape.n_rows <= program.block_rows(shape):
            program.check(shape)
            with _printing_notices():
                return _run_one_block(program, source, Workspace(shape))
        labels = np.empty(source.n_rows, np.int32)

        def keep(start: int, columns: dict[str, Array]) -> None:
            labels[start : start + len(columns["label"])] = columns["label"]

        title = f"{type(program).__name__.lower()} {source.n_rows:,} x {source.n_columns:,} array"
        on_event = self._tell if self.verbose or not plain else None  # listening costs a small job some time
        with contextlib.nullcontext() if on_event else _printing_notices():
            return run_job(program, source, placement, title=title, on_event=on_event, on_rows=keep), labels


def load(path: str | os.PathLike[str]) -> KMeans:
    """The fitted estimator in a folder that `kmrt fit` or `KMeans.save` wrote."""
    saved = load_model(path)
    info = saved.info
    model = KMeans(info.k, metric=info.metric, random_state=info.options.get("seed", 0))
    model.set_params(**{name: info.options[name] for name in ("n_init", "max_iter", "tol") if name in info.options})
    if info.options.get("init", "given") != "given":
        model.init = info.options["init"]
    model.cluster_centers_, model.n_features_in_ = saved.centroids, saved.centroids.shape[1]
    model.inertia_, model.n_iter_, model._info = info.inertia, info.n_iter, info
    if info.columns is not None:
        model.feature_names_in_ = np.array(info.columns, dtype=object)
    if (labels := saved.labels()) is not None:
        model.labels_ = labels
    return model


def _whole(value: object, name: str, least: int = 1) -> int:
    return int(check_scalar(value, name, Integral, min_val=least, max_val=2**64 - 1))


def _run_one_block(program: Program[Result], source: ArraySource, workspace: Workspace) -> tuple[Result, Array]:
    """One block cannot be shared out, so actors would only add their own time to it."""
    block = HeldBlock(source.read(0, source.n_rows))
    steps = program.run(workspace.shape, program.state_type(), lambda _: None)
    return run_here(steps, [block], workspace), block.emitted["label"].copy()  # the labels alone, not their bounds


def _printing_notices() -> contextlib.AbstractContextManager[object]:
    return kernel_notices(_print_notice)


def _print_notice(notice: Notice) -> None:
    _print(f"kmrt: {notice.text}", sys.stderr)


def _print(line: str, stream: TextIO) -> None:
    with contextlib.suppress(OSError, ValueError):  # a full or closed stream must not end the job
        print(line, file=stream)


def _is_dask(X: object) -> bool:
    return type(X).__module__.startswith(("dask.array.", "dask.dataframe."))


def _same(kept: Array, centroids: Array) -> bool:
    return kept.dtype == centroids.dtype and np.array_equal(kept, centroids)


def _source(rows: Array, sample_weight: ArrayLike | None) -> ArraySource:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(len(rows), sample_weight)
    elif sample_weight is not None:
        sample_weight = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    return ArraySource(rows, sample_weight)


def _start(centroids: Any) -> Array:
    return as_rows(check_array(centroids, dtype=(np.float64, np.float32), input_name="init"))


def _seed(random_state: Any) -> int:
    """An integer is the seed itself, as with `kmrt fit --seed`."""
    if isinstance(random_state, Integral):
        return _whole(random_state, "random_state", least=0)
    chance = random_state if isinstance(random_state, np.random.Generator) else check_random_state(random_state)
    return int.from_bytes(chance.bytes(4), "little")
