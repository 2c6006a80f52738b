"""A master keeps a table of its workers, and asks them for the jobs and snapshots that it lacks."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.nodes.master.run import RunStatus, Share, WorkerAdded
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.heartbeat import Heartbeat, ticks_per_beat
from kmrt.nodes.protocol.liveness import BEAT_S
from kmrt.nodes.protocol.records import Job

_NO_SHARE = Share(False, 0.0, 0.0)


@dataclass(slots=True)
class WorkerInfo:
    ref: Ref[Any]
    identity: m.Identity
    joined: events.WorkerJoined
    offer: m.Offer | None
    fetched: bool = False  # what it offers
    beat: m.Beat = field(default_factory=m.Beat)
    heartbeat: Heartbeat = field(default_factory=Heartbeat)

    def introduction(self, job: Job) -> WorkerAdded:
        warm = self.offer.warm if self.offer and self.offer.job == job.id else 0
        return WorkerAdded(self.ref, self.identity, warm)

    def status(self, share: Share, heartbeat_age_s: float) -> events.WorkerStatus:
        return events.WorkerStatus(
            worker=self.identity.name,
            host=self.identity.host,
            pid=self.identity.pid,
            device=self.beat.device or self.identity.device,
            state="silent" if heartbeat_age_s > 4 * BEAT_S else "busy" if share.busy else "idle",
            share=share.rows,
            rows_per_s=share.rows_per_s,
            memory_bytes=self.beat.memory_bytes,
            heartbeat_age_s=heartbeat_age_s,
        )


class WorkerTable(dict[Ref[Any], WorkerInfo]):
    def __init__(self) -> None:
        self.transferring: Ref[Any] | None = None  # the worker whose SnapshotTransfer is awaited

    @property
    def fetching(self) -> bool:
        return self.transferring in self

    def named(self, name: str) -> list[Ref[Any]]:
        return [ref for ref, info in self.items() if info.identity.name == name]

    def beat(self, beat: m.Beat) -> None:
        period_ticks = ticks_per_beat(len(self))
        for ref, info in self.items():
            info.heartbeat.tick(ref, period_ticks, functools.partial(ref.tell, beat))

    def fetch(self, is_lacking: Callable[[m.Offer], bool]) -> None:
        """Ask for the latest snapshot or unknown job that a worker offers, one at a time, since they may be large."""
        if self.fetching:
            return
        offers = [(one.offer, one) for one in self.values() if one.offer and not one.fetched]
        if wanted := [(offer.step, one) for offer, one in offers if is_lacking(offer)]:
            info = max(wanted, key=lambda pair: pair[0])[1]
            self.transferring, info.fetched = info.ref, True
            info.ref.tell(m.RequestSnapshot())

    def statuses(self, run: RunStatus, heard_s: Mapping[Ref[Any], float], now_s: float) -> list[events.WorkerStatus]:
        return [one.status(run.shares.get(ref, _NO_SHARE), now_s - heard_s[ref]) for ref, one in self.items()]

    def rows_done(self, run: RunStatus) -> int:
        """Count the rows done in this pass, with those of the tasks under way."""
        busy = (self[ref] for ref, share in run.shares.items() if share.busy and ref in self)
        return run.rows_done + sum(info.beat.rows_done for info in busy)
