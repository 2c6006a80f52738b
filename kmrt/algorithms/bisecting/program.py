"""Bisecting k-means always splits the leaf of the highest score. Here, a round splits all that may get a turn."""

import heapq
from typing import ClassVar

import msgspec
import numpy as np

from kmrt.algorithms.bisecting.passes import EmitLeaves, LeafTotals, Leaves, MeasureLeaves, SumLeaves
from kmrt.algorithms.bisecting.splits import GATHERED_BYTES, Splitter
from kmrt.algorithms.bisecting.tree import Tree, tree_operations
from kmrt.algorithms.kmeans.lloyd import LloydState, Means, Rules, lloyd
from kmrt.algorithms.kmeans.memory import iterating_bytes
from kmrt.algorithms.kmeans.programs import Fit, Model, labelling_of
from kmrt.algorithms.kmeans.runs import FitState
from kmrt.algorithms.kmeans.tally import Tally
from kmrt.algorithms.profile import Profile, centroid_type
from kmrt.algorithms.program import Record, Report, Shape, State, Steps
from kmrt.errors import InputError
from kmrt.events import Phase, Seeding
from kmrt.kernels.sums import Grid, choose_grid
from kmrt.rows import Array

STRATEGIES = ("biggest_inertia", "largest_cluster")
STARTS = ("auto", "k-means++", "random")

# A split that leaves one side empty is undone. The leaf then tries k-means++, and last its two rows as they are.
# A leaf with no error goes straight to those: it may yet hold differences that are too small for the errors' grid.
_BY_PLUS_PLUS, _BY_TWO_ROWS, _UNSPLITTABLE = 1, 2, 3
_CHILDS_SHARE = 0.4  # a guess at a child's score; with 0, daisy104 at k = 256 made 80% more splits than it kept
_CELLS_AT_ONCE = 1 << 21  # leaves times columns


class TreeModel(Model, frozen=True, kw_only=True):
    tree: Tree


class GivenSplits(Record, frozen=True):
    """The root is node 0, and split i divides node parents[i] into nodes 2 i + 1 and 2 i + 2."""

    parents: Array
    pairs: Array  # (splits, 2, d)
    most_steps: int


class Nodes(msgspec.Struct, forbid_unknown_fields=True):
    """This is the tree so far, with a row of each array for each node. Some of its splits may never get their turn."""

    centres: Array
    children: Array  # int32 (nodes, 2); -1 for a leaf
    depths: Array
    counts: Array
    errors: Array
    failures: Array


class BisectState(FitState):
    nodes: Nodes | None = None
    n_undone: int = 0
    most_steps: int = 1


class Bisect(Fit, frozen=True, kw_only=True):
    """It takes no `start`, `sample` or `effort`. `init`, `n_init`, `max_iter` and `tol` apply to each split."""

    state_type: ClassVar[type[State]] = BisectState
    result_type: ClassVar[type] = TreeModel
    version: ClassVar[int] = 1

    strategy: str = "biggest_inertia"  # one of STRATEGIES
    splits: GivenSplits | None = None  # up to k - 1, which then leave only the centroids and labels to be found

    def check(self, shape: Shape) -> None:
        if self.start is not None or self.init not in STARTS:
            raise InputError(f"init must be one of {', '.join(STARTS)} for a bisecting fit")
        if self.strategy not in STRATEGIES:
            raise InputError(f"bisecting_strategy must be {' or '.join(STRATEGIES)}, not {self.strategy!r}")
        super().check(shape)

    def operations_per_row(self, shape: Shape) -> int:
        return tree_operations(1, shape)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        at_once = min(self.k, _leaves_at_once(shape))
        nodes = 12 * self.k * shape.n_columns * (centroid_type(shape).itemsize + 2)
        sample = 3 * min(GATHERED_BYTES, shape.n_rows * (shape.row_bytes + 48))
        return iterating_bytes(shape, max(3 * at_once, self.k), threads) + nodes + sample

    def run(self, shape: Shape, state: BisectState, report: Report) -> Steps[TreeModel]:  # type: ignore[override]
        selection = yield from self.survey(shape, state, report)
        profile = state.profile
        assert profile is not None
        rules = Rules(selection, profile.grid(shape, selection.cosine), profile.n_valid, self.max_iter, self.tol)
        grid = _error_grid(profile, shape, selection.cosine)
        report(Phase("seeding"))
        if state.nodes is None:
            state.nodes = yield from _root(rules, shape, grid)
        if self.splits is None:
            order = yield from self._grow(rules, shape, grid, state, report)
            centres, children = state.nodes.centres, state.nodes.children
        else:
            order, centres = self.splits.parents, np.concatenate([state.nodes.centres, *self.splits.pairs])
            children = np.full((len(centres), 2), -1, np.int32)
            children[order] = np.arange(1, len(centres)).reshape(-1, 2)
            state.most_steps = self.splits.most_steps
        report(Phase("labelling"))
        tree, clusters = _finished_tree(centres, children, order, self.k)
        leaves = Leaves(selection, centres, children, state.n_undone, order[:0])
        running = Means(self.k, shape.n_columns, rules.grid)
        running.add((yield SumLeaves(selection, tree.centres[: self.k], *rules.grid, leaves, clusters)))
        means, weights = running.targets(selection.cosine)
        centroids = np.where(weights[:, None] > 0, means, tree.centres[: self.k]).astype(tree.centres.dtype)
        measures = yield EmitLeaves(selection, centroids, distances=self.distances, leaves=leaves, clusters=clusters)
        n_distinct = len(order) + 1 if len(order) + 1 < self.k else None
        converged = state.most_steps < self.max_iter
        return TreeModel(centroids, labelling_of(measures, shape), state.most_steps, converged, n_distinct, tree=tree)

    def _grow(self, rules: Rules, shape: Shape, grid: Grid, state: BisectState, report: Report) -> Steps[Array]:
        """Take rounds until every node that has a turn is split, and return those nodes."""
        assert state.nodes is not None
        while True:
            order = self._turns(state.nodes)
            unsplit = order[state.nodes.children[order, 0] < 0]
            found = len(order) - len(unsplit) + 1
            report(Seeding(found, self.k, found.bit_length() / self.k.bit_length()))
            if not len(unsplit):
                return order
            failures = state.nodes.failures[unsplit]
            yield from self._round(
                unsplit[failures == failures[0]][: _leaves_at_once(shape)], rules, shape, grid, state
            )

    def _turns(self, nodes: Nodes) -> Array:
        """Return the nodes that the k - 1 splits go to, in order. Nodes that are still unknown take turns too."""
        scores = (nodes.errors if self.strategy == "biggest_inertia" else nodes.counts).tolist()
        can_split = ((nodes.counts > 1) & (nodes.failures < _UNSPLITTABLE)).tolist()
        children, order = nodes.children.tolist(), list[int]()
        # Ties go to the node that came to light first, whatever its number, which depends on the rounds.
        waiting = [(-scores[0], 0, 0)] * can_split[0]
        for turn in range(1, self.k):
            if not waiting:
                break
            minus_score, _, node = heapq.heappop(waiting)
            order += [node] * (node >= 0)
            for side, child in enumerate(children[node] if node >= 0 else (-1, -1)):
                if child < 0 or can_split[child]:
                    score = -minus_score * _CHILDS_SHARE if child < 0 else scores[child]
                    heapq.heappush(waiting, (-score, 2 * turn + side, child))
        return np.array(order, np.int64)

    def _round(self, parents: Array, rules: Rules, shape: Shape, grid: Grid, state: BisectState) -> Steps[None]:
        """Split the parents, which have failed equally often. The state changes only at the end."""
        nodes = state.nodes
        assert nodes is not None
        leaves = Leaves(rules.selection, nodes.centres, nodes.children, state.n_undone, parents)
        depths, failures = nodes.depths[parents], nodes.failures[parents[0]]
        splitter = Splitter(rules, leaves, nodes.counts[parents], nodes.errors[parents], depths, shape)
        if failures == _BY_TWO_ROWS:
            pairs = yield from splitter.pick_pairs((self.seed, 0), by_square=True)
        else:
            init = "k-means++" if failures == _BY_PLUS_PLUS else self.init
            pairs = yield from splitter.split(init, self.seed, self.n_init)

        new = len(nodes.centres) + np.arange(2 * len(parents))
        centres = np.concatenate([nodes.centres, pairs.reshape(len(new), -1)])
        children = np.concatenate([nodes.children, np.full((len(new), 2), -1, np.int32)])
        children[parents] = new.reshape(-1, 2)
        counts, weights, errors = yield from _measure(
            Leaves(rules.selection, centres, children, state.n_undone, new), grid
        )
        failed = parents[~weights.reshape(-1, 2).all(axis=1)]
        state.nodes = nodes = Nodes(
            centres,
            children.copy(),
            np.append(nodes.depths, depths.repeat(2) + 1),
            np.append(nodes.counts, counts),
            np.append(nodes.errors, errors),
            np.append(nodes.failures, np.where(errors > 0, 0, _BY_TWO_ROWS)),
        )
        nodes.children[failed] = -1
        nodes.failures[failed] += 1
        state.n_undone += len(failed)
        state.most_steps, state.iteration = max(state.most_steps, splitter.most_steps), state.iteration + 1


def _leaves_at_once(shape: Shape) -> int:
    return max(1, _CELLS_AT_ONCE // shape.n_columns)


def _error_grid(profile: Profile, shape: Shape, cosine: bool) -> Grid:
    """Return the finest grid for sums of squared distances, which may be of any size up to the data's extent."""
    extent = 2.0 if cosine else 2 * float(profile.largest[:-2].max())
    largest = np.array([2 * shape.n_columns * extent * extent, 1.0]) * profile.largest[-2]
    return choose_grid(largest, np.zeros(2), 53, shape.n_rows)


def _measure(leaves: Leaves, grid: Grid) -> Steps[tuple[Array, Array, Array]]:
    """Return each leaf's count of rows, its weight and its error."""
    totals: LeafTotals = yield MeasureLeaves(leaves, *grid)
    squares = Means(len(leaves.nodes), 1, grid)
    squares.add(Tally(np.arange(len(leaves.nodes)), totals.sums))
    return totals.counts, squares.weights, squares.means[:, 0] * squares.weights


def _root(rules: Rules, shape: Shape, grid: Grid) -> Steps[Nodes]:
    mean = LloydState(np.eye(1, shape.n_columns, dtype=centroid_type(shape)))
    yield from lloyd(Rules(rules.selection, rules.grid, rules.n_points, max_iter=1, refill=False), mean)
    children, zero = np.full((1, 2), -1, np.int32), np.zeros(1, np.int64)
    counts, _, errors = yield from _measure(Leaves(rules.selection, mean.centroids, children, 0, zero), grid)
    return Nodes(mean.centroids, children, zero, counts, errors, zero)


def _finished_tree(centres: Array, children: Array, order: Array, k: int) -> tuple[Tree, Array]:
    """Return the tree of the splits in `order`, and the cluster that each of the nodes is or lies under.

    Clusters are numbered from left to right. Too few distinct rows leave empty ones at the end.
    """
    splits: dict[int, list[int]] = {node: children[node].tolist() for node in order.tolist()}
    sources, leaves, waiting = list(range(len(centres))), list[int](), [0]
    while waiting:
        node = waiting.pop()
        if node not in splits and not waiting and len(splits) < k - 1:
            splits[node] = [len(sources), len(sources) + 1]  # two copies, of which the first wins every tie
            sources += [sources[node]] * 2
        if node in splits:
            waiting += reversed(splits[node])
        else:
            leaves.append(node)
    numbers, kept = np.empty(len(sources), np.int32), [*leaves, *splits]
    numbers[kept] = np.arange(len(kept))
    pairs = np.array(list(splits.values()), np.int64).reshape(-1, 2)
    clusters = np.zeros(len(centres), np.int32)
    clusters[np.take(sources, leaves[: len(order) + 1])] = np.arange(len(order) + 1)
    for node in np.setdiff1d(np.flatnonzero(children[:, 0] >= 0), order):  # their splits got no turn
        clusters[children[node]] = clusters[node]
    return Tree(numbers[pairs], centres[np.take(sources, kept)]), clusters
