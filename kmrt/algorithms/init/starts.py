"""These are the named starts. How much work each may take follows from n, d and k alone."""

from collections.abc import Callable

import numpy as np

from kmrt.algorithms.init.parallel import ROUNDS, Draw, cell_means, oversample
from kmrt.algorithms.init.regions import canopies, density_peaks
from kmrt.algorithms.init.sampling import weighted_sample
from kmrt.algorithms.init.summary import SeedingState, StartRequest, Summary, every_row
from kmrt.algorithms.kmeans.choosing import Choose, choose
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.program import Block, Steps, Workspace
from kmrt.algorithms.views import View
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.greedy import greedy_centres
from kmrt.rows import Array

MAX_K = {"density": 4096, "canopy": 4096}  # these compare every pair of rows in their summary

# An operation is one column of one distance. All of these are spent on one thread.
_SMALL_JOB = 50_000_000  # n (d + 2) k, up to which k-means++ sees every row
_GREEDY_OPERATIONS = 30_000_000_000  # rows x columns x k x trials
_REGION_ROWS = 2048  # in the summary for `density` and `canopy`
_GREEDY_KEY = 1 << 33


class First(Choose, frozen=True):
    distinct = False

    def priorities(self, block: Block, view: View, workspace: Workspace) -> Array:
        priorities: Array = (workspace.shape.n_rows - view.indexes) * np.sign(view.weights)
        return priorities


def _growing_counts(k: int) -> list[int]:
    """Return rounds that make k centres in all, each adding half as many again."""
    counts = [1]
    while sum(counts) < k:
        counts.append(min(max(sum(counts) // 2, k // 64, 1), k - sum(counts)))
    return counts


def _per_round(k: int) -> int:
    return min(2 * k, k + 128)


def _trials(n_rows: int, columns: int, k: int) -> int:
    """Return the trials for each centre of greedy k-means++: about 2 + ln k, if they can be afforded."""
    return min(2 + 7 * (k.bit_length() - 1) // 10, _GREEDY_OPERATIONS // (n_rows * (columns + 2) * k))


def greedy(
    summary: Summary, k: int, key: tuple[int, int], on_progress: Callable[[int], None] = lambda count: None
) -> tuple[Array, Array]:
    count = max(1, _trials(len(summary.rows), summary.rows.shape[1], k))
    return greedy_centres(*summary, uniform((*key, _GREEDY_KEY), np.arange(k * count)).reshape(k, count), on_progress)


def summarise(rules: Rules, size: int, k: int, key: tuple[int, int], state: SeedingState) -> Steps[Summary | None]:
    """Return a weighted sample of about `size` rows or, if that is too few for each cluster, the means of cells."""
    if rules.n_points <= max(2 * size, ROUNDS * _per_round(k)):
        summary = yield from every_row(rules)
        return summary if len(summary.rows) else None
    sample = (yield from weighted_sample(rules, k, size, key, state)) if size >= 16 * k else None
    return sample or (yield from cell_means(rules, _per_round(k), key, state))


def _summary_size(init: str, n_points: int, columns: int, k: int) -> int | None:
    """Return None where even a summary would take too long to search."""
    if init in MAX_K:
        return _REGION_ROWS
    if _trials(min(n_points, ROUNDS * _per_round(k)), columns, k) < 2:
        return None
    return n_points if n_points * (columns + 2) * k <= _SMALL_JOB else 0


def most_summary_rows(init: str, n_points: int, columns: int, k: int) -> int:
    """Return about how many rows a named start holds at once."""
    size = None if init in ("first", "random") else _summary_size(init, n_points, columns, k)
    return 0 if size is None else min(n_points, max(2 * size, ROUNDS * _per_round(k)))


def seed(init: str, request: StartRequest, state: SeedingState) -> Steps[Array | None]:
    """Return the centres of a named start."""
    rules, shape, k, key, _, on_stage = request
    columns = shape.n_columns
    if init == "first":
        return (yield from choose(First(rules.selection, k), state.choosing))
    if init == "random":
        return (yield from choose(Draw(rules.selection, k, key), state.choosing))
    if (size := _summary_size(init, rules.n_points, columns, k)) is None:
        return (yield from oversample(rules.selection, _growing_counts(k), key, state))
    summary = yield from summarise(rules, size, k, key, state)
    if summary is None:
        return None
    centres: Array = summary.rows[greedy(summary, k, key, lambda count: on_stage(count, count / k))[0]]
    if init == "k-means++" or len(centres) < k:
        return centres
    if init == "density":
        return density_peaks(summary, centres)
    covering = canopies(summary, centres, key)
    centres = covering.rows[greedy(covering, k, key)[0]]
    return centres
