"""Rows are chosen by a priority in two passes: the first finds which rows, and the second their coordinates."""

from typing import ClassVar

import msgspec
import numpy as np

from kmrt.algorithms.program import Block, Pass, Record, Steps, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import Points, coordinates
from kmrt.kernels.keyed import hash_rows
from kmrt.kernels.sparse.definition import hash_points, sparse_coordinates
from kmrt.rows import Array, Csr


class Ranking(Record, frozen=True):
    """The highest priority comes first, and ties go to the earliest row."""

    priorities: Array
    indexes: Array
    identities: Array  # only the first row of each identity is kept


def _hashes(points: Points, rows: Array) -> Array:
    return hash_points(points, rows) if isinstance(points.values, Csr) else hash_rows(coordinates(points, rows))


class Choose(Pass[Ranking], frozen=True):
    """It finds up to `count` rows of the highest priority above zero, no two of them equal."""

    answer_type: ClassVar[type] = Ranking
    distinct: ClassVar[bool] = True

    selection: Selection
    count: int

    def priorities(self, block: Block, view: View, workspace: Workspace) -> Array:
        raise NotImplementedError

    def map(self, block: Block, workspace: Workspace) -> Ranking:
        view = view_of(block, self.selection, workspace.shape)
        priorities, indexes = self.priorities(block, view, workspace), view.indexes
        looked_at = self.count
        while True:
            least = np.partition(priorities, -looked_at)[-looked_at] if looked_at < len(view) else 0
            rows = np.flatnonzero(priorities >= least if least > 0 else priorities > 0)
            identities = _hashes(view.points, rows) if self.distinct else indexes[rows]
            ranking = self._best(Ranking(priorities[rows], indexes[rows], identities))
            if len(ranking.indexes) == self.count or least <= 0:
                return ranking
            looked_at = 4 * len(rows)

    def combine(self, total: Ranking, part: Ranking) -> Ranking:
        fields = zip(msgspec.structs.astuple(total), msgspec.structs.astuple(part), strict=True)
        return self._best(Ranking(*map(np.concatenate, fields)))

    def _best(self, ranking: Ranking) -> Ranking:
        order = np.lexsort((ranking.indexes, -ranking.priorities))
        order = order[np.sort(np.unique(ranking.identities[order], return_index=True)[1])[: self.count]]
        return Ranking(*(field[order] for field in msgspec.structs.astuple(ranking)))


class Found(Record, frozen=True):
    indexes: Array
    rows: Array  # float64
    weights: Array
    sparse: Csr | None = None  # from `fetch_sparse`, in place of `rows`


def in_order(parts: list[Found]) -> Found:
    parts = sorted(parts, key=lambda part: part.indexes[:1].tolist())
    indexes, rows, weights, sparse = zip(*map(msgspec.structs.astuple, parts), strict=True)
    stacked = None if sparse[0] is None else Csr.stack(sparse)
    return Found(np.concatenate(indexes), np.concatenate(rows), np.concatenate(weights), stacked)


class Finds(Record, frozen=True):
    parts: list[Found]


class Fetch(Pass[Finds], frozen=True):
    answer_type: ClassVar[type] = Finds

    selection: Selection
    indexes: Array | None  # rising; None for every row

    def map(self, block: Block, workspace: Workspace) -> Finds:
        wanted = self.indexes
        if wanted is not None:
            wanted = wanted[slice(*np.searchsorted(wanted, [block.start, block.stop]))]
            if not len(wanted):
                return Finds([])
        view = view_of(block, self.selection, workspace.shape)
        if wanted is None:
            return Finds([self.found(view, slice(None))])
        rows = wanted - block.start
        if view.kept is not None:
            rows = np.flatnonzero(np.isin(view.kept, rows, assume_unique=True))
        return Finds([self.found(view, rows)])

    def found(self, view: View, rows: Array | slice) -> Found:
        return Found(view.indexes[rows], coordinates(view.points, rows), view.weights[rows])

    def combine(self, total: Finds, part: Finds) -> Finds:
        return Finds(total.parts + part.parts)


def fetch(selection: Selection, indexes: Array | None) -> Steps[Found]:
    """Return the rows in the input's order. Those that the selection leaves out are missing."""
    finds: Finds = yield Fetch(selection, indexes)
    return in_order(finds.parts)


class FetchSparse(Fetch, frozen=True):
    def found(self, view: View, rows: Array | slice) -> Found:
        return Found(view.indexes[rows], np.empty(0), view.weights[rows], sparse_coordinates(view.points, rows))


def fetch_sparse(selection: Selection, indexes: Array | None) -> Steps[Found]:
    """Do as `fetch` does, but leave sparse rows sparse, so that there may be many."""
    finds: Finds = yield FetchSparse(selection, indexes)
    return in_order(finds.parts)


class Choosing(msgspec.Struct, forbid_unknown_fields=True):
    """This is the state between the two passes."""

    indexes: Array | None = None


def choose(work: Choose, state: Choosing) -> Steps[Array | None]:
    """Return the chosen points in float64, highest priority first, or None if there are none."""
    if state.indexes is None:
        ranking: Ranking = yield work
        if not len(ranking.indexes):
            return None
        state.indexes = ranking.indexes
    order = np.argsort(state.indexes)
    rising = state.indexes[order]
    finds: Finds = yield Fetch(work.selection, rising)
    rows = np.empty((len(order), finds.parts[0].rows.shape[1]))
    while finds.parts:  # each part is freed once it is in place
        part = finds.parts.pop()
        rows[order[np.searchsorted(rising, part.indexes)]] = part.rows
    state.indexes = None
    return rows
