"""Starts: random rows, the first rows, and greedy k-means++ on all rows or on a k-means|| summary of them."""

from dataclasses import dataclass

import msgspec
import numpy as np

from kmrt.algorithms.choosing import Choose, Choosing, choose, fetch
from kmrt.algorithms.labels import Labellers
from kmrt.algorithms.lloyd import Means, Rules
from kmrt.algorithms.program import Block, Shape, Steps, Workspace
from kmrt.algorithms.tally import NO_LABELS, SummingPass, Task
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import squared_distances
from kmrt.kernels.greedy import greedy_centres
from kmrt.kernels.keyed import uniform
from kmrt.rows import Array

INITS = ("auto", "k-means++", "random", "first")

_ROUNDS = 5
_SMALL_JOB = 50_000_000  # n (d + 2) k, up to which k-means++ sees every row
_GREEDY_OPERATIONS = 30_000_000_000  # rows x columns x k x trials, on one thread
_GREEDY_KEY = 1 << 33


class SeedingState(msgspec.Struct):
    candidates: Array | None = None  # float64
    round: int = 0
    choosing: Choosing = msgspec.field(default_factory=Choosing)


class First(Choose, frozen=True):
    distinct = False

    def priorities(self, block: Block, view: View, workspace: Workspace) -> Array:
        priorities: Array = (workspace.shape.n_rows - view.indexes) * np.sign(view.weights)
        return priorities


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
        labeller = Labellers.of(workspace, selection).get(candidates[known.count :], afresh=True, again=False)
        labels = labeller.label(view.points).labels
        squares = squared_distances(view.points, labeller.exact, labels)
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
            view.points, NO_LABELS, _nearest(block, view, workspace, self.selection, self.centroids, self.key).labels
        )
        del block.cache["nearest"]


def _oversample(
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


def _growing_counts(k: int) -> list[int]:
    """Rounds that make k centres in all, each adding half as many again."""
    counts = [1]
    while sum(counts) < k:
        counts.append(min(max(sum(counts) // 2, k // 64, 1), k - sum(counts)))
    return counts


def _kmeans_plus_plus(
    rules: Rules, shape: Shape, k: int, key: tuple[int, int], state: SeedingState
) -> Steps[Array | None]:
    per_round = min(2 * k, k + 128)
    is_small = rules.n_points * (shape.n_columns + 2) * k <= _SMALL_JOB or rules.n_points <= _ROUNDS * per_round
    n_summary = rules.n_points if is_small else _ROUNDS * per_round
    trials = min(2 + 7 * (k.bit_length() - 1) // 10, _GREEDY_OPERATIONS // (n_summary * (shape.n_columns + 2) * k))
    if trials < 2:
        return (yield from _oversample(rules.selection, _growing_counts(k), key, state))
    if is_small:
        found = yield from fetch(rules.selection, None)
        rows, weights = found.rows, found.weights
    else:
        candidates = yield from _oversample(rules.selection, [1] + [per_round] * _ROUNDS, key, state)
        if candidates is None:
            return None
        summary = Means(*candidates.shape, rules.grid)
        summary.add((yield Summarise(rules.selection, candidates, *rules.grid, key)))
        rows, weights = summary.means, summary.weights
    draws = uniform((*key, _GREEDY_KEY), np.arange(k * trials)).reshape(k, trials)
    centres: Array = rows[greedy_centres(rows, weights, draws)]
    return centres


def seed(
    init: str, rules: Rules, shape: Shape, k: int, key: tuple[int, int], state: SeedingState
) -> Steps[Array | None]:
    """Up to k float64 centres: fewer if the rows are too few or too alike. `key` is (seed, run)."""
    if init == "first":
        return (yield from choose(First(rules.selection, k), state.choosing))
    if init == "random":
        return (yield from choose(Draw(rules.selection, k, key), state.choosing))
    return (yield from _kmeans_plus_plus(rules, shape, k, key, state))
