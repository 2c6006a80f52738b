"""The master's child that runs one job: it turns the program's passes into tasks, and answers into totals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from kmrt import events
from kmrt.actors.system import Actor, Ref, Terminated
from kmrt.algorithms.program import Pass
from kmrt.nodes.master.relay import Relay
from kmrt.nodes.master.schedule import Give, Moved, Schedule, Tell
from kmrt.nodes.master.stepper import Asked, Combined, Returned, Stepper
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.blocks import Blocks

CHECK_S = 0.025
CHECK_S_PER_WORKER = 0.0005  # a check looks at every worker, so many are checked less often
HELD_BYTES = 64 << 20  # of answers and outputs on their way through the master, beyond which tasks wait
BATCH_ANSWERS = 32  # small answers are combined so many at a time, since a change of thread costs more than a sum
TASK_BLOCKS_PER_THREAD = 128  # bounds the work that one failure loses
EMITTED_ROWS = 1 << 19  # in a task, if that keeps its threads busy


class NeedsClientError(Exception):
    """The job cannot go on until its client is back."""


@dataclass(frozen=True, slots=True)
class WorkerAdded:
    ref: Ref[Any]
    identity: m.Identity
    warm: Blocks


@dataclass(frozen=True, slots=True)
class WorkerRemoved:
    ref: Ref[Any]
    reason: str
    died: bool


@dataclass(frozen=True, slots=True)
class ClientChanged:
    ref: Ref[Any] | None


@dataclass(frozen=True, slots=True)
class Durable:
    digest: str
    step: int


@dataclass(frozen=True, slots=True)
class Completed:
    value: object
    client: Ref[Any] | None  # who has had the output


class StatusRequest:
    """Asks for a RunStatus."""


class Share(NamedTuple):
    busy: bool
    rows: float  # of all the job's
    rows_per_s: float


@dataclass(frozen=True, slots=True)
class RunStatus:
    shares: dict[Ref[Any], Share]
    passes: int = 0
    rows_done: int = 0
    bytes_per_pass: int = 0


class _Check:
    pass


class _Paced:
    pass


@dataclass(frozen=True, slots=True)
class RunConfig:
    """What the master offers a job."""

    durable: bool  # it has a journal
    shared: bool  # other masters may take the job over
    heard: bool  # somebody may listen to events


class Run(Actor[object]):
    """Tells the master its events, Savepoints and result. It ends with an error if the job fails."""

    def __init__(
        self,
        master: Ref[Any],
        job: m.Job,
        resume: m.Savepoint | None,
        run_id: str,
        config: RunConfig,
        client: Ref[Any] | None,
        workers: list[WorkerAdded],
    ) -> None:
        self._master, self._job, self._savepoint, self._config = master, job, resume, config
        self._client, self._first_workers = client, workers
        self._journalled = config.durable and job.checkpoint != "off"
        self.schedule: Schedule[Ref[Any]] = Schedule(job.id, run_id, job.n_blocks)
        self._work: Pass[Any] | None = None  # the pass under way
        self._broadcast: m.PassBroadcast
        self._next: Pass[Any] | None = None  # one that waits for the journal, or for the pace
        self._kinds: set[type] = set()
        self._passes = 0
        self._pacing = self._checking = False
        self._unsynced: dict[int, int] = {}  # step: iteration
        self._blocked_s = self._blocked_since_s = 0.0
        self._bytes_before = self._bytes_per_pass = 0
        self._ready: dict[Ref[Any], m.Ready] = {}
        self._collecting: dict[Ref[Any], m.Ready] = {}
        self._batch: list[object] = []
        self._batch_bytes = self._combining_bytes = 0
        self._untaken: dict[m.TaskId, int] = {}
        self._emitted = False
        self._relay = Relay()

    def started(self) -> None:
        self._offload = self.lane()
        # An event posted from the lane comes before the step's outcome, which takes the same road.
        report = self.ref.post if self._config.heard else lambda event: None
        saved = self._journalled or self._config.shared
        clock = self.ref.system.loop.time
        self._stepper = Stepper(self._job, self._savepoint, report, clock, saved=saved, shared=self._config.shared)
        self.on_stop(self._abort_tasks)
        while self._first_workers:
            self._on_news(self._first_workers.pop(0))
        self._offload(self._stepper.start)

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        match message:
            case m.Answer() if sender:
                self._on_answer(sender, message)
            case Asked():
                self._on_asked(message)
            case events.Event():
                self._publish(message)
                return
            case Combined(size_bytes):
                self._combining_bytes -= size_bytes
            case Returned(value):
                self._master.tell(Completed(value, self._client), self.ref)
            case m.Ready(task_id) if sender and self.schedule.holds(sender, task_id) and sender not in self._collecting:
                self.schedule.finished(sender, self.now_s)
                self._ready[sender] = message
            case m.Failed(task_id, failure) if sender and self.schedule.holds(sender, task_id):
                if failure.kind != "fault":
                    raise failure.error()
                self.schedule.fail(sender, task_id, failure.reason, self.now_s)
            case m.NeedRows(task_id, block) if sender and self.schedule.holds(sender, task_id):
                if task_id.blocks >> block & 1:
                    self._relay.want(sender, message)
            case m.RowsFor():
                self._relay.forward(message, self.schedule.holds)
            case m.GotRows(need) if sender:
                self._relay.arrived(sender, need)
                self.schedule.fed(sender, self.now_s)
            case m.Starting(task_id) if sender:
                self.schedule.starting(sender, task_id)
            case m.Trimmed(task_id, given_up, block_s) if sender:
                self.schedule.trimmed(sender, task_id, given_up, block_s)
            case m.Taken(task_id):
                self._untaken.pop(task_id, None)
            case _:
                self._on_news(message)
        self._act()

    def _on_news(self, message: object | Terminated) -> None:
        match message:
            case WorkerAdded(worker, identity, warm):
                worker.tell(m.LoadJob(self._job))
                self.schedule.add(worker, identity.name, identity.threads, warm, identity.home)
                if len(self.schedule.workers) > 1 and not self._checking:
                    self._checking = True
                    self.after(CHECK_S, _Check())
            case WorkerRemoved(worker, reason, died):
                self.schedule.remove(worker, reason, died=died)
                self._relay.worker_left(worker)
            case ClientChanged(client):
                if self._emitted:  # what was on its way may be lost, so the last pass must be done again
                    raise NeedsClientError
                self._client = client
                self._relay.client_changed()
            case Durable(digest, step) if digest == self._job.digest and step in self._unsynced:
                self._on_durable(step)
            case _Paced():
                self._pacing = False
            case _Check():
                self.after(max(CHECK_S, CHECK_S_PER_WORKER * len(self.schedule.workers)), message)
                if self._held_bytes() < HELD_BYTES:
                    self.schedule.check(self.now_s)
            case StatusRequest():
                self._master.tell(self._status(), self.ref)

    def _on_asked(self, asked: Asked) -> None:
        self._next = asked.work
        self._blocked_s += asked.capture_s
        if (savepoint := asked.savepoint) is None:
            return
        self._savepoint, self._blocked_since_s = savepoint, self.now_s
        if self._journalled:
            self._unsynced[savepoint.step] = savepoint.iteration
        self._act()  # first, so that the snapshot is packed while the workers compute
        self._master.tell(savepoint, self.ref)

    def _on_durable(self, step: int) -> None:
        if self._job.checkpoint == "pessimistic":
            self._blocked_s += self.now_s - self._blocked_since_s
        self._publish(events.Snapshot(self._unsynced[step], step, self._blocked_s))
        self._unsynced = {later: iteration for later, iteration in self._unsynced.items() if later > step}

    def _on_answer(self, worker: Ref[Any], answer: m.Answer) -> None:
        if self._work is None or not self.schedule.accept(worker, answer.task_id, self.now_s):
            return
        self._collecting.pop(worker, None)
        self._batch.append(msgspec.convert(answer.value, self._work.answer_type))
        self._batch_bytes += answer.size_bytes
        if answer.outputs:
            self._emitted = True
            self._untaken[answer.task_id] = answer.size_bytes
            self._need_client().tell(m.Output(answer.task_id, answer.outputs))
        if self.schedule.pending and len(self._batch) < BATCH_ANSWERS and self._batch_bytes < HELD_BYTES // 16:
            return
        parts, size_bytes, self._batch, self._batch_bytes = self._batch, self._batch_bytes, [], 0
        if self.schedule.pending:
            self._combining_bytes += size_bytes
            self._offload(lambda: self._stepper.add(parts, size_bytes))
            return
        self._work = None
        self._passes += 1
        self._bytes_per_pass = self.ref.system.received_bytes - self._bytes_before
        self._offload(lambda: self._stepper.add_last(parts))

    def _act(self) -> None:
        syncing = self._unsynced and self._job.checkpoint == "pessimistic"
        if self._next is not None and not self._pacing and not syncing:
            self._begin(self._next)
        if self._ready or self._collecting:
            self._collect()
        for command in self.schedule.commands(self.now_s, may_start=self._held_bytes() < HELD_BYTES):
            match command:
                case Give(worker, task_id, owned, retry):
                    worker.tell(
                        m.Task(task_id, self._broadcast, owned, HELD_BYTES // len(self.schedule.workers), retry)
                    )
                case Tell(worker, message):
                    worker.tell(message)
                case Moved(name, blocks, reason):
                    self._publish(events.Reassigned(name, self._job.rows_in(blocks), reason))
        if self._relay.waiting:
            for need in self._relay.to_ask(self.schedule.holds):
                self._need_client().tell(need)

    def _begin(self, work: Pass[Any]) -> None:
        block_rows = self._job.block_rows

        def task_blocks(threads: int) -> int:
            if work.one_block_a_task:
                return 1
            return max(2 * threads, EMITTED_ROWS // block_rows) if work.emits else TASK_BLOCKS_PER_THREAD * threads

        if work.emits:
            self._need_client()
        self._work, self._next = work, None
        savepoint = self._savepoint if self._config.shared else None
        self._broadcast = m.PassBroadcast(type(work).__name__, work, savepoint, len(self.schedule.workers))
        self._bytes_before = self.ref.system.received_bytes
        self.schedule.begin(self._passes, self.now_s, task_blocks, new_kind=type(work) not in self._kinds)
        self._kinds.add(type(work))
        if self._job.pace_s > 0:
            self._pacing = True
            self.after(self._job.pace_s, _Paced())

    def _held_bytes(self) -> int:
        collecting_bytes = sum(ready.size_bytes for ready in self._collecting.values()) if self._collecting else 0
        return self._batch_bytes + self._combining_bytes + collecting_bytes + sum(self._untaken.values())

    def _collect(self) -> None:
        holds = self.schedule.holds
        self._collecting = {worker: ready for worker, ready in self._collecting.items() if holds(worker, ready.task_id)}
        while self._ready and self._held_bytes() < HELD_BYTES:
            worker, ready = self._ready.popitem()
            if holds(worker, ready.task_id):
                self._collecting[worker] = ready
                worker.tell(m.Collect(ready.task_id))

    def _need_client(self) -> Ref[Any]:
        if self._client is None:
            raise NeedsClientError
        return self._client

    def _publish(self, event: events.Event) -> None:
        if isinstance(event, events.Iteration):
            event = msgspec.structs.replace(event, bytes_per_pass=self._bytes_per_pass)
        self._master.tell(event, self.ref)

    def _status(self) -> RunStatus:
        job, schedule = self._job, self.schedule
        shares = {
            worker: Share(
                bool(state.task), job.rows_in(state.owned) / job.shape.n_rows, state.blocks_per_s * job.block_rows
            )
            for worker, state in schedule.workers.items()
        }
        rows_done = job.rows_in(schedule.all ^ schedule.pending) if self._work is not None else 0
        return RunStatus(shares, self._passes, rows_done, self._bytes_per_pass)

    def _abort_tasks(self) -> None:
        for worker, state in self.schedule.workers.items():
            if state.task is not None:
                worker.tell(m.Abort(state.task))
