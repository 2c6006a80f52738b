"""The relay carries rows from the client, through the master, to workers that cannot see the input."""

from collections.abc import Callable, Iterator
from typing import Any

from kmrt.actors.system import Ref
from kmrt.nodes.protocol import messages as m

BLOCKS_UNDER_WAY = 8  # from being asked of the client until their worker has them, which bounds the master's memory


class Relay:
    """A need does not name its worker: one that repeats another's task has the same task id, and so the same needs."""

    def __init__(self) -> None:
        self.waiting: dict[tuple[Ref[Any], m.NeedRows], None] = {}  # oldest first
        self._at_client: dict[m.NeedRows, list[Ref[Any]]] = {}
        self._forwarded: set[tuple[Ref[Any], m.NeedRows]] = set()

    def want(self, worker: Ref[Any], need: m.NeedRows) -> None:
        self.waiting[worker, need] = None

    def to_ask(self, holds: Callable[[Ref[Any], m.TaskId], bool]) -> Iterator[m.NeedRows]:
        """Yield what the client should be asked for now."""
        while self.waiting and len(self._at_client) + len(self._forwarded) < BLOCKS_UNDER_WAY:
            worker, need = oldest = next(iter(self.waiting))
            del self.waiting[oldest]
            if holds(worker, need.task_id):
                self._at_client.setdefault(need, []).append(worker)
                if len(self._at_client[need]) == 1:
                    yield need

    def forward(self, rows: m.RowsFor, holds: Callable[[Ref[Any], m.TaskId], bool]) -> None:
        for worker in self._at_client.pop(rows.need, []):
            if holds(worker, rows.need.task_id):
                self._forwarded.add((worker, rows.need))
                worker.tell(rows)

    def arrived(self, worker: Ref[Any], need: m.NeedRows) -> None:
        self._forwarded.discard((worker, need))

    def worker_left(self, worker: Ref[Any]) -> None:
        self._forwarded = {(other, need) for other, need in self._forwarded if other is not worker}

    def client_changed(self) -> None:
        for need, workers in self._at_client.items():
            for worker in workers:
                self.want(worker, need)
        self._at_client.clear()
