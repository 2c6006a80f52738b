"""A row descends a tree from its root, each time to the nearer of two centres, or to the first if they tie."""

import numpy as np

from kmrt.algorithms.kmeans.labels import Emit, Labellers
from kmrt.algorithms.kmeans.programs import Labelling, Predict, labelling_of
from kmrt.algorithms.program import Block, Record, Report, Shape, State, Steps, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.errors import InputError
from kmrt.events import Phase
from kmrt.kernels.assign import PairLabeller
from kmrt.kernels.definition import Points
from kmrt.kernels.lookups import rows_where
from kmrt.kernels.sparse.pairs import SparsePairLabeller
from kmrt.rows import Array

AnyPairLabeller = PairLabeller | SparsePairLabeller

_PAIR_LABELLERS = "pair labellers"


class Tree(Record, frozen=True):
    """Nodes 0 to k - 1 are the clusters. Node k + i is what the ith split divided, so the root is node k."""

    children: Array  # int32 (k - 1, 2)
    centres: Array  # (2 k - 1, d); a cluster's is near its centroid, which is the mean of the rows that reach it

    def check(self, centroids: Array) -> None:
        """Refuse a tree that does not lead from its root to each of the centroids."""
        (k, columns), children = centroids.shape, self.children
        fits = (
            children.shape == (k - 1, 2) and children.dtype == np.int32 and self.centres.shape == (2 * k - 1, columns)
        )
        if not (
            fits
            and np.array_equal(np.sort(children, axis=None), np.delete(np.arange(2 * k - 1), k if k > 1 else 0))
            and ((children < k) | (children > np.arange(k, 2 * k - 1)[:, None])).all()
            and np.isfinite(self.centres).all()
        ):
            raise InputError("the model's tree does not match its centroids")

    def cut(self, n_clusters: int) -> Array:
        """Return, for each cluster, the one that held it after n_clusters - 1 splits. They keep their order."""
        k = len(self.children) + 1
        holders = np.arange(2 * k - 1)
        for split in range(n_clusters - 1, k - 1):
            holders[self.children[split]] = holders[k + split]
        return np.cumsum(np.diff(holders[:k], prepend=holders[0]) != 0, dtype=np.int32)


def pair_labeller(workspace: Workspace, selection: Selection, centres: Array) -> AnyPairLabeller:
    """Return a labeller for these centres. A worker keeps the last two."""
    recent: list[tuple[Array, AnyPairLabeller]] = workspace.cache.get(_PAIR_LABELLERS, [])
    for known, labeller in recent:
        if known is centres:
            return labeller
    shape = workspace.shape
    labeller = (
        SparsePairLabeller(centres, shape.dtype)
        if shape.sparse
        else PairLabeller(centres, shape.dtype, selection.cosine)
    )
    workspace.cache[_PAIR_LABELLERS] = [(centres, labeller), *recent[:1]]
    return labeller


def descend(points: Points, labeller: AnyPairLabeller, children: Array, nodes: Array) -> None:
    """Move each point down from its node to a leaf, whose children are -1."""
    is_split = children[:, 0] >= 0
    rows = rows_where(is_split, nodes, np.arange(len(nodes)))
    while len(rows):
        labeller.step(points, rows, children, nodes)
        rows = rows_where(is_split, nodes, rows)


def tree_labellers(workspace: Workspace, selection: Selection) -> Labellers:
    return Labellers.of(workspace, selection, "tree", on_cpu=True)


def squares_to(block: Block, view: View, workspace: Workspace, selection: Selection, to: Array, labels: Array) -> Array:
    """Return the squared distance from each point to the centre that its label names."""
    return tree_labellers(workspace, selection).distances(block, view, to, labels)


class EmitByTree(Emit, frozen=True):
    tree: Tree | None = None  # with none, a row takes its nearest centroid

    def label(self, block: Block, workspace: Workspace) -> tuple[View, Array, Array]:
        if self.tree is None:
            return super().label(block, workspace)
        view, k = view_of(block, self.selection, workspace.shape, self.check), len(self.centroids)
        labels = np.full(len(view), k if k > 1 else 0, np.int32)
        children = np.concatenate([np.full((k, 2), -1, np.int32), self.tree.children])
        labeller = pair_labeller(workspace, self.selection, self.tree.centres)
        descend(view.points, labeller, children, labels)
        if not (self.inertia or self.distances):
            return view, labels, np.empty(0)
        return view, labels, squares_to(block, view, workspace, self.selection, self.centroids, labels)


class PredictByTree(Predict, frozen=True, kw_only=True):
    tree: Tree

    def check(self, shape: Shape) -> None:
        super().check(shape)
        self.tree.check(self.centroids)

    def operations_per_row(self, shape: Shape) -> int:
        return tree_operations(len(self.centroids), shape)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        return 2 * super().working_bytes(shape, threads)

    def run(self, shape: Shape, state: State, report: Report) -> Steps[Labelling]:
        report(Phase("labelling"))
        selection = Selection(self.metric == "cosine", self.skip_invalid)
        emit = EmitByTree(selection, self.centroids, self.inertia, self.distances, check=True, tree=self.tree)
        return labelling_of((yield emit), shape)


def tree_operations(k: int, shape: Shape) -> int:
    """Return a rough count of the arithmetic that takes a row down a tree of k clusters."""
    return 4 * k.bit_length() * (shape.row_width + 32)
