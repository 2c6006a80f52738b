"""This program labels the rows, and also finds each one's several nearest centroids."""

import threading

import numpy as np

from kmrt.algorithms.bisecting.tree import EmitByTree, Tree
from kmrt.algorithms.kmeans.labels import Measures
from kmrt.algorithms.kmeans.programs import Labelling, Predict, labelling_of
from kmrt.algorithms.program import Block, Report, Shape, State, Steps, Workspace
from kmrt.algorithms.views import Selection, view_of
from kmrt.errors import InputError
from kmrt.events import Phase
from kmrt.kernels.assign import MAX_TOP, TopSearcher, searching_bytes
from kmrt.kernels.sparse.distances import SparseDistances

_RESULT_BYTES = 12  # a label and a distance
_BLOCK_RESULT_BYTES = 64 * MAX_TOP * _RESULT_BYTES  # 3 MiB, which the smallest block may need
_MEASURING_COST = 24  # the definition takes about as long for a centroid as int8 scores take for so many
_BLOCK_COST = 4  # with its scratch and its results, a block costs so many times what a plain one does


def check_top(n: int, k: int) -> None:
    """Refuse a number of nearest centroids that cannot be given."""
    if not 1 <= n <= min(k, MAX_TOP):
        most = f"the model's {k:,} clusters" if k <= MAX_TOP else f"the limit of {MAX_TOP:,}"
        raise InputError(f"the number of nearest centroids must be from 1 to {most}, not {n:,}")


class EmitTop(EmitByTree, frozen=True):
    n: int = 1

    def map(self, block: Block, workspace: Workspace) -> Measures:
        view = view_of(block, self.selection, workspace.shape, check=True)
        squares, labels = self._searcher(workspace).nearest(view.points, self.n)
        nearest = view, np.ascontiguousarray(labels[:, 0]), squares[:, 0].copy()
        labelled = nearest if self.tree is None and self.pricing is None else self.label(block, workspace)
        return self.report(block, *labelled, top_labels=labels, top_distances=np.sqrt(squares, out=squares))

    def emitted_row_bytes(self) -> int:
        return _RESULT_BYTES * (self.n + 1)

    def _searcher(self, workspace: Workspace) -> TopSearcher | SparseDistances:
        """Return the searcher of the job's one set of centroids."""
        with workspace.cache.setdefault("top searcher's lock", threading.Lock()):
            if "top searcher" not in workspace.cache:
                shape, cosine = workspace.shape, self.selection.cosine
                workspace.cache["top searcher"] = (
                    SparseDistances(self.centroids, np.dtype(shape.dtype))
                    if shape.sparse
                    else TopSearcher(self.centroids, shape.dtype, cosine)
                )
        searcher: TopSearcher | SparseDistances = workspace.cache["top searcher"]
        return searcher


class PredictTop(Predict, frozen=True, kw_only=True):
    """It also emits `top_labels` (int32) and `top_distances` (float64, not squared), n for each row, nearest first."""

    n: int
    tree: Tree | None = None  # it decides the label, but not the nearest

    def check(self, shape: Shape) -> None:
        super().check(shape)
        check_top(self.n, len(self.centroids))
        if self.tree is not None:
            self.tree.check(self.centroids)

    def operations_per_row(self, shape: Shape) -> int:
        measuring = _MEASURING_COST * (self.n + 8) * (shape.row_width + 32) // 2
        return (super().operations_per_row(shape) + measuring) // _BLOCK_COST

    def block_rows(self, shape: Shape) -> int:
        return min(super().block_rows(shape), _BLOCK_RESULT_BYTES // (_RESULT_BYTES * self.n) // 64 * 64)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        # A task of two blocks for each thread is being found, while another is sent and a third is written.
        results = 3 * 2 * threads * self.block_rows(shape) * self.n * _RESULT_BYTES
        centroids = super().working_bytes(shape, threads) * (3 if self.tree or shape.sparse else 1)
        return centroids + results + searching_bytes(len(self.centroids), shape.row_width, threads)

    def run(self, shape: Shape, state: State, report: Report) -> Steps[Labelling]:
        report(Phase("labelling"))
        selection = Selection(self.metric == "cosine", self.skip_invalid)
        emit = EmitTop(selection, self.centroids, self.inertia, self.distances, True, self.pricing, self.tree, self.n)
        return labelling_of((yield emit), shape)
