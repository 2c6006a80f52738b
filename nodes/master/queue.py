"""The queue decides which job has the workers, and says why each of the others does not."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kmrt.actors.system import Ref
from kmrt.events import JobStatus
from kmrt.nodes.master.relay import Relay
from kmrt.nodes.master.replicas import Replicas
from kmrt.nodes.protocol.records import KEEP_DAYS, Job

# A job gives way once it has run this many times as long as another, and LEAD_S more. So a new job starts at once,
# and turns grow with the jobs' age, up to TURN_S. Jobs that have run longer than that take turns of that length.
LEAD_FACTOR = 2
LEAD_S = 1.0
TURN_S = 60.0


class ClientLink(NamedTuple):
    ref: Ref[Any]
    id: str
    collects: bool


@dataclass(eq=False)
class QueuedJob:
    """Only `job` outlives the master: clients submit again to each new one, and workers say what they hold."""

    job: Job
    client: ClientLink | None = None
    run: Ref[Any] | None = None
    served_s: float = 0.0  # the time that it has had the workers, up to TURN_S
    turn_began_s: float = 0.0
    progressed: bool = False  # a task has ended in this turn; a job that is pushed out of memory loses the others
    loaded: bool = False  # on the workers
    delivered: bool = False  # its client has yet to acknowledge the result
    durable: bool = False  # it is on this master's disk, with a snapshot
    able: set[str] = field(default_factory=set)  # the workers that have not declined it, present or not
    refusal: str = ""  # why none of the present workers can do it, if it is kept for one that can
    state: str = ""  # as last seen, since `state_since_s`
    state_since_s: float = 0.0
    state_told: bool = False

    def __post_init__(self) -> None:
        self.forget_rows()

    def forget_rows(self) -> None:
        self.replicas: Replicas[Ref[Any]] = Replicas(self.job.all_blocks, self_sufficient=self.job.detached)
        self.relay = Relay(self.replicas)

    @property
    def collector(self) -> Ref[Any] | None:
        return self.client.ref if self.client and self.client.collects else None

    @property
    def computed(self) -> bool:
        return self.job.times.computed is not None

    @property
    def unclaimed(self) -> bool:
        return self.computed and self.collector is None

    @property
    def runnable(self) -> bool:
        return not (self.delivered or self.unclaimed or self.relay.starved or self.refusal)

    @property
    def may_detach(self) -> bool:
        """A snapshot shows that a first pass has found the rows sound."""
        replicas = self.replicas
        return self.durable and (self.computed or (replicas.copies != 0 and not replicas.short()))

    def needs(self, worker: Ref[Any]) -> bool:
        """Return whether a draining worker has rows that others should get first."""
        if self.computed or (holder := self.replicas.holders.get(worker)) is None:
            return False
        return not holder.reported or bool(self.replicas.has(holder) & self.replicas.short())

    def has_expired(self, unix_s: float) -> bool:
        since_s = self.job.times.computed or self.job.times.submitted or unix_s
        return self.client is None and not self.runnable and unix_s - since_s > KEEP_DAYS * 86_400


class JobQueue(dict[str, QueuedJob]):
    """Jobs go by their ids, in order of arrival. The one that has run least goes first."""

    def __init__(self) -> None:
        self.current: QueuedJob | None = None
        self._charged_s = 0.0

    def choose(self, now_s: float, *, may_start: bool) -> QueuedJob | None:
        """Charge the current job for its time, and return the one that should have the workers now."""
        if (current := self.current) is not None:
            current.served_s = min(current.served_s + now_s - self._charged_s, TURN_S)
        self._charged_s = now_s
        able = [one for one in self.values() if one.runnable and (one.run or may_start)]
        others = (one for one in able if one is not current)
        least = min(others, key=lambda one: (one.served_s, one.turn_began_s), default=None)
        if current is None or current not in able:
            return least
        is_over = current.progressed and now_s - current.turn_began_s > TURN_S
        return least if least and (is_over or current.served_s > LEAD_FACTOR * least.served_s + LEAD_S) else current

    def begin_turn(self, queued: QueuedJob | None, now_s: float) -> None:
        self.current = queued
        if queued is not None:
            queued.turn_began_s, queued.progressed = now_s, False

    def to_unload(self) -> list[QueuedJob]:
        """Workers keep the rows of one unclaimed job, the newest. The others' clients will send theirs again."""
        unclaimed = [one for one in self.values() if one.unclaimed]
        return sorted(unclaimed, key=lambda one: one.job.times.computed or 0.0)[:-1]

    def status(self, one: QueuedJob, has_workers: bool, iteration: int = 0) -> JobStatus:
        copies = None if one.computed or one.job.times.started is None else one.replicas.copies
        return one.job.status(*self.state_of(one, has_workers), iteration, copies)

    def state_of(self, one: QueuedJob, has_workers: bool) -> tuple[str, str]:
        job = one.job
        if one.delivered:
            return "running", "its client writes the result"
        if one.unclaimed and job.detached:
            return "ready", "`kmrt wait` fetches its result"
        if one.unclaimed:
            return "waiting", "its client has gone: run its command again"
        if not has_workers:
            return "queued" if job.times.started is None else "waiting", "there is no worker"
        if one.refusal:
            return "waiting", one.refusal
        if one.relay.starved:
            lost = job.rows_in(job.all_blocks & ~one.replicas.available)
            remedy = "`kmrt wait` sends them again" if job.detached else "run its command again"
            return "waiting", f"no worker holds {lost:,} of its rows: {remedy}"
        if one is self.current:
            return "running", ""
        reason = f"job {self.current.job.id} has its turn" if self.current else "the workers are gathering"
        return "queued" if job.times.started is None else "paused", reason
