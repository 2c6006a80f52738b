"""The job table takes a master's jobs from their submission to their end, and keeps the journal and its peers told."""

from collections.abc import Callable
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.system import Actor, Ref
from kmrt.actors.wire import UnsendableError
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.master import run
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.dispatcher import Dispatcher, Publish
from kmrt.nodes.master.durable_state import DurableState
from kmrt.nodes.master.mirror import Fetcher
from kmrt.nodes.master.queue import ClientLink, QueuedJob
from kmrt.nodes.master.workers import WorkerTable
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import World
from kmrt.nodes.protocol.programs import program_of
from kmrt.nodes.protocol.records import Ending, Failure, Job, Savepoint, Times

MAX_QUEUED_JOBS = 1000
GRACE_S = 2.5  # before a job is said to wait: after a failover its client and its rows come back within this


class JobTable:
    """It is a part of the master, which calls `advance` after anything that may let a job run or stop one."""

    def __init__(
        self,
        master: Actor[object],
        world: World,
        state: DurableState,
        workers: WorkerTable,
        config: run.RunConfig,
        publish: Publish,
        flush: Callable[[Ref[Any]], object],
    ) -> None:
        self._master, self._world, self._state, self._workers = master, world, state, workers
        self._standing, self._publish, self._flush = config.shared, publish, flush
        self.dispatcher = Dispatcher(master, workers, config, publish)
        self.queue = self.dispatcher.queue
        self.peers: dict[Ref[Any], m.Peer] = {}  # the other masters that are in touch
        self.fetcher = Fetcher()
        for job in list(state.jobs.values()):
            self._admit(job)

    # Clients.

    def submit(self, submit: m.Submit, client: Ref[Any], master_name: str) -> None:
        job, state, predecessors = submit.job, self._state, []
        try:
            program = program_of(job, master_name)
            if job.id not in state.endings.by_job:
                if unsure := state.to_compare(job, program, submit.same_rows):
                    client.tell(m.Compare(unsure))
                    return
                predecessors = state.claim(job, program, submit.same_rows)
            if len(self.queue) >= MAX_QUEUED_JOBS and job.id not in self.queue:
                raise KmrtError(f"the master already has {MAX_QUEUED_JOBS} jobs: fetch or cancel some")
        except Exception as error:  # a program's own `upgrade` may raise anything
            refusal = Ending(job.id, "failed", Failure.of(error))
            if job.detached and job.id in self.queue:  # one bad client must not cost a job that is under way
                client.tell(m.Ended([refusal]))
                return
            self.end(refusal, job)
        if (queued := self._admit(job)) is None:
            client.tell(m.Ended([state.endings.by_job[job.id]]))
            return
        self._connect(queued, ClientLink(client, submit.client, submit.collects))
        self._supersede(job, *predecessors)

    def _connect(self, queued: QueuedJob, client: ClientLink) -> None:
        if (earlier := queued.client) == client:
            return
        if earlier and earlier.id == client.id:
            earlier.ref.stop()  # either link may be the stale one; if this is the live one, the client comes back
        elif earlier and earlier.collects and not client.collects:
            client.ref.tell(m.Detach())
            return
        elif earlier:
            earlier.ref.tell(m.Detach())
        self.dispatcher.set_client(queued, client)
        if not client.collects:
            self._save_again(queued)  # to hear that the job is on disk

    def _save_again(self, queued: QueuedJob) -> None:
        """A detached job may have its snapshot from a twin that journals none."""
        if queued.job.detached and (newest := self._newest(queued)):
            self._state.snapshots.save(queued.job, newest, hurry=True)

    def forget(self, peer: Ref[Any]) -> None:
        """A client, a worker or another master has gone."""
        self.peers.pop(peer, None)
        self.fetcher.forget(peer)
        self.fetch()
        for queued in list(self.queue.values()):
            if queued.client and queued.client.ref is peer:
                self.dispatcher.set_client(queued, None)

    def find(self, job_id: str) -> m.Ended | m.SnapshotTransfer:
        if (queued := self.queue.get(job_id)) is None:
            return m.Ended([ending] if (ending := self._state.endings.by_job.get(job_id)) else [])
        return m.SnapshotTransfer(queued.job, self._newest(queued) if queued.computed else None)

    def statuses(self, n_ended: int) -> list[events.JobStatus]:
        """Return the unfinished jobs in order of arrival, and then those that ended last, newest first."""
        unfinished = [self.queue.status(one, bool(self._workers), self._iteration(one)) for one in self.queue.values()]
        return unfinished + [ending.status() for ending in self._state.endings.all()[::-1][:n_ended]]

    def _admit(self, job: Job) -> QueuedJob | None:
        if job.id in self._state.endings.by_job:
            return None
        if (queued := self.queue.get(job.id)) is None:
            queued = self.queue[job.id] = QueuedJob(job)
            if self._standing:
                self._publish(events.JobQueued(job.title), job)
        self._note(queued, job.times.merged(Times(self._world.unix_time())))
        self.dispatcher.load_jobs()
        return queued

    def _note(self, queued: QueuedJob, times: Times) -> None:
        if (times := queued.job.times.merged(times)) != queued.job.times or queued.job.id not in self._state.jobs:
            queued.job = msgspec.structs.replace(queued.job, times=times)
            self._state.add(queued.job)
            self._save_again(queued)
            self.offer(queued)

    def _supersede(self, job: Job, *predecessors: str) -> None:
        """The same command, run again, takes over from a submission whose client has gone, unless it was detached."""
        if self.peers and not self._workers:
            return  # the clients are with the active master
        for other in list(self.queue.values()):
            abandoned = other.job.id != job.id and other.client is None and not other.job.detached
            if abandoned and other.job.digest in (job.digest, *predecessors):
                self.end(Ending(other.job.id, "superseded"))

    def end(self, ending: Ending, job: Job | None = None, *, from_peer: bool = False) -> None:
        """What one master hears from another it does not pass on, since they are all in touch with each other."""
        if ending.job in self._state.endings.by_job:
            return
        queued = self.queue.get(ending.job)
        if not ending.time:
            last = queued.job.status("", "", self._iteration(queued)) if queued else job and job.status("")
            ending = msgspec.structs.replace(ending, time=self._world.unix_time(), last=last)
        self._state.end(ending)
        for node in [*self._workers, *([] if from_peer else self.peers)]:
            node.tell(m.Ended([ending]), self._master.ref)
        if queued is None:
            return
        self.dispatcher.remove_job(queued)
        self._publish(ending.event(), queued.job)
        if queued.client is not None:
            self._flush(queued.client.ref)
            queued.client.ref.tell(m.Ended([ending]))
        if ending.outcome == "done":
            self._supersede(queued.job)

    def fail(self, queued: QueuedJob, error: BaseException) -> None:
        self.end(Ending(queued.job.id, "failed", Failure.of(error)))

    def refuse(self, queued: QueuedJob, reason: str) -> None:
        """No worker can do the job. One that its submitter has left is kept, since nobody would submit it again."""
        if queued.job.detached and (queued.client is None or queued.client.collects):
            queued.refusal = reason
        else:
            self.fail(queued, InputError(reason))

    # Other masters, and what workers bring.

    def add_peer(self, peer: Ref[Any], theirs: m.Peer, ours: m.Peer) -> None:
        self.peers[peer] = theirs
        offers = m.Offers([self._state.offer(queued.job) for queued in self.queue.values()])
        for message in ours, m.Ended(self._state.endings.all()), offers:
            peer.tell(message, self._master.ref)

    def offer(self, queued: QueuedJob) -> None:
        for peer in self.peers:
            peer.tell(m.Offers([self._state.offer(queued.job)]), self._master.ref)

    def transfer(self, job_id: str) -> m.SnapshotTransfer:
        queued = self.queue.get(job_id)
        return m.SnapshotTransfer(queued.job, self._newest(queued)) if queued else m.SnapshotTransfer(None, None)

    def fetch(self) -> None:
        for offer in self.fetcher.take_known(self._state.lacks):
            if queued := self.queue.get(offer.job):
                self._note(queued, offer.times)
        if wanted := self.fetcher.take_next():
            wanted[0].tell(m.RequestSnapshot(wanted[1]), self._master.ref)
        self.dispatcher.load_jobs()

    def on_transfer(self, job: Job | None, savepoint: Savepoint | None) -> None:
        self.fetcher.awaited = None
        if job and (queued := self._admit(job)) and savepoint and self.keep(queued, savepoint):
            self.dispatcher.stop_run(queued)  # to start again from there
        self.fetch()

    # Runs.

    def keep(self, queued: QueuedJob, savepoint: Savepoint) -> bool:
        """Return whether the snapshot is news."""
        held, snapshots = self._newest(queued), self._state.snapshots
        if held is None or savepoint.step > held.step:
            snapshots.save(queued.job, savepoint)
            return True
        if savepoint.step == held.step and savepoint.digest != held.digest:
            reason = f"two nodes reached different states at step {held.step}: suspect their memory, or mixed versions"
            snapshots.quarantine(queued.job)
            self.fail(queued, KmrtError(reason))
        return False

    def on_durable(self, durable: Durable) -> None:
        """The journal writes in order, so a job is on disk before its snapshot is."""
        self._state.on_durable(durable.digest)
        for queued in self.queue.values():
            if queued.job.digest == durable.digest:
                queued.durable = True
                if queued.run is not None:
                    queued.run.tell(durable)

    def on_journal_failure(self, error: KmrtError) -> None:
        """A detached job has nobody to run it again, so it goes on, with its snapshots on the other nodes."""
        running = [one for one in self.queue.values() if one.run or (one.client and not one.client.collects)]
        doomed = [one for one in running if one.job.checkpoint != "off" and not (one.job.detached and one.durable)]
        for queued in doomed:
            self.fail(queued, error)
        if not doomed:
            self._publish(events.Notice(str(error)), None)

    def on_run_ended(self, queued: QueuedJob, outcome: run.Completed | BaseException | None) -> None:
        self.dispatcher.stop_run(queued)
        if isinstance(outcome, BaseException) and not isinstance(outcome, run.NeedsClientError):
            self.fail(queued, outcome)
        elif isinstance(outcome, run.Completed) and outcome.client and outcome.client is queued.collector:
            queued.delivered = True
            self._flush(outcome.client)
            try:
                outcome.client.tell(m.Result(outcome.value))
            except UnsendableError as error:
                self.fail(queued, error)
        else:
            self._note(queued, Times(computed=self._world.unix_time()))
            self.dispatcher.load_jobs()

    def advance(self) -> bool:
        """Let go the clients that are no longer needed, and give the workers to a job. Return whether that changed."""
        for queued in [one for one in self.queue.values() if one.client and not one.client.collects]:
            self._detach_if_safe(queued)
        may_start = self._workers.settled and self.fetcher.awaited not in self._workers
        chosen, current = self.queue.choose(self._master.now_s, may_start=may_start), self.queue.current
        if chosen is not current:
            self.dispatcher.give_turn(chosen)
        if chosen and chosen.run is None:
            self._note(chosen, Times(started=self._world.unix_time()))
            self.dispatcher.start_run(chosen, self._newest(chosen), self._world.new_id())
        return chosen is not current

    def _detach_if_safe(self, queued: QueuedJob) -> None:
        assert queued.client is not None
        staying = [holder for holder in queued.replicas.holders.values() if not holder.draining]
        # A crash may have kept a computed job and lost its snapshot. Only its collector can have it run again.
        if queued.may_detach or (queued.computed and self._newest(queued) is None):
            self._flush(queued.client.ref)
            queued.client.ref.tell(m.Detach(None if queued.computed else queued.replicas.copies))
            self.dispatcher.set_client(queued, None)
        elif staying and not queued.replicas.has_room and queued.replicas.copies == 0:
            advice = "Set the workers' TMPDIR to a folder with room, or leave out --detach"
            self.fail(queued, InputError(f"the workers' disks do not take all of the job's rows. {advice}"))

    def review(self) -> None:
        """Say why jobs wait, and end those that have waited too long. Call this every so often."""
        now_s, unix_s = self._master.now_s, self._world.unix_time()
        for queued in list(self.queue.values()):
            state, reason = self.queue.state_of(queued, bool(self._workers))
            if state != queued.state:
                queued.state, queued.state_since_s, queued.state_told = state, now_s, False
            lasting = state == "waiting" and bool(self._workers) and now_s - queued.state_since_s > GRACE_S
            if not queued.state_told and (lasting or state == "ready" or (state == "paused" and queued.run)):
                queued.state_told = True
                self._publish(events.JobWaiting(state, reason), queued.job)
            if queued.has_expired(unix_s):
                self.end(Ending(queued.job.id, "expired"))

    def _newest(self, queued: QueuedJob) -> Savepoint | None:
        return self._state.snapshots.newest.get(queued.job.digest)

    def _iteration(self, queued: QueuedJob) -> int:
        return newest.iteration if (newest := self._newest(queued)) else 0
