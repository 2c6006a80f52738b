"""The failure detector drops silent peers, and failover picks the next master. Neither reads a clock or a socket."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

BEAT_S = 0.25
SILENCE_S = 2.0
REDIAL_S = 0.1  # after every master has been tried
REFUSALS = 3  # one may be a master that died in mid-handshake

Peer = TypeVar("Peer", bound=Hashable)


class Liveness(Generic[Peer]):
    """A peer is suspected after SILENCE_S. Call `suspects` every BEAT_S."""

    def __init__(self, now_s: float) -> None:
        self.heard_s: dict[Peer, float] = {}
        self._checked_s = now_s

    def heard(self, peer: Peer, now_s: float) -> None:
        self.heard_s[peer] = now_s

    def forget(self, peer: Peer) -> None:
        self.heard_s.pop(peer, None)

    def suspects(self, now_s: float) -> list[Peer]:
        # Time that this node spent frozen or busy is not its peers' silence: their beats may be waiting unread.
        absent_s = now_s - self._checked_s - BEAT_S
        self._checked_s = now_s
        if absent_s > BEAT_S:
            self.heard_s = {peer: min(now_s, at_s + absent_s) for peer, at_s in self.heard_s.items()}
        return [peer for peer, at_s in self.heard_s.items() if now_s - at_s > SILENCE_S]


class Failover:
    """A node stays with one master until it is lost, then goes to the next in rank, round and round."""

    def __init__(self, masters: Sequence[str]) -> None:
        self.masters = list(masters)
        self.ever_welcomed = False
        self._rank = 0
        self._tries = 0
        self._refusals = dict.fromkeys(masters, 0)

    @property
    def address(self) -> str:
        return self.masters[self._rank]

    def welcomed(self) -> None:
        self.ever_welcomed = True
        self._tries = self._refusals[self.address] = 0

    def refused(self) -> bool:
        """Count a refusal, and return True when there have been too many in a row for an accident."""
        self._refusals[self.address] += 1
        return self._refusals[self.address] == REFUSALS

    @property
    def shut_out(self) -> bool:
        """Every master refuses this node, and none ever had it."""
        return not self.ever_welcomed and min(self._refusals.values()) >= REFUSALS

    def move_on(self, to: str | None = None) -> float:
        """Choose the next master, and say how long to wait before dialling it."""
        self._rank = self.masters.index(to) if to in self.masters else (self._rank + 1) % len(self.masters)
        self._tries += 1
        return 0.0 if self._tries % len(self.masters) else REDIAL_S
