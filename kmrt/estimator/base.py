"""What all the estimators share: running a fit, and using and saving its centroids."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial, update_wrapper
from numbers import Real
from typing import Any, Self, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from kmrt.algorithms.kmeans.programs import Fit, Labelling, Predict
from kmrt.algorithms.kmeans.top import check_top
from kmrt.algorithms.program import Program, Shape
from kmrt.clustering import (
    centroid_hashes,
    describe_fit,
    in_new_order,
    predict_program,
    recount_sizes,
    total_weights,
    warning_of_empty_clusters,
    warning_of_sizes,
)
from kmrt.distances import Distances, DistancesOfSparseRows
from kmrt.errors import BadRowError, InputError, cell_place
from kmrt.estimator.parameters import Chance, Init, as_chance, as_seed, as_start, whole_number
from kmrt.estimator.placement import PlacementMixin
from kmrt.estimator.searching import TopCollector, predict_few, search_few
from kmrt.events import Event, Iteration, Seeding
from kmrt.files import FileRows
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.rows import Array
from kmrt.runner import LabelCollector, is_one_block, print_line, print_notice, run_program
from kmrt.sources import as_table, has_no_data, is_dask, is_numeric_array, is_sparse, open_source

Predictor = tuple[Predict, dict[str, Any]]  # with its workspace's cache

Result = TypeVar("Result")

BAD_ROW_ADVICE = ". With skip_invalid=True, such rows get the label -1"
THIS_THREAD = Placement(threads=1, device="cpu")

# Beside the estimators, not in them: `predict` must not change an estimator, nor what a pickle of it holds.
_predictors: WeakKeyDictionary["BaseKMeans", dict[tuple[object, ...], Predictor]] = WeakKeyDictionary()
_distances: WeakKeyDictionary["BaseKMeans", Distances | DistancesOfSparseRows] = WeakKeyDictionary()


class BaseKMeans(PlacementMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass declares its parameters, and turns them into a program in `_fit_program`."""

    n_clusters: int
    init: Init
    n_init: int | str
    max_iter: int
    tol: float
    verbose: int
    random_state: Chance
    metric: str
    skip_invalid: bool
    scores_: list[dict[str, Any]]  # these two come from `choose_k`
    suggested_k_: int | None

    _random_starts = 10  # what n_init="auto" means for a start that is mere chance, as in scikit-learn
    _fewest_iterations = 0  # that `n_iter_` reports

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters of X, of shape (n_samples, n_features). `y` is ignored."""
        return self._fit(X, sample_weight, self._fit_program)

    def _fit(self, X: ArrayLike, sample_weight: ArrayLike | None, plan: Callable[[Any], Fit]) -> Self:
        draft = copy(self)  # takes X's width and names, so that a fit that fails leaves this model as it was
        table = draft._checked(X, reset=True)
        program = plan(table)
        model, labels = draft._run_fit(program, table, sample_weight)
        self.__dict__ = {name: value for name, value in vars(draft).items() if name not in ("scores_", "suggested_k_")}
        _predictors.pop(self, None)
        self.cluster_centers_ = np.array(model.centroids)
        self._info, self._centroid_hashes = describe_fit(program, model), centroid_hashes(model.centroids)
        self._info = replace(self._info, sparse=is_sparse(table))
        if isinstance(table, FileRows) and table.table.pictures:  # the names of channels say what depth they have
            self._info = self._info.with_layout(table.table.columns)
        self._weights = None if labels is None else total_weights(labels, sample_weight, self._info.k)
        self.labels_ = self._lazily("predict", table) if labels is None else labels
        self.inertia_ = float(model.labelling.inertia)
        self.n_iter_ = max(model.n_iter, self._fewest_iterations)
        for shortfall in filter(None, [warning_of_sizes(program, model), warning_of_empty_clusters(model)]):
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=3)
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit X and return its labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Array:
        """Fit X and return its distances to the centroids."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def predict(self, X: ArrayLike) -> Array:
        """Return the index of each row's cluster."""
        if is_dask(table := self._checked(X)):
            return self._lazily("predict", table)
        if not self._arrays() and (labels := predict_few(table, self.cluster_centers_, self.metric)) is not None:
            return labels
        collector = LabelCollector(table.shape[0])
        self._label(table, None, collector)
        return collector.labels

    def search(self, X: ArrayLike, n: int) -> tuple[Array, Array]:
        """Return the distances to each row's n nearest centroids, and their indexes. Both are (n_samples, n).

        The nearest comes first, and of centroids that tie the lowest index does. Distances are not squared.
        """
        table, n = self._checked(X), n if type(n) is int else whole_number(n, "n")
        check_top(n, len(self.cluster_centers_))
        if (found := search_few(table, self.cluster_centers_, self.metric, n)) is not None:
            return found
        if is_dask(table):
            both = self._lazily("_search_side_by_side", table, n=n)
            return both[:, :n], both[:, n:].astype(np.int32)
        collector = TopCollector(table.shape[0], n)
        self._label(table, None, collector, top=n)
        return collector.distances, collector.labels

    def _search_side_by_side(self, X: ArrayLike, n: int) -> Array:
        return np.hstack(self.search(X, n))

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the inertia of X."""
        return -float(self._label(self._checked(X), sample_weight, None).inertia)

    def transform(self, X: ArrayLike) -> Array:
        """Return each row's distance to each centroid. Under "cosine", rows are first scaled to unit length."""
        if is_dask(table := self._checked(X)):
            return self._lazily("transform", table)
        distances, kind = _distances.get(self), DistancesOfSparseRows if is_sparse(table) else Distances
        if distances is None or type(distances) is not kind or not _same(distances.centroids, self.cluster_centers_):
            distances = _distances[self] = kind(self.cluster_centers_)
        with self._advising_on_bad_rows():
            try:
                return distances.table(table[:], self.metric == "cosine", self._threads(), self._skips(table))
            except BadRowError as error:
                error.place = cell_place(error.row, error.column, self._names())
                raise

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a folder that `kmrt.load` and `kmrt predict` read. It holds JSON and .npy files, and no pickle."""
        from kmrt.data.results.writer import save_model

        check_is_fitted(self)
        width = self._info.n_features if self._is_prepared() else getattr(self, "n_features_in_", None)
        if not hasattr(self, "_info") or self.cluster_centers_.shape != (self._info.k, width):
            raise InputError("cluster_centers_ does not come from a fit or from kmrt.load, so it cannot be saved")
        is_updated = "n_updates" in self._info.options  # then the labels are only the last batch's
        labels = np.asarray(self.labels_) if hasattr(self, "labels_") and not is_updated else None
        info = recount_sizes(self._info, self.cluster_centers_, labels, getattr(self, "_centroid_hashes", None))
        options = {name: value for name, value in info.options.items() if name != "skip_invalid"}
        info = replace(
            info, arrays=self._arrays(), options=options | ({"skip_invalid": True} if self.skip_invalid else {})
        )
        names = None if (known := self._names()) is None else list(known)
        names = info.columns if self._is_prepared() or names is None else names
        save_model(path, self.cluster_centers_, replace(info, columns=names, metric=self.metric), labels, overwrite)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give a pickle from an older release the defaults of the parameters that it lacks."""
        super().__setstate__(vars(type(self)()) | state)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, bool(self.skip_invalid)
        return tags

    def _checked(self, X: ArrayLike, reset: bool = False) -> Any:
        """Return X as a table, after recording its width and names, or comparing them with the model's."""
        if not reset and not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if not reset and self._is_prepared():
            from kmrt.estimator.prepared import prepared_rows

            return prepared_rows(X, self._info, self.cluster_centers_.dtype, self.skip_invalid)
        if is_numeric_array(X) and not hasattr(self, "feature_names_in_"):
            width = cast(Array, X).shape[1]
            if reset:
                self.n_features_in_ = width
            if reset or width == self.cluster_centers_.shape[1]:
                return X
        table, heading = as_table(X, self, reset)
        validate_data(self, heading, reset=reset, skip_check_array=True)
        if not reset and table.shape[1] != (width := self.cluster_centers_.shape[1]):  # they were set by hand
            raise InputError(f"X has {table.shape[1]} features, but cluster_centers_ has {width}")
        return table

    def _is_prepared(self) -> bool:
        return hasattr(self, "_info") and self._info.preparation is not None

    def _names(self) -> Sequence[str] | None:
        return getattr(self, "feature_names_in_", None)

    def _skips(self, table: Any) -> bool:
        return bool(self.skip_invalid) or has_no_data(table)

    def _fit_program(self, table: Any) -> Fit:
        raise NotImplementedError

    def _fit_options(self, table: Any) -> dict[str, Any]:
        """Return the fields of a Fit that every estimator has parameters for."""
        k = whole_number(self.n_clusters, "n_clusters")
        named = isinstance(self.init, str)
        if self.n_init == "auto":
            n_init = self._random_starts if callable(self.init) or (named and self.init == "random") else 1
        else:
            n_init = whole_number(self.n_init, "n_init")
        seed, start = as_seed(self.random_state), None
        if callable(self.init):
            start = self._called_start(self.init, table, k, n_init, seed)
        elif not named:
            if n_init != 1:
                message = f"init gives the starting centroids, so there is one run and not n_init={n_init}."
                warnings.warn(message, RuntimeWarning, stacklevel=5)
            start, n_init = as_start(self.init), 1
        return {
            "k": k,
            "init": str(self.init) if named else "auto",
            "start": start,
            "seed": seed,
            "n_init": n_init,
            "max_iter": whole_number(self.max_iter, "max_iter"),
            "tol": float(check_scalar(self.tol, "tol", Real, min_val=0)),
            "metric": self.metric,
            "skip_invalid": self._skips(table),
            "progress": bool(self.verbose or self.master or self.checkpoint_dir),
            "picture": bool(self.master),  # for whoever watches the cluster
        }

    def _called_start(self, init: Callable[..., Any], table: Any, k: int, n_init: int, seed: int) -> Array | None:
        """Return a start for each run, from the user's function."""
        chance, rows = as_chance(seed), in_memory(table)
        return np.stack([as_start(init(rows, k, random_state=chance)) for _ in range(n_init)])

    def _run_fit(
        self, program: Program[Result], table: Any, sample_weight: ArrayLike | None
    ) -> tuple[Result, Array | None]:
        """Return the result and the labels, unless the rows lie on a Dask cluster and `predict` can give them."""
        is_lazy = is_dask(table) and not (isinstance(program, Fit) and program.limits)
        collector = None if is_lazy else LabelCollector(table.shape[0])
        with open_source(table, sample_weight, self._names()) as (source, group), self._advising_on_bad_rows():
            listener = _print_progress if self.verbose else None
            result = run_program(program, source, self._fit_placement(group), on_event=listener, on_rows=collector)
        return result, collector.labels if collector else None

    def _label(
        self, table: Any, sample_weight: ArrayLike | None, collector: Callable[..., None] | None, top: int | None = None
    ) -> Labelling:
        """Gather what the rows emit or, with no collector, measure the inertia."""
        with open_source(table, sample_weight, self._names()) as (source, group), self._advising_on_bad_rows():
            shape = shape_of(source)
            program, cache = self._predictor(shape, self._skips(table), collector is None, top)
            if group is None and is_one_block(program, shape):
                return run_program(program, source, THIS_THREAD, on_rows=collector, cache=cache)
            return run_program(program, source, self._predict_placement(group), on_rows=collector)

    def _predictor(self, shape: Shape, skips: bool, inertia: bool, top: int | None) -> Predictor:
        """Return a program that is kept between calls, as preparing the centroids costs more than a few rows do."""
        options = {"metric": self.metric, "skip_invalid": skips, "inertia": inertia}
        kept, key = _predictors.setdefault(self, {}), (shape.dtype, shape.sparse, top is None, *options.values())
        if key not in kept or not np.array_equal(kept[key][0].centroids, self.cluster_centers_):
            kept[key] = predict_program(self._centroids(), self._arrays(), top, **options), {}
        program, cache = kept[key]
        return program if top is None else replace(program, n=top), cache

    def _centroids(self) -> Array:
        """Return a copy of the centroids in the form that programs take, whatever the user has put there."""
        return np.array(self.cluster_centers_, np.result_type(self.cluster_centers_, np.float32), order="C")

    def _arrays(self) -> dict[str, Array]:
        """Return whatever else, beside the centroids, it takes to label a row."""
        arrays: dict[str, Array] = getattr(getattr(self, "_info", None), "arrays", {})
        if "prices" not in arrays:
            return arrays
        return {
            "prices": in_new_order(arrays["prices"], self.cluster_centers_, getattr(self, "_centroid_hashes", None))
        }

    def _lazily(self, method: str, table: Any, **arguments: int) -> Array:
        from kmrt.dask.arrays import map_rows

        light = type(self)(metric=self.metric, skip_invalid=self.skip_invalid, device="cpu")
        light.threads, light.cluster_centers_ = 1, self.cluster_centers_.copy()  # Dask runs a task on each thread
        if self._arrays():
            light._info = replace(self._info, preparation=None, arrays=self._arrays())
        bound = getattr(light, method)
        return cast(Array, map_rows(update_wrapper(partial(bound, **arguments), bound), table, self._names()))

    @contextlib.contextmanager
    def _advising_on_bad_rows(self) -> Iterator[None]:
        try:
            yield
        except BadRowError as error:
            error.reason += "" if self.skip_invalid else BAD_ROW_ADVICE
            raise


def _print_progress(event: Event) -> None:
    print_notice(event)
    if isinstance(event, Iteration):
        print_line(f"Iteration {event.iteration}, inertia {event.inertia}, {event.changed} rows moved.", sys.stdout)
    elif isinstance(event, Seeding):
        print_line(f"Seeding, {event.centres} of {event.k} centres, about {event.done:.0%} done.", sys.stdout)


def in_memory(table: Any) -> Any:
    """Return all the rows, as a function of the user's expects them."""
    return table[:].to_scipy() if is_sparse(table) else table[:]


def _same(kept: Array, centroids: Array) -> bool:
    return kept.dtype == centroids.dtype and np.array_equal(kept, centroids)
