"""Masters copy each other's jobs, snapshots and endings, and fetch those that workers bring."""

from collections.abc import Callable
from typing import Any

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import MasterConnection, World


class PeerLost:
    """A LeaderMonitor has lost its master."""


class LeaderMonitor(MasterConnection):
    """This child of a master stands for one of higher rank, and says whenever that one is heard to be active."""

    def __init__(self, world: World, superior: str, master: Ref[Any], introduction: m.Peer) -> None:
        super().__init__(world, [superior])
        self._parent, self._introduction = master, introduction

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        if sender is self._parent and isinstance(message, m.BetweenMasters):
            self.send(message)
        else:
            super().receive(message, sender)

    def connected(self, welcome: m.Welcome) -> None:
        self.send(self._introduction)

    def disconnected(self, address: str) -> None:
        self._parent.tell(PeerLost(), self.ref)

    def handle(self, message: object) -> None:
        if isinstance(message, m.BetweenMasters):
            self._parent.tell(message, self.ref)
        elif isinstance(message, m.Beat) and message.active:
            self._parent.tell(m.Release(self.failover.address))

    def refused(self, complaint: str) -> None:
        self._parent.tell(events.Notice(complaint))


class Fetcher:
    """Offers are fetched one at a time, the latest snapshot first, since they may be large."""

    def __init__(self) -> None:
        self._offers: dict[tuple[Ref[Any], str], m.Offer] = {}
        self.awaited: Ref[Any] | None = None  # who is to send a SnapshotTransfer

    def add(self, peer: Ref[Any], offers: list[m.Offer]) -> None:
        self._offers.update(((peer, offer.job), offer) for offer in offers)

    def forget(self, peer: Ref[Any]) -> None:
        self._offers = {key: offer for key, offer in self._offers.items() if key[0] is not peer}
        if self.awaited is peer:
            self.awaited = None

    def take_known(self, is_lacking: Callable[[m.Offer], bool]) -> list[m.Offer]:
        """Remove and return the offers that there is no need to fetch."""
        return [self._offers.pop(key) for key, offer in list(self._offers.items()) if not is_lacking(offer)]

    def take_next(self) -> tuple[Ref[Any], str] | None:
        """Return whom to ask for which job, unless an answer is still to come."""
        if self.awaited is not None or not self._offers:
            return None
        key = max(self._offers, key=lambda key: self._offers[key].step)
        del self._offers[key]
        self.awaited = key[0]
        return key
