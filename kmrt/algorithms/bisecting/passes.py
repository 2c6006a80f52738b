"""These passes work on many leaves of a growing tree at once. A leaf's *slot* is its place among those in hand."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kmrt.algorithms.backends.processors import Processor
from kmrt.algorithms.bisecting.tree import descend, pair_labeller, squares_to, tree_labellers
from kmrt.algorithms.kmeans.labels import Emit
from kmrt.algorithms.kmeans.tally import NO_LABELS, SummingPass, TallyMapper, new_sums
from kmrt.algorithms.program import Block, HeldBlock, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import as_points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.lookups import look_up, rows_drawn, rows_where
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.sums import Grid, move_points
from kmrt.kernels.totals import count_labels
from kmrt.rows import Array, Rows

_SAMPLE_KEY, _COIN_KEY, _PICK_KEY = 1 << 46, 1 << 47, 1 << 48
_NO_ROW = np.iinfo(np.int64).max


class Leaves(Record, frozen=True):
    """These are some leaves of the tree so far. The tree only grows, as long as `n_undone` stays the same."""

    selection: Selection
    centres: Array  # (nodes, d); the root is the first
    children: Array  # int32 (nodes, 2); -1 for a leaf
    n_undone: int
    nodes: Array  # the leaves in hand

    def descent(self, block: Block, view: View, workspace: Workspace) -> "_Descent":
        """Return the leaves of the block's points, which it keeps."""
        known = block.cache.pop("descent", None)
        if not (isinstance(known, _Descent) and known.n_undone == self.n_undone and known.size <= len(self.centres)):
            known = _Descent(self.n_undone, 1, np.zeros(len(view), np.int32))
        if known.size < len(self.centres):
            descend(view.points, pair_labeller(workspace, self.selection, self.centres), self.children, known.nodes)
            known.size = len(self.centres)
        block.cache["descent"] = known
        return known

    def by_node(self, values: Array, otherwise: float) -> Array:
        """Return the values of the leaves in hand at their nodes' places, and `otherwise` for all other nodes."""
        table = np.full(len(self.centres), otherwise, values.dtype)
        table[self.nodes] = values
        return table

    def slots(self, nodes: Array) -> Array:
        """Return each node's slot. Any other node than these leaves has the slot after the last."""
        return look_up(self.by_node(np.arange(len(self.nodes), dtype=np.int32), len(self.nodes)), nodes)


@dataclass
class _Descent:
    """It holds each point's leaf in the tree of this many nodes, and the draw by which it enters a sample."""

    n_undone: int
    size: int
    nodes: Array
    draws: tuple[tuple[int, int], Array] | None = None  # float32, with their key

    @property
    def nbytes(self) -> int:
        return 2 * self.nodes.nbytes


class LeafTotals(Record, frozen=True):
    counts: Array
    sums: Array  # of the squared distances to each leaf's centre, as the sums of points of one column


class MeasureLeaves(Pass[LeafTotals], frozen=True):
    answer_type: ClassVar[type] = LeafTotals

    leaves: Leaves
    scales: Array  # these three are the Grid
    radix: float
    limbs: int

    def map(self, block: Block, workspace: Workspace) -> LeafTotals:
        leaves, grid = self.leaves, Grid(readonly(self.scales), self.radix, self.limbs)
        view, count = view_of(block, leaves.selection, workspace.shape), len(leaves.nodes)
        nodes, sums = leaves.descent(block, view, workspace).nodes, new_sums(count + 1, grid)
        slots = leaves.slots(nodes)
        if 3 * np.count_nonzero(in_hand := slots < count) < len(view):  # then copying them costs less than the rest
            view, slots, nodes = view.part(np.flatnonzero(in_hand)), slots[in_hand], nodes[in_hand]
        squares = squares_to(block, view, workspace, leaves.selection, leaves.centres, nodes)
        points = as_points(squares[:, None], view.points.weights)
        move_points(points, NO_LABELS, readonly(slots), grid, sums, np.zeros(len(sums), np.bool_))
        return LeafTotals(count_labels(slots, count + 1)[:count], sums[:count])

    def combine(self, total: LeafTotals, part: LeafTotals) -> LeafTotals:
        return LeafTotals(total.counts + part.counts, total.sums + part.sums)


class SumLeaves(SummingPass, frozen=True):
    """It finds the sums of the rows of each cluster of the finished tree."""

    leaves: Leaves
    clusters: Array  # int32: for each leaf so far, the cluster that it is or lies under

    def processor(self, workspace: Workspace) -> Processor:
        return tree_labellers(workspace, self.selection).processor

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        view = view_of(block, self.selection, workspace.shape)
        block.cache.pop("sides", None)
        mapper.move(block, view, NO_LABELS, look_up(self.clusters, self.leaves.descent(block, view, workspace).nodes))


class EmitLeaves(Emit, frozen=True, kw_only=True):
    """It gives the labels of the finished tree, from the leaves that the blocks have reached already."""

    leaves: Leaves
    clusters: Array  # as in SumLeaves

    def label(self, block: Block, workspace: Workspace) -> tuple[View, Array, Array]:
        view = view_of(block, self.selection, workspace.shape)
        labels = look_up(self.clusters, self.leaves.descent(block, view, workspace).nodes)
        return view, labels, squares_to(block, view, workspace, self.selection, self.centroids, labels)


class Picks(Record, frozen=True):
    priorities: Array  # 0 where a leaf has no row to offer
    indexes: Array


class PickRows(Pass[Picks], frozen=True):
    """It draws a row of each leaf by weight: any row, or else one that differs from the leaf's `first`."""

    answer_type: ClassVar[type] = Picks

    leaves: Leaves
    key: tuple[int, int]
    salts: Array  # for each leaf, so that it does not draw the row that its parent drew
    first: Array | None = None
    by_square: bool = False  # also in proportion to the squared distance from `first`, as in k-means++

    def map(self, block: Block, workspace: Workspace) -> Picks:
        selection, count = self.leaves.selection, len(self.leaves.nodes)
        view = view_of(block, selection, workspace.shape)
        slots = self.leaves.slots(self.leaves.descent(block, view, workspace).nodes)
        view, slots = view.part(rows := np.flatnonzero(slots < count)), slots[rows]
        draws = uniform((*self.key, _PICK_KEY + (self.first is None)), view.indexes + self.salts.take(slots))
        priorities = view.weights / draws
        if self.first is not None:
            squares = squares_to(block, view, workspace, selection, self.first, slots)
            priorities *= squares if self.by_square else squares > 0
        picks = Picks(np.zeros(count), np.full(count, _NO_ROW))
        np.maximum.at(picks.priorities, slots, priorities)
        best = priorities == picks.priorities.take(slots)
        np.minimum.at(picks.indexes, slots[best], view.indexes[best])
        return picks

    def combine(self, total: Picks, part: Picks) -> Picks:
        priorities = np.maximum(total.priorities, part.priorities)
        offered = (np.where(one.priorities == priorities, one.indexes, _NO_ROW) for one in (total, part))
        return Picks(priorities, np.minimum(*offered))


class Stage(Record, frozen=True):
    """A stage is a series of steps on one sample of each leaf. Within a job, equal names mean equal content."""

    name: tuple[int, ...]
    leaves: Leaves
    key: tuple[int, int]
    chances: Array  # for each leaf: that a row of it is in the sample

    def sample(self, block: Block, view: View, workspace: Workspace) -> tuple[Array, Array]:
        """Return the block's points that are in the sample, and twice their slots."""
        descent = self.leaves.descent(block, view, workspace)
        if descent.draws is None or descent.draws[0] != self.key:
            descent.draws = self.key, uniform((*self.key, _SAMPLE_KEY), view.indexes).astype(np.float32)
        rows = rows_drawn(self.leaves.by_node(self.chances, -1), descent.nodes, descent.draws[1])
        return rows, 2 * self.leaves.slots(descent.nodes.take(rows))


@dataclass
class _Sides:
    """It holds a block's part of a stage's sample, with the labels after a step."""

    stage: tuple[int, ...]
    copy: View | None  # of the sample, if that is small; otherwise the rest is about all the block's points
    rows: Array  # those of the sample whose leaves are still moving
    labels: Array  # twice the slot, plus 1 on the second side
    step: int = -1

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.labels.nbytes + (0 if self.copy is None else self.copy.nbytes)


class Gathered(Record, frozen=True):
    parts: list[list[Array]]  # for each block: the values, weights and norms of its points, their rows and their labels

    def as_block(self, stage: Stage) -> HeldBlock:
        """Return one block on which the stage's steps give what they would on all blocks."""
        values, weights, norms, indexes, labels = map(np.concatenate, zip(*self.parts, strict=True))
        view = View(as_points(values, weights, norms), 0, indexes)
        return HeldBlock(Rows(values), cache={"sides": _Sides(stage.name, view, np.arange(len(view)), labels)})


class GatherSample(Pass[Gathered], frozen=True):
    answer_type: ClassVar[type] = Gathered

    stage: Stage

    def map(self, block: Block, workspace: Workspace) -> Gathered:
        view = view_of(block, self.stage.leaves.selection, workspace.shape)
        rows, labels = self.stage.sample(block, view, workspace)
        part = view.part(rows)
        return Gathered([[*part.points, part.indexes, labels]])

    def combine(self, total: Gathered, part: Gathered) -> Gathered:
        return Gathered(total.parts + part.parts)


class AssignSides(SummingPass, frozen=True):
    """It finds the sums of both sides of each moving leaf under `centroids`, less those under `previous`.

    The centroids are a pair for each leaf, and then one for the rows outside the sample, whose sums mean nothing.
    """

    stage: Stage
    step: int
    moving: Array  # bool, for each leaf; one that has stopped never moves again
    previous: Array | None  # None at the first step, and after a toss
    toss: int | None  # if set, the stage's first step gives each row a side at random, by this key

    def processor(self, workspace: Workspace) -> Processor:
        return tree_labellers(workspace, self.selection).processor

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        sides = block.cache.pop("sides", None)
        if not (isinstance(sides, _Sides) and sides.stage == self.stage.name and sides.step < self.step):
            sides = self._sample(block, workspace)
        if not self.moving.all():
            sides.rows = rows_where(self.moving.repeat(2), sides.labels, sides.rows)
        if len(sides.rows) or not self.step:
            view = view_of(block, self.selection, workspace.shape) if sides.copy is None else sides.copy
            if sides.step != self.step - 1:
                self._label(view, workspace, sides, self.previous)
            before = sides.labels.copy() if self.step else self._no_sides(sides)
            self._label(view, workspace, sides, self.centroids if self.step or self.toss is None else None)
            mapper.changed.append(mapper.move(block, view, before, sides.labels))
        sides.step, block.cache["sides"] = self.step, sides

    def _sample(self, block: Block, workspace: Workspace) -> _Sides:
        stage, view = self.stage, view_of(block, self.selection, workspace.shape)
        rows, sampled = stage.sample(block, view, workspace)
        if 4 * len(rows) < len(view):
            return _Sides(stage.name, view.part(rows), np.arange(len(rows)), sampled)
        labels = np.full(len(view), 2 * len(stage.chances), np.int32)
        labels[rows] = sampled
        return _Sides(stage.name, None, rows, labels)

    def _no_sides(self, sides: _Sides) -> Array:
        """Return labels to move the sample from. Where most points are in it, adding them all costs less."""
        outside = len(self.centroids) - 1
        return NO_LABELS if 2 * len(sides.rows) >= len(sides.labels) else np.full(len(sides.labels), outside, np.int32)

    def _label(self, view: View, workspace: Workspace, sides: _Sides, centres: Array | None) -> None:
        if centres is None:
            heads = uniform((*self.stage.key, _COIN_KEY, self.toss or 0), view.indexes[sides.rows]) < 0.5
            sides.labels[sides.rows] = (sides.labels[sides.rows] & ~1) + heads
        else:
            pairs = np.arange(len(centres) - 1, dtype=np.int32).reshape(-1, 2).repeat(2, axis=0)
            pair_labeller(workspace, self.selection, centres).step(view.points, sides.rows, pairs, sides.labels)
