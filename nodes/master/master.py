"""The master keeps the workers, the queue and the event log, and supervises the run of one job at a time."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.network import TurnedAway
from kmrt.actors.system import Actor, Ref, Terminated
from kmrt.actors.wire import LinkError, UnsendableError
from kmrt.errors import KmrtError
from kmrt.nodes.master import run
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.durable_state import DurableState
from kmrt.nodes.master.event_log import EventLog
from kmrt.nodes.master.queue import JobQueue
from kmrt.nodes.master.storage import Storage
from kmrt.nodes.master.workers import WorkerInfo, WorkerTable
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import LeaderMonitor, Tick, World
from kmrt.nodes.protocol.liveness import BEAT_S, SILENCE_S, Liveness
from kmrt.nodes.protocol.programs import program_of
from kmrt.nodes.protocol.records import Ending, Failure, Job, Savepoint

MAX_QUEUED_JOBS = 1000
CLIENT_GRACE_S = 5.0  # a live client finds a new master well within this
STATUS_S = 0.5
SETTLE_S = 0.3  # from the first worker to the first task, so that it is not given everybody's rows; above BEAT_S
QUORUM_WAIT_S = 3.0  # the same, when a known number of workers is on its way


@dataclass(frozen=True, slots=True)
class MasterConfig:
    """A master serves one job or stands for many, as this says."""

    listen: Callable[[Actor[Any]], str]  # returns its address
    open_journal: Callable[["Master"], Storage] | None = None
    standing: bool = False  # it outlives its jobs, and other masters may take them over
    superiors: Sequence[str] = ()  # the masters of higher rank
    quorum: int | None = None  # the workers that it is sure to get
    overwrite: bool = False  # another job's snapshots, in a journal that is one job's
    heard: bool = True  # somebody may listen to its events
    on_event: Callable[[events.Event], object] = lambda event: None
    on_presence: Callable[[int, bool], object] = lambda pid, present: None  # a worker has joined, or is lost


@dataclass(frozen=True, slots=True)
class JournalFailed:
    error: KmrtError


@dataclass(frozen=True, slots=True)
class _StillParked:
    job: Job


class _Settled:
    pass


class _Report:
    pass


class _Silence(LinkError):
    pass


class Master(Actor[object]):
    """A master is active exactly when it has workers. Two active masters waste work, and do no other harm."""

    def __init__(self, world: World, config: MasterConfig) -> None:
        self._world, self._config = world, config
        self._incarnation = world.new_id()
        self._event_log = EventLog(one_job=not config.standing)
        self.workers = WorkerTable()
        self._settled = False
        self._queue = JobQueue()
        self._run: Ref[Any] | None = None
        self.running: Job | None = None

    def started(self) -> None:
        config = self._config
        self._liveness: Liveness[Ref[Any]] = Liveness(self.now_s)
        journal = config.open_journal(self) if config.open_journal else None
        try:
            self.state = DurableState(journal, standing=config.standing, overwrite=config.overwrite)
        except Exception:
            if journal is not None:
                journal.close()
            raise
        self.on_stop(self.state.close)
        self._address = config.listen(self)
        if config.standing:
            self._publish(events.Notice(f"Listening on {self._address}"))
        for job in self.state.jobs.values():
            self._publish(events.JobQueued(job.title), job)
        for superior in config.superiors:
            self.spawn(functools.partial(LeaderMonitor, self._world, superior, self.ref))
        self.every(BEAT_S, Tick())
        if config.heard:
            self.every(STATUS_S, _Report())

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        if sender is None:
            self._on_own(message)
        elif sender is self._run and self.running:
            self._on_run(message, self.running)
        elif sender in self._liveness.heard_s:
            self._liveness.heard(sender, self.now_s)
            self._on_peer(message, sender)
        elif isinstance(message, m.Hello):
            self._liveness.heard(sender, self.now_s)
            self.watch(sender)
            sender.tell(m.Welcome(self._incarnation, bool(self.workers)))
        elif sender.remote:
            sender.stop()

    def _on_peer(self, message: object, peer: Ref[Any]) -> None:
        match message:
            case _ if isinstance(message, m.ToRun):
                if self._run:
                    self._run.tell(message, peer)
            case m.More():
                self._event_log.more(peer)
            case m.Beat() if peer in self.workers:
                self.workers[peer].beat = message
            case m.Join() if peer not in self.workers:
                self._on_join(message, peer)
            case m.SnapshotTransfer(job, savepoint) if peer is self.workers.transferring:
                self._on_snapshot_transfer(job, savepoint)
            case m.Submit(job, same_rows):
                self._on_submit(job, same_rows, peer)
            case m.End(ending, if_known):
                if not if_known or ending.job in self.state.jobs:
                    self._end(ending)
                known = self.state.endings.by_job.get(ending.job)
                peer.tell(m.Ended([known] if known else []))
            case m.Subscribe(after, job):
                self._event_log.subscribe(peer, after, job, [info.joined for info in self.workers.values()])
                self._request_status()
            case m.Log(text):
                self._publish(events.Notice(text))

    def _on_run(self, message: object, job: Job) -> None:
        match message:
            case Savepoint():
                self._keep(job, message)
            case events.Event():
                self._publish(message, job)
            case run.RunStatus():
                self._publish_status(message)
            case run.Completed(value, client):
                self._on_completed(job, value, client)

    def _on_own(self, message: object) -> None:
        match message:
            case Tick():
                self._on_tick()
            case Terminated(ref, error) if ref is self._run and self.running:
                self._on_run_ended(self.running, error)
            case Terminated(ref, error) if ref in self._liveness.heard_s:
                self._on_peer_lost(ref, error)
            case Durable(digest):
                self.state.on_durable(digest)
                if self._run:
                    self._run.tell(message)
            case JournalFailed(error):
                if self.running and self.running.checkpoint != "off":
                    self._end(Ending(self.running.id, "failed", Failure.of(error)))
                else:
                    self._publish(events.Notice(str(error)))
            case m.Release(to):
                for worker in list(self.workers):
                    worker.tell(message)
                    self._remove_worker(worker, f"released to {to}", released=True)
            case _Settled():
                self._settled = bool(self.workers)
                self._run_next()
            case _StillParked(job) if self._queue.lacks_client(job.id):
                self._publish(events.Notice(f"Job {job.id} waits for its client: run its command again."), job)
            case _Report():
                self._request_status()
            case events.Notice():
                self._publish(message)
            case TurnedAway(reason):
                self._publish(events.Notice(reason))

    # Peers.

    def _on_tick(self) -> None:
        for peer in self._liveness.suspects(self.now_s):
            if peer.remote:
                peer.stop(_Silence(f"silent for {SILENCE_S:g} s"))
        beat = m.Beat(active=bool(self.workers))
        self.workers.beat(beat)
        for peer in self._liveness.heard_s:
            if peer not in self.workers:  # it needs every beat, to know whether this master is active
                peer.tell(beat)

    def _on_join(self, join: m.Join, worker: Ref[Any]) -> None:
        for ending in join.endings:
            self._end(ending)
        worker.tell(m.Ended(self.state.endings.all()))
        identity = join.identity
        for earlier in self.workers.named(identity.name):
            self._remove_worker(earlier, "it has connected again")
            earlier.stop()
        joined = self._publish(
            events.WorkerJoined(identity.name, identity.host, identity.pid, identity.device, identity.threads)
        )
        self.workers[worker] = info = WorkerInfo(worker, identity, joined, join.offer)
        self._config.on_presence(identity.pid, True)
        self._fetch()
        if self._run and self.running:
            self._run.tell(info.introduction(self.running))
        if len(self.workers) == self._config.quorum:
            self._settled = True
        elif len(self.workers) == 1:
            self.after(SETTLE_S if self._config.quorum is None else QUORUM_WAIT_S, _Settled())
        self._run_next()

    def _on_peer_lost(self, peer: Ref[Any], error: BaseException | None) -> None:
        self._liveness.forget(peer)
        self._event_log.subscribers.pop(peer, None)
        if peer in self.workers:
            self._remove_worker(peer, str(error), died=not isinstance(error, _Silence))
            self._say_if_idle()
            self._fetch()
            self._run_next()
            self._request_status()
        for job_id in self._queue.jobs_of(peer):
            self._set_client(job_id, None)

    def _remove_worker(self, worker: Ref[Any], reason: str, *, died: bool = False, released: bool = False) -> None:
        identity = self.workers.pop(worker).identity
        self._publish(events.WorkerLost(identity.name, reason, released))
        self._config.on_presence(identity.pid, False)
        if self._run:
            self._run.tell(run.WorkerRemoved(worker, reason, died))
        self._settled &= bool(self.workers)

    def _fetch(self) -> None:
        if self._config.standing:
            self.workers.fetch(self.state.lacks)

    def _on_snapshot_transfer(self, job: Job | None, savepoint: Savepoint | None) -> None:
        self.workers.transferring = None
        news = job and self._admit(job) and savepoint and self._keep(job, savepoint)
        if job and news and self.running and self.running.digest == job.digest:
            self._stop_run()  # to start again from there
        self._fetch()
        self._run_next()

    def _say_if_idle(self) -> None:
        if self._config.standing and not self.workers:
            for job in self.state.jobs.values():
                self._publish(events.Notice(f"The master at {self._address} has no workers, and waits for one."), job)

    # Jobs.

    def _on_submit(self, job: Job, same_rows: dict[str, bool], client: Ref[Any]) -> None:
        predecessors: list[str] = []
        try:
            program = program_of(job, f"the master at {self._address}")
            if job.id not in self.state.endings.by_job:
                if unsure := self.state.to_compare(job, program, same_rows):
                    client.tell(m.Compare(unsure))
                    return
                predecessors = self.state.claim(job, program, same_rows)
            if len(self.state.jobs) >= MAX_QUEUED_JOBS and job.id not in self.state.jobs:
                raise KmrtError(f"the master already has {MAX_QUEUED_JOBS} jobs queued")
        except Exception as error:  # a program's own `upgrade` may raise anything
            self._end(Ending(job.id, "failed", Failure.of(error)))
        if not self._admit(job):
            client.tell(m.Ended([self.state.endings.by_job[job.id]]))
            return
        if (earlier := self._queue.clients.get(job.id)) is not client:
            if earlier is not None:
                earlier.stop()  # either link may be the stale one; if this is the live one, the client comes back
            self._set_client(job.id, client)
        self._supersede(job, *predecessors)
        self._say_if_idle()

    def _admit(self, job: Job) -> bool:
        if job.id in self.state.endings.by_job:
            return False
        if job.id not in self.state.jobs:
            self.state.add(job)
            if self._config.standing:
                self._publish(events.JobQueued(job.title), job)
        return True

    def _supersede(self, job: Job, *predecessors: str) -> None:
        """The same command, run again, takes over from a submission whose client has gone."""
        for other in list(self.state.jobs.values()):
            if other.digest in (job.digest, *predecessors) and other.id not in (job.id, *self._queue.clients):
                self._end(Ending(other.id, "superseded"))

    def _set_client(self, job_id: str, client: Ref[Any] | None) -> None:
        self._queue.set_client(job_id, client)
        if self._run and self.running and self.running.id == job_id:
            self._run.tell(run.ClientChanged(client))
        self._run_next()

    def _keep(self, job: Job, savepoint: Savepoint) -> bool:
        held = self.state.snapshots.newest.get(job.digest)
        if held is None or savepoint.step > held.step:
            self.state.snapshots.save(job, savepoint)
            return True
        if savepoint.step == held.step and savepoint.digest != held.digest:
            reason = f"two nodes reached different states at step {held.step}: suspect their memory, or mixed versions"
            self.state.snapshots.quarantine(job)
            self._end(Ending(job.id, "failed", Failure(reason, "error")))
        return False

    def _run_next(self) -> None:
        may_run = self._run is None and self._settled and not self.workers.fetching
        if may_run and (job := self._queue.take_next(self.state.jobs.values())):
            self._start_run(job)

    def _start_run(self, job: Job) -> None:
        resume = self.state.snapshots.newest.get(job.digest)
        self._publish(events.JobStarted(job.title, job.shape.n_rows, job.shape.n_columns), job)
        if resume is not None:
            self._publish(events.Resumed(resume.iteration), job)
        config = run.RunConfig(self.state.journal is not None, self._config.standing, self._config.heard)
        client = self._queue.clients.get(job.id)
        workers = [info.introduction(job) for info in self.workers.values()]
        self.running = job
        self._run = self.spawn(lambda: run.Run(self.ref, job, resume, self._world.new_id(), config, client, workers))

    def _stop_run(self) -> None:
        stopped, self._run, self.running = self._run, None, None
        if stopped is not None:
            stopped.stop()

    def _on_completed(self, job: Job, value: object, client: Ref[Any] | None) -> None:
        self._stop_run()
        if client is None or client is not self._queue.clients.get(job.id):
            self._park(job)
        else:
            self._queue.note_delivery(job.id)
            self._event_log.flush(client)
            try:
                client.tell(m.Result(value))
            except UnsendableError as error:
                self._end(Ending(job.id, "failed", Failure.of(error)))
        self._run_next()

    def _park(self, job: Job) -> None:
        self._queue.park(job.id)
        self.after(CLIENT_GRACE_S, _StillParked(job))

    def _on_run_ended(self, job: Job, error: BaseException | None) -> None:
        self._stop_run()
        if error is None or isinstance(error, run.NeedsClientError):
            self._park(job)
        else:
            self._end(Ending(job.id, "failed", Failure.of(error)))
        self._run_next()

    def _end(self, ending: Ending) -> None:
        if ending.job in self.state.endings.by_job:
            return
        job = self.state.jobs.get(ending.job)
        self.state.end(ending)
        if self.running is job:
            self._stop_run()
        if job is not None:
            self._publish(ending.event(), job)
        if (client := self._queue.forget(ending.job)) is not None:
            self._event_log.flush(client)
            client.tell(m.Ended([ending]))
        for worker in self.workers:
            worker.tell(m.Ended([ending]))
        if job is not None and ending.outcome == "done":
            self._supersede(job)
        self._run_next()

    # Events.

    def _publish(self, event: Any, job: Job | None = None) -> Any:
        if self._config.heard:
            event = msgspec.structs.replace(event, time=self._world.unix_time(), job=job.id if job else None)
            if self._event_log.publish(event):
                self._config.on_event(event)
        return event

    def _request_status(self) -> None:
        if self._run:
            self._run.tell(run.StatusRequest())
        elif self._event_log.subscribers:
            self._publish_status(run.RunStatus({}))

    def _publish_status(self, progress: run.RunStatus) -> None:
        workers = self.workers.statuses(progress, self._liveness.heard_s, self.now_s)
        queued = [(job.id, job.title) for job in self.state.jobs.values() if job is not self.running]
        rows_done = min(self.workers.rows_done(progress), self.running.shape.n_rows) if self.running else 0
        status = events.Status(self._address, workers, queued, progress.passes, rows_done, progress.bytes_per_pass)
        self._publish(status, self.running)
