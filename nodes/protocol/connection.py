"""Workers, clients and watchers all find a master, send it heartbeats, and move on when it is lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.network import Network
from kmrt.actors.system import Actor, Ref, Terminated
from kmrt.actors.wire import RefusedError
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.heartbeat import Heartbeat
from kmrt.nodes.protocol.liveness import BEAT_S, Failover, Liveness


@dataclass(frozen=True, slots=True)
class World:
    """A node takes nothing from outside but this and the loop's time, so that a simulation can stand in."""

    network: Network
    unix_time: Callable[[], float]
    new_id: Callable[[], str]

    def stamp(self, event: events.Event) -> events.Event:
        return msgspec.structs.replace(event, time=self.unix_time())


def no_master(masters: Sequence[str]) -> KmrtError:
    return KmrtError(f"no master answers at {', '.join(masters)}: check the address, and that `kmrt master` runs there")


class Tick:
    pass


class _Dial:
    pass


class MasterConnection(Actor[object]):
    """Subclasses get the master's messages in `handle`, between `connected` and `disconnected`."""

    def __init__(self, world: World, masters: Sequence[str]) -> None:
        self.world, self.failover = world, Failover(masters)
        self.master: Ref[Any] | None = None  # once it has answered
        self._link: Ref[Any] | None = None
        self.ticks_per_beat = 1
        self._heartbeat = Heartbeat(carries_status=True)

    def started(self) -> None:
        self._liveness: Liveness[Ref[Any]] = Liveness(self.now_s)
        self.every(BEAT_S, Tick())
        self._dial()

    def connected(self, welcome: m.Welcome) -> None:
        pass

    def disconnected(self, address: str) -> None:
        pass

    def unreachable(self) -> None:
        """An attempt to connect has found nobody."""

    def handle(self, message: object) -> None:
        pass

    def tell_user(self, event: events.Event) -> None:
        pass

    def beat(self) -> m.Beat:
        return m.Beat()

    def send(self, message: m.ToMaster) -> None:
        """With no master, the message is dropped: `connected` says again all that matters."""
        if self.master is not None:
            self.master.tell(message, self.ref)

    def leave(self, to: str | None = None) -> None:
        """Hang up, and try another master."""
        link, self._link, self.master = self._link, None, None
        if link is not None:
            self._liveness.forget(link)
            link.stop()
            self.after(self.failover.move_on(to), _Dial())

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        if sender is not None and sender.remote:
            if sender is not self._link:
                return
            self._liveness.heard(sender, self.now_s)
        match message:
            case Tick():
                if self._liveness.suspects(self.now_s):
                    self._lose(None)
                if self.master is not None:
                    self._heartbeat.tick(self.master, self.ticks_per_beat, lambda: self.send(self.beat()))
                self.handle(message)
            case m.Welcome():
                if self.master is None:
                    self.master = self._link
                    self.failover.welcomed()
                    self.connected(message)
            case Terminated(ref, error):
                if ref is self._link and ref.remote:
                    self._lose(error)
            case _Dial():
                self._dial()
            case _:
                self.handle(message)

    def refused(self, complaint: str) -> None:
        if self.failover.shut_out:
            raise InputError(complaint)
        self.tell_user(events.Notice(complaint))

    def _dial(self) -> None:
        self._link = self.world.network.dial(self, self.failover.address, m.FromMaster)
        self.watch(self._link)
        if self._link.remote:
            self._liveness.heard(self._link, self.now_s)
        self._link.tell(m.Hello(), self.ref)

    def _lose(self, error: BaseException | None) -> None:
        address, was_connected = self.failover.address, self.master is not None
        if isinstance(error, RefusedError) and self.failover.refused():
            self.refused(f"cannot talk to the master at {address}: {error}")
        self.leave()
        if was_connected:
            self.disconnected(address)
        elif not isinstance(error, RefusedError):
            self.unreachable()
