"""One task on a worker's threads."""

import logging
from collections import deque
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt.actors import wire
from kmrt.actors.threads import Threads
from kmrt.algorithms.program import PASSES, Mapper, Pass
from kmrt.nodes import messages as m
from kmrt.nodes.schedule import each
from kmrt.nodes.stepper import registered
from kmrt.nodes.store import RowsElsewhereError, Store
from kmrt.rows import Rows

log = logging.getLogger("kmrt.nodes")


@dataclass(frozen=True, slots=True)
class Lacking:
    """All that is left of a task waits for rows."""

    ticket: m.Ticket
    blocks: m.Blocks


class Execution:
    """`advance` runs on the worker's lane. The loop only appends to `delivered`, sets `abandoned` and reads counts."""

    def __init__(self, task: m.Task, store: Store, helpers: Threads, threads: int) -> None:
        self.task, self._store, self._helpers, self._threads = task, store, helpers, threads
        self.delivered: deque[tuple[int, Rows]] = deque()
        self.abandoned = False
        self.blocks_done: list[int] = []
        self._mapper: Mapper[Any] | None = None
        self._lacking: m.Blocks = 0
        self._outputs: m.Outputs = []

    def advance(self) -> m.Answer | m.Failed | Lacking | None:
        """Do every block whose rows can be had."""
        if self.abandoned:
            return None
        try:
            try:
                return self._advance()
            except RowsElsewhereError:
                self._store.source = self._mapper = None
                self._store.forget_caches()
                return self._advance()
        except Exception as error:
            log.info("a task failed", exc_info=error)
            self.abandoned = True
            self._store.forget_caches()
            return m.Failed(self.task.ticket, m.Failure.of(error))

    def _advance(self) -> m.Answer | Lacking | None:
        ticket = self.task.ticket
        todo: dict[int, Rows | None] = {}
        if self._mapper is None:
            work: Pass[Any] = msgspec.convert(self.task.work, registered(PASSES, self.task.pass_name))
            self._store.prepare(self.task.owned, last_pass=work.emits)
            self._mapper, self._outputs, self.blocks_done = work.mapper(self._store.workspace), [], []
            todo = dict.fromkeys(each(ticket.blocks))
        while self.delivered:
            index, rows = self.delivered.popleft()
            if self._lacking >> index & 1:
                self._lacking ^= 1 << index
                todo[index] = rows
        self._map(self._mapper, todo)
        if self.abandoned:
            return None
        if self._lacking:
            return Lacking(ticket, self._lacking)
        self.abandoned = True  # there is no more to do
        value, self._mapper = self._mapper.answer(), None
        return m.Answer(ticket, value, self._outputs, wire.array_bytes((value, self._outputs)))

    def _map(self, mapper: Mapper[Any], todo: dict[int, Rows | None]) -> None:
        store, shared = self._store, iter(todo.items())
        lacking: list[int] = []
        errors: dict[int, Exception] = {}

        def pull() -> None:
            for index, delivered in shared:
                if self.abandoned or (errors and index > min(errors)):
                    return
                if (block := store.take(index, delivered)) is None:
                    lacking.append(index)
                    continue
                try:
                    mapper.add(block)
                except Exception as error:
                    errors[index] = error
                if block.emitted is not None:
                    self._outputs.append((block.start, block.emitted))
                    block.emitted = None
                store.give_back(block)
                self.blocks_done.append(index)

        if self._threads == 1 or len(todo) <= 1:
            pull()
        else:
            self._helpers.together(pull, min(self._threads, len(todo)))
        if errors:
            raise errors[min(errors)]  # the first bad row, whichever thread was quicker
        for index in lacking:
            self._lacking |= 1 << index
