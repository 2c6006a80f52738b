"""The starts, and how much effort each may take. That follows from n, d and k alone."""

import numpy as np

from kmrt.algorithms.init.parallel import ROUNDS, Draw, cell_means, oversample
from kmrt.algorithms.init.regions import canopies, density_peaks
from kmrt.algorithms.init.repair import repair
from kmrt.algorithms.init.sampling import weighted_sample
from kmrt.algorithms.init.summary import SeedingState, Summary, every_row
from kmrt.algorithms.kmeans.choosing import Choose, choose
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.program import Block, Shape, Steps, Workspace
from kmrt.algorithms.views import View
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.greedy import greedy_centres
from kmrt.rows import Array

__all__ = ["MAX_K", "SeedingState", "seed"]

MAX_K = {"density": 4096, "canopy": 4096}  # these compare every pair of rows in their summary

# An operation is one column of one distance. All of these are spent on one thread.
_SMALL_JOB = 50_000_000  # n (d + 2) k, up to which k-means++ sees every row
_GREEDY_OPERATIONS = 30_000_000_000  # rows x columns x k x trials
_REPAIR_OPERATIONS = 60_000_000_000
_SAMPLE_OPERATIONS = 1_000_000_000  # for one iteration on a sample
_SAMPLE_CELLS = 4_000_000
_TINY_JOB = 12_000_000  # n (d + 6) (k + 16), up to which an iteration in the kernel costs less than sending out a pass
_GREEDY_KEY = 1 << 33


class First(Choose, frozen=True):
    distinct = False

    def priorities(self, block: Block, view: View, workspace: Workspace) -> Array:
        priorities: Array = (workspace.shape.n_rows - view.indexes) * np.sign(view.weights)
        return priorities


def _growing_counts(k: int) -> list[int]:
    """Rounds that make k centres in all, each adding half as many again."""
    counts = [1]
    while sum(counts) < k:
        counts.append(min(max(sum(counts) // 2, k // 64, 1), k - sum(counts)))
    return counts


def _per_round(k: int) -> int:
    return min(2 * k, k + 128)


def _trials(n_rows: int, columns: int, k: int) -> int:
    """For each centre of greedy k-means++: about 2 + ln k, if they can be afforded."""
    return min(2 + 7 * (k.bit_length() - 1) // 10, _GREEDY_OPERATIONS // (n_rows * (columns + 2) * k))


def _greedy(summary: Summary, k: int, key: tuple[int, int]) -> tuple[Array, Array]:
    trials = max(1, _trials(len(summary.rows), summary.rows.shape[1], k))
    return greedy_centres(*summary, uniform((*key, _GREEDY_KEY), np.arange(k * trials)).reshape(k, trials))


def _is_tiny(n_points: int, columns: int, k: int) -> bool:
    return n_points * (columns + 6) * (k + 16) <= _TINY_JOB


def _sample_size(init: str, n_points: int, columns: int, k: int) -> int:
    """Too few rows for each cluster mean that cells must serve instead."""
    if init == "k-means++":
        return 0
    if init != "auto":
        return 2048
    if _is_tiny(n_points, columns, k):
        return n_points
    wanted = max(min(2048, 1_000_000 // columns), 96 * k, min(n_points // 8, 160_000 // (columns + 2)))
    return min(wanted, _SAMPLE_OPERATIONS // (k * (columns + 2)), _SAMPLE_CELLS // columns)


def _summarise(
    init: str, rules: Rules, shape: Shape, k: int, key: tuple[int, int], state: SeedingState
) -> Steps[Summary | None]:
    columns = shape.n_columns
    size = _sample_size(init, rules.n_points, columns, k)
    is_small = init == "k-means++" and rules.n_points * (columns + 2) * k <= _SMALL_JOB
    if is_small or rules.n_points <= max(2 * size, ROUNDS * _per_round(k)):
        return (yield from every_row(rules))
    sample = (yield from weighted_sample(rules, k, size, key, state)) if size >= 16 * k else None
    return sample or (yield from cell_means(rules, _per_round(k), key, state))


def _repair_budget(n_points: int, summary: Summary, k: int) -> int:
    """A few milliseconds, some twenty iterations on the summary, and one on all rows."""
    n_rows, columns = summary.rows.shape
    return min(40_000_000 + 8 * n_rows * k * (columns + 24) + n_points * k * (columns + 8), _REPAIR_OPERATIONS)


def seed(
    init: str, rules: Rules, shape: Shape, k: int, key: tuple[int, int], state: SeedingState
) -> Steps[Array | None]:
    """Up to k centres: fewer if the rows are too few or too alike. `key` is (seed, run)."""
    if init == "first":
        return (yield from choose(First(rules.selection, k), state.choosing))
    if init == "random":
        return (yield from choose(Draw(rules.selection, k, key), state.choosing))
    if init not in MAX_K and _trials(min(rules.n_points, ROUNDS * _per_round(k)), shape.n_columns, k) < 2:
        return (yield from oversample(rules.selection, _growing_counts(k), key, state))
    summary = yield from _summarise(init, rules, shape, k, key, state)
    if summary is None:
        return None
    chosen, searched = _greedy(summary, k, key)
    centres: Array = summary.rows[chosen]
    if init == "k-means++" or len(centres) < k:
        return centres
    if init == "auto":
        finish = 100 * _TINY_JOB * _is_tiny(rules.n_points, shape.n_columns, k)
        budget = _repair_budget(rules.n_points, summary, k)
        return repair(searched, summary.weights, searched[chosen], key, budget, finish)
    if init == "density":
        return density_peaks(summary, centres)
    covering = canopies(summary, centres, key)
    centres = covering.rows[_greedy(covering, k, key)[0]]
    return centres
