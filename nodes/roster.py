"""What a master knows of each of its workers."""

from dataclasses import dataclass, field
from typing import Any

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.nodes import messages as m
from kmrt.nodes.liveness import BEAT_S
from kmrt.nodes.run import Share, WorkerCame


@dataclass(slots=True)
class Member:
    ref: Ref[Any]
    identity: m.Identity
    joined: events.WorkerJoined
    offer: m.Offer | None
    fetched: bool = False  # what it offers
    beat: m.Beat = field(default_factory=m.Beat)

    def introduction(self, job: m.Job) -> WorkerCame:
        warm = self.offer.warm if self.offer and self.offer.job == job.id else 0
        return WorkerCame(self.ref, self.identity, warm)

    def status(self, share: Share, heartbeat_age_s: float) -> events.WorkerStatus:
        return events.WorkerStatus(
            worker=self.identity.name,
            host=self.identity.host,
            pid=self.identity.pid,
            device=self.beat.device or self.identity.device,
            state="silent" if heartbeat_age_s > 3 * BEAT_S else "busy" if share.busy else "idle",
            share=share.rows,
            rows_per_s=share.rows_per_s,
            memory_bytes=self.beat.memory_bytes,
            heartbeat_age_s=heartbeat_age_s,
        )
