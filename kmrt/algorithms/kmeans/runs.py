"""A fit makes one run or several. This is what it keeps of them, and what it reports of the one under way."""

import msgspec
import numpy as np

from kmrt.algorithms.init.summary import SeedingState
from kmrt.algorithms.kmeans.balance import MOST_IMBALANCE, BalanceState
from kmrt.algorithms.kmeans.effort import IterationPlan
from kmrt.algorithms.kmeans.lloyd import LloydState, Progress
from kmrt.algorithms.kmeans.picture import Plane
from kmrt.algorithms.limits.fit import LimitedState, Outcome
from kmrt.algorithms.limits.pricing import Pricing
from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Record, State
from kmrt.events import Iteration
from kmrt.rows import Array


class FinishedRun(Record, frozen=True):
    centroids: Array
    n_iter: int
    converged: bool
    n_distinct: int | None
    inertia: float = 0.0  # measured only when there are runs to choose between
    limited: Outcome | None = None
    imbalance: float | None = None

    @property
    def pricing(self) -> Pricing | None:
        return None if self.limited is None else self.limited.pricing

    @property
    def rank(self) -> tuple[bool, float, float]:
        """The least is best. A run gains inertia by missing the sizes that were asked for, so those come first."""
        return bool(self.limited and not self.limited.met), max(self.imbalance or 0, MOST_IMBALANCE), self.inertia


class FitState(State):
    profile: Profile | None = None
    plane: Plane | None = None
    run: int = 0
    seeding: SeedingState = msgspec.field(default_factory=SeedingState)
    plan: IterationPlan = msgspec.field(default_factory=IterationPlan)
    lloyd: LloydState | None = None
    balancing: BalanceState | None = None
    limited: LimitedState | None = None
    best: FinishedRun | None = None


def iteration_event(progress: Progress, state: FitState, max_iter: int, runs: int) -> Iteration:
    assert state.lloyd is not None
    current, k = state.lloyd, len(state.lloyd.centroids)
    sizes, centroids = [], []
    if state.plane:
        ranked = np.sort(progress.weights)[::-1]
        sizes = [round(size) for size in ranked[np.linspace(0, k - 1, min(k, 64), dtype=int)].tolist()]
        centroids = state.plane.project(current.centroids[:: -(-k // 256)])
    return Iteration(
        iteration=current.iteration,
        inertia=progress.inertia,
        shift=progress.shift,
        changed=progress.changed,
        max_iter=max_iter,
        shift_goal=progress.shift_goal,
        changed_goal=progress.changed_goal,
        gain=progress.gain,
        gain_goal=progress.gain_goal,
        run=state.run + 1,
        runs=runs,
        sizes=sizes,
        centroids=centroids,
    )
