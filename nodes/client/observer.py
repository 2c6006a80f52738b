"""Observers read a master's events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kmrt import events
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import MasterConnection, Tick, World, no_master

PATIENCE_S = 0.5  # with a master that has no workers, before another is tried
BATCH_S = 0.02  # between batches of events, so that a fast job wakes its listener less often than it iterates
UNANSWERED_NOTICE_S = 3.0


@dataclass(frozen=True, slots=True)
class Delivery:
    """A delivery goes to the user's own thread, which posts the receipt back when it has dealt with the content."""

    content: list[events.Event] | m.Output | m.Result | m.Detach
    receipt: object = None


class _Consumed:
    pass


class Observer(MasterConnection):
    """An observer follows the active master, and delivers the events of one job or of all."""

    def __init__(
        self,
        world: World,
        masters: Sequence[str],
        deliver: Callable[[Delivery], object],
        *,
        first_contact_s: float = float("inf"),
    ) -> None:
        super().__init__(world, masters)
        self.deliver, self._first_contact_s = deliver, first_contact_s
        self.announced: str | None = None  # the master that the user has been told of
        self._lost = self._noticed = False
        self._incarnation = ""
        self._cursors: dict[str, tuple[str, int]] = {}  # by address: the incarnation, and its last event seen

    def started(self) -> None:
        self._alone_since_s = self._active_at_s = self.now_s
        super().started()

    def subscribe(self, job: str | None) -> None:
        incarnation, last = self._cursors.get(self.failover.address, ("", 0))
        self._cursors[self.failover.address] = (self._incarnation, last if incarnation == self._incarnation else 0)
        self.send(m.Subscribe(self._cursors[self.failover.address][1], job))

    def connected(self, welcome: m.Welcome) -> None:
        self._incarnation, self._active_at_s, self._noticed = welcome.incarnation, self.now_s, False
        if welcome.active or self.announced is None or self._lost:
            self.announce()

    def announce(self) -> None:
        if self._lost or self.announced != self.failover.address:
            self.announced, self._lost = self.failover.address, False
            self.tell_user(events.MasterChanged(self.announced))

    def disconnected(self, address: str) -> None:
        self._alone_since_s = self.now_s
        if address == self.announced and not self._lost:
            self._lost = True
            self.tell_user(events.MasterLost(address))

    def tell_user(self, event: events.Event) -> None:
        self.deliver(Delivery([self.world.stamp(event)]))

    def wants(self, event: events.Event) -> bool:
        return True

    def handle(self, message: object) -> None:
        match message:
            case m.Events(batch, last) if last >= self._cursors[self.failover.address][1]:
                self._cursors[self.failover.address] = (self._incarnation, last)
                # A standby that is only being tried must not show its empty cluster.
                visiting = self.announced != self.failover.address
                shown = [one for one in batch if self.wants(one) and not (visiting and isinstance(one, events.Status))]
                self.deliver(Delivery(list(shown), _Consumed()))
            case _Consumed():
                self.after(BATCH_S, m.More())
            case m.More():
                self.send(message)
            case m.Beat(active=True):
                self._active_at_s = self.now_s
                self.announce()
            case m.Beat() if len(self.failover.masters) > 1 and self.now_s - self._active_at_s > PATIENCE_S:
                self._alone_since_s = self.now_s
                self.leave()
            case Tick() if self.master is None:
                self._on_alone(self.now_s - self._alone_since_s)

    def _on_alone(self, alone_s: float) -> None:
        if alone_s > self._first_contact_s and not self.failover.ever_welcomed:
            raise no_master(self.failover.masters)
        if alone_s > UNANSWERED_NOTICE_S and not self._noticed:
            self._noticed = True
            self.tell_user(events.Notice(f"No master answers at {', '.join(self.failover.masters)}. Still trying."))


class Watcher(Observer):
    def connected(self, welcome: m.Welcome) -> None:
        super().connected(welcome)
        self.subscribe(None)
