"""Any message shows that a node lives, so a busy link needs few heartbeats."""

from collections.abc import Callable
from typing import Any

from kmrt.actors.system import Ref

MANY_WORKERS = 32  # workers, beyond which their beats would be much of a master's work
STATUS_BEATS = 4  # one beat in so many goes anyway, if it tells how its node fares


def ticks_per_beat(n_workers: int) -> int:
    return 1 if n_workers <= MANY_WORKERS else 2


class Heartbeat:
    """Each link has one. Call `tick` every BEAT_S."""

    def __init__(self, *, carries_status: bool = False) -> None:
        self._carries_status = carries_status
        self._quiet_ticks, self._ticks_since_beat = 0, STATUS_BEATS

    def tick(self, link: Ref[Any], period_ticks: int, send: Callable[[], object]) -> None:
        self._quiet_ticks = 0 if link.told else self._quiet_ticks + 1
        self._ticks_since_beat += 1
        status_is_due = self._carries_status and self._ticks_since_beat >= STATUS_BEATS * period_ticks
        if status_is_due or self._quiet_ticks >= period_ticks:
            self._quiet_ticks = self._ticks_since_beat = 0
            send()
        link.told = False
