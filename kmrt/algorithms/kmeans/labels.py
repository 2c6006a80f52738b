"""A worker keeps caches that make labels cheap. The pass that measures and emits labels is here too."""

import threading
from typing import Any, ClassVar

import numpy as np

from kmrt.algorithms.backends.processors import AnyLabeller, processor_for
from kmrt.algorithms.limits.pricing import Pricing, priced_labels
from kmrt.algorithms.program import Block, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import as_centroids
from kmrt.kernels.totals import count_labels, exact_total
from kmrt.rows import Array

_SPARE_BYTES = 160e6  # bounds may take this, and half as much as the rows


START = "start"  # the series of a start's labellers, and the key of what it keeps in a block's cache


class Labellers:
    """A worker keeps the last two labellers of a series of centroids. Each follows the last, so that bounds hold.

    A job may have several series under way, each under its own name and with its own bounds.
    """

    def __init__(self, workspace: Workspace, selection: Selection, series: str, on_cpu: bool) -> None:
        self._workspace, self._selection = workspace, selection
        self.processor = processor_for(workspace, selection, on_cpu)
        self._key = f"{series} labels of {selection.cache_key} on the {self.processor.name}"
        self._recent: list[tuple[Array, AnyLabeller]] = []
        self._lock, self._spare = threading.Lock(), threading.local()

    @staticmethod
    def of(workspace: Workspace, selection: Selection, series: str = "fit", on_cpu: bool = False) -> "Labellers":
        cache, key = workspace.cache, _cache_key(series, selection)
        labellers: Labellers = cache.get(key) or cache.setdefault(key, Labellers(workspace, selection, series, on_cpu))
        return labellers

    def forget_start(self, block: Block) -> None:
        """Free what a start has left on this worker."""
        block.cache.pop(START, None)
        self._workspace.cache.pop(_cache_key(START, self._selection), None)

    def get(self, centroids: Array, afresh: bool = False, again: bool = True) -> AnyLabeller:
        """With `afresh`, these centroids do not follow from the last. With `again`, more will, so bounds pay."""
        with self._lock:
            for known, labeller in self._recent:
                if known is centroids:
                    return labeller
            equal = [labeller for known, labeller in self._recent if _are_equal(known, centroids)]
            del self._recent[1:]  # before another takes as much room
            labeller = equal[0] if equal else self._make(centroids, afresh, again)
            self._recent = [(centroids, labeller), *self._recent]
            return labeller

    def _make(self, centroids: Array, afresh: bool, again: bool) -> AnyLabeller:
        shape = self._workspace.shape
        n_points = self._selection.sample or shape.n_rows
        room = min(
            shape.n_columns * np.dtype(shape.dtype).itemsize / 2 + _SPARE_BYTES / n_points,
            self._workspace.cache_bytes_per_row * shape.n_rows / n_points,
        )
        earlier = None if afresh or not self._recent else self._recent[0][1]
        return self.processor.labeller(centroids, room if again else 0, earlier)

    def label(self, block: Block, view: View, labeller: AnyLabeller, keep: bool = True) -> Array:
        """Return labels that are valid until the block is next labelled."""
        labels: Array = self.labelled(block, view, labeller, keep).labels
        return labels

    def set_aside(self, labels: Array) -> Array:
        """Return a copy that is valid until this thread's next. A new array would cost its page faults again."""
        if len(getattr(self._spare, "labels", ())) <= len(labels):
            self._spare.labels = np.empty(len(labels) + 1, np.int32)
        copied: Array = self._spare.labels[: len(labels)]
        copied[:] = labels
        return copied

    def labelled(self, block: Block, view: View, labeller: AnyLabeller, keep: bool) -> Any:
        known = block.cache.pop(self._key, None)  # so that a failure leaves no half-updated bounds behind
        labelled = labeller.label(self.processor.points(block, view), known)
        if keep:
            block.cache[self._key] = labelled
        return labelled

    def distances(self, block: Block, view: View, centroids: Array, labels: Array) -> Array:
        """Return the squared distance from each point to the centroid that its label names."""
        return self.processor.distances(self.processor.points(block, view), centroids, labels)


def _are_equal(left: Array, right: Array) -> bool:
    """The first row usually tells, and wide centroids take long to compare."""
    return np.array_equal(left[:1], right[:1]) and np.array_equal(left, right)


def _cache_key(series: str, selection: Selection) -> str:
    return f"{series} labellers of {selection.cache_key}"


class Measures(Record, frozen=True):
    inertia: Array  # an `exact_total`
    sizes: Array


class Measure(Pass[Measures], frozen=True):
    answer_type: ClassVar[type] = Measures

    selection: Selection
    centroids: Array
    inertia: bool = True
    distances: bool = False
    check: bool = False
    pricing: Pricing | None = None  # under size limits

    def map(self, block: Block, workspace: Workspace) -> Measures:
        return self.report(block, *self.label(block, workspace))

    def label(self, block: Block, workspace: Workspace) -> tuple[View, Array, Array]:
        """Return the points, their labels and, if they are wanted, their squared distances."""
        labellers, shape = Labellers.of(workspace, self.selection), workspace.shape
        # The CPU's filters notice values that are not finite, which spares plain rows a scan of their own.
        trusting = labellers.processor.name == "cpu" and not (self.selection.cosine or shape.weighted)
        view = view_of(block, self.selection, shape, self.check and not (trusting and self.pricing is None))
        if self.pricing is None:
            labeller = labellers.get(self.centroids, again=False)
            labelled = labellers.labelled(block, view, labeller, keep=not self.emits)
            if self.check and trusting and not labelled.finite:
                view_of(block, self.selection, shape, check=True)
            labels, exact = labelled.labels, labeller.exact
        else:
            labels = priced_labels(block, view, self.selection, self.centroids, self.pricing)
            exact = as_centroids(self.centroids, shape.dtype)
        wanted = self.inertia or self.distances
        squares = labellers.distances(block, view, exact, labels) if wanted else np.empty(0)
        return view, labels, squares

    def report(self, block: Block, view: View, labels: Array, squares: Array, **columns: Array) -> Measures:
        """Total what `label` found. A pass that emits sends it on, with any other `columns` of the points."""
        measures = Measures(exact_total(squares, view.points.weights), count_labels(labels, len(self.centroids)))
        if self.emits:
            columns["label"] = labels
            if self.distances:
                columns["distance"] = np.sqrt(squares, out=squares)
            block.emit(**{name: _in_place(values, view, block) for name, values in columns.items()})
        return measures

    def combine(self, total: Measures, part: Measures) -> Measures:
        return Measures(total.inertia + part.inertia, total.sizes + part.sizes)


class Emit(Measure, frozen=True):
    emits: ClassVar[bool] = True


def _in_place(values: Array, view: View, block: Block) -> Array:
    """Give each skipped row -1, or NaN among floats."""
    if view.kept is None:
        return values
    spread = np.full(
        (block.stop - block.start, *values.shape[1:]), np.nan if values.dtype.kind == "f" else -1, values.dtype
    )
    spread[view.kept] = values
    return spread
