"""The worker does one task at a time, keeps copies of rows, and carries its jobs from master to master."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.actors.threads import Threads
from kmrt.actors.wire import UnsendableError, array_bytes
from kmrt.data.source import Source
from kmrt.errors import InputError
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.blocks import each
from kmrt.nodes.protocol.connection import MasterConnection, Tick, World
from kmrt.nodes.protocol.endings import Endings
from kmrt.nodes.protocol.heartbeat import ticks_per_beat
from kmrt.nodes.protocol.liveness import SILENCE_S
from kmrt.nodes.protocol.programs import MismatchError, program_of
from kmrt.nodes.protocol.records import MAX_TEXT, Failure, Job
from kmrt.nodes.worker import memory
from kmrt.nodes.worker.block_cache import BlockCache
from kmrt.nodes.worker.execution import Advanced, Execution, Lacking, Mapped
from kmrt.nodes.worker.loaded import LoadedJob, LoadedJobs

FLUSH_S = 0.02  # for a message to leave the process, before a task that may kill it


@dataclass(frozen=True, slots=True)
class WorkerEnvironment:
    identity: m.Identity
    memory_bytes: int
    open_source: Callable[[Job], Source | None]  # None: the rows must be streamed
    choose_device: Callable[[Job], str]
    resident_bytes: Callable[[], int]
    on_event: Callable[[events.Event], object] = lambda event: None
    memory_rule: memory.Rule = "own"


@dataclass(frozen=True, slots=True)
class _Go:
    execution: Execution


@dataclass(frozen=True, slots=True)
class _Stored:
    """The thread of the disk has done something for a job."""

    loaded: LoadedJob
    link: Ref[Any] | None  # to the master that asked for it
    reply: m.GotRows | m.RowsFor | m.NoRows | None = None  # None asks for a full report


class Worker(MasterConnection):
    def __init__(self, world: World, masters: Sequence[str], environment: WorkerEnvironment) -> None:
        super().__init__(world, masters)
        self._environment = environment
        self._endings = Endings()
        self.jobs = LoadedJobs()
        self._halted = self._draining = False
        self._alone_since_s = 0.0

    def started(self) -> None:
        self._offload, self._on_disk = self.executor(), self.executor()  # so that a copy never waits for a task
        self._helpers = Threads(self._environment.identity.threads - 1)
        self.on_stop(self._helpers.close)
        self.on_stop(lambda: list(map(self._unload, list(self.jobs))))
        super().started()

    def halt(self) -> None:
        """Do no more blocks. Any thread may call this: an inline worker reads no message until its task is done."""
        self._halted = True
        for loaded in list(self.jobs.values()):
            if execution := loaded.execution:
                execution.abandoned = True

    def connected(self, welcome: m.Welcome) -> None:
        offers = [loaded.offer() for loaded in self.jobs.values()]
        self.send(m.Join(self._environment.identity, self._endings.all(), offers, self._draining))
        self.tell_user(events.MasterChanged(self.failover.address))

    def disconnected(self, address: str) -> None:
        self._abandon_all()
        self.tell_user(events.MasterLost(address))

    def tell_user(self, event: events.Event) -> None:
        self._environment.on_event(self.world.stamp(event))

    def beat(self) -> m.Beat:
        rows_done, device = 0, ""
        for loaded in self.jobs.values():
            device = loaded.cache.workspace.device if loaded.has_computed else device
            if loaded.execution and not loaded.execution.paused:
                rows_done = len(loaded.execution.done_s) * loaded.cache.job.block_rows
        held_bytes = sum(loaded.cache.spill.held_bytes for loaded in self.jobs.values())
        return m.Beat(False, rows_done, device, self._environment.resident_bytes(), held_bytes)

    def handle(self, message: object) -> None:
        match message:
            case m.Task(task_id) | m.Collect(task_id) | m.Abort(task_id) | m.Trim(task_id):
                if loaded := self.jobs.get(task_id.job):
                    self._on_task_message(message, loaded)
            case Advanced(execution, outcome):
                if (loaded := self.jobs.get(execution.task_id.job)) and loaded.execution is execution:
                    self._on_advanced(loaded, execution, outcome)
            case m.Pause(job, paused) if job in self.jobs and (task := self.jobs[job].execution):
                task.paused = paused
                self._offload(task.advance)
            case _Go(waiting):
                self._offload(waiting.advance)
            case m.RowsFor() | m.NeedRows() | m.DiscardRows() | _Stored():
                self._on_rows(message)
            case m.LoadJob(job, replicated):
                self._load(job, replicated)
            case m.UnloadJob(job):
                self._unload(job)
            case m.Ended(endings):
                for ending in endings:
                    self._endings.add(ending)
                    if ending.job in self.jobs:
                        self._unload(ending.job)
                        self.tell_user(msgspec.structs.replace(ending.event(), job=ending.job))
            case m.RequestSnapshot(job):
                loaded = self.jobs.get(job)
                self.send(m.SnapshotTransfer(*((loaded.cache.job, loaded.savepoint) if loaded else (None, None))))
            case m.Release(to):
                self._abandon_all()
                self.leave(to)
            case m.Drain() if not self._draining:
                self._draining = True
                self._abandon_all()
                self.send(m.Draining())
                self.tell_user(events.WorkerDraining(self._environment.identity.name))
            case m.Dismiss():
                self.tell_user(events.WorkerLost(self._environment.identity.name, "drained", released=True))
                self.ref.stop()
            case Tick() if self._draining and self.master is None:
                if not self.jobs or self.now_s - self._alone_since_s > 2 * SILENCE_S:  # nobody will take its rows
                    self.ref.stop()
            case events.Notice(text=text):
                self.send(m.Log(text[:MAX_TEXT]))
                self.tell_user(message)

    # Jobs.

    def _load(self, job: Job, replicated: bool) -> None:
        loaded = self.jobs.get(job.id)
        if loaded is None or loaded.cache.job.digest != job.digest:
            self._unload(job.id)
            try:
                loaded = self.jobs[job.id] = self._loaded(job, replicated)
            except InputError as error:
                self._decline(job.id, error)
                return
            self.tell_user(events.JobStarted(job.title, job.shape.n_rows, job.shape.n_columns, job=job.id))
        if replicated:
            self._store(loaded, loaded.cache.probe_input)

    def _loaded(self, job: Job, replicated: bool) -> LoadedJob:
        environment, post, program, shape = self._environment, self.ref.post, program_of(job, "it"), job.shape
        needed_bytes = memory.least_bytes(program, shape)
        if environment.memory_rule == "limit" and needed_bytes > environment.memory_bytes:
            raise InputError(f"its {memory.too_little(environment.memory_bytes, needed_bytes)}")

        def say(text: str) -> None:
            post(events.Notice(f"Worker {environment.identity.name} {text}"))

        sources = environment.open_source, environment.choose_device
        leave_room = functools.partial(self.jobs.leave_room, job.id)
        cache = BlockCache(job, *sources, say, replicated=replicated, leave_room=leave_room)
        parsed_bytes = min(int(shape.n_rows * shape.row_bytes), environment.memory_bytes // memory.PARSED_SHARE)
        return LoadedJob(cache, program.working_bytes(shape, environment.identity.threads), parsed_bytes)

    def _decline(self, job: str, error: Exception) -> None:
        self._unload(job)
        self.send(m.Decline(job, str(error)[:MAX_TEXT]))
        self.tell_user(events.Notice(f"This worker cannot do job {job}: {error}.", job=job))

    def _unload(self, job: str) -> None:
        if (loaded := self.jobs.pop(job, None)) is not None:
            loaded.abandon()
            self._offload(loaded.cache.clear)

    # Rows.

    def _on_rows(self, message: m.RowsFor | m.NeedRows | m.DiscardRows | _Stored) -> None:
        match message:
            case m.RowsFor(need) if loaded := self.jobs.get(need.job):
                rows, spill = message.rows, loaded.cache.spill
                if loaded.execution and loaded.execution.deliver(need.block, rows):
                    self._offload(loaded.execution.advance)
                if loaded.cache.replicated:
                    self._store(loaded, lambda: m.GotRows(need, spill.put(need.block, rows)))
                else:
                    self.send(m.GotRows(need))
            case m.NeedRows(job, block) if (loaded := self.jobs.get(job)) and block < loaded.cache.job.n_blocks:
                self._store(loaded, functools.partial(_serve, loaded.cache, message))
            case m.DiscardRows(job, blocks) if loaded := self.jobs.get(job):
                self._store(loaded, functools.partial(loaded.cache.spill.discard, *each(blocks)))
            case _Stored(loaded, link, reply) if link is self.master and self.jobs.get(loaded.cache.job.id) is loaded:
                self._report(loaded, even_unchanged=reply is None)
                if reply is not None:
                    self.send(reply)

    def _store(self, loaded: LoadedJob, work: Callable[[], m.GotRows | m.RowsFor | m.NoRows | None]) -> None:
        link = self.master
        self._on_disk(lambda: _Stored(loaded, link, work()))

    def _report(self, loaded: LoadedJob, *, even_unchanged: bool = False) -> None:
        cache = loaded.cache
        if cache.replicated and (even_unchanged or loaded.reported not in (None, (cache.reads, cache.spill.full))):
            loaded.reported = cache.reads, cache.spill.full
            self.send(m.Holding(cache.job.id, cache.spill.blocks, *loaded.reported))

    # Tasks.

    def _on_task_message(self, message: m.Task | m.Collect | m.Abort | m.Trim, loaded: LoadedJob) -> None:
        execution = loaded.execution
        current = execution.task_id if execution else None
        match message:
            case m.Task(task_id) if task_id != current and not self._draining:
                self._begin(message, loaded)
            case m.Collect(task_id) if loaded.uncollected and task_id == current:
                self._send_outcome(loaded, loaded.uncollected)
            case m.Abort(task_id) if current and task_id.without(~current.blocks) == current:  # it may predate a trim
                loaded.abandon()
            case m.Trim(task_id) if execution and task_id == current:
                if trimmed := execution.trim(message):
                    self.send(trimmed)

    def _begin(self, task: m.Task, loaded: LoadedJob) -> None:
        loaded.abandon()
        environment, job = self._environment, loaded.cache.job
        if len(self.jobs) > 1:
            self.jobs[job.id] = self.jobs.pop(job.id)
        loaded.warm, self.ticks_per_beat = task.owned, ticks_per_beat(task.broadcast.n_workers)
        if (news := task.broadcast.savepoint) and (loaded.savepoint is None or news.step >= loaded.savepoint.step):
            loaded.savepoint = news
        sharers = task.workers_on_host if environment.memory_rule == "host" else 1
        if sharers not in loaded.shares:
            memory_bytes, threads = environment.memory_bytes // sharers, environment.identity.threads
            loaded.shares[sharers] = memory.divide(memory_bytes, program_of(job), job.shape, threads)
        clock = self.ref.system.loop.time
        loaded.execution = execution = Execution(task, loaded.cache, self._helpers, loaded.shares[sharers], clock)
        if self._halted:
            loaded.abandon()
        elif task.retry:
            self.send(m.Starting(task.task_id))
            self.after(FLUSH_S, _Go(execution))
        else:
            self._offload(execution.advance)

    def _on_advanced(self, loaded: LoadedJob, execution: Execution, outcome: object) -> None:
        task_id = execution.task_id
        self._report(loaded)
        match outcome:
            case Mapped(value, outputs):
                answer = m.Answer(task_id, value, outputs, array_bytes((value, outputs)))
                if answer.size_bytes > execution.task.push_bytes:
                    loaded.uncollected = answer
                    self.send(m.Ready(task_id, answer.size_bytes))
                else:
                    self._send_outcome(loaded, answer)
            case Lacking(blocks):
                for block in blocks:
                    self.send(m.NeedRows(task_id.job, block))
            case MismatchError():
                self._decline(task_id.job, outcome)
            case Failure():
                self._send_outcome(loaded, m.Failed(task_id, outcome))

    def _send_outcome(self, loaded: LoadedJob, outcome: m.Answer | m.Failed) -> None:
        loaded.abandon()
        try:
            self.send(outcome)
        except UnsendableError as error:
            self.send(m.Failed(outcome.task_id, Failure.of(error)))

    def _abandon_all(self) -> None:
        self._alone_since_s = self.now_s
        for loaded in self.jobs.values():
            loaded.abandon()


def _serve(cache: BlockCache, need: m.NeedRows) -> m.RowsFor | m.NoRows:
    rows = cache.copy_of(need.block)
    return m.NoRows(need) if rows is None else m.RowsFor.of(need, rows)
