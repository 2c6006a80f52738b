"""What a master knows of its workers, and which of them it asks for what they carry."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.nodes.master.run import Share, Standing, WorkerCame
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.heartbeat import Pulse, ticks_per_beat
from kmrt.nodes.protocol.liveness import BEAT_S

_NO_SHARE = Share(False, 0.0, 0.0)


@dataclass(slots=True)
class Member:
    ref: Ref[Any]
    identity: m.Identity
    joined: events.WorkerJoined
    offer: m.Offer | None
    fetched: bool = False  # what it offers
    beat: m.Beat = field(default_factory=m.Beat)
    pulse: Pulse = field(default_factory=Pulse)

    def introduction(self, job: m.Job) -> WorkerCame:
        warm = self.offer.warm if self.offer and self.offer.job == job.id else 0
        return WorkerCame(self.ref, self.identity, warm)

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


class Roster(dict[Ref[Any], Member]):
    def __init__(self) -> None:
        self.carrier: Ref[Any] | None = None  # the worker whose Cargo is awaited

    @property
    def fetching(self) -> bool:
        return self.carrier in self

    def named(self, name: str) -> list[Ref[Any]]:
        return [ref for ref, member in self.items() if member.identity.name == name]

    def beat(self, beat: m.Beat) -> None:
        period_ticks = ticks_per_beat(len(self))
        for ref, member in self.items():
            member.pulse.tick(ref, period_ticks, functools.partial(ref.tell, beat))

    def fetch(self, is_lacking: Callable[[m.Offer], bool]) -> None:
        """Ask for the latest snapshot, or unknown job, that a worker offers. One at a time, since they may be large."""
        if self.fetching:
            return
        offers = [(one.offer, one) for one in self.values() if one.offer and not one.fetched]
        if wanted := [(offer.step, one) for offer, one in offers if is_lacking(offer)]:
            member = max(wanted, key=lambda pair: pair[0])[1]
            self.carrier, member.fetched = member.ref, True
            member.ref.tell(m.Fetch())

    def statuses(
        self, standing: Standing, heard_s: Mapping[Ref[Any], float], now_s: float
    ) -> list[events.WorkerStatus]:
        return [one.status(standing.shares.get(ref, _NO_SHARE), now_s - heard_s[ref]) for ref, one in self.items()]

    def rows_done(self, standing: Standing) -> int:
        """In this pass, with those of the tasks under way."""
        busy = (self[ref] for ref, share in standing.shares.items() if share.busy and ref in self)
        return standing.rows_done + sum(member.beat.rows_done for member in busy)
