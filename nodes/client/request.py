"""A request puts one question to one master."""

from collections.abc import Callable
from dataclasses import dataclass

from kmrt import events
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import MasterConnection, World, no_master
from kmrt.nodes.protocol.liveness import SILENCE_S


@dataclass(frozen=True, slots=True)
class Reply:
    active: bool
    message: events.Status | m.Ended | m.JobList | m.SnapshotTransfer | m.Drain


class _TimeUp:
    pass


class MasterRequest(MasterConnection):
    """It reports one outcome: the first answer that comes back, or why none did."""

    def __init__(
        self,
        world: World,
        address: str,
        question: m.ToMaster,
        report: Callable[[tuple[str, Reply | KmrtError]], object],
    ) -> None:
        super().__init__(world, [address])
        self._question, self._report = question, report
        self._active = self._reported = False

    def started(self) -> None:
        self.after(2 * SILENCE_S, _TimeUp())
        super().started()

    def connected(self, welcome: m.Welcome) -> None:
        self._active = welcome.active
        self.send(self._question)

    def refused(self, complaint: str) -> None:
        self._conclude(InputError(complaint))

    def unreachable(self) -> None:
        self._conclude(no_master(self.failover.masters))

    def handle(self, message: object) -> None:
        match message:
            case m.Events(batch):
                for event in batch:
                    if isinstance(event, events.Status):
                        self._conclude(Reply(self._active, event))
                self.send(m.More())
            case m.Ended() | m.JobList() | m.SnapshotTransfer() | m.Drain():
                self._conclude(Reply(self._active, message))
            case _TimeUp():
                self.unreachable()

    def _conclude(self, outcome: Reply | KmrtError) -> None:
        if not self._reported:
            self._reported = True
            self._report((self.failover.address, outcome))
