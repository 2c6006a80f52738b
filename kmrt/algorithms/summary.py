"""Weighted summaries of the rows, small enough to find a start on: all of them, the means of cells, or a sample."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from kmrt.algorithms.choosing import Choose, Choosing, Found, choose, fetch
from kmrt.algorithms.labels import Labellers
from kmrt.algorithms.lloyd import Means, Rules
from kmrt.algorithms.program import Block, Pass, Record, Steps, Workspace
from kmrt.algorithms.tally import NO_LABELS, SummingPass, Task
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import as_points, coordinates, squared_distances
from kmrt.kernels.greedy import greedy_centres
from kmrt.kernels.keyed import uniform
from kmrt.kernels.settling import nearest_centres
from kmrt.kernels.strips import narrowed
from kmrt.rows import Array

ROUNDS = 5  # of k-means||
_PILOT_KEY, _GUIDE_KEY, _SAMPLE_KEY = 1 << 37, 1 << 38, 1 << 39


class Summary(NamedTuple):
    rows: Array  # float64, until narrowed
    weights: Array


class Guide(Record, frozen=True):
    """A row's chance of being sampled is its weight times: its cluster's floor, plus `per_square` times its square."""

    centres: Array
    weights: Array  # of the rows that the centres are
    floors: Array
    per_square: float


class SeedingState(msgspec.Struct):
    guide: Guide | None = None
    sampling_failed: bool = False
    candidates: Array | None = None  # float64
    round: int = 0
    choosing: Choosing = msgspec.field(default_factory=Choosing)


def every_row(rules: Rules) -> Steps[Summary]:
    found = yield from fetch(rules.selection, None)
    return Summary(found.rows, found.weights)


@dataclass
class _Nearest:
    """Each point's nearest among the first `count` candidates of the seeding with this key."""

    key: tuple[int, int]
    count: int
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
    if not (isinstance(known, _Nearest) and known.key == key and known.count <= len(candidates)):
        known = _Nearest(key, 0, np.zeros(len(view), np.int32), np.full(len(view), np.inf))
    if known.count < len(candidates):
        labellers = Labellers.of(workspace, selection)
        labeller = labellers.get(candidates[known.count :], afresh=True, again=False)
        labels = labellers.label(block, view, labeller, keep=False)
        squares = labellers.distances(block, view, labeller.exact, labels)
        np.copyto(known.labels, labels + known.count, where=squares < known.squares)
        np.minimum(known.squares, squares, out=known.squares)
        known.count = len(candidates)
    block.cache["nearest"] = known
    return known


class Draw(Choose, frozen=True):
    """Rows at random, in proportion to weight times the squared distance to the nearest candidate, if there are any.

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
    """The sums of the rows nearest to each candidate."""

    key: tuple[int, int]

    def tally(self, block: Block, workspace: Workspace, task: Task) -> None:
        view = view_of(block, self.selection, workspace.shape)
        task.move(
            block, view, NO_LABELS, _nearest(block, view, workspace, self.selection, self.centroids, self.key).labels
        )
        del block.cache["nearest"]


def oversample(
    selection: Selection, counts: list[int], key: tuple[int, int], state: SeedingState
) -> Steps[Array | None]:
    """The rounds of k-means||, each drawing its count of rows."""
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
    """Of the cells around the candidates of k-means||. None if no row has any weight."""
    candidates = yield from oversample(rules.selection, [1] + [per_round] * ROUNDS, key, state)
    if candidates is None:
        return None
    cells = Means(len(candidates), candidates.shape[1], rules.grid)
    cells.add((yield Summarise(rules.selection, candidates, *rules.grid, key)))
    return Summary(cells.means, cells.weights)


class Sampled(Record, frozen=True):
    count: int
    parts: list[Found]  # none if the count is over the limit


class Sample(Pass[Sampled], frozen=True):
    """Takes each row by its own chance, and divides its weight by that chance."""

    answer_type: ClassVar[type] = Sampled

    selection: Selection
    key: tuple[int, int, int]
    limit: int
    chance: float = 0.0  # for every row, when there is no guide
    guide: Guide | None = None

    def map(self, block: Block, workspace: Workspace) -> Sampled:
        view = view_of(block, self.selection, workspace.shape)
        indexes, weights = view.indexes, view.points.weights
        if self.guide is None:
            chances = np.broadcast_to(self.chance, len(view))
        else:
            labellers = Labellers.of(workspace, self.selection)
            labeller = labellers.get(self.guide.centres, afresh=True, again=False)
            labels = labellers.label(block, view, labeller, keep=False)
            chances = labellers.distances(block, view, labeller.exact, labels)
            with np.errstate(over="ignore", invalid="ignore"):  # infinity is certainty, and NaN has no weight
                chances *= self.guide.per_square
                chances += self.guide.floors.take(labels)
                if len(weights):
                    chances *= weights
        rows = np.flatnonzero(uniform(self.key, indexes) < chances)
        if len(rows) > self.limit:
            return Sampled(len(rows), [])
        stands_for = (weights[rows] if len(weights) else 1) / np.minimum(chances[rows], 1)
        return Sampled(len(rows), [Found(indexes[rows], coordinates(view.points, rows), stands_for)])

    def combine(self, total: Sampled, part: Sampled) -> Sampled:
        count = total.count + part.count
        return Sampled(count, total.parts + part.parts if count <= self.limit else [])


def _take(work: Sample) -> Steps[Summary | None]:
    sampled: Sampled = yield work
    parts = sorted(sampled.parts, key=lambda part: part.indexes[:1].tolist())
    if not parts or not sampled.count:
        return None
    return Summary(np.concatenate([part.rows for part in parts]), np.concatenate([part.weights for part in parts]))


def _make_guide(pilot: Summary, row_type: str, chance: float, k: int, size: int, key: tuple[int, int]) -> Guide | None:
    """Half the sample is shared out equally among rough clusters, and half goes by the error under them.

    The centres come from one half of the pilot and the error from the other, since centres fit their own rows too well.
    """
    draws = uniform((*key, _GUIDE_KEY), np.arange(2 * k)).reshape(k, 2)
    rows = narrowed(pilot.rows, row_type)
    chosen = 2 * greedy_centres(rows[::2].copy(), pilot.weights[::2], draws)
    if not len(chosen):
        return None
    centres = pilot.rows[chosen]
    labels = nearest_centres(rows, rows[chosen])
    errors = (squared_distances(as_points(pilot.rows), centres, labels) * pilot.weights)[1::2]
    # A stray row in the pilot would claim the whole error, though it can be taken only once.
    error = 2 * math.fsum(np.sort(errors)[: len(errors) - 1 - len(errors) // 200].tolist())
    weights = np.bincount(labels, pilot.weights, len(centres))
    if not (error > 1e-290 and weights.min() > 1e-290):
        return None
    return Guide(centres, pilot.weights[chosen] * chance, size / 2 / len(centres) / weights, size / 2 / error)


def weighted_sample(
    rules: Rules, row_type: str, k: int, size: int, key: tuple[int, int], state: SeedingState
) -> Steps[Summary | None]:
    """Of about `size` rows, among which are the far ones and those of small clusters (sensitivity sampling).

    None if a uniform pilot sample is too unlike the rest to guide it.
    """
    if state.guide is None and not state.sampling_failed:
        chance = min(1.0, size / 4 / rules.n_points)
        pilot = yield from _take(Sample(rules.selection, (*key, _PILOT_KEY), size, chance))
        state.guide = None if pilot is None else _make_guide(pilot, row_type, chance, k, size, key)
    if (guide := state.guide) is not None:
        sample = yield from _take(Sample(rules.selection, (*key, _SAMPLE_KEY), 3 * size, guide=guide))
        if sample is not None:
            # A far row that the guide made a centre looks ordinary to the sample.
            return Summary(
                np.concatenate([sample.rows, guide.centres]), np.concatenate([sample.weights, guide.weights])
            )
    state.guide, state.sampling_failed = None, True
    return None
