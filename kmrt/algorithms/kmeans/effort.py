"""The effort decides which iterations follow a start: none, plain Lloyd, or longer steps that stop on their gain."""

import dataclasses
import math
from collections.abc import Callable

import msgspec

from kmrt.algorithms.init.auto import grows
from kmrt.algorithms.kmeans.lloyd import LloydState, Progress, Rules, lloyd
from kmrt.algorithms.program import Steps

EFFORTS = ("quick", "normal")
DEFAULT_TOL = 1e-4
QUICK_ROWS = 256  # for each cluster, in the sample on which the quick effort iterates from a start of the user's choice

_FEWEST_ACCELERATED = 128  # rows to a cluster; with fewer, longer steps cost more in bounds than they gain


class IterationPlan(msgspec.Struct, forbid_unknown_fields=True):
    """The default is plain Lloyd on all rows."""

    iterates: bool = True  # or the start is the result
    least_gain: float = 0.0
    accelerated: bool = False
    sample: int | None = None  # the rows to iterate on, if not all


def plan_iterations(rules: Rules, k: int, columns: int, quick: bool, auto: bool, n_found: int) -> IterationPlan:
    """Return what follows a start that has found `n_found` of the k centres. `auto` says that it was the default."""
    if not (quick or auto):
        return IterationPlan()
    if quick and auto and n_found == k and rules.tol:
        return IterationPlan(iterates=False)
    is_grown = grows(rules.n_points, columns, k)
    per_cluster = rules.n_points / k if is_grown else math.inf
    # With few rows to a cluster, a small gain only fits the centroids to the rows' noise. At large k it is dear too.
    # Many centres drift for longer than a few, in steps that each gain less.
    factor = 10 if quick else max(0.1 if is_grown else 0.5, 500 / per_cluster * min(max(1, k / 2048), 3))
    is_sampled = not auto and rules.tol and 2 * QUICK_ROWS * k <= rules.n_points
    return IterationPlan(
        least_gain=factor * (rules.tol or DEFAULT_TOL),
        accelerated=per_cluster > _FEWEST_ACCELERATED or not auto,
        sample=QUICK_ROWS * k if is_sampled else None,
    )


def iterate(
    plan: IterationPlan, rules: Rules, state: LloydState, seed: int, on_iteration: Callable[[Progress | None], None]
) -> Steps[None]:
    """Carry out the plan. It and `state` change in place, so a resumed fit goes on where this one was."""
    if plan.sample is not None:
        selection = msgspec.structs.replace(rules.selection, sample=plan.sample, seed=seed)
        on_sample = dataclasses.replace(_following(plan, rules), selection=selection, n_points=plan.sample)
        yield from lloyd(on_sample, state, on_iteration)
        if state.n_distinct is None:
            return
        plan.sample, plan.accelerated = None, False  # the other rows may have more to offer
        state.restart()
    if plan.iterates:
        yield from lloyd(_following(plan, rules), state, on_iteration)


def _following(plan: IterationPlan, rules: Rules) -> Rules:
    return dataclasses.replace(rules, least_gain=plan.least_gain, accelerated=plan.accelerated)
