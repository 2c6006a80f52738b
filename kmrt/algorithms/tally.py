"""The pass of a Lloyd iteration: label the rows, and report how the clusters' sums changed."""

import queue
import threading
from typing import ClassVar

import numpy as np

from kmrt.algorithms.labels import Labellers
from kmrt.algorithms.program import Block, Mapper, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.arrays import aligned_zeros, readonly
from kmrt.kernels.definition import Points, as_points, squared_distances
from kmrt.kernels.sums import Grid, add_clusters, exact_total, move_points, take_clusters
from kmrt.rows import Array

NO_LABELS = readonly(np.empty(0, np.int32))
_ACCUMULATOR_BYTES = 64 << 20  # past this, threads take turns rather than each hold its own sums


class Pairs(Record, frozen=True):
    """A mapper's output with no combiner: every row with its cluster."""

    labels: Array
    values: Array
    weights: Array
    norms: Array


class Tally(Record, frozen=True):
    clusters: Array  # those whose sums are given, in order
    sums: Array
    changed: int = 0
    inertia: Array | None = None  # an `exact_total`
    pairs: tuple[Pairs, ...] = ()


def new_sums(k: int, grid: Grid) -> Array:
    return aligned_zeros((k, grid.limbs, len(grid.scales)), np.int64)


def add_tally(sums: Array, tally: Tally, grid: Grid) -> None:
    add_clusters(sums, readonly(tally.clusters), readonly(np.ascontiguousarray(tally.sums)))
    for pairs in tally.pairs:
        points = as_points(pairs.values, pairs.weights, pairs.norms)
        move_points(points, NO_LABELS, readonly(pairs.labels), grid, sums, np.empty(len(sums), np.bool_))


class SummingPass(Pass[Tally], frozen=True):
    answer_type: ClassVar[type] = Tally

    selection: Selection
    centroids: Array
    scales: Array  # these three are the Grid
    radix: float
    limbs: int

    @property
    def grid(self) -> Grid:
        return Grid(readonly(self.scales), self.radix, self.limbs)

    def tally(self, block: Block, workspace: Workspace, task: "Task") -> None:
        raise NotImplementedError

    def mapper(self, workspace: Workspace) -> Mapper[Tally]:
        return Task(self, workspace)

    def combine(self, total: Tally, part: Tally) -> Tally:
        k, clusters, sums = len(self.centroids), total.clusters, total.sums
        if len(clusters) < k or total.pairs or not sums.flags.writeable:
            clusters, sums = np.arange(k), new_sums(k, self.grid)
            add_tally(sums, total, self.grid)
        add_tally(sums, part, self.grid)
        inertia = None if total.inertia is None or part.inertia is None else total.inertia + part.inertia
        return Tally(clusters, sums, total.changed + part.changed, inertia)


class Task:
    """Gathers the blocks of one task into one Tally."""

    def __init__(self, work: SummingPass, workspace: Workspace) -> None:
        self._work, self._workspace, self._grid = work, workspace, work.grid
        self._shape = (len(work.centroids), work.limbs, len(work.scales))
        # Zeroed sums are borrowed and given back at the end, so a task that fails takes its dirty ones with it.
        self._all = [sums for sums in workspace.cache.pop("zeroed sums", []) if sums.shape == self._shape]
        self._idle: queue.SimpleQueue[Array] = queue.SimpleQueue()
        for sums in self._all:
            self._idle.put(sums)
        self._touched = np.zeros(len(work.centroids), np.bool_)
        self._lock = threading.Lock()
        self.changed: list[int] = []
        self.inertias: list[Array] = []
        self.pairs: list[Pairs] = []

    def add(self, block: Block) -> None:
        self._work.tally(block, self._workspace, self)

    def move(self, points: Points, before: Array, after: Array) -> int:
        with self._lock:
            if self._idle.empty() and (
                not self._all or (len(self._all) + 1) * self._all[0].nbytes <= _ACCUMULATOR_BYTES
            ):
                self._all.append(new_sums(self._shape[0], self._grid))
                self._idle.put(self._all[-1])
        sums = self._idle.get()
        try:
            return move_points(points, readonly(before), readonly(after), self._grid, sums, self._touched)
        finally:
            self._idle.put(sums)

    def answer(self) -> Tally:
        clusters = np.flatnonzero(self._touched)
        total = np.zeros((len(clusters), *self._shape[1:]), np.int64)
        for sums in self._all:
            take_clusters(sums, clusters, total)
        self._workspace.cache["zeroed sums"] = self._all
        inertia = np.sum(self.inertias, axis=0) if self.inertias else None
        return Tally(clusters, total, sum(self.changed), inertia, tuple(self.pairs))


class Assign(SummingPass, frozen=True):
    """The sums under `centroids` less those under `previous`; or, if `whole`, the former alone."""

    previous: Array | None
    whole: bool
    inertia: bool

    def tally(self, block: Block, workspace: Workspace, task: Task) -> None:
        view = view_of(block, self.selection, workspace.shape)
        labellers = Labellers.of(workspace, self.selection)
        before = NO_LABELS
        if self.previous is not None:
            before = labellers.label(block, view, labellers.get(self.previous)).copy()
        labeller = labellers.get(self.centroids, afresh=self.previous is None)
        after = labellers.label(block, view, labeller)
        if self.inertia:
            task.inertias.append(
                exact_total(squared_distances(view.points, labeller.exact, after), view.points.weights)
            )
        task.changed.append(self.add_to_sums(view, before, after, task))

    def add_to_sums(self, view: View, before: Array, after: Array, task: Task) -> int:
        if not (self.whole and len(before)):
            return task.move(view.points, before, after)
        task.move(view.points, NO_LABELS, after)
        return _count_changed(view, before, after)


class AssignWithoutCombiner(Assign, frozen=True):
    """Plain MapReduce: the rows themselves go to the reducer. Always `whole`."""

    one_block_a_task: ClassVar[bool] = True

    def add_to_sums(self, view: View, before: Array, after: Array, task: Task) -> int:
        task.pairs.append(Pairs(after.copy(), *view.points))
        return _count_changed(view, before, after)


def _count_changed(view: View, before: Array, after: Array) -> int:
    return int(np.count_nonzero(view.weights[before != after] if len(before) else view.weights))
