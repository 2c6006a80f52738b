"""A run tracks which of its snapshots have yet to reach the journal, and how long it has waited for them."""

from dataclasses import dataclass

from kmrt import events
from kmrt.nodes.protocol.records import Checkpoint, Savepoint


@dataclass(frozen=True, slots=True)
class Durable:
    """The journal has synced a snapshot."""

    digest: str
    step: int


class Checkpoints:
    def __init__(self, mode: Checkpoint) -> None:
        self.mode = mode
        self.unsynced: dict[int, int] = {}  # each step's iteration
        self.blocked_s = self._saved_at_s = 0.0

    @property
    def blocking(self) -> bool:
        return bool(self.unsynced) and self.mode == "pessimistic"

    def saved(self, savepoint: Savepoint, now_s: float) -> None:
        if self.mode != "off":
            self.unsynced[savepoint.step], self._saved_at_s = savepoint.iteration, now_s

    def synced(self, step: int, now_s: float) -> events.Snapshot:
        if self.blocking:
            self.blocked_s += now_s - self._saved_at_s
        event = events.Snapshot(self.unsynced[step], step, self.blocked_s)
        self.unsynced = {later: iteration for later, iteration in self.unsynced.items() if later > step}
        return event
