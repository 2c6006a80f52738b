"""What all the estimators share: running a fit, and using and saving its centroids."""

import os
import sys
import warnings
from collections.abc import Sequence
from copy import copy
from typing import Any, Self, cast
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from kmrt.algorithms.kmeans.programs import Fit, Labelling, Predict
from kmrt.algorithms.program import Shape
from kmrt.clustering import centroid_hashes, describe_fit, recount_sizes, warning_of_empty_clusters
from kmrt.distances import Distances
from kmrt.errors import BadRowError, InputError, cell_place
from kmrt.estimator.placement import PlacementMixin
from kmrt.events import Event, Iteration, Seeding
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.rows import Array
from kmrt.runner import LabelCollector, is_one_block, print_line, print_notice, run_program
from kmrt.sources import as_table, is_dask, is_numeric_array, open_source

Predictor = tuple[Predict, dict[str, Any]]  # with its workspace's cache

THIS_THREAD = Placement(threads=1, device="cpu")

# Beside the estimators, not in them: `predict` must not change an estimator, nor what a pickle of it holds.
_predictors: WeakKeyDictionary["BaseKMeans", dict[tuple[str, str, bool], Predictor]] = WeakKeyDictionary()
_distances: WeakKeyDictionary["BaseKMeans", Distances] = WeakKeyDictionary()


class BaseKMeans(PlacementMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass declares its parameters, and turns them into a program in `_fit_program`."""

    metric: str
    verbose: int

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
        super().__setstate__(vars(type(self)()) | state)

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
        raise NotImplementedError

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
        kept, key = _predictors.setdefault(self, {}), (shape.dtype + " sparse" * shape.sparse, self.metric, inertia)
        if key not in kept or not np.array_equal(kept[key][0].centroids, self.cluster_centers_):
            centroids = np.array(self.cluster_centers_, np.result_type(self.cluster_centers_, np.float32), order="C")
            kept[key] = Predict(centroids=centroids, metric=self.metric, inertia=inertia), {}
        return kept[key]

    def _lazily(self, method: str, table: Any) -> Array:
        from kmrt.dask.arrays import map_rows

        light = type(self)(metric=self.metric, threads=1, device="cpu")  # Dask runs a task on each of its threads
        light.cluster_centers_ = self.cluster_centers_.copy()
        return cast(Array, map_rows(getattr(light, method), table, self._names()))


def _print_progress(event: Event) -> None:
    print_notice(event)
    if isinstance(event, Iteration):
        print_line(f"Iteration {event.iteration}, inertia {event.inertia}, {event.changed} rows moved.", sys.stdout)
    elif isinstance(event, Seeding):
        print_line(f"Seeding, {event.centres} of {event.k} centres, about {event.done:.0%} done.", sys.stdout)


def _same(kept: Array, centroids: Array) -> bool:
    return kept.dtype == centroids.dtype and np.array_equal(kept, centroids)
