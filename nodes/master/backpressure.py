"""Backpressure bounds the answers and outputs that are on their way through the master."""

from collections.abc import Callable
from typing import Any

from kmrt.actors.system import Ref
from kmrt.nodes.protocol import messages as m

HELD_BYTES = 64 << 20  # beyond this, no task starts and no large answer is collected
BATCH_ANSWERS = 32  # small answers are combined so many at a time, since a change of thread costs more than a sum


class Backpressure:
    """An answer is counted while it is collected, batched or combined, and an output until the client has taken it."""

    def __init__(self) -> None:
        self.ready: dict[Ref[Any], m.Ready] = {}
        self.collecting: dict[Ref[Any], m.Ready] = {}
        self.untaken: dict[m.TaskId, int] = {}
        self.combining_bytes = 0
        self._batch: list[object] = []
        self._batch_bytes = 0

    @property
    def has_room(self) -> bool:
        collecting_bytes = sum(ready.size_bytes for ready in self.collecting.values()) if self.collecting else 0
        return self._batch_bytes + self.combining_bytes + collecting_bytes + sum(self.untaken.values()) < HELD_BYTES

    def push_bytes(self, n_workers: int) -> int:
        """Return the size up to which a worker may send its answer unasked."""
        return HELD_BYTES // n_workers

    def add(self, worker: Ref[Any], value: object, size_bytes: int) -> bool:
        """Add an answer to the batch, and return whether that is now worth combining."""
        self.collecting.pop(worker, None)
        self._batch.append(value)
        self._batch_bytes += size_bytes
        return len(self._batch) >= BATCH_ANSWERS or self._batch_bytes >= HELD_BYTES // 16

    def take_batch(self) -> tuple[list[object], int]:
        batch, self._batch, self._batch_bytes = (self._batch, self._batch_bytes), [], 0
        return batch

    def collect(self, holds: Callable[[Ref[Any], m.TaskId], bool]) -> None:
        """Ask for the large answers that there is room for."""
        self.collecting = {worker: ready for worker, ready in self.collecting.items() if holds(worker, ready.task_id)}
        while self.ready and self.has_room:
            worker, ready = self.ready.popitem()
            if holds(worker, ready.task_id):
                self.collecting[worker] = ready
                worker.tell(m.Collect(ready.task_id))
