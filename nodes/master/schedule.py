"""The schedule decides which worker does which blocks. Events and the time go in, and commands come out."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from kmrt.errors import KmrtError
from kmrt.nodes.master.balance import Balance, WorkerState, shares
from kmrt.nodes.protocol.blocks import Blocks, each, first
from kmrt.nodes.protocol.messages import Abort, TaskId, Trim

MAX_FAILURES = 5  # tasks lost with one block in them, in one pass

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
    task_id: TaskId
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
    """It serves one run of one job. Blocks stick to their owner from pass to pass, since its caches are warm."""

    def __init__(self, job: str, run: str, n_blocks: int) -> None:
        self._job, self._run, self._n_blocks = job, run, n_blocks
        self.all: Blocks = (1 << n_blocks) - 1
        self.workers: dict[Worker, WorkerState] = {}
        self.pending: Blocks = 0  # not yet counted in this pass
        self._step = 0
        self._covered: Blocks = 0  # in some task
        self._duplicated: Blocks = 0  # in two
        self._task_blocks: Callable[[int], int] = lambda threads: n_blocks
        self._new_kind = self._disturbed = self._unshared = False
        self._balance = Balance(self.workers.values())
        self._homes: dict[WorkerState, Blocks] = {}
        self._fed_s: dict[Worker, float] = {}  # when each was last sent rows
        self._failures: Counter[int] = Counter()
        self._blamed: set[str] = set()
        self._orphans: list[Moved] = []
        self._commands: list[Give[Worker] | Tell[Worker] | Moved] = []

    def add(self, worker: Worker, name: str, threads: int, warm: Blocks = 0, home: Blocks = 0) -> None:
        """Add a worker. It takes blocks that have no owner now, and its full share from the next pass."""
        others = self.workers.values()
        per_thread = sum(state.speed for state in others) / sum(state.threads for state in others) if others else 1.0
        state = WorkerState(name, threads, threads * per_thread, owned=warm & self._unowned())
        self.workers[worker], self._homes[state] = state, home
        self._unshared = True
        if self.pending:
            self._share_out()

    def set_home(self, worker: Worker, home: Blocks) -> None:
        """Note the blocks whose rows lie with a worker."""
        if worker in self.workers:
            self._homes[self.workers[worker]] = home

    def remove(self, worker: Worker, reason: str, *, died: bool = False) -> None:
        state = self.workers.pop(worker)
        task = state.task
        del self._homes[state]
        self._fed_s.pop(worker, None)
        self._disown(state, reason, to_homes=True)
        if died and task and state.accountable and state.name not in self._blamed:
            self._blamed.add(state.name)  # if it comes back and goes again, it did not die of this task
            self._count_failure(task.blocks, f"the last was {state.name}: {reason}")

    def begin(self, step: int, now_s: float, task_blocks: Callable[[int], int], *, new_kind: bool = False) -> None:
        """Start a pass. `task_blocks` gives the most blocks in a task, from a worker's threads."""
        self._step, self._task_blocks, self._new_kind = step, task_blocks, new_kind
        self._balance.measure(disturbed=self._disturbed)
        self.pending, self._covered, self._duplicated = self.all, 0, 0
        self._disturbed = new_kind
        self._failures.clear()
        self._blamed.clear()
        for state in self.workers.values():
            state.done, state.busy_s = 0, 0.0
            if state.backoff_until_s is not None and now_s >= state.backoff_until_s:
                state.backoff_until_s, self._unshared = None, True
                state.speed = max(state.speed, max(other.speed for other in self.workers.values()) / 8)
        if self.workers and (self._unshared or self._balance.is_worth_moving(self._n_blocks)):
            self._rebalance(now_s)

    def cool(self) -> None:
        """Another job has had the workers, and may have pushed their caches out."""
        self._disturbed = True
        for state in self.workers.values():
            state.warm = 0

    def holds(self, worker: Worker, task_id: TaskId) -> bool:
        """Fence off stale messages. A task is withdrawn once any of its blocks is counted, or its step is over."""
        return worker in self.workers and self.workers[worker].task == task_id

    def starting(self, worker: Worker, task_id: TaskId) -> None:
        """A retry counts only once it is known to have begun. Else workers that had already gone, and whose loss is
        learnt one by one, would each count against the same blocks."""
        if self.holds(worker, task_id):
            self.workers[worker].accountable = True

    def fed(self, worker: Worker, now_s: float) -> None:
        """Note that a worker has been sent rows."""
        if worker in self.workers:
            self._fed_s[worker] = now_s

    def finished(self, worker: Worker, now_s: float) -> None:
        """The task's computing is over, though its answer may still have to travel."""
        state = self.workers[worker]
        if state.task and not state.answered:
            state.answered = True
            state.done += state.task.blocks.bit_count()
            state.busy_s += now_s - state.since_s

    def accept(self, worker: Worker, task_id: TaskId, now_s: float) -> bool:
        """Return whether the answer counts. It counts whole or not at all."""
        if not self.holds(worker, task_id):
            return False
        self.finished(worker, now_s)
        state, blocks = self.workers[worker], task_id.blocks
        state.task = None
        state.warm |= blocks
        self.pending &= ~blocks
        self._covered &= ~blocks
        if blocks & self._duplicated:
            self._abort_duplicates(state, blocks, now_s)
        return True

    def fail(self, worker: Worker, task_id: TaskId, reason: str, now_s: float) -> None:
        if self.holds(worker, task_id):
            state = self.workers[worker]
            self._count_failure(task_id.blocks, f"last on {state.name}: {reason}")
            state.back_off(now_s)
            self._disown(state, f"its task failed: {reason}")

    def trimmed(self, worker: Worker, task_id: TaskId, given_up: Blocks, block_s: float) -> None:
        if not self.holds(worker, task_id):
            return
        state = self.workers[worker]
        state.task = task_id.without(given_up)
        state.speed, state.evidence_s = min(state.speed, self._balance.cost_s / block_s or state.speed), 0.0
        self._recount_tasks()
        if idle := [other for other in self.workers.values() if self._is_idle(other)]:
            self._transfer(state, idle, given_up & task_id.blocks & state.owned, "it is slow")

    def check(self, now_s: float) -> None:
        """Give idle workers a part of what others are late with. Call it often."""
        idle = [worker for worker, state in self.workers.items() if self._is_idle(state)]
        if not idle or not self.pending:
            return
        self._balance.update_cost()
        busy = [
            (worker, state, state.task) for worker, state in self.workers.items() if state.task and not state.answered
        ]
        helpers_block_s = self._balance.cost_s * len(busy) / sum(self.workers[worker].speed for worker in idle)
        # A worker that is being sent its rows is not late, if its helpers would have to be sent them too.
        fed_s = self._fed_s if all(worker in self._fed_s for worker in idle) else {}
        for worker, state, task in busy:
            if not idle or task.blocks & self._duplicated:
                continue
            block_s, age_s = self._balance.cost_s / state.speed, now_s - max(state.since_s, fed_s.get(worker, 0.0))
            expected_s = task.blocks.bit_count() * block_s
            cold = self._new_kind or task.blocks & ~state.warm or not block_s
            backlog = state.owned & self.pending & ~self._covered
            if age_s > (COLD_FACTOR * expected_s + COLD_S if cold else OVERDUE_FACTOR * expected_s + OVERDUE_S):
                self._speculate(task.blocks, idle, now_s)
            elif backlog.bit_count() >= 4 * self._task_blocks(state.threads):
                taken = backlog ^ first(backlog, backlog.bit_count() * 3 // 4)
                self._transfer(state, [self.workers[idle.pop()]], taken, "it is slow")
            elif block_s and age_s > LATE_FACTOR * max(expected_s, state.asked_after_s) + LATE_S:
                state.asked_after_s = age_s
                factor = SLOW_NEW_KIND_FACTOR if self._new_kind else COLD_FACTOR if cold else SLOW_FACTOR
                self._commands.append(Tell(worker, Trim(task, factor * block_s, helpers_block_s)))

    def commands(self, now_s: float, *, may_start: bool = True) -> list[Give[Worker] | Tell[Worker] | Moved]:
        """Return what must be done, after all that has happened since the last call."""
        if may_start and (free := self.pending & ~self._covered):
            for worker, state in self.workers.items():
                if state.task is None and state.owned & free:
                    self._give(worker, first(state.owned & free, self._task_blocks(state.threads)), now_s)
        commands, self._commands = self._commands, []
        return commands

    def _give(self, worker: Worker, blocks: Blocks, now_s: float) -> None:
        state = self.workers[worker]
        state.task, state.since_s, state.answered = TaskId(self._job, self._run, self._step, blocks), now_s, False
        state.asked_after_s = 0.0
        state.warm &= state.owned
        self._covered |= blocks
        self._disturbed |= bool(blocks & ~state.warm)
        retry = bool(self._failures) and any(block in self._failures for block in each(blocks))
        state.accountable = not retry
        self._commands.append(Give(worker, state.task, state.owned | blocks, retry))

    def _count_failure(self, blocks: Blocks, cause: str) -> None:
        self._failures.update(each(blocks))
        if max(self._failures.values()) >= MAX_FAILURES:
            raise KmrtError(f"the same rows were lost in {MAX_FAILURES} tasks, so the job is given up; {cause}")

    # Lateness.

    def _is_idle(self, state: WorkerState) -> bool:
        return state.task is None and not state.owned & self.pending & ~self._covered and state.backoff_until_s is None

    def _speculate(self, blocks: Blocks, idle: list[Worker], now_s: float) -> None:
        piece = -(-blocks.bit_count() // len(idle))
        while blocks and idle:
            worker = idle.pop()
            state = self.workers[worker]
            part = first(blocks & self._homes[state] or blocks, min(piece, self._task_blocks(state.threads)))
            self._duplicated |= part
            self._give(worker, part, now_s)
            blocks ^= part

    def _abort_duplicates(self, winner: WorkerState, blocks: Blocks, now_s: float) -> None:
        for worker, state in self.workers.items():
            if state.task and state.task.blocks & blocks:
                self._commands.append(Tell(worker, Abort(state.task)))
                late, state.task = state.task.blocks, None
                if state.owned & blocks:
                    at_most = late.bit_count() * self._balance.cost_s / max(now_s - state.since_s, 1e-6)
                    state.speed = min(state.speed, max(at_most, state.speed / 4))
                    state.back_off(now_s)
                    self._disown(state, "it is slow", successor=winner)
        self._recount_tasks()

    def _recount_tasks(self) -> None:
        self._covered = self._duplicated = 0
        for state in self.workers.values():
            if state.task:
                self._duplicated |= self._covered & state.task.blocks
                self._covered |= state.task.blocks

    # Ownership.

    def _unowned(self) -> Blocks:
        unowned = self.all
        for state in self.workers.values():
            unowned &= ~state.owned
        return unowned

    def _disown(
        self, state: WorkerState, reason: str, successor: WorkerState | None = None, *, to_homes: bool = False
    ) -> None:
        if state.owned:
            self._orphans.append(Moved(state.name, state.owned, reason))
        if successor is not None:
            successor.owned |= state.owned & successor.warm
        for other in self.workers.values():  # whoever is already at work on them keeps them
            if other.task and other is not state:
                other.owned |= other.task.blocks & state.owned
        state.owned, state.task = 0, None
        self._recount_tasks()
        self._share_out(to_homes=to_homes)

    def _transfer(self, giver: WorkerState, takers: list[WorkerState], blocks: Blocks, reason: str) -> None:
        giver.owned &= ~blocks
        if blocks:
            self._commands.append(Moved(giver.name, blocks, reason))
        for taker, share in shares(takers, blocks.bit_count()).items():
            part = first(blocks, share)
            taker.owned |= part
            blocks ^= part

    def _share_out(self, *, to_homes: bool = False) -> None:
        """Give the blocks that have no owner to those who are short of their share.

        With `to_homes`, a worker that has a block's rows takes it even beyond its share, so that none must travel.
        """
        if not self.workers:
            return
        if unowned := self._unowned():
            fair = shares(self.workers.values(), self._n_blocks)
            room = {state: max(0, share - state.owned.bit_count()) for state, share in fair.items()}
            home = self._homes.__getitem__
            for limits in [room, dict.fromkeys(room, self._n_blocks)] * to_homes:
                for state, part in _deal(unowned, limits, home).items():
                    state.owned |= part
                    room[state] = max(0, room[state] - part.bit_count())
                    unowned ^= part
            for state, part in _deal(unowned, room, home, lambda state: self.all).items():
                state.owned |= part
        self._commands += self._orphans
        self._orphans.clear()

    def _rebalance(self, now_s: float) -> None:
        joined, self._unshared = self._unshared, False
        fair = shares(self.workers.values(), self._n_blocks)
        home = self._homes.__getitem__
        kept = _deal(self.all, fair, lambda state: state.owned & home(state), home, lambda state: state.owned)
        for state in self.workers.values():
            if excess := state.owned & ~kept.get(state, 0):
                self._transfer(state, [], excess, "another worker is free" if joined else "it is slow")
                if not kept.get(state) and not joined:
                    state.back_off(now_s)  # with no blocks it cannot be measured, so it is tried again later
        self._share_out()


def _deal(
    free: Blocks, room: dict[WorkerState, int], *choices: Callable[[WorkerState], Blocks]
) -> dict[WorkerState, Blocks]:
    """Give each worker up to `room` of the free blocks. All have their first choice before any has its second."""
    dealt = dict.fromkeys(room, 0)
    for choice in choices:
        for state, count in room.items():
            part = first(choice(state) & free, count - dealt[state].bit_count())
            dealt[state] |= part
            free ^= part
    return dealt
