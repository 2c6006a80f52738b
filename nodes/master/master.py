"""The master admits workers, clients and other masters, drops silent ones, and passes on what they say of jobs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.network import TurnedAway
from kmrt.actors.system import Actor, Ref, Terminated
from kmrt.actors.wire import LinkError
from kmrt.errors import KmrtError
from kmrt.nodes.master import run
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.dispatcher import Refusal
from kmrt.nodes.master.durable_state import DurableState
from kmrt.nodes.master.event_log import EventLog
from kmrt.nodes.master.job_table import JobTable
from kmrt.nodes.master.mirror import LeaderMonitor, PeerLost
from kmrt.nodes.master.queue import QueuedJob
from kmrt.nodes.master.storage import Storage
from kmrt.nodes.master.workers import WorkerInfo, WorkerTable
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import Tick, World
from kmrt.nodes.protocol.endings import MAX_ENDINGS
from kmrt.nodes.protocol.liveness import BEAT_S, SILENCE_S, Liveness
from kmrt.nodes.protocol.records import Job, Savepoint

STATUS_S = 0.5
STATUS_ENDINGS = 8  # a status comes often, so it holds only the end of the history
MIRROR_S = 10.0  # between offers of the running job's snapshot to other masters; workers get every one
SETTLE_S = 0.3  # from the first worker to the first task, so that it is not given everybody's rows; above BEAT_S
QUORUM_WAIT_S = 3.0  # the same, when a known number of workers is on its way


@dataclass(frozen=True, slots=True)
class MasterConfig:
    """A master serves one job or stands for many, as this says."""

    listen: Callable[[Actor[Any]], str]  # returns its address
    open_journal: Callable[["Master"], Storage] | None = None
    standing: bool = False  # it outlives its jobs, and other masters may take them over
    masters: Sequence[str] = ()  # all of them, in rank order, if it has been told of others
    rank: int = 0
    version: str = ""  # of kmrt
    quorum: int | None = None  # the workers that it is sure to get
    overwrite: bool = False  # another job's snapshots, in a journal that is one job's
    heard: bool = True  # somebody may listen to its events
    snapshots: Sequence[tuple[Job, Savepoint]] = ()  # to start with
    on_event: Callable[[events.Event], object] = lambda event: None
    on_presence: Callable[[int, bool], object] = lambda pid, present: None  # a worker has joined, or is lost


@dataclass(frozen=True, slots=True)
class JournalFailed:
    error: KmrtError


class _Settled:
    pass


class _Report:
    pass


class _Mirror:
    pass


class _Silence(LinkError):
    pass


class Master(Actor[object]):
    """A master is active exactly when it has workers. Two active masters waste work, and do no other harm."""

    def __init__(self, world: World, config: MasterConfig) -> None:
        self._world, self._config = world, config
        self._incarnation = world.new_id()
        self._introduction = m.Peer(config.rank, config.version)
        self._event_log = EventLog(one_job=not config.standing)
        self.workers = WorkerTable()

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
        for job, savepoint in config.snapshots:
            self.state.snapshots.save(job, savepoint)
        self._address = config.listen(self)
        if config.standing:
            self._publish(events.Notice(f"Listening on {self._address}"))
        offered = run.RunConfig(journal is not None, config.standing, config.heard)
        self.jobs = JobTable(self, self._world, self.state, self.workers, offered, self._publish, self._event_log.flush)
        self._dispatcher, self._queue = self.jobs.dispatcher, self.jobs.queue
        self._monitors = [
            self.spawn(functools.partial(LeaderMonitor, self._world, superior, self.ref, self._introduction))
            for superior in config.masters[: config.rank]
        ]
        self.every(BEAT_S, Tick())
        if config.heard:
            self.every(STATUS_S, _Report())
        if config.standing:
            self.every(MIRROR_S, _Mirror())

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        is_steady = False  # most messages cannot change which job runs
        if sender is None:
            self._on_own(message)
        elif queued := self._dispatcher.runs.get(sender):
            is_steady = self._on_run(message, queued)
        elif sender in self._monitors:
            self._on_master(message, sender)
        elif sender in self._liveness.heard_s:
            self._liveness.heard(sender, self.now_s)
            is_steady = self._on_peer(message, sender)
        elif isinstance(message, m.Hello):
            self._liveness.heard(sender, self.now_s)
            self.watch(sender)
            sender.tell(m.Welcome(self._incarnation, bool(self.workers)))
        elif sender.remote:
            sender.stop()
        if not is_steady and self.jobs.advance() and self._config.standing:
            self._request_status()

    def _on_peer(self, message: object, peer: Ref[Any]) -> bool:
        """Return whether the message is of the steady flow."""
        match message:
            case _ if isinstance(message, m.ToRun):
                if (queued := self._queue.get(message.task_id.job)) and queued.run:
                    queued.progressed |= isinstance(message, m.Answer)
                    queued.run.tell(message, peer)
            case m.More():
                self._event_log.more(peer)
            case m.Beat() if peer in self.workers:
                self.workers[peer].beat = message
            case _ if isinstance(message, m.AboutRows | m.Holding):
                self._dispatcher.on_rows(message, peer)
                return False
            case _ if isinstance(message, m.FromWorker):
                self._on_worker(message, peer)
                return False
            case _ if isinstance(message, m.FromClient):
                self._on_client(message, peer)
                return False
            case _ if isinstance(message, m.BetweenMasters):
                self._on_master(message, peer)
                return False
        return True

    def _on_worker(self, message: m.FromWorker, worker: Ref[Any]) -> None:
        match message:
            case m.Join() if worker not in self.workers:
                self._on_join(message, worker)
            case m.Decline(job, reason) if job in self._queue and worker in self._queue[job].replicas.holders:
                self._dispatcher.decline(worker, self._queue[job], reason)
            case m.Draining() if worker in self.workers and not self.workers[worker].draining:
                self.workers[worker].draining = True
                self._publish(events.WorkerDraining(self.workers[worker].identity.name))
                self._dispatcher.drain(worker)
                self._request_status()
            case m.Log(text):
                self._publish(events.Notice(text))

    def _on_client(self, message: m.FromClient, client: Ref[Any]) -> None:
        match message:
            case m.Submit():
                self.jobs.submit(message, client, f"the master at {self._address}")
                self._say_if_idle(message.job.id)
            case m.End(ending, if_known):
                if not if_known or ending.job in self._queue:
                    self.jobs.end(ending)
                known = self.state.endings.by_job.get(ending.job)
                client.tell(m.Ended([known] if known else []))
                if self._config.standing:
                    self._request_status()
            case m.Subscribe(after, job):
                self._event_log.subscribe(client, after, job, [info.joined for info in self.workers.values()])
                self._request_status()
            case m.FindJob(job):
                client.tell(self.jobs.find(job))
            case m.ListJobs():
                client.tell(m.JobList(self.jobs.statuses(MAX_ENDINGS)))
            case m.Drain(names):
                for worker in self.workers.named(*names):
                    worker.tell(message)
                client.tell(message)

    def _on_master(self, message: object, peer: Ref[Any]) -> None:
        jobs = self.jobs
        match message:
            case m.SnapshotTransfer(job, savepoint) if peer is jobs.fetcher.awaited:  # it may be a worker's
                jobs.on_transfer(job, savepoint)
            case m.Peer() if peer not in jobs.peers:
                jobs.add_peer(peer, message, self._introduction)
            case m.Ended(endings) if peer in jobs.peers:
                for ending in endings:
                    jobs.end(ending, from_peer=True)
            case m.Offers(offers) if peer in jobs.peers:
                jobs.fetcher.add(peer, offers)
                jobs.fetch()
            case m.RequestSnapshot(job_id):
                peer.tell(jobs.transfer(job_id), self.ref)
            case PeerLost():
                jobs.forget(peer)

    def _on_run(self, message: object, queued: QueuedJob) -> bool:
        """Return whether the message is of the steady flow."""
        match message:
            case Savepoint():
                if not self.jobs.keep(queued, message):
                    self._dispatcher.stop_run(queued)  # the same job, submitted twice, goes on from its twin's snapshot
            case events.Event():
                self._publish(message, queued.job)
            case run.RunStatus():
                self._dispatcher.note_shares(queued, message)
                if queued is self._queue.current:
                    self._publish_status(message)
            case run.Completed():
                self.jobs.on_run_ended(queued, message)
        return queued.run is not None

    def _on_own(self, message: object) -> None:
        match message:
            case Tick():
                self._on_tick()
            case Terminated(ref, error) if ref in self._dispatcher.runs:
                self.jobs.on_run_ended(self._dispatcher.runs[ref], error)
            case Terminated(ref, error) if ref in self._liveness.heard_s:
                self._on_peer_lost(ref, error)
            case Durable():
                self.jobs.on_durable(message)
            case JournalFailed(error):
                self.jobs.on_journal_failure(error)
            case Refusal(queued, reason) if not queued.able:
                self.jobs.refuse(queued, reason)
            case m.Release(to):
                self.workers.settled = False  # or each worker's rows would be copied to those that follow it
                for worker in list(self.workers):
                    worker.tell(message)
                    self._remove_worker(worker, f"released to {to}", released=True)
            case _Settled():
                self.workers.settled = bool(self.workers)
                for queued in self._queue.values():
                    self._dispatcher.move_rows(queued)
            case _Report():
                self._request_status()
            case _Mirror() if self._queue.current:
                self.jobs.offer(self._queue.current)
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
        if self._config.standing:
            self.jobs.review()
        may_dismiss = self.workers.settled and self.jobs.fetcher.awaited not in self.workers
        for worker in [ref for ref, info in self.workers.items() if info.draining and may_dismiss]:
            if self._dispatcher.is_drained(worker):
                worker.tell(m.Dismiss())
                self._remove_worker(worker, "drained", released=True)
                self._say_if_idle()

    def _on_join(self, join: m.Join, worker: Ref[Any]) -> None:
        for ending in join.endings:
            self.jobs.end(ending)
        worker.tell(m.Ended(self.state.endings.all()))
        identity = join.identity
        for earlier in self.workers.named(identity.name):
            self._remove_worker(earlier, "it has connected again")
            earlier.stop()
        joined = self._publish(
            events.WorkerJoined(identity.name, identity.host, identity.pid, identity.device, identity.threads)
        )
        self.workers[worker] = WorkerInfo(identity, joined, {offer.job: offer for offer in join.offers}, join.draining)
        self._config.on_presence(identity.pid, True)
        self._dispatcher.add_worker(worker)
        if self._config.standing:
            self.jobs.fetcher.add(worker, join.offers)
            self.jobs.fetch()
        if len(self.workers) == self._config.quorum:
            self.workers.settled = True
        elif len(self.workers) == 1:
            self.after(SETTLE_S if self._config.quorum is None else QUORUM_WAIT_S, _Settled())

    def _on_peer_lost(self, peer: Ref[Any], error: BaseException | None) -> None:
        self._liveness.forget(peer)
        self._event_log.subscribers.pop(peer, None)
        if peer in self.workers:
            self._remove_worker(peer, str(error), died=not isinstance(error, _Silence))
            self._say_if_idle()
            self._request_status()
        else:
            self.jobs.forget(peer)

    def _remove_worker(self, worker: Ref[Any], reason: str, *, died: bool = False, released: bool = False) -> None:
        identity = self.workers.pop(worker).identity
        self.workers.settled &= bool(self.workers)
        self._publish(events.WorkerLost(identity.name, reason, released))
        self._config.on_presence(identity.pid, False)
        self._dispatcher.remove_worker(worker, reason, died=died)
        self.jobs.forget(worker)

    def _say_if_idle(self, only_job: str | None = None) -> None:
        if self._config.standing and not self.workers:
            notice = events.Notice(f"The master at {self._address} has no workers, and waits for one.")
            for queued in self._queue.values():
                if only_job in (None, queued.job.id) and not queued.unclaimed:
                    self._publish(notice, queued.job)

    # Events.

    def _publish(self, event: Any, job: Job | None = None) -> Any:
        if self._config.heard:
            event = msgspec.structs.replace(event, time=self._world.unix_time(), job=job.id if job else None)
            if self._event_log.publish(event):
                self._config.on_event(event)
        return event

    def _request_status(self) -> None:
        if (current := self._queue.current) and current.run:
            current.run.tell(run.StatusRequest())
        elif self._event_log.subscribers:
            self._publish_status(run.RunStatus({}))

    def _publish_status(self, progress: run.RunStatus) -> None:
        current, standing = self._queue.current, self._config.standing
        status = events.Status(
            master=self._address,
            workers=self.workers.statuses(progress, self._liveness.heard_s, self.now_s),
            queued=[(one.job.id, one.job.title) for one in self._queue.values() if one is not current],
            step=progress.passes,
            rows_done=min(self.workers.rows_done(progress), current.job.shape.n_rows) if current else 0,
            bytes_per_pass=progress.bytes_per_pass,
            jobs=self.jobs.statuses(STATUS_ENDINGS) if standing else [],
            masters=self._masters() if standing else [],
        )
        self._publish(status, current.job if current else None)

    def _masters(self) -> list[events.MasterStatus]:
        config = self._config
        masters = [events.MasterStatus(address, "down") for address in config.masters or [self._address]]
        for peer in self.jobs.peers.values():
            if 0 <= peer.rank < len(masters):
                masters[peer.rank] = events.MasterStatus(masters[peer.rank].master, "standby", peer.version)
        state = "active" if self.workers else "standby"
        masters[config.rank] = events.MasterStatus(self._address, state, config.version)
        return masters
