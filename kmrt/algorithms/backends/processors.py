"""A processor holds all that differs on a GPU or with sparse rows: what labels, measures and sums the points."""

import queue
import threading
from functools import partial
from typing import Any, Protocol

import numpy as np

from kmrt.algorithms.backends.devices import gpu_of
from kmrt.algorithms.backends.sparse import OnSparseRows
from kmrt.algorithms.program import Block, Workspace
from kmrt.algorithms.views import Selection, View
from kmrt.kernels.assign import (
    PLAIN_MAX_WORK,
    DeduplicatedLabeller,
    Labeller,
    PlainLabeller,
    distinct_indexes,
    plain_work,
)
from kmrt.kernels.definition import Points, squared_distances
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.sparse.sums import SparseSums
from kmrt.kernels.sums import Grid, move_points, take_clusters
from kmrt.rows import Array

ACCUMULATOR_BYTES = 64 << 20  # past this, threads take turns rather than each hold its own sums


class AnyLabeller(Protocol):
    exact: Array  # the centroids, with no rounding

    def label(self, points: Any, known: Any = None) -> Any:
        """Return something that has `labels` and `nbytes`, and may be given back as `known` for the same points."""


class Sums(Protocol):
    """The clusters' sums are zero at first. Threads may call `move` at once."""

    shape: tuple[int, int, int]

    def move(self, points: Any, before: Array, after: Array, grid: Grid, touched: Array) -> int:
        """Do as `move_points` does."""

    def take(self, clusters: Array) -> Array | SparseSums:
        """Return the sums of `clusters`, which become zero. Sparse sums are always those of every cluster."""


class Processor(Protocol):
    name: str

    def points(self, block: Block, view: View) -> Any:
        """Return the view's points, in the form that the other methods take."""

    def labeller(self, centroids: Array, bytes_per_row: float, earlier: Any) -> AnyLabeller: ...

    def distances(self, points: Any, centroids: Array, labels: Array) -> Array:
        """Do as `squared_distances` does."""

    def sums(self, shape: tuple[int, int, int]) -> Sums: ...


def processor_for(workspace: Workspace, selection: Selection, on_cpu: bool = False) -> Processor:
    if workspace.shape.sparse:
        return OnSparseRows(workspace.shape.dtype)
    if on_cpu or (gpu := gpu_of(workspace)) is None:
        return OnCpu(workspace, selection)
    from kmrt.algorithms.backends.gpu import OnGpu

    return OnGpu(gpu, workspace.shape.dtype, selection)


class OnCpu:
    name = "cpu"

    def __init__(self, workspace: Workspace, selection: Selection) -> None:
        self._workspace, self._selection = workspace, selection

    def points(self, block: Block, view: View) -> Points:
        return view.points

    def labeller(self, centroids: Array, bytes_per_row: float, earlier: AnyLabeller | None) -> AnyLabeller:
        shape = self._workspace.shape
        n_rows = int((self._selection.sample or shape.n_rows) * self._workspace.share)
        if plain_work(n_rows, *centroids.shape) <= PLAIN_MAX_WORK:
            return PlainLabeller(centroids, shape.dtype)
        make = partial(Labeller, row_type=shape.dtype, cosine=self._selection.cosine, n_rows=n_rows)
        if not isinstance(earlier, Labeller):
            earlier = None
            if (firsts := distinct_indexes(centroids)) is not None:
                return DeduplicatedLabeller(centroids, firsts, make(centroids[firsts]))
        return make(centroids, bytes_per_row=bytes_per_row, earlier=earlier)

    distances = staticmethod(squared_distances)

    def sums(self, shape: tuple[int, int, int]) -> Sums:
        return _ThreadSums(shape)


class _ThreadSums:
    """Each thread adds to an array that no other has at the time."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        self.shape = shape
        self._all: list[Array] = []
        self._idle: queue.SimpleQueue[Array] = queue.SimpleQueue()
        self._lock = threading.Lock()

    def move(self, points: Points, before: Array, after: Array, grid: Grid, touched: Array) -> int:
        with self._lock:
            if self._idle.empty() and (
                not self._all or (len(self._all) + 1) * self._all[0].nbytes <= ACCUMULATOR_BYTES
            ):
                self._all.append(aligned_zeros(self.shape, np.int64))
                self._idle.put(self._all[-1])
        sums = self._idle.get()
        try:
            return move_points(points, before, after, grid, sums, touched)
        finally:
            self._idle.put(sums)

    def take(self, clusters: Array) -> Array:
        total = aligned_zeros((len(clusters), *self.shape[1:]), np.int64)
        for sums in self._all:
            take_clusters(sums, clusters, total)
        return total
