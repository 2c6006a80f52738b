"""A run is the master's child for one job. It turns the program's passes into tasks, and answers into totals."""

import functools
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from kmrt import events
from kmrt.actors.system import Actor, Ref, Terminated
from kmrt.algorithms.program import Pass, registered_name
from kmrt.errors import KmrtError
from kmrt.nodes.master import pacing
from kmrt.nodes.master.backpressure import Backpressure
from kmrt.nodes.master.checkpoints import Checkpoints, Durable
from kmrt.nodes.master.schedule import Give, Moved, Schedule, Tell
from kmrt.nodes.master.stepper import Asked, Combined, Returned, Stepper
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.programs import rebuild
from kmrt.nodes.protocol.records import Job, Savepoint


class NeedsClientError(Exception):
    """All that is left of the job needs the client that takes its result."""


@dataclass(frozen=True, slots=True)
class WorkerAdded:
    ref: Ref[Any]
    identity: m.Identity
    warm: Blocks
    held: Blocks  # its copies of streamed rows


@dataclass(frozen=True, slots=True)
class RowsMoved:
    """A worker holds other rows than it did, or has been sent some."""

    ref: Ref[Any]
    held: Blocks
    fed: bool


@dataclass(frozen=True, slots=True)
class WorkerRemoved:
    ref: Ref[Any]
    reason: str
    died: bool


@dataclass(frozen=True, slots=True)
class ClientChanged:
    ref: Ref[Any] | None


@dataclass(frozen=True, slots=True)
class Completed:
    value: object
    client: Ref[Any] | None  # who has had the output


class StatusRequest:
    """The run answers this with a RunStatus."""


class Share(NamedTuple):
    busy: bool
    rows: float  # of all the job's
    rows_per_s: float
    blocks: Blocks = 0  # those that it owns or works on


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
    """The master offers its job this much."""

    durable: bool  # it has a journal
    shared: bool  # other masters may take the job over
    heard: bool  # somebody may listen to events


class Run(Actor[object]):
    """A run tells the master its events, Savepoints and result, and ends with an error if the job fails."""

    def __init__(
        self,
        master: Ref[Any],
        job: Job,
        resume: Savepoint | None,
        run_id: str,
        config: RunConfig,
        client: Ref[Any] | None,
        workers: list[WorkerAdded],
    ) -> None:
        self._master, self._job, self._savepoint, self._config = master, job, resume, config
        self._client, self._first_workers = client, workers
        self._checkpoints = Checkpoints(job.checkpoint if config.durable else "off")
        self.schedule: Schedule[Ref[Any]] = Schedule(job.id, run_id, job.n_blocks)
        self._work: Pass[Any] | None = None  # the pass under way
        self._broadcast: m.PassBroadcast
        self._next: Pass[Any] | None = None  # one that waits for the journal, or for the pace
        self._kinds: set[type] = set()
        self._passes = 0
        self._pacing = self._checking = False
        self._bytes_before = self._bytes_per_pass = 0
        self._held = Backpressure()
        self._host_of: dict[Ref[Any], str] = {}
        self._workers_on: Counter[str] = Counter()  # each host
        self._emitted = False
        self._paused_at_s: float | None = None
        self._paused_s = 0.0

    @property
    def now_s(self) -> float:
        """The run's clock stands still during a pause, so that no task seems late after one."""
        return (super().now_s if self._paused_at_s is None else self._paused_at_s) - self._paused_s

    def started(self) -> None:
        self._offload = self.executor()
        # An event posted from the executor comes before the step's outcome, which takes the same road.
        report = self.ref.post if self._config.heard else lambda event: None
        saved = self._checkpoints.mode != "off" or self._config.shared
        clock = self.ref.system.loop.time
        self._stepper = Stepper(self._job, self._savepoint, report, clock, saved=saved, shared=self._config.shared)
        self.on_stop(self._abort_tasks)
        while self._first_workers:
            self._on_control(self._first_workers.pop(0))
        self._offload(self._stepper.start)

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        holds = self.schedule.holds
        match message:
            case m.Answer() if sender:
                self._on_answer(sender, message)
            case Asked():
                self._on_asked(message)
            case events.Event():
                self._publish(message)
                return
            case Combined(size_bytes):
                self._held.combining_bytes -= size_bytes
            case Returned(value):
                self._master.tell(Completed(value, self._client), self.ref)
            case m.Ready(task_id) if sender and sender not in self._held.collecting and holds(sender, task_id):
                self.schedule.finished(sender, self.now_s)
                self._held.ready[sender] = message
            case m.Failed(task_id, failure) if sender and holds(sender, task_id):
                if failure.kind != "fault":
                    raise failure.error()
                try:
                    self.schedule.fail(sender, task_id, failure.reason, self.now_s)
                except KmrtError as error:
                    raise error from failure.cause
            case m.Starting(task_id) if sender:
                self.schedule.starting(sender, task_id)
            case m.Trimmed(task_id, given_up, block_s) if sender:
                self.schedule.trimmed(sender, task_id, given_up, block_s)
            case m.Taken(task_id):
                self._held.untaken.pop(task_id, None)
            case _:
                self._on_control(message)
        self._act()

    def _on_control(self, message: object | Terminated) -> None:
        match message:
            case WorkerAdded(worker, identity, warm, held):
                self.schedule.add(worker, identity.name, identity.threads, warm, identity.home | held)
                self._host_of[worker] = identity.host
                self._workers_on[identity.host] += 1
                self._check_soon()
            case WorkerRemoved(worker, reason, died) if worker in self.schedule.workers:
                self.schedule.remove(worker, reason, died=died)
                self._workers_on[self._host_of.pop(worker)] -= 1
            case RowsMoved(worker, held, fed):
                if self._config.shared:
                    self.schedule.set_home(worker, held)
                if fed:
                    self.schedule.fed(worker, self.now_s)
            case m.Pause(paused=paused):
                self._pause(paused)
            case ClientChanged(client):
                if self._emitted:  # what was on its way may be lost, so the last pass must be done again
                    raise NeedsClientError
                self._client = client
            case Durable(digest, step) if digest == self._job.digest and step in self._checkpoints.unsynced:
                self._publish(self._checkpoints.synced(step, self.now_s))
            case _Paced():
                self._pacing = False
            case _Check():
                self._checking = False
                self._check_soon()
                if self._may_start:
                    self.schedule.check(self.now_s)
            case StatusRequest():
                self._master.tell(self._status(), self.ref)

    def _on_asked(self, asked: Asked) -> None:
        self._next = asked.work
        self._checkpoints.blocked_s += asked.capture_s
        if (savepoint := asked.savepoint) is not None:
            self._savepoint = savepoint
            self._checkpoints.saved(savepoint, self.now_s)
            self._master.tell(savepoint, self.ref)  # the master reads it after the tasks have gone out

    def _check_soon(self) -> None:
        if len(self.schedule.workers) > 1 and self._paused_at_s is None and not self._checking:
            self._checking = True
            self.after(pacing.check_period_s(len(self.schedule.workers)), _Check())

    def _pause(self, paused: bool) -> None:
        if paused:
            self._paused_at_s = super().now_s
        elif self._paused_at_s is not None:
            self._paused_s, self._paused_at_s = self._paused_s + super().now_s - self._paused_at_s, None
            self.schedule.cool()
            self._check_soon()
        for worker, state in self.schedule.workers.items():
            if state.task is not None:
                worker.tell(m.Pause(self._job.id, paused))

    def _on_answer(self, worker: Ref[Any], answer: m.Answer) -> None:
        if self._work is None or not self.schedule.accept(worker, answer.task_id, self.now_s):
            return
        value: object = rebuild(answer.value, self._work.answer_type, "the master")
        is_full = self._held.add(worker, value, answer.size_bytes)
        if answer.outputs:
            self._emitted = True
            self._held.untaken[answer.task_id] = answer.size_bytes
            self._need_client().tell(m.Output(answer.task_id, answer.outputs))
        if self.schedule.pending and not is_full:
            return
        parts, size_bytes = self._held.take_batch()
        if self.schedule.pending:
            self._held.combining_bytes += size_bytes
            self._offload(lambda: self._stepper.add(parts, size_bytes))
            return
        self._work = None
        self._passes += 1
        self._bytes_per_pass = self.ref.system.received_bytes - self._bytes_before
        self._offload(lambda: self._stepper.add_last(parts))

    @property
    def _may_start(self) -> bool:
        return self._paused_at_s is None and self._held.has_room

    def _act(self) -> None:
        if self._next is not None and not self._pacing and not self._checkpoints.blocking:
            self._begin(self._next)
        if self._held.ready or self._held.collecting:
            self._held.collect(self.schedule.holds)
        for command in self.schedule.commands(self.now_s, may_start=self._may_start):
            match command:
                case Give(worker, task_id, owned, retry):
                    push_bytes = self._held.push_bytes(len(self.schedule.workers))
                    on_host = self._workers_on[self._host_of[worker]]
                    worker.tell(m.Task(task_id, self._broadcast, owned, push_bytes, retry, on_host))
                case Tell(worker, message):
                    worker.tell(message)
                case Moved(name, blocks, reason):
                    self._publish(events.Reassigned(name, self._job.rows_in(blocks), reason))

    def _begin(self, work: Pass[Any]) -> None:
        if work.emits:
            self._need_client()
        self._work, self._next = work, None
        savepoint = self._savepoint if self._config.shared else None
        self._broadcast = m.PassBroadcast(registered_name(type(work)), work, savepoint, len(self.schedule.workers))
        self._bytes_before = self.ref.system.received_bytes
        task_blocks = functools.partial(pacing.task_blocks, work, self._job.block_rows)
        self.schedule.begin(self._passes, self.now_s, task_blocks, new_kind=type(work) not in self._kinds)
        self._kinds.add(type(work))
        if self._job.pace_s > 0:
            self._pacing = True
            self.after(self._job.pace_s, _Paced())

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
                bool(state.task),
                job.rows_in(state.owned) / job.shape.n_rows,
                state.blocks_per_s * job.block_rows,
                state.owned | (state.task.blocks if state.task else 0),
            )
            for worker, state in schedule.workers.items()
        }
        rows_done = job.rows_in(schedule.all ^ schedule.pending) if self._work is not None else 0
        return RunStatus(shares, self._passes, rows_done, self._bytes_per_pass)

    def _abort_tasks(self) -> None:
        for worker, state in self.schedule.workers.items():
            if state.task is not None:
                worker.tell(m.Abort(state.task))
