"""These passes work on many leaves of a growing tree at once. A leaf's *slot* is its place among those in hand."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from kmrt.algorithms.backends.processors import Processor
from kmrt.algorithms.bisecting.tree import descend, pair_labeller, squares_to
from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.tally import NO_LABELS, SummingPass, TallyMapper, new_sums
from kmrt.algorithms.program import Block, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import as_points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.sums import Grid, move_points
from kmrt.kernels.totals import count_labels
from kmrt.rows import Array

_SAMPLE_KEY, _COIN_KEY, _PICK_KEY = 1 << 46, 1 << 47, 1 << 48
_NO_ROW = np.iinfo(np.int64).max


class Leaves(Record, frozen=True):
    """These are some leaves of the tree so far. The tree only grows, as long as `n_undone` stays the same."""

    selection: Selection
    centres: Array  # (nodes, d); the root is the first
    children: Array  # int32 (nodes, 2); -1 for a leaf
    n_undone: int
    nodes: Array  # the leaves in hand

    def slots(self, block: Block, view: View, workspace: Workspace) -> Array:
        """Return each point's slot. A point of any other leaf has the slot after the last."""
        known = block.cache.pop("descent", None)
        if not (isinstance(known, _Descent) and known.n_undone == self.n_undone and known.size <= len(self.centres)):
            known = _Descent(self.n_undone, 1, np.zeros(len(view), np.int32))
        if known.size < len(self.centres):
            descend(view.points, pair_labeller(workspace, self.selection, self.centres), self.children, known.nodes)
            known.size = len(self.centres)
        block.cache["descent"] = known
        slot_of_node = np.full(len(self.centres), len(self.nodes), np.int32)
        slot_of_node[self.nodes] = np.arange(len(self.nodes))
        return slot_of_node.take(known.nodes)


@dataclass
class _Descent:
    """It holds each point's leaf in the tree of this many nodes."""

    n_undone: int
    size: int
    nodes: Array

    @property
    def nbytes(self) -> int:
        return self.nodes.nbytes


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
        slots, sums = leaves.slots(block, view, workspace), new_sums(count + 1, grid)
        if 3 * np.count_nonzero(in_hand := slots < count) < len(view):  # then copying them costs less than the rest
            view, slots = view.part(np.flatnonzero(in_hand)), slots[in_hand]
        nodes = np.append(leaves.nodes, 0).astype(np.int32).take(slots)
        squares = squares_to(block, view, workspace, leaves.selection, leaves.centres, nodes)
        points = as_points(squares[:, None], view.points.weights)
        move_points(points, NO_LABELS, readonly(slots), grid, sums, np.zeros(len(sums), np.bool_))
        return LeafTotals(count_labels(slots, count + 1)[:count], sums[:count])

    def combine(self, total: LeafTotals, part: LeafTotals) -> LeafTotals:
        return LeafTotals(total.counts + part.counts, total.sums + part.sums)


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
        slots = self.leaves.slots(block, view, workspace)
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


@dataclass
class _Sides:
    """It holds a block's part of a stage's sample, with the labels after a step."""

    stage: tuple[int, ...]
    rows: Array
    labels: Array  # for all the block's points: twice the slot, plus 1 on the second side
    step: int = -1

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.labels.nbytes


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
        return Labellers.of(workspace, self.selection, "tree", on_cpu=True).processor

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        view, outside = view_of(block, self.selection, workspace.shape), len(self.centroids) - 1
        sides = block.cache.pop("sides", None)
        if not (isinstance(sides, _Sides) and sides.stage == self.stage.name and sides.step < self.step):
            sides = self._sample(block, view, workspace)
        if not self.moving.all():
            sides.rows = sides.rows[self.moving.repeat(2).take(sides.labels.take(sides.rows))]
        if sides.step != self.step - 1:
            self._label(view, workspace, sides, self.previous)
        before = sides.labels.copy() if self.step else np.full(len(view), outside, np.int32)
        self._label(view, workspace, sides, self.centroids if self.step or self.toss is None else None)
        mapper.changed.append(mapper.move(block, view, before, sides.labels))
        sides.step, block.cache["sides"] = self.step, sides

    def _sample(self, block: Block, view: View, workspace: Workspace) -> _Sides:
        stage = self.stage
        slots = stage.leaves.slots(block, view, workspace)
        chances = np.append(stage.chances, 0.0).take(slots)
        draws = 0.5 if (stage.chances == 1).all() else uniform((*stage.key, _SAMPLE_KEY), view.indexes)
        rows, labels = np.flatnonzero(draws < chances), np.full(len(view), 2 * len(stage.chances), np.int32)
        labels[rows] = 2 * slots.take(rows)
        return _Sides(stage.name, rows, labels)

    def _label(self, view: View, workspace: Workspace, sides: _Sides, centres: Array | None) -> None:
        if centres is None:
            heads = uniform((*self.stage.key, _COIN_KEY, self.toss or 0), view.indexes[sides.rows]) < 0.5
            sides.labels[sides.rows] = (sides.labels[sides.rows] & ~1) + heads
        else:
            pairs = np.arange(len(centres) - 1, dtype=np.int32).reshape(-1, 2).repeat(2, axis=0)
            pair_labeller(workspace, self.selection, centres).step(view.points, sides.rows, pairs, sides.labels)
