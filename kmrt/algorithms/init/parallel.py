"""k-means|| draws candidates in rounds. The means of their cells can serve as a summary."""

from dataclasses import dataclass

import numpy as np

from kmrt.algorithms.init.summary import SeedingState, Summary
from kmrt.algorithms.kmeans.choosing import Choose, choose
from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.lloyd import Means, Rules
from kmrt.algorithms.kmeans.tally import NO_LABELS, SummingPass, TallyMapper
from kmrt.algorithms.program import Block, Steps, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.keyed import uniform
from kmrt.rows import Array

ROUNDS = 5


@dataclass
class _Nearest:
    """It holds each point's nearest among the first `count` candidates of the seeding with this key."""

    key: tuple[int, int]
    count: int
    met: Array  # the fits of a sweep have one key, and other candidates
    labels: Array
    squares: Array

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.squares.nbytes


def _nearest(
    block: Block, view: View, workspace: Workspace, selection: Selection, candidates: Array, key: tuple[int, int]
) -> _Nearest:
    """Only candidates that the block has not met yet are scored."""
    known = block.cache.pop("nearest", None)
    if not (isinstance(known, _Nearest) and known.key == key and np.array_equal(known.met, candidates[: known.count])):
        known = _Nearest(key, 0, candidates[:0], np.zeros(len(view), np.int32), np.full(len(view), np.inf))
    if known.count < len(candidates):
        labellers = Labellers.of(workspace, selection)
        labeller = labellers.get(candidates[known.count :], afresh=True, again=False)
        labels = labellers.label(block, view, labeller, keep=False)
        squares = labellers.distances(block, view, labeller.exact, labels)
        np.copyto(known.labels, labels + known.count, where=squares < known.squares)
        np.minimum(known.squares, squares, out=known.squares)
        known.count, known.met = len(candidates), candidates
    block.cache["nearest"] = known
    return known


class Draw(Choose, frozen=True):
    """It draws rows in proportion to weight times the squared distance to the nearest candidate, if there are any.

    Dividing by a uniform number and keeping the highest is priority sampling, which needs no total and no logarithm.
    """

    key: tuple[int, int]
    round: int = 0
    candidates: Array | None = None

    def priorities(self, block: Block, view: View, workspace: Workspace) -> Array:
        priorities: Array = view.weights / uniform((*self.key, self.round), view.indexes)
        if self.candidates is not None:
            priorities *= _nearest(block, view, workspace, self.selection, self.candidates, self.key).squares
        return priorities


class Summarise(SummingPass, frozen=True):
    """It sums the rows that are nearest to each candidate."""

    key: tuple[int, int]

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        view = view_of(block, self.selection, workspace.shape)
        mapper.move(
            block, view, NO_LABELS, _nearest(block, view, workspace, self.selection, self.centroids, self.key).labels
        )
        del block.cache["nearest"]


def oversample(
    selection: Selection, counts: list[int], key: tuple[int, int], state: SeedingState
) -> Steps[Array | None]:
    """Run the rounds of k-means||, each of which draws its count of rows."""
    while state.round < len(counts):
        rows = yield from choose(
            Draw(selection, counts[state.round], key, state.round, state.candidates), state.choosing
        )
        if rows is None:
            state.round = len(counts)
        else:
            state.candidates = rows if state.candidates is None else np.concatenate([state.candidates, rows])
            state.round += 1
    return state.candidates


def cell_means(rules: Rules, per_round: int, key: tuple[int, int], state: SeedingState) -> Steps[Summary | None]:
    """Return the means of the cells around the candidates of k-means||, or None if no row has any weight."""
    candidates = yield from oversample(rules.selection, [1] + [per_round] * ROUNDS, key, state)
    if candidates is None:
        return None
    cells = Means(len(candidates), candidates.shape[1], rules.grid)
    cells.add((yield Summarise(rules.selection, candidates, *rules.grid, key)))
    return Summary(cells.means, cells.weights)
