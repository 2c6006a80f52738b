"""Each worker's measured speed decides its share of the blocks."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass

from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.messages import TaskId

BACKOFF_S = 1.0  # without blocks, after holding the job up; doubles with each offence
MAX_BACKOFF_S = 60.0
REVIEW_PASSES = 4
WORTH_MOVING = 0.06  # of a pass's time
WORTH_MOVING_S = 0.0005


@dataclass(slots=True, eq=False)
class WorkerState:
    """The schedule keeps this of each worker."""

    name: str
    threads: int
    speed: float  # relative to the others'
    owned: Blocks = 0
    warm: Blocks = 0  # what it has answered for, and kept since
    task: TaskId | None = None
    since_s: float = 0.0
    asked_after_s: float = 0.0  # how old the task was when the worker was last asked to trim it
    accountable: bool = False  # its death would count against the task
    answered: bool = False  # the answer waits to be collected
    done: int = 0  # blocks and time in this pass
    busy_s: float = 0.0
    evidence_s: float = 0.0  # how much measured time stands behind `speed`
    blocks_per_s: float = 0.0
    backoff_until_s: float | None = None
    backoffs: float = 0.0

    def back_off(self, now_s: float) -> None:
        self.backoff_until_s = now_s + min(BACKOFF_S * 2**self.backoffs, MAX_BACKOFF_S)
        self.backoffs = min(self.backoffs + 1, 10)


def shares(workers: Collection[WorkerState], n_blocks: int) -> dict[WorkerState, int]:
    """Return the number of blocks for each worker that ends them soonest."""
    fit = [state for state in workers if state.backoff_until_s is None] or list(workers)
    total_speed = sum(state.speed for state in fit)
    counts = [int(n_blocks * state.speed / total_speed) for state in fit]
    ends = [((counts[index] + 1) / state.speed, index) for index, state in enumerate(fit)]
    heapq.heapify(ends)
    for _ in range(n_blocks - sum(counts) if fit else 0):
        index = ends[0][1]
        counts[index] += 1
        heapq.heapreplace(ends, ((counts[index] + 1) / fit[index].speed, index))
    return dict(zip(fit, counts, strict=True))


class Balance:
    """Passes differ in cost, so workers are measured against each other, within a pass."""

    def __init__(self, workers: Collection[WorkerState]) -> None:
        self._workers = workers
        self.cost_s = 0.0  # of a block at speed 1, as last seen
        self._dearest_s = 0.0
        self._passes = 0  # measured since the last review
        self._regret_s = 0.0

    def update_cost(self) -> None:
        if done := sum(state.done for state in self._workers):
            self.cost_s = sum(state.busy_s * state.speed for state in self._workers) / done

    def measure(self, *, disturbed: bool) -> None:
        """Learn from the pass that has ended. A disturbed one, with cold blocks in it, says nothing of speeds."""
        timed = [state for state in self._workers if state.busy_s > 0]
        for state in timed:
            state.blocks_per_s = state.done / state.busy_s
        self.update_cost()
        if disturbed or len(timed) < 2:
            return
        self._dearest_s = max(self._dearest_s, self.cost_s)
        self._passes += 1
        pass_s = max(state.busy_s for state in timed)
        for state in timed:
            evidence_s = state.evidence_s * (0.9 if pass_s < 0.1 else 0.7)
            state.evidence_s = evidence_s + state.busy_s
            state.speed = (evidence_s * state.speed + state.done * self.cost_s) / state.evidence_s
            state.backoffs = max(0.0, state.backoffs - pass_s / MAX_BACKOFF_S)

    def is_worth_moving(self, n_blocks: int) -> bool:
        """A moved block is cold for a pass. So blocks move once the imbalance has cost as much as the move will."""
        if self._passes < REVIEW_PASSES or not self._workers:
            return False
        passes, self._passes = self._passes, 0
        fair = shares(self._workers, n_blocks)
        longest = max(state.owned.bit_count() / state.speed for state in self._workers)
        gain = longest - max(share / state.speed for state, share in fair.items())
        if gain < WORTH_MOVING * longest or gain * self.cost_s < WORTH_MOVING_S:
            self._regret_s = 0.0
            return False
        self._regret_s += passes * gain * self.cost_s
        cold_s = 2 * self._dearest_s
        if self._regret_s < cold_s * max(
            (share - state.owned.bit_count()) / state.speed for state, share in fair.items()
        ):
            return False
        self._regret_s = 0.0
        return True
