"""How fast each worker is, and so what share of the blocks it should have."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass

from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.messages import Ticket

BENCH_S = 1.0  # without blocks, after holding the job up; doubles with each offence
MAX_BENCH_S = 60.0
REVIEW_PASSES = 4
WORTH_MOVING = 0.06  # of a pass's time
WORTH_MOVING_S = 0.0005


@dataclass(slots=True, eq=False)
class Hand:
    """A worker, as the schedule sees it."""

    name: str
    threads: int
    speed: float  # relative to the others'
    owned: Blocks = 0
    warm: Blocks = 0  # what it has answered for, and kept since
    task: Ticket | None = None
    since_s: float = 0.0
    asked_after_s: float = 0.0  # how old the task was when the worker was last asked to trim it
    accountable: bool = False  # its death would be a strike against the task
    answered: bool = False  # the answer waits to be collected
    done: int = 0  # blocks and time in this pass
    busy_s: float = 0.0
    evidence_s: float = 0.0  # how much measured time stands behind `speed`
    blocks_per_s: float = 0.0
    benched_until_s: float | None = None
    offences: float = 0.0

    def bench(self, now_s: float) -> None:
        self.benched_until_s = now_s + min(BENCH_S * 2**self.offences, MAX_BENCH_S)
        self.offences = min(self.offences + 1, 10)


def shares(hands: Collection[Hand], n_blocks: int) -> dict[Hand, int]:
    """The number of blocks for each worker that ends them soonest."""
    fit = [hand for hand in hands if hand.benched_until_s is None] or list(hands)
    total_speed = sum(hand.speed for hand in fit)
    counts = [int(n_blocks * hand.speed / total_speed) for hand in fit]
    ends = [((counts[index] + 1) / hand.speed, index) for index, hand in enumerate(fit)]
    heapq.heapify(ends)
    for _ in range(n_blocks - sum(counts) if fit else 0):
        index = ends[0][1]
        counts[index] += 1
        heapq.heapreplace(ends, ((counts[index] + 1) / fit[index].speed, index))
    return dict(zip(fit, counts, strict=True))


class Balance:
    """Passes differ in cost, so workers are measured against each other, within a pass."""

    def __init__(self, hands: Collection[Hand]) -> None:
        self._hands = hands
        self.cost_s = 0.0  # of a block at speed 1, as last seen
        self._dearest_s = 0.0
        self._passes = 0  # measured since the last review
        self._regret_s = 0.0

    def update_cost(self) -> None:
        if done := sum(hand.done for hand in self._hands):
            self.cost_s = sum(hand.busy_s * hand.speed for hand in self._hands) / done

    def measure(self, *, disturbed: bool) -> None:
        """Learn from the pass that has ended. A disturbed one, with cold blocks in it, says nothing of speeds."""
        timed = [hand for hand in self._hands if hand.busy_s > 0]
        for hand in timed:
            hand.blocks_per_s = hand.done / hand.busy_s
        self.update_cost()
        if disturbed or len(timed) < 2:
            return
        self._dearest_s = max(self._dearest_s, self.cost_s)
        self._passes += 1
        pass_s = max(hand.busy_s for hand in timed)
        for hand in timed:
            evidence_s = hand.evidence_s * (0.9 if pass_s < 0.1 else 0.7)
            hand.evidence_s = evidence_s + hand.busy_s
            hand.speed = (evidence_s * hand.speed + hand.done * self.cost_s) / hand.evidence_s
            hand.offences = max(0.0, hand.offences - pass_s / MAX_BENCH_S)

    def is_worth_moving(self, n_blocks: int) -> bool:
        """A moved block is cold for a pass. So blocks move once the imbalance has cost as much as the move will."""
        if self._passes < REVIEW_PASSES or not self._hands:
            return False
        passes, self._passes = self._passes, 0
        fair = shares(self._hands, n_blocks)
        longest = max(hand.owned.bit_count() / hand.speed for hand in self._hands)
        gain = longest - max(share / hand.speed for hand, share in fair.items())
        if gain < WORTH_MOVING * longest or gain * self.cost_s < WORTH_MOVING_S:
            self._regret_s = 0.0
            return False
        self._regret_s += passes * gain * self.cost_s
        cold_s = 2 * self._dearest_s
        if self._regret_s < cold_s * max((share - hand.owned.bit_count()) / hand.speed for hand, share in fair.items()):
            return False
        self._regret_s = 0.0
        return True
