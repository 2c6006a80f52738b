"""The dispatcher carries out what the queue and the relays decide: it loads jobs, moves rows, and starts their runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kmrt import events
from kmrt.actors.system import Actor, Ref
from kmrt.nodes.master import run
from kmrt.nodes.master.queue import ClientLink, JobQueue, QueuedJob
from kmrt.nodes.master.replicas import Holder
from kmrt.nodes.master.workers import WorkerTable
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.records import Job, Savepoint

MAX_RUNS = 8  # beyond this, the job that was paused last goes back to its snapshot, which frees its memory
REFUSAL_S = 3.0  # for a worker that can do the job to join, as workers reach a new master one by one

Publish = Callable[[events.Event, Job | None], object]


@dataclass(frozen=True, slots=True)
class Refusal:
    """Every worker had declined the job a while ago."""

    queued: QueuedJob
    reason: str


class Dispatcher:
    """It is a part of the master, whose actor it is given. Only a standing master's jobs are replicated."""

    def __init__(self, master: Actor[object], workers: WorkerTable, config: run.RunConfig, publish: Publish) -> None:
        self._master, self._workers, self._config, self._publish = master, workers, config, publish
        self.queue = JobQueue()
        self.runs: dict[Ref[Any], QueuedJob] = {}

    # Workers.

    def add_worker(self, worker: Ref[Any]) -> None:
        for queued in self.queue.values():
            if queued.loaded:
                self._load_on(worker, queued)

    def drain(self, worker: Ref[Any]) -> None:
        """The worker gets no more tasks. It still gives its rows to others."""
        for queued in self.queue.values():
            if holder := queued.replicas.holders.get(worker):
                holder.draining = True
                self._tell_run(queued, run.WorkerRemoved(worker, "it is draining", died=False))
                self.move_rows(queued)

    def is_drained(self, worker: Ref[Any]) -> bool:
        return not any(queued.needs(worker) for queued in self.queue.values())

    def remove_worker(self, worker: Ref[Any], reason: str, *, died: bool) -> None:
        for queued in self.queue.values():
            self._remove_from(queued, run.WorkerRemoved(worker, reason, died))

    def decline(self, worker: Ref[Any], queued: QueuedJob, reason: str) -> None:
        name = self._workers[worker].identity.name
        refusal = f"worker {name} cannot do this job: {reason}"
        self._remove_from(queued, run.WorkerRemoved(worker, "it cannot do this job", died=False))
        self._publish(events.Notice(f"The {refusal}."), queued.job)
        queued.able.discard(name)
        if not queued.able:
            self._master.after(REFUSAL_S * self._config.shared, Refusal(queued, refusal))

    def _remove_from(self, queued: QueuedJob, removal: run.WorkerRemoved) -> None:
        queued.relay.forget(removal.ref)
        self._tell_run(queued, removal)
        self.move_rows(queued)

    def load_jobs(self) -> None:
        """Load the jobs that workers should have, and unload the others."""
        unwanted = set(self.queue.to_unload())
        for queued in self.queue.values():
            if queued in unwanted:
                for worker, info in self._workers.items():
                    if info.offers.pop(queued.job.id, None) or queued.loaded:
                        worker.tell(m.UnloadJob(queued.job.id))
                self.stop_run(queued)
                queued.forget_rows()
            elif not queued.loaded:
                for worker in self._workers:
                    self._load_on(worker, queued)
            queued.loaded = queued not in unwanted

    def _load_on(self, worker: Ref[Any], queued: QueuedJob) -> None:
        info = self._workers[worker]
        brought = info.offers.pop(queued.job.id, None) or m.Offer(queued.job.id, 0, "")
        held, warm = brought.held & queued.job.all_blocks, brought.warm & queued.job.all_blocks
        queued.replicas.holders[worker] = holder = Holder(info.identity.host, held, warm, info.draining)
        queued.able.add(info.identity.name)
        queued.refusal = ""
        worker.tell(m.LoadJob(queued.job, replicated=self._config.shared))
        if not info.draining:
            self._tell_run(queued, run.WorkerAdded(worker, info.identity, holder.warm, holder.held))

    # Rows.

    def on_rows(self, message: m.AboutRows | m.Holding, peer: Ref[Any]) -> None:
        subject = message if isinstance(message, m.NeedRows | m.Holding) else message.need
        if (queued := self.queue.get(subject.job)) is None:
            return
        relay, holder = queued.relay, queued.replicas.holders.get(peer)
        match message:
            case m.RowsFor(need):
                for worker in relay.forward(peer, need.block):
                    worker.tell(message)
            case m.NeedRows(block=block) if holder and queued.run and block < queued.job.n_blocks:
                relay.want(peer, block)
            case m.NoRows(need) if holder:
                relay.refused(peer, need.block)
            case m.GotRows(need, kept) if holder and need.block < queued.job.n_blocks:
                relay.arrived(peer, need.block, kept)
                self._tell_run(queued, run.RowsMoved(peer, holder.held, fed=True))
            case m.Holding(_, held, reads, full) if holder:
                queued.replicas.report(peer, held, reads, full)
                self._tell_run(queued, run.RowsMoved(peer, holder.held, fed=False))
        self.move_rows(queued)

    def move_rows(self, queued: QueuedJob) -> None:
        copying = self._config.shared and self._workers.settled and not queued.computed
        for source, block in queued.relay.requests(queued.client and queued.client.ref, copying=copying):
            source.tell(m.NeedRows(queued.job.id, block))

    def note_shares(self, queued: QueuedJob, status: run.RunStatus) -> None:
        """Learn which blocks each worker works on, and have it drop the third copies among its others."""
        for worker, holder in queued.replicas.holders.items():
            holder.warm = status.shares[worker].blocks if worker in status.shares else 0
        for worker, blocks in queued.replicas.surplus().items():
            worker.tell(m.DiscardRows(queued.job.id, blocks))

    # Clients and runs.

    def set_client(self, queued: QueuedJob, client: ClientLink | None) -> None:
        earlier, collector = queued.client, queued.collector
        if earlier is not None:
            queued.relay.forget(earlier.ref)
        queued.client, queued.delivered = client, False  # a result may have been lost with the link
        if queued.collector is not collector:
            self._tell_run(queued, run.ClientChanged(queued.collector))
        if queued.computed:  # its client should not wait for the time that the job took
            queued.served_s = 0.0
        self.load_jobs()
        self.move_rows(queued)

    def give_turn(self, queued: QueuedJob | None) -> None:
        """Pause the current job, and let this one go on if it has a run."""
        for one, paused in (self.queue.current, True), (queued, False):
            if one is not None:
                self._tell_run(one, m.Pause(one.job.id, paused))
        self.queue.begin_turn(queued, self._master.now_s)

    def start_run(self, queued: QueuedJob, resume: Savepoint | None, run_id: str) -> None:
        if len(self.runs) >= MAX_RUNS:
            self.stop_run(max(self.runs.values(), key=lambda one: one.turn_began_s))
        job, master = queued.job, self._master
        self._publish(events.JobStarted(job.title, job.shape.n_rows, job.shape.n_columns), job)
        if resume is not None:
            self._publish(events.Resumed(resume.iteration), job)
        workers = [
            run.WorkerAdded(worker, self._workers[worker].identity, holder.warm, holder.held)
            for worker, holder in queued.replicas.holders.items()
            if not holder.draining
        ]
        queued.run = master.spawn(
            lambda: run.Run(master.ref, job, resume, run_id, self._config, queued.collector, workers)
        )
        self.runs[queued.run] = queued

    def stop_run(self, queued: QueuedJob) -> None:
        stopped, queued.run = queued.run, None
        if stopped is not None:
            del self.runs[stopped]
            stopped.stop()
        queued.relay.drop_needs()

    def remove_job(self, queued: QueuedJob) -> None:
        self.stop_run(queued)
        del self.queue[queued.job.id]
        if self.queue.current is queued:
            self.queue.current = None

    def _tell_run(self, queued: QueuedJob, message: object) -> None:
        if queued.run is not None:
            queued.run.tell(message)
