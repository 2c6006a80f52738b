"""Which worker does which blocks. Events and the time go in, commands come out; no clock or socket is touched."""

import bisect
import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from kmrt.errors import KmrtError
from kmrt.nodes.messages import Blocks, Ticket

MAX_STRIKES = 5  # tasks lost with one block in them, in one pass

OVERDUE_FACTOR = 3
OVERDUE_S = 0.05
COLD_FACTOR = 10  # a worker's first task on some blocks, or of its kind, reads rows and loads kernels
COLD_S = 1.0

BENCH_S = 1.0  # without blocks, after holding the job up; doubles with each offence
MAX_BENCH_S = 60.0
REVIEW_PASSES = 4
WORTH_MOVING = 0.06  # of a pass's time; moved blocks are cold for one pass
WORTH_MOVING_S = 0.0005

Worker = TypeVar("Worker", bound=Hashable)


def each(blocks: Blocks) -> Iterator[int]:
    while blocks:
        lowest = blocks & -blocks
        yield lowest.bit_length() - 1
        blocks ^= lowest


def first(blocks: Blocks, count: int) -> Blocks:
    if blocks.bit_count() <= count:
        return blocks
    end = bisect.bisect_left(range(blocks.bit_length()), count, key=lambda end: (blocks & (1 << end) - 1).bit_count())
    return blocks & (1 << end) - 1


@dataclass(frozen=True, slots=True)
class Give(Generic[Worker]):
    worker: Worker
    ticket: Ticket
    owned: Blocks
    retry: bool


@dataclass(frozen=True, slots=True)
class Withdraw(Generic[Worker]):
    worker: Worker
    ticket: Ticket


@dataclass(frozen=True, slots=True)
class Moved:
    name: str
    blocks: Blocks
    reason: str


@dataclass(slots=True)
class Hand:
    """A worker, as the schedule sees it."""

    name: str
    threads: int
    speed: float  # relative to the others'
    owned: Blocks = 0
    warm: Blocks = 0  # what it has answered for, and kept since
    task: Ticket | None = None
    since_s: float = 0.0
    accountable: bool = False  # its death would be a strike against the task
    answered: bool = False  # the answer waits to be collected
    done: int = 0  # blocks and time in this pass
    busy_s: float = 0.0
    evidence_s: float = 0.0  # how much measured time stands behind `speed`
    blocks_per_s: float = 0.0
    benched_until_s: float | None = None
    offences: float = 0.0


class Schedule(Generic[Worker]):
    """One run of one job. Blocks stick to their owner from pass to pass, since its caches are warm."""

    def __init__(self, job: str, run: str, n_blocks: int) -> None:
        self._job, self._run = job, run
        self.all: Blocks = (1 << n_blocks) - 1
        self.hands: dict[Worker, Hand] = {}
        self.pending: Blocks = 0  # not yet counted in this pass
        self._step = 0
        self._covered: Blocks = 0  # in some task
        self._contested: Blocks = 0  # in two
        self._task_blocks: Callable[[int], int] = lambda threads: n_blocks
        self._new_kind = self._disturbed = self._unshared = False
        self._cost_s: float | None = None  # of a block at speed 1
        self._measured_passes = 0
        self._strikes: Counter[int] = Counter()
        self._blamed: set[str] = set()
        self._orphans: list[Moved] = []
        self._commands: list[Give[Worker] | Withdraw[Worker] | Moved] = []

    def add(self, worker: Worker, name: str, threads: int, warm: Blocks = 0) -> None:
        """It takes blocks that have no owner now, and its full share from the next pass."""
        others = self.hands.values()
        per_thread = sum(hand.speed for hand in others) / sum(hand.threads for hand in others) if others else 1.0
        hand = Hand(name, threads, threads * per_thread, owned=warm & self._unowned())
        self.hands[worker] = hand
        self._unshared = True
        if self.pending:
            self._share_out()

    def remove(self, worker: Worker, reason: str, *, died: bool = False) -> None:
        hand = self.hands.pop(worker)
        task = hand.task
        self._disown(hand, reason)
        if died and task and hand.accountable and hand.name not in self._blamed:
            self._blamed.add(hand.name)  # if it comes back and goes again, it did not die of this task
            self._strike(task.blocks, f"the last was {hand.name}: {reason}")

    def begin(self, step: int, now_s: float, task_blocks: Callable[[int], int], *, new_kind: bool = False) -> None:
        """Start a pass. `task_blocks` gives the most blocks in a task, from a worker's threads."""
        self._step, self._task_blocks, self._new_kind = step, task_blocks, new_kind
        self._measure()
        self.pending, self._covered, self._contested = self.all, 0, 0
        self._disturbed = new_kind
        self._strikes.clear()
        self._blamed.clear()
        for hand in self.hands.values():
            hand.done, hand.busy_s = 0, 0.0
            if hand.benched_until_s is not None and now_s >= hand.benched_until_s:
                hand.benched_until_s, self._unshared = None, True
                hand.speed = max(hand.speed, self._mean_speed() / 8)
        if self._unshared or self._measured_passes >= REVIEW_PASSES:
            self._rebalance(now_s)

    def holds(self, worker: Worker, ticket: Ticket) -> bool:
        """The fence. A worker's task is withdrawn as soon as any of its blocks is counted, or its step is over."""
        return worker in self.hands and self.hands[worker].task == ticket

    def starting(self, worker: Worker, ticket: Ticket) -> None:
        """A retry counts only once it is known to have begun. Else workers that had already gone, and whose loss is
        learnt one by one, would each be a strike against the same blocks."""
        if self.holds(worker, ticket):
            self.hands[worker].accountable = True

    def finished(self, worker: Worker, now_s: float) -> None:
        """The task's computing is over, though its answer may still have to travel."""
        hand = self.hands[worker]
        if hand.task and not hand.answered:
            hand.answered = True
            hand.done += hand.task.blocks.bit_count()
            hand.busy_s += now_s - hand.since_s

    def accept(self, worker: Worker, ticket: Ticket, now_s: float) -> bool:
        """Whether the answer counts. It counts whole or not at all."""
        if not self.holds(worker, ticket):
            return False
        self.finished(worker, now_s)
        hand, blocks = self.hands[worker], ticket.blocks
        hand.task = None
        hand.warm |= blocks
        self.pending &= ~blocks
        self._covered &= ~blocks
        if blocks & self._contested:
            self._settle_contest(hand, blocks, now_s)
        return True

    def fail(self, worker: Worker, ticket: Ticket, reason: str, now_s: float) -> None:
        if self.holds(worker, ticket):
            hand = self.hands[worker]
            self._strike(ticket.blocks, f"last on {hand.name}: {reason}")
            self._bench(hand, now_s)
            self._disown(hand, f"its task failed: {reason}")

    def check(self, now_s: float) -> None:
        """Give idle workers a part of what others are late with. Call it often."""
        idle = [worker for worker, hand in self.hands.items() if self._is_idle(hand)]
        if not idle or not self.pending:
            return
        self._cost_s = self._cost_so_far() or self._cost_s
        for hand in self.hands.values():
            if not idle or hand.task is None or hand.answered:
                continue
            backlog = hand.owned & self.pending & ~self._covered
            if not hand.task.blocks & self._contested and self._is_overdue(hand, hand.task.blocks, now_s):
                self._speculate(hand.task.blocks, idle, now_s)
            elif backlog.bit_count() >= 4 * self._task_blocks(hand.threads):
                taken = backlog ^ first(backlog, backlog.bit_count() * 3 // 4)
                self._transfer(hand, self.hands[idle.pop()], taken, "it is slow")

    def commands(self, now_s: float, *, may_start: bool = True) -> list[Give[Worker] | Withdraw[Worker] | Moved]:
        """What must be done, after all that has happened since the last call."""
        if may_start and (free := self.pending & ~self._covered):
            for worker, hand in self.hands.items():
                if hand.task is None and hand.owned & free:
                    self._give(worker, first(hand.owned & free, self._task_blocks(hand.threads)), now_s)
        commands, self._commands = self._commands, []
        return commands

    def _give(self, worker: Worker, blocks: Blocks, now_s: float) -> None:
        hand = self.hands[worker]
        hand.task, hand.since_s, hand.answered = Ticket(self._job, self._run, self._step, blocks), now_s, False
        hand.warm &= hand.owned
        self._covered |= blocks
        self._disturbed |= bool(blocks & ~hand.warm)
        retry = bool(self._strikes) and any(block in self._strikes for block in each(blocks))
        hand.accountable = not retry
        self._commands.append(Give(worker, hand.task, hand.owned | blocks, retry))

    def _strike(self, blocks: Blocks, cause: str) -> None:
        self._strikes.update(each(blocks))
        if max(self._strikes.values()) >= MAX_STRIKES:
            raise KmrtError(f"the same rows were lost in {MAX_STRIKES} tasks, so the job is given up; {cause}")

    # Lateness.

    def _is_idle(self, hand: Hand) -> bool:
        return hand.task is None and not hand.owned & self.pending & ~self._covered and hand.benched_until_s is None

    def _is_overdue(self, hand: Hand, blocks: Blocks, now_s: float) -> bool:
        expected_s = blocks.bit_count() * (self._cost_s or 0.0) / hand.speed
        if self._new_kind or blocks & ~hand.warm or not self._cost_s:
            return now_s - hand.since_s > COLD_FACTOR * expected_s + COLD_S
        return now_s - hand.since_s > OVERDUE_FACTOR * expected_s + OVERDUE_S

    def _speculate(self, blocks: Blocks, idle: list[Worker], now_s: float) -> None:
        piece = -(-blocks.bit_count() // len(idle))
        while blocks and idle:
            worker = idle.pop()
            part = first(blocks, min(piece, self._task_blocks(self.hands[worker].threads)))
            self._contested |= part
            self._give(worker, part, now_s)
            blocks ^= part

    def _settle_contest(self, winner: Hand, blocks: Blocks, now_s: float) -> None:
        for worker, hand in self.hands.items():
            if hand.task and hand.task.blocks & blocks:
                self._commands.append(Withdraw(worker, hand.task))
                late, hand.task = hand.task.blocks, None
                if hand.owned & blocks:
                    at_most = late.bit_count() * (self._cost_s or 0.0) / max(now_s - hand.since_s, 1e-6)
                    hand.speed = min(hand.speed, max(at_most, hand.speed / 4))
                    self._bench(hand, now_s)
                    self._disown(hand, "it is slow", heir=winner)
        self._recount_tasks()

    def _bench(self, hand: Hand, now_s: float) -> None:
        hand.benched_until_s = now_s + min(BENCH_S * 2**hand.offences, MAX_BENCH_S)
        hand.offences = min(hand.offences + 1, 10)

    def _recount_tasks(self) -> None:
        self._covered = self._contested = 0
        for hand in self.hands.values():
            if hand.task:
                self._contested |= self._covered & hand.task.blocks
                self._covered |= hand.task.blocks

    # Ownership.

    def _unowned(self) -> Blocks:
        unowned = self.all
        for hand in self.hands.values():
            unowned &= ~hand.owned
        return unowned

    def _disown(self, hand: Hand, reason: str, heir: Hand | None = None) -> None:
        if hand.owned:
            self._orphans.append(Moved(hand.name, hand.owned, reason))
        if heir is not None:
            heir.owned |= hand.owned & heir.warm
        for other in self.hands.values():  # whoever is already at work on them keeps them
            if other.task and other is not hand:
                other.owned |= other.task.blocks & hand.owned
        hand.owned, hand.task = 0, None
        self._recount_tasks()
        self._share_out()

    def _transfer(self, giver: Hand, taker: Hand | None, blocks: Blocks, reason: str) -> None:
        giver.owned &= ~blocks
        if taker is not None:
            taker.owned |= blocks
        if giver.warm:
            self._commands.append(Moved(giver.name, blocks, reason))

    def _share_out(self) -> None:
        """Give the blocks that have no owner to those who are short of their share."""
        if not self.hands:
            return
        if unowned := self._unowned():
            for hand, share in self._shares():
                part = first(unowned, max(0, share - hand.owned.bit_count()))
                hand.owned |= part
                unowned ^= part
        self._commands += self._orphans
        self._orphans.clear()

    def _shares(self) -> list[tuple[Hand, int]]:
        """The number of blocks for each worker that ends a pass soonest."""
        fit = [hand for hand in self.hands.values() if hand.benched_until_s is None] or list(self.hands.values())
        n_blocks, total_speed = self.all.bit_length(), sum(hand.speed for hand in fit)
        counts = [int(n_blocks * hand.speed / total_speed) for hand in fit]
        ends = [((count + 1) / hand.speed, index) for index, (hand, count) in enumerate(zip(fit, counts, strict=True))]
        heapq.heapify(ends)
        for _ in range(n_blocks - sum(counts)):
            index = ends[0][1]
            counts[index] += 1
            heapq.heapreplace(ends, ((counts[index] + 1) / fit[index].speed, index))
        return list(zip(fit, counts, strict=True))

    def _rebalance(self, now_s: float) -> None:
        joined, self._unshared, self._measured_passes = self._unshared, False, 0
        if not self.hands:
            return
        shares = self._shares()
        if not joined:
            longest = max(hand.owned.bit_count() / hand.speed for hand in self.hands.values())
            gain = longest - max(share / hand.speed for hand, share in shares)
            if gain < WORTH_MOVING * longest or gain * (self._cost_s or 0.0) < WORTH_MOVING_S:
                return
        counts = {id(hand): share for hand, share in shares}
        for hand in self.hands.values():
            if excess := hand.owned ^ first(hand.owned, counts.get(id(hand), 0)):
                self._transfer(hand, None, excess, "a worker has joined" if joined else "it is slow")
                if not hand.owned and not joined:
                    self._bench(hand, now_s)  # with no blocks it cannot be measured, so it is tried again later
        self._share_out()

    # Speed.

    def _mean_speed(self) -> float:
        return sum(hand.speed for hand in self.hands.values()) / len(self.hands)

    def _cost_so_far(self) -> float | None:
        done = sum(hand.done for hand in self.hands.values())
        return sum(hand.busy_s * hand.speed for hand in self.hands.values()) / done if done else None

    def _measure(self) -> None:
        """Learn from the pass that has ended. Passes differ in cost, so workers are measured against each other."""
        timed = [hand for hand in self.hands.values() if hand.busy_s > 0]
        if not timed:
            return
        for hand in timed:
            hand.blocks_per_s = hand.done / hand.busy_s
        self._cost_s = cost_s = self._cost_so_far() or 0.0
        if self._disturbed or len(timed) < 2:
            return
        pass_s = max(hand.busy_s for hand in timed)
        memory = 0.9 if pass_s < 0.1 else 0.5
        self._measured_passes += 1 if pass_s < 0.1 else 2
        for hand in timed:
            evidence_s = memory * hand.evidence_s
            hand.evidence_s = evidence_s + hand.busy_s
            hand.speed = (evidence_s * hand.speed + hand.done * cost_s) / hand.evidence_s
            hand.offences = max(0.0, hand.offences - pass_s / MAX_BENCH_S)
