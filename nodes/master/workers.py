"""A master keeps a table of its workers."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.nodes.master.run import RunStatus, Share
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.heartbeat import Heartbeat, ticks_per_beat
from kmrt.nodes.protocol.liveness import BEAT_S

_NO_SHARE = Share(False, 0.0, 0.0)


@dataclass(slots=True)
class WorkerInfo:
    identity: m.Identity
    joined: events.WorkerJoined
    offers: dict[str, m.Offer]  # what it brought of each job, until the job is loaded on it
    draining: bool
    beat: m.Beat = field(default_factory=m.Beat)
    heartbeat: Heartbeat = field(default_factory=Heartbeat)

    def status(self, share: Share, heartbeat_age_s: float) -> events.WorkerStatus:
        state = "draining" if self.draining else "busy" if share.busy else "idle"
        return events.WorkerStatus(
            worker=self.identity.name,
            host=self.identity.host,
            pid=self.identity.pid,
            device=self.beat.device or self.identity.device,
            state="silent" if heartbeat_age_s > 4 * BEAT_S else state,
            share=share.rows,
            rows_per_s=share.rows_per_s,
            memory_bytes=self.beat.memory_bytes,
            heartbeat_age_s=heartbeat_age_s,
            version=self.identity.version,
            held_bytes=self.beat.held_bytes,
        )


class WorkerTable(dict[Ref[Any], WorkerInfo]):
    settled = False  # those that were on their way have had time to join

    def named(self, *names: str) -> list[Ref[Any]]:
        return [ref for ref, info in self.items() if info.identity.name in names]

    def beat(self, beat: m.Beat) -> None:
        period_ticks = ticks_per_beat(len(self))
        for ref, info in self.items():
            info.heartbeat.tick(ref, period_ticks, functools.partial(ref.tell, beat))

    def statuses(self, run: RunStatus, heard_s: Mapping[Ref[Any], float], now_s: float) -> list[events.WorkerStatus]:
        return [one.status(run.shares.get(ref, _NO_SHARE), now_s - heard_s[ref]) for ref, one in self.items()]

    def rows_done(self, run: RunStatus) -> int:
        """Count the rows done in this pass, with those of the tasks under way."""
        busy = (self[ref] for ref, share in run.shares.items() if share.busy and ref in self)
        return run.rows_done + sum(info.beat.rows_done for info in busy)
