"""An execution runs one task on a worker's threads."""

import contextlib
import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kmrt.actors.threads import Threads
from kmrt.algorithms.program import Mapper
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.blocks import each
from kmrt.nodes.protocol.programs import MismatchError, pass_of
from kmrt.nodes.protocol.records import Failure
from kmrt.nodes.worker.block_cache import BlockCache, RowsElsewhereError
from kmrt.rows import Rows

WORTH_TRIMMING_S = 0.05
BLOCKS_ON_THEIR_WAY = 4

log = logging.getLogger("kmrt.nodes")


@dataclass(frozen=True, slots=True)
class Mapped:
    value: object
    outputs: m.Outputs


@dataclass(frozen=True, slots=True)
class Lacking:
    """All that is left of the task waits for rows."""

    to_ask_for: list[int]


@dataclass(frozen=True, slots=True)
class Advanced:
    execution: "Execution"
    outcome: Mapped | Lacking | Failure | MismatchError | None


class Execution:
    """`advance` runs on the worker's executor. The loop may `trim`, `deliver` and set `abandoned` and `paused`."""

    def __init__(
        self, task: m.Task, cache: BlockCache, helpers: Threads, share: tuple[int, int], clock: Callable[[], float]
    ) -> None:
        self.task, self._cache, self._helpers, self._clock = task, cache, helpers, clock
        self._threads, self._budget_bytes = share  # as `memory.divide` gives them
        self.task_id = task.task_id  # less what has been trimmed
        self._delivered: deque[tuple[int, Rows]] = deque()
        self.abandoned = self.paused = False
        self._paused_at_s: float | None = None
        self._trimming = threading.Lock()
        self._begin()

    def restart(self) -> None:
        """Forget the caches and all that is done. Call this only while no thread has a block."""
        self._cache.forget_caches()
        self._begin()

    def _begin(self) -> None:
        with self._trimming:
            self._todo: deque[tuple[int, Rows | None]] = deque((index, None) for index in each(self.task_id.blocks))
        self.done_s: list[float] = []  # when each block was finished
        self._mapper: Mapper[Any] | None = None
        self._lacking: deque[int] = deque()
        self._asked_for: set[int] = set()
        self._streamed = False
        self._outputs: m.Outputs = []

    def deliver(self, index: int, rows: Rows) -> bool:
        """Take rows if the task waits for them, and return whether it does."""
        if is_awaited := index in self._asked_for:
            self._delivered.append((index, rows))
        return is_awaited

    def block_s(self) -> float:
        """Return the time for a block so far, or 0 if it is too early. Each thread's first, which loads kernels, is
        left out."""
        done_s = self.done_s
        counted = len(done_s) - self._threads
        return (self._clock() - done_s[self._threads - 1]) / counted if counted >= self._threads else 0.0

    def trim(self, offer: m.Trim) -> m.Trimmed | None:
        """Give up the last blocks not yet begun, so many that this worker and its helpers would end together."""
        block_s = self.block_s()
        if self._streamed or block_s <= offer.slow_block_s:
            return None
        with self._trimming:
            share = block_s / (block_s + offer.helpers_block_s)
            count = min(round(len(self._todo) * share), self.task_id.blocks.bit_count() - 1)
            if count * block_s < WORTH_TRIMMING_S:
                return None
            before, given_up = self.task_id, 0
            with contextlib.suppress(IndexError):  # the threads go on taking from the other end
                for _ in range(count):
                    given_up |= 1 << self._todo.pop()[0]
            self.task_id = before.without(given_up)
        return m.Trimmed(before, given_up, block_s)

    def advance(self) -> Advanced | None:
        """Do every block whose rows can be had."""
        if self.abandoned or self.paused:
            return None
        if self._paused_at_s is not None:  # a pause is no slowness
            gap_s, self._paused_at_s = self._clock() - self._paused_at_s, None
            self.done_s = [at_s + gap_s for at_s in self.done_s]
        try:
            while True:
                try:
                    return Advanced(self, self._advance())
                except RowsElsewhereError:
                    self.restart()
        except MismatchError as error:
            return Advanced(self, error)
        except Exception as error:
            log.info("a task failed", exc_info=error)
            self.abandoned = True
            self._cache.forget_caches()
            return Advanced(self, Failure.of(error))

    def _advance(self) -> Mapped | Lacking | None:
        if self._mapper is None:
            work = pass_of(self.task.broadcast, "it")
            self._cache.prepare(self.task.owned, self._budget_bytes, last_pass=work.emits)
            self._mapper = work.mapper(self._cache.workspace)
        while self._delivered:
            index, rows = self._delivered.popleft()
            if index in self._asked_for:
                self._asked_for.remove(index)
                self._todo.append((index, rows))
        self._map(self._mapper)
        if self.abandoned:
            return None
        if self._todo:  # it was paused
            self._paused_at_s = self._clock()
            return None
        if self._lacking or self._asked_for:
            self._streamed = True
            count = min(len(self._lacking), BLOCKS_ON_THEIR_WAY - len(self._asked_for))
            wanted = [self._lacking.popleft() for _ in range(count)]
            self._asked_for.update(wanted)
            return Lacking(wanted)
        self.abandoned = True  # there is no more to do
        mapper, self._mapper = self._mapper, None
        return Mapped(mapper.answer(), self._outputs)

    def _map(self, mapper: Mapper[Any]) -> None:
        cache, todo = self._cache, self._todo
        errors: dict[int, Exception] = {}

        def pull() -> None:
            while not (self.abandoned or self.paused or errors):
                try:
                    index, delivered = todo.popleft()
                except IndexError:
                    return
                if (block := cache.take(index, delivered)) is None:
                    self._lacking.append(index)
                    continue
                try:
                    mapper.add(block)
                except Exception as error:
                    errors[index] = error
                if block.emitted is not None and cache.job.emits:
                    self._outputs.append((block.start, block.emitted))
                block.emitted = None
                cache.give_back(block)
                self.done_s.append(self._clock())

        if (count := min(self._threads, len(todo))) > 1:
            self._helpers.together(pull, count)
        else:
            pull()
        if errors:
            raise errors[min(errors)]  # the first bad row, whichever thread was quicker
