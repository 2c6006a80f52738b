"""Which worker does which blocks. Events and the time go in, commands come out; no clock or socket is touched."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from kmrt.errors import KmrtError
from kmrt.nodes.master.balance import Balance, Hand, shares
from kmrt.nodes.protocol.blocks import Blocks, each, first
from kmrt.nodes.protocol.messages import Abort, Ticket, Trim

MAX_STRIKES = 5  # tasks lost with one block in them, in one pass

OVERDUE_FACTOR = 3
OVERDUE_S = 0.05
COLD_FACTOR = 10  # a worker's first task on some blocks, or of its kind, reads rows and loads kernels
COLD_S = 1.0

LATE_FACTOR = 1.1  # then the worker is asked whether it is slow, and would give up a part of its task
LATE_S = 0.01
SLOW_FACTOR = 2.0  # its helpers would find the blocks cold, so a little slowness is cheaper to bear
SLOW_NEW_KIND_FACTOR = 1.5  # the blocks are as cold where they are

Worker = TypeVar("Worker", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Give(Generic[Worker]):
    worker: Worker
    ticket: Ticket
    owned: Blocks
    retry: bool


@dataclass(frozen=True, slots=True)
class Tell(Generic[Worker]):
    worker: Worker
    message: Abort | Trim


@dataclass(frozen=True, slots=True)
class Moved:
    name: str
    blocks: Blocks
    reason: str


class Schedule(Generic[Worker]):
    """One run of one job. Blocks stick to their owner from pass to pass, since its caches are warm."""

    def __init__(self, job: str, run: str, n_blocks: int) -> None:
        self._job, self._run, self._n_blocks = job, run, n_blocks
        self.all: Blocks = (1 << n_blocks) - 1
        self.hands: dict[Worker, Hand] = {}
        self.pending: Blocks = 0  # not yet counted in this pass
        self._step = 0
        self._covered: Blocks = 0  # in some task
        self._contested: Blocks = 0  # in two
        self._task_blocks: Callable[[int], int] = lambda threads: n_blocks
        self._new_kind = self._disturbed = self._unshared = False
        self._balance = Balance(self.hands.values())
        self._homes: dict[Hand, Blocks] = {}
        self._fed_s: dict[Worker, float] = {}  # when each last got rows from the client
        self._strikes: Counter[int] = Counter()
        self._blamed: set[str] = set()
        self._orphans: list[Moved] = []
        self._commands: list[Give[Worker] | Tell[Worker] | Moved] = []

    def add(self, worker: Worker, name: str, threads: int, warm: Blocks = 0, home: Blocks = 0) -> None:
        """It takes blocks that have no owner now, and its full share from the next pass."""
        others = self.hands.values()
        per_thread = sum(hand.speed for hand in others) / sum(hand.threads for hand in others) if others else 1.0
        hand = Hand(name, threads, threads * per_thread, owned=warm & self._unowned())
        self.hands[worker], self._homes[hand] = hand, home
        self._unshared = True
        if self.pending:
            self._share_out()

    def remove(self, worker: Worker, reason: str, *, died: bool = False) -> None:
        hand = self.hands.pop(worker)
        task = hand.task
        del self._homes[hand]
        self._fed_s.pop(worker, None)
        self._disown(hand, reason)
        if died and task and hand.accountable and hand.name not in self._blamed:
            self._blamed.add(hand.name)  # if it comes back and goes again, it did not die of this task
            self._strike(task.blocks, f"the last was {hand.name}: {reason}")

    def begin(self, step: int, now_s: float, task_blocks: Callable[[int], int], *, new_kind: bool = False) -> None:
        """Start a pass. `task_blocks` gives the most blocks in a task, from a worker's threads."""
        self._step, self._task_blocks, self._new_kind = step, task_blocks, new_kind
        self._balance.measure(disturbed=self._disturbed)
        self.pending, self._covered, self._contested = self.all, 0, 0
        self._disturbed = new_kind
        self._strikes.clear()
        self._blamed.clear()
        for hand in self.hands.values():
            hand.done, hand.busy_s = 0, 0.0
            if hand.benched_until_s is not None and now_s >= hand.benched_until_s:
                hand.benched_until_s, self._unshared = None, True
                hand.speed = max(hand.speed, max(other.speed for other in self.hands.values()) / 8)
        if self.hands and (self._unshared or self._balance.is_worth_moving(self._n_blocks)):
            self._rebalance(now_s)

    def holds(self, worker: Worker, ticket: Ticket) -> bool:
        """The fence. A worker's task is withdrawn as soon as any of its blocks is counted, or its step is over."""
        return worker in self.hands and self.hands[worker].task == ticket

    def starting(self, worker: Worker, ticket: Ticket) -> None:
        """A retry counts only once it is known to have begun. Else workers that had already gone, and whose loss is
        learnt one by one, would each be a strike against the same blocks."""
        if self.holds(worker, ticket):
            self.hands[worker].accountable = True

    def fed(self, worker: Worker, now_s: float) -> None:
        """It has received rows from the client."""
        if worker in self.hands:
            self._fed_s[worker] = now_s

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
            hand.bench(now_s)
            self._disown(hand, f"its task failed: {reason}")

    def trimmed(self, worker: Worker, ticket: Ticket, given_up: Blocks, block_s: float) -> None:
        if not self.holds(worker, ticket):
            return
        hand = self.hands[worker]
        hand.task = ticket.without(given_up)
        hand.speed, hand.evidence_s = min(hand.speed, self._balance.cost_s / block_s or hand.speed), 0.0
        self._recount_tasks()
        if idle := [other for other in self.hands.values() if self._is_idle(other)]:
            self._transfer(hand, idle, given_up & ticket.blocks & hand.owned, "it is slow")

    def check(self, now_s: float) -> None:
        """Give idle workers a part of what others are late with. Call it often."""
        idle = [worker for worker, hand in self.hands.items() if self._is_idle(hand)]
        if not idle or not self.pending:
            return
        self._balance.update_cost()
        busy = [(worker, hand, hand.task) for worker, hand in self.hands.items() if hand.task and not hand.answered]
        helpers_block_s = self._balance.cost_s * len(busy) / sum(self.hands[worker].speed for worker in idle)
        # A worker that is being sent its rows is not late, if its helpers would have to be sent them too.
        fed_s = self._fed_s if all(worker in self._fed_s for worker in idle) else {}
        for worker, hand, task in busy:
            if not idle or task.blocks & self._contested:
                continue
            block_s, age_s = self._balance.cost_s / hand.speed, now_s - max(hand.since_s, fed_s.get(worker, 0.0))
            expected_s = task.blocks.bit_count() * block_s
            cold = self._new_kind or task.blocks & ~hand.warm or not block_s
            backlog = hand.owned & self.pending & ~self._covered
            if age_s > (COLD_FACTOR * expected_s + COLD_S if cold else OVERDUE_FACTOR * expected_s + OVERDUE_S):
                self._speculate(task.blocks, idle, now_s)
            elif backlog.bit_count() >= 4 * self._task_blocks(hand.threads):
                taken = backlog ^ first(backlog, backlog.bit_count() * 3 // 4)
                self._transfer(hand, [self.hands[idle.pop()]], taken, "it is slow")
            elif block_s and age_s > LATE_FACTOR * max(expected_s, hand.asked_after_s) + LATE_S:
                hand.asked_after_s = age_s
                factor = SLOW_NEW_KIND_FACTOR if self._new_kind else COLD_FACTOR if cold else SLOW_FACTOR
                self._commands.append(Tell(worker, Trim(task, factor * block_s, helpers_block_s)))

    def commands(self, now_s: float, *, may_start: bool = True) -> list[Give[Worker] | Tell[Worker] | Moved]:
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
        hand.asked_after_s = 0.0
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
                self._commands.append(Tell(worker, Abort(hand.task)))
                late, hand.task = hand.task.blocks, None
                if hand.owned & blocks:
                    at_most = late.bit_count() * self._balance.cost_s / max(now_s - hand.since_s, 1e-6)
                    hand.speed = min(hand.speed, max(at_most, hand.speed / 4))
                    hand.bench(now_s)
                    self._disown(hand, "it is slow", heir=winner)
        self._recount_tasks()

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

    def _transfer(self, giver: Hand, takers: list[Hand], blocks: Blocks, reason: str) -> None:
        giver.owned &= ~blocks
        if blocks:
            self._commands.append(Moved(giver.name, blocks, reason))
        for taker, share in shares(takers, blocks.bit_count()).items():
            part = first(blocks, share)
            taker.owned |= part
            blocks ^= part

    def _share_out(self) -> None:
        """Give the blocks that have no owner to those who are short of their share."""
        if not self.hands:
            return
        if unowned := self._unowned():
            fair = shares(self.hands.values(), self._n_blocks)
            room = {hand: max(0, share - hand.owned.bit_count()) for hand, share in fair.items()}
            for hand, part in _deal(unowned, room, self._homes.__getitem__, lambda hand: self.all).items():
                hand.owned |= part
        self._commands += self._orphans
        self._orphans.clear()

    def _rebalance(self, now_s: float) -> None:
        joined, self._unshared = self._unshared, False
        fair = shares(self.hands.values(), self._n_blocks)
        home = self._homes.__getitem__
        kept = _deal(self.all, fair, lambda hand: hand.owned & home(hand), home, lambda hand: hand.owned)
        for hand in self.hands.values():
            if excess := hand.owned & ~kept.get(hand, 0):
                self._transfer(hand, [], excess, "another worker is free" if joined else "it is slow")
                if not kept.get(hand) and not joined:
                    hand.bench(now_s)  # with no blocks it cannot be measured, so it is tried again later
        self._share_out()


def _deal(free: Blocks, room: dict[Hand, int], *choices: Callable[[Hand], Blocks]) -> dict[Hand, Blocks]:
    """Up to `room` of the free blocks for each worker. All have their first choice before any has its second."""
    dealt = dict.fromkeys(room, 0)
    for choice in choices:
        for hand, count in room.items():
            part = first(choice(hand) & free, count - dealt[hand].bit_count())
            dealt[hand] |= part
            free ^= part
    return dealt
