"""The pass of a Lloyd iteration labels the rows, and reports how the clusters' sums changed."""

from typing import ClassVar

import numpy as np

from kmrt.algorithms.backends.processors import Processor, Sums
from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.program import Block, Mapper, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import as_points
from kmrt.kernels.simd.arrays import aligned_zeros, readonly
from kmrt.kernels.sparse.sums import SparseSums, add_sums, new_accumulator
from kmrt.kernels.sums import Grid, add_clusters, move_points
from kmrt.kernels.totals import exact_total
from kmrt.rows import Array

NO_LABELS = readonly(np.empty(0, np.int32))


class Pairs(Record, frozen=True):
    """With no combiner, a mapper's output is every row with its cluster."""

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
    sparse: SparseSums | None = None  # for sparse rows, in place of `clusters` and `sums`


def new_sums(k: int, grid: Grid) -> Array:
    return aligned_zeros((k, grid.limbs, len(grid.scales)), np.int64)


def is_dense(tally: Tally, k: int) -> bool:
    """Return whether its sums can stand for every cluster's, and be added to."""
    return len(tally.clusters) == k and not tally.pairs and tally.sums.flags.writeable and tally.sums.flags.c_contiguous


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

    def processor(self, workspace: Workspace) -> Processor:
        return Labellers.of(workspace, self.selection).processor

    def tally(self, block: Block, workspace: Workspace, mapper: "TallyMapper") -> None:
        raise NotImplementedError

    def mapper(self, workspace: Workspace) -> Mapper[Tally]:
        return TallyMapper(self, workspace)

    def combine(self, total: Tally, part: Tally) -> Tally:
        k, clusters, sums = len(self.centroids), total.clusters, total.sums
        inertia = None if total.inertia is None or part.inertia is None else total.inertia + part.inertia
        if total.sparse and part.sparse:
            sparse = add_sums(total.sparse, part.sparse, new_accumulator(self.centroids.shape[1], self.limbs))
            return Tally(clusters, sums, total.changed + part.changed, inertia, sparse=sparse)
        if not is_dense(total, k):
            clusters, sums = np.arange(k), new_sums(k, self.grid)
            add_tally(sums, total, self.grid)
        add_tally(sums, part, self.grid)
        return Tally(clusters, sums, total.changed + part.changed, inertia)


class TallyMapper:
    """It gathers the blocks of one task into one Tally."""

    def __init__(self, work: SummingPass, workspace: Workspace) -> None:
        self._work, self._workspace, self._grid = work, workspace, work.grid
        self._processor = work.processor(workspace)
        self._key = f"zeroed sums on the {self._processor.name}"
        shape = (len(work.centroids), work.limbs, len(work.scales))
        # Zeroed sums are borrowed and given back at the end, so a task that fails takes its dirty ones with it.
        zeroed: Sums | None = workspace.cache.pop(self._key, None)
        self._sums = zeroed if zeroed and zeroed.shape == shape else self._processor.sums(shape)
        self._touched = np.zeros(len(work.centroids), np.bool_)
        self.changed: list[int] = []
        self.inertias: list[Array] = []
        self.pairs: list[Pairs] = []

    def add(self, block: Block) -> None:
        self._work.tally(block, self._workspace, self)

    def move(self, block: Block, view: View, before: Array, after: Array) -> int:
        points = self._processor.points(block, view)
        return self._sums.move(points, readonly(before), readonly(after), self._grid, self._touched)

    def answer(self) -> Tally:
        clusters = np.flatnonzero(self._touched)
        total = self._sums.take(clusters)
        self._workspace.cache[self._key] = self._sums
        inertia = np.sum(self.inertias, axis=0) if self.inertias else None
        if isinstance(total, SparseSums):
            return Tally(clusters, clusters, sum(self.changed), inertia, sparse=total)
        return Tally(clusters, total, sum(self.changed), inertia, tuple(self.pairs))


class Assign(SummingPass, frozen=True):
    """It finds the sums under `centroids` less those under `previous` or, if `whole`, the former alone."""

    previous: Array | None
    whole: bool
    inertia: bool

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        view = view_of(block, self.selection, workspace.shape)
        labellers = Labellers.of(workspace, self.selection)
        before = NO_LABELS
        if self.previous is None:
            labellers.forget_start(block)
        else:
            before = labellers.set_aside(labellers.label(block, view, labellers.get(self.previous)))
        labeller = labellers.get(self.centroids, afresh=self.previous is None)
        after = labellers.label(block, view, labeller)
        if self.inertia:
            squares = labellers.distances(block, view, labeller.exact, after)
            mapper.inertias.append(exact_total(squares, view.points.weights))
        mapper.changed.append(self.add_to_sums(block, view, before, after, mapper))

    def add_to_sums(self, block: Block, view: View, before: Array, after: Array, mapper: TallyMapper) -> int:
        if not (self.whole and len(before)):
            return mapper.move(block, view, before, after)
        mapper.move(block, view, NO_LABELS, after)
        return _count_changed(view, before, after)


class AssignWithoutCombiner(Assign, frozen=True):
    """As in plain MapReduce, the rows themselves go to the reducer. It is always `whole`."""

    one_block_a_task: ClassVar[bool] = True

    def add_to_sums(self, block: Block, view: View, before: Array, after: Array, mapper: TallyMapper) -> int:
        mapper.pairs.append(Pairs(after.copy(), *view.points))
        return _count_changed(view, before, after)


def _count_changed(view: View, before: Array, after: Array) -> int:
    return int(np.count_nonzero(view.weights[before != after] if len(before) else view.weights))
