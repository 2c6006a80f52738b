"""All that the dashboard knows: a pure fold of the event stream, in bounded memory.

States are immutable and share what did not change. One thread may fold while another draws, and a widget can tell by
identity that it has nothing new to draw.
"""

import math
from bisect import bisect_right
from statistics import median_high, mode

from msgspec import Struct
from msgspec.structs import replace

from kmrt import events
from kmrt.events import Event, Iteration, WorkerStatus
from kmrt.tui.story import is_failure, tell

CURVE_POINTS = 256
RECENT_ITERATIONS = 16
HAPPENINGS = 1000
LOST_WORKERS = 64
OTHER_JOBS = 8
LOST_SHOWN_S = 30.0
STARTING = "starting"
SLOW_SHARE = 0.5  # of the median worker's speed


class JobState(Struct, frozen=True):
    started: events.JobStarted
    phase: str = STARTING
    seeding: events.Seeding | None = None  # only while a start is under way
    curve: tuple[Iteration, ...] = ()  # of the current run, thinned, ending with the furthest iteration
    stride: int = 1  # iterations between the points of `curve`
    recent: tuple[Iteration, ...] = ()
    moment: events.Moment | None = None
    picture: events.Picture | None = None
    snapshot: events.Snapshot | None = None
    finished: events.Finished | None = None

    @property
    def latest(self) -> Iteration | None:
        return self.recent[-1] if self.recent else None


class DashboardState(Struct, frozen=True):
    now: float = 0.0  # the newest event's time
    job: JobState | None = None  # the running job, or the last one
    others: tuple[JobState, ...] = ()  # unfinished ones that have had a turn, to be shown again at their next
    preparing: str | None = None  # the phase of a command that has no job yet
    rows_handled: int = 0  # read or written by the command in this phase
    left_out: str = ""  # the columns of the input that are not clustered, and why
    master: str | None = None
    master_lost: events.MasterLost | None = None
    status: events.Status | None = None
    workers: tuple[WorkerStatus, ...] = ()
    lost: tuple[tuple[float, WorkerStatus], ...] = ()  # with the time of each loss
    happenings: tuple[Event, ...] = ()  # the timeline, oldest first

    @property
    def running(self) -> JobState | None:
        return self.job if self.job and not self.job.finished else None

    @property
    def listed(self) -> events.JobStatus | None:
        """This is what a standing master last said of the job that is shown, since it started."""
        if not (self.job and self.status) or self.status.time < self.job.started.time:
            return None
        return next((one for one in self.status.jobs if one.job == self.job.started.job), None)


def fold(view: DashboardState, event: Event) -> DashboardState:
    if tell(event):
        if event in view.happenings:  # a master tells its past again to a watcher that comes back
            return view
        view = replace(view, happenings=_trimmed((*view.happenings, event)))
    return replace(_fold_jobs(_fold_cluster(view, event), event), now=max(view.now, event.time))


def _trimmed(happenings: tuple[Event, ...]) -> tuple[Event, ...]:
    """The commonest kind gives way, so that routine cannot push out a failure."""
    if len(happenings) <= HAPPENINGS:
        return happenings
    kinds = list(map(type, happenings))
    oldest = kinds.index(mode(kinds))
    return happenings[:oldest] + happenings[oldest + 1 :]


def _fold_cluster(view: DashboardState, event: Event) -> DashboardState:
    match event:
        case events.Status():
            present = {worker.worker for worker in event.workers}
            lost = tuple(
                (time, worker)
                for time, worker in view.lost
                if worker.worker not in present and event.time - time < LOST_SHOWN_S
            )
            workers = tuple(event.workers)
            return replace(view, status=event, master=event.master, master_lost=None, workers=workers, lost=lost)
        case events.Phase():
            return replace(view, preparing=event.name if event.job is None else None, rows_handled=0)
        case events.InputRead():
            return replace(view, left_out="; ".join(phrase for heading, phrase in event.facts if heading == "Left out"))
        case events.Progress():
            return replace(view, rows_handled=event.rows)
        case events.MasterChanged():
            return replace(view, master=event.master, master_lost=None)
        case events.MasterLost():
            return replace(view, master_lost=event)
        case events.WorkerJoined():
            view = _without(view, event.worker)
            joined = WorkerStatus(event.worker, event.host, event.pid, event.device, "idle", 0.0, 0.0, 0, 0.0)
            return replace(view, workers=(*view.workers, joined))
        case events.WorkerLost():
            gone = [
                (event.time, replace(worker, state="lost")) for worker in view.workers if worker.worker == event.worker
            ]
            view = _without(view, event.worker)
            return view if event.released else replace(view, lost=(*view.lost, *gone)[-LOST_WORKERS:])
    return view


def _without(view: DashboardState, name: str) -> DashboardState:
    return replace(
        view,
        workers=tuple(worker for worker in view.workers if worker.worker != name),
        lost=tuple(loss for loss in view.lost if loss[1].worker != name),
    )


def _fold_jobs(view: DashboardState, event: Event) -> DashboardState:
    shown, is_start = view.job, isinstance(event, events.JobStarted)
    if shown and shown.started.job == event.job and not (is_start and shown.finished):
        return replace(view, job=_fold_job(shown, event))
    job = next((_fold_job(other, event) for other in view.others if other.started.job == event.job), None)
    if job is None and isinstance(event, events.JobStarted):
        job = JobState(event)
    if job is None:
        return view
    # A master that takes over may first tell of jobs that it ran long ago.
    is_old = view.running and event.time < view.running.started.time
    if isinstance(event, events.Status) or (is_start and not is_old):
        shown, job = job, view.job
    others = [other for other in view.others if other.started.job != event.job]
    others += [job] if job and not job.finished else []
    return replace(view, job=shown, others=tuple(others[-OTHER_JOBS:]))


def _fold_job(job: JobState, event: Event) -> JobState:
    match event:
        case events.Phase():
            return replace(job, phase=event.name, seeding=None)
        case events.Seeding():
            return replace(job, phase="seeding", seeding=event)
        case events.Picture():
            return replace(job, picture=event)
        case events.Moment():
            return replace(job, moment=event)
        case events.Snapshot():
            return replace(job, snapshot=event)
        case events.Finished():
            return replace(job, finished=event)
        case Iteration():
            return _fold_iteration(job, event)
    return job


def _fold_iteration(job: JobState, event: Iteration) -> JobState:
    latest = job.latest
    if latest and event.time <= latest.time and (event.run, event.iteration) <= (latest.run, latest.iteration):
        return job
    curve, stride = (job.curve, job.stride) if latest and latest.run == event.run else ((), 1)
    if not curve or event.iteration > curve[-1].iteration:  # one repeated after a failure has the same figures
        if len(curve) > 2 and curve[-1].iteration - curve[-2].iteration < stride:
            curve = curve[:-1]
        if len(curve) == CURVE_POINTS:
            curve, stride = curve[::2], 2 * stride
        curve = (*curve, replace(event, sizes=[], centroids=[]))
    phase = "iterating" if job.phase == STARTING else job.phase  # a saved history holds no phases
    return replace(job, phase=phase, curve=curve, stride=stride, recent=(*job.recent, event)[-RECENT_ITERATIONS:])


def failures(view: DashboardState) -> list[tuple[int, Event]]:
    """Return each loss of a worker or master during the job's current run, with the iteration that it followed."""
    job = view.job
    if not (job and job.curve):
        return []
    times = [point.time for point in job.curve]
    until = job.finished.time if job.finished else math.inf
    return [
        (job.curve[bisect_right(times, event.time) - 1].iteration, event)
        for event in view.happenings
        if is_failure(event) and times[0] <= event.time <= until
    ]


def worker_rows(view: DashboardState) -> list[WorkerStatus]:
    """Workers in trouble come first, so that they are seen among hundreds."""
    speeds = [worker.rows_per_s for worker in view.workers if worker.rows_per_s > 0]
    slow_below = SLOW_SHARE * median_high(speeds) if speeds and view.running else 0.0

    def judged(worker: WorkerStatus) -> WorkerStatus:
        if view.master_lost:
            return replace(worker, state="unknown")
        is_slow = worker.state in ("busy", "idle") and 0 < worker.rows_per_s < slow_below
        return replace(worker, state="slow") if is_slow else worker

    rank = {"silent": 0, "slow": 1, "draining": 1}
    living = sorted(map(judged, view.workers), key=lambda worker: (rank.get(worker.state, 2), *_natural(worker)))
    return [worker for _, worker in reversed(view.lost)] + living


def _natural(worker: WorkerStatus) -> tuple[int, str, int]:
    return len(worker.host), worker.host, worker.pid  # node9 before node10
