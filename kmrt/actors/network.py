"""Actors know a network only by this interface. kmrt.actors.sockets is the real one."""

from dataclasses import dataclass
from typing import Any, Protocol

from kmrt.actors.system import Actor, Ref


@dataclass(frozen=True, slots=True)
class Arriving:
    """Part of a long message has come: its sender is alive, though its heartbeats are queued behind it."""


@dataclass(frozen=True, slots=True)
class TurnedAway:
    """A listener has refused a peer, or has dropped one for what it sent."""

    reason: str


class Network(Protocol):
    def dial(self, actor: Actor[Any], address: str, accepts: Any) -> Ref[Any]:
        """Make one attempt at one connection. Its messages, of the type `accepts`, go to the actor."""


class InMemory:
    """Every address leads to one actor of this system."""

    listener: Ref[Any]

    def dial(self, actor: Actor[Any], address: str, accepts: Any) -> Ref[Any]:
        return self.listener
