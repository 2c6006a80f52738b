"""The event stream: what `--events` writes, and all that the progress bar and the dashboard know."""

import re
from collections.abc import Callable

import msgspec


def _event_name(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class Event(msgspec.Struct, frozen=True, kw_only=True, tag_field="event", tag=_event_name):
    time: float = 0.0  # Unix seconds; stamped, like `job`, by the node that publishes the event
    job: str | None = None


Listener = Callable[[Event], object]


# From programs.


class Phase(Event, frozen=True):
    name: str  # "profiling", "seeding", "iterating", "labelling", ...


class Seeding(Event, frozen=True):
    """A long start has got further."""

    centres: int  # found so far
    k: int
    done: float  # an estimate of the share of the start's work that is done


class Iteration(Event, frozen=True):
    iteration: int  # from 1, within its run
    inertia: float  # a running estimate; the result's inertia is exact
    shift: float  # summed squared movement of the centroids
    changed: int  # rows that changed cluster
    max_iter: int
    shift_goal: float  # the fit stops once `shift` and `changed` are both at or below their goals
    changed_goal: int
    gain: float = 0.0  # of a plain step, in inertia; the fit also stops once this is below its goal, if that is above 0
    gain_goal: float = 0.0
    run: int = 1  # which of `n_init` runs
    runs: int = 1
    k: int = 0  # in a sweep, whose runs are those of all its fits
    sizes: list[int] = []  # largest first, evenly thinned to at most 64; empty without a Picture
    centroids: list[tuple[float, float]] = []  # at most 256, in the plane of the Picture
    bytes_per_pass: int = 0  # sent to the master in the last pass; stamped by the master


class Picture(Event, frozen=True):
    points: list[tuple[float, float]]  # a fixed sample of at most 2,000 rows, projected on a plane
    rows: list[int] = []  # which rows of the input those are


class Moment(Event, frozen=True):
    """`kmrt moving` has solved one."""

    moment: int  # from 1
    moments: int
    t: float
    q: float | None  # None where two centres coincide


# From the command line.


class InputRead(Event, frozen=True):
    facts: list[tuple[str, str]]  # a heading and a phrase for each thing that was decided about the input


class Progress(Event, frozen=True):
    rows: int  # read or written so far, in the phases "reading", "hashing" and "writing"


# From nodes.


class JobQueued(Event, frozen=True):
    title: str


class JobStarted(Event, frozen=True):
    title: str
    n_rows: int
    n_columns: int


class JobWaiting(Event, frozen=True):
    """A job on a standing cluster has stopped for now."""

    state: str  # "paused", "waiting" or "ready", as in JobStatus
    reason: str


class Resumed(Event, frozen=True):
    iteration: int


class Snapshot(Event, frozen=True):
    """A snapshot has reached stable storage."""

    iteration: int
    step: int
    blocked_s: float  # how long the job has waited for the journal so far


class Notice(Event, frozen=True):
    """Something that the user should be told: a first compile, a damaged journal, no workers."""

    text: str


class Finished(Event, frozen=True):
    outcome: str  # "done", "cancelled", "failed" or "expired"; or "detached", from a command that leaves it running
    reason: str = ""


class WorkerJoined(Event, frozen=True):
    worker: str
    host: str
    pid: int
    device: str
    threads: int


class WorkerDraining(Event, frozen=True):
    worker: str  # it hands over its rows, and then leaves


class WorkerLost(Event, frozen=True):
    worker: str
    reason: str
    released: bool = False  # drained, or handed to a master of higher rank, which is no failure


class Reassigned(Event, frozen=True):
    worker: str  # whose rows moved
    rows: int
    reason: str


class MasterChanged(Event, frozen=True):
    master: str  # the address of the master that the stream now comes from


class MasterLost(Event, frozen=True):
    master: str


class WorkerStatus(msgspec.Struct, frozen=True):
    worker: str
    host: str
    pid: int
    device: str
    state: str  # "busy", "idle", "draining" or "silent"
    share: float  # of the running job's rows
    rows_per_s: float
    memory_bytes: int
    heartbeat_age_s: float
    version: str = ""
    held_bytes: int = 0  # of the streamed rows of all jobs, on its disk


class MasterStatus(msgspec.Struct, frozen=True):
    master: str
    state: str  # "active" if it has workers, else "standby"; or "down"
    version: str = ""


class JobStatus(msgspec.Struct, frozen=True):
    job: str
    title: str
    state: str  # "queued", "running", "paused", "waiting" or "ready"; then the outcome
    reason: str = ""  # why it does not run, or why it failed
    submitter: str = ""
    detached: bool = False
    submitted: float | None = None  # Unix seconds
    started: float | None = None
    computed: float | None = None  # when only its client was lacking
    ended: float | None = None
    iteration: int = 0  # of its newest snapshot
    copies: int | None = None  # the fewest workers that hold any of its blocks; None if none is streamed


class Status(Event, frozen=True):
    """The cluster at a glance, about twice a second. `job` is the running job, if any."""

    master: str
    workers: list[WorkerStatus]
    queued: list[tuple[str, str]]  # (job, title)
    step: int = 0  # passes finished
    rows_done: int = 0  # in the pass under way
    bytes_per_pass: int = 0  # sent to the master in the last pass
    jobs: list[JobStatus] = []  # a standing master's unfinished jobs, then the last few that ended
    masters: list[MasterStatus] = []  # of a standing cluster, in rank order


AnyEvent = (
    Phase
    | Seeding
    | Iteration
    | Picture
    | Moment
    | InputRead
    | Progress
    | JobQueued
    | JobStarted
    | JobWaiting
    | Resumed
    | Snapshot
    | Notice
    | Finished
    | WorkerJoined
    | WorkerDraining
    | WorkerLost
    | Reassigned
    | MasterChanged
    | MasterLost
    | Status
)
