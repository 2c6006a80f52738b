"""The default start: a few centres are found on a summary in one thread, and the workers grow them into the rest."""

import math

import numpy as np

from kmrt.algorithms.init.even import EvenGrowth, repays_effort, with_uniform_samples
from kmrt.algorithms.init.growth import Growth, GrowthState, first_level
from kmrt.algorithms.init.repair import repair
from kmrt.algorithms.init.routing import Coreset
from kmrt.algorithms.init.sampling import uniform_sample
from kmrt.algorithms.init.stages import plan_stages
from kmrt.algorithms.init.starts import First, greedy, summarise
from kmrt.algorithms.init.summary import SeedingState, StartRequest, Summary
from kmrt.algorithms.kmeans.choosing import Choosing, Found, choose
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Steps
from kmrt.kernels.assign import measure_all
from kmrt.kernels.definition import as_points
from kmrt.rows import Array

# An operation is one column of one distance. All of these are spent on one thread.
_TINY_JOB = 12_000_000  # n (d + 6) (k + 16), up to which an iteration in the kernel costs less than sending out a pass
_FEW_CENTRES = 80_000  # k k (d + 2), up to which the search on a summary takes no longer than the passes of a growth
_SUMMARY_CELLS = 4_000_000
_AMPLE_CELLS = {True: 80_000, False: 160_000}  # quick or not; the former ends 0.7% higher on pixels, 5 ms sooner
_LEAST_BUDGET = 40_000_000
_MOST_BASE_CENTRES = 16
_PILOT_ROWS = 64  # for each of those


def auto_start(request: StartRequest, profile: Profile, state: SeedingState, even: bool) -> Steps[Array | None]:
    """Return the centres of the default start. With `even`, their clusters have about the same sizes."""
    rules, shape, k, key, quick, on_stage = request
    columns, n_points = shape.n_columns, rules.n_points
    if not grows(n_points, columns, k):
        return (yield from _on_summary(rules, columns, k, key, quick, state))
    base = max(2, min(math.isqrt(_FEW_CENTRES // (columns + 2)), k // 2, _MOST_BASE_CENTRES))
    if state.growth is None:
        if (coreset := (yield from _coreset(rules, profile, base, k, key))) is None:
            return None
        state.growth = GrowthState(with_uniform_samples(first_level(coreset)) if even else first_level(coreset))
    quick |= even and not repays_effort(n_points, columns, k)
    stages, pool = plan_stages(base, k, n_points, columns, quick, even), 96 if quick else 256
    growth = (EvenGrowth if even else Growth)(rules.selection, profile, shape, stages, pool, not (even and quick))
    return (yield from growth.run(state.growth, on_stage))


def grows(n_points: int, columns: int, k: int) -> bool:
    """Return whether k is too large for the search on a summary alone."""
    return k > 4 and k * k * (columns + 2) > _FEW_CENTRES and not _is_tiny(n_points, columns, k)


def _is_tiny(n_points: int, columns: int, k: int) -> bool:
    return n_points * (columns + 6) * (k + 16) <= _TINY_JOB


def summary_size(n_points: int, columns: int, k: int, quick: bool = False) -> int:
    """Return about how many rows the summary has when the centres are not grown."""
    if _is_tiny(n_points, columns, k):
        return n_points
    wanted = max(min(2048, 1_000_000 // columns), 96 * k, min(n_points // 8, _AMPLE_CELLS[quick] // (columns + 2)))
    return min(wanted, max(16 * k, _SUMMARY_CELLS // columns))


def _on_summary(
    rules: Rules, columns: int, k: int, key: tuple[int, int], quick: bool, state: SeedingState
) -> Steps[Array | None]:
    n_points, is_tiny = rules.n_points, _is_tiny(rules.n_points, columns, k)
    summary = yield from summarise(rules, summary_size(n_points, columns, k, quick), k, key, state)
    if summary is None:
        return None
    # It allows some twenty iterations on the summary and, at normal effort, as much as one on all rows.
    budget = 8 * len(summary.rows) * k * (columns + 24) + n_points * k * (columns + 8)
    budget = _LEAST_BUDGET + min(budget // 8 if quick else budget, 100 * _LEAST_BUDGET)
    return _search(summary, k, key, budget, finish=100 * _TINY_JOB * is_tiny)


def _search(summary: Summary, k: int, key: tuple[int, int], budget: int, finish: int = 0) -> Array:
    chosen, searched = greedy(summary, k, key)
    if len(chosen) < k:
        centres: Array = summary.rows[chosen]
        return centres
    return repair(searched, summary.weights, searched[chosen], key, budget, finish)


def _coreset(rules: Rules, profile: Profile, count: int, k: int, key: tuple[int, int]) -> Steps[Coreset | None]:
    """Find the first centres on a uniform sample, and estimate from it the total weight and error."""
    pilot = yield from uniform_sample(rules, _PILOT_ROWS * count, key)
    if pilot is None or not pilot.weights.any():
        if (rows := (yield from choose(First(rules.selection, 1), Choosing()))) is None:
            return None
        pilot = Found(np.empty(0, np.int64), rows, profile.largest[-2:-1])
    centres = _search(Summary(pilot.rows, pilot.weights), count, key, budget=0).astype(np.float64)
    errors = measure_all(as_points(pilot.rows), centres).squares * pilot.weights
    # A far row in the pilot would claim the whole error, though it can be taken only once.
    error = math.fsum(np.sort(errors)[: len(errors) - len(errors) // 200].tolist())
    weight = math.fsum(pilot.weights.tolist())
    return Coreset(key, centres, 0.5 / max(weight, 1e-250), 0.5 / max(error, 1e-250), pilot.indexes, k)
