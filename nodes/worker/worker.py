"""The worker does one task at a time, and carries the job and its newest snapshot from master to master."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kmrt import events
from kmrt.actors.threads import Threads
from kmrt.actors.wire import UnsendableError, array_bytes
from kmrt.data.source import Source
from kmrt.errors import InputError
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.connection import MasterConnection, World
from kmrt.nodes.protocol.endings import Endings
from kmrt.nodes.protocol.heartbeat import ticks_per_beat
from kmrt.nodes.protocol.programs import MismatchError, program_of
from kmrt.nodes.protocol.records import MAX_TEXT, Failure, Job, Savepoint
from kmrt.nodes.worker import memory
from kmrt.nodes.worker.block_cache import BlockCache
from kmrt.nodes.worker.execution import Advanced, Execution, Lacking, Mapped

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


class Worker(MasterConnection):
    def __init__(self, world: World, masters: Sequence[str], environment: WorkerEnvironment) -> None:
        super().__init__(world, masters)
        self._environment = environment
        self._endings = Endings()
        self._cache: BlockCache | None = None
        self._savepoint: Savepoint | None = None
        self._warm: Blocks = 0
        self._shares: dict[int, tuple[int, int]] = {}  # of this job, by the number of workers that share the memory
        self._execution: Execution | None = None
        self._uncollected: m.Answer | None = None
        self._halted = False

    def started(self) -> None:
        self._offload = self.executor()
        self._helpers = Threads(self._environment.identity.threads - 1)
        self.on_stop(self._helpers.close)
        self.on_stop(self._drop_job)
        super().started()

    def halt(self) -> None:
        """Do no more blocks. Any thread may call this: an inline worker reads no message until its task is done."""
        self._halted = True
        if execution := self._execution:
            execution.abandoned = True

    def connected(self, welcome: m.Welcome) -> None:
        step, digest = (self._savepoint.step, self._savepoint.digest) if self._savepoint else (0, "")
        offer = m.Offer(self._cache.job.id, step, digest, self._warm) if self._cache else None
        self.send(m.Join(self._environment.identity, self._endings.all(), offer))
        self.tell_user(events.MasterChanged(self.failover.address))

    def disconnected(self, address: str) -> None:
        self._abandon()
        self.tell_user(events.MasterLost(address))

    def tell_user(self, event: events.Event) -> None:
        self._environment.on_event(self.world.stamp(event))

    def beat(self) -> m.Beat:
        cache, blocks_done = self._cache, len(self._execution.done_s) if self._execution else 0
        rows_done, device = (blocks_done * cache.job.block_rows, cache.workspace.device) if cache else (0, "")
        return m.Beat(rows_done=rows_done, device=device, memory_bytes=self._environment.resident_bytes())

    def handle(self, message: object) -> None:
        execution = self._execution
        current = execution.task_id if execution else None
        match message:
            case m.Task(task_id) if self._cache and self._cache.job.id == task_id.job and task_id != current:
                self._begin(message, self._cache)
            case Advanced(advanced, outcome) if advanced is execution:
                self._on_advanced(advanced, outcome)
            case m.Collect(task_id) if self._uncollected and task_id == current:
                self._send_outcome(self._uncollected)
            case m.Abort(task_id) if current and task_id.without(~current.blocks) == current:  # it may predate a trim
                self._abandon()
            case m.Trim(task_id) if execution and task_id == current:
                if trimmed := execution.trim(message):
                    self.send(trimmed)
            case m.RowsFor(need):
                self.send(m.GotRows(need))
                if execution and need.task_id == current:
                    execution.delivered.append((need.block, message.rows))
                    self._offload(execution.advance)
            case _Go(waiting):
                self._offload(waiting.advance)
            case m.LoadJob(job):
                self._take_job(job)
            case m.Ended(endings):
                for ending in endings:
                    self._endings.add(ending)
                    if self._cache and self._cache.job.id == ending.job:
                        self._drop_job()
                        self.tell_user(ending.event())
            case m.RequestSnapshot():
                self.send(m.SnapshotTransfer(self._cache.job if self._cache else None, self._savepoint))
            case m.Release(to):
                self._abandon()
                self.leave(to)
            case events.Notice(text=text):
                self.send(m.Log(text[:MAX_TEXT]))
                self.tell_user(message)

    def _take_job(self, job: Job) -> None:
        if self._cache and (self._cache.job.id, self._cache.job.digest) == (job.id, job.digest):
            return
        self._drop_job()
        environment, post = self._environment, self.ref.post
        try:
            program = program_of(job, "it")
            needed_bytes = memory.least_bytes(program, job.shape)
            if environment.memory_rule == "limit" and needed_bytes > environment.memory_bytes:
                raise InputError(f"its {memory.too_little(environment.memory_bytes, needed_bytes)}")
        except InputError as error:
            self._decline(job.id, error)
            return

        def say(text: str) -> None:
            post(events.Notice(f"Worker {environment.identity.name} {text}"))

        self._cache = BlockCache(job, environment.open_source, environment.choose_device, say)
        self.tell_user(events.JobStarted(job.title, job.shape.n_rows, job.shape.n_columns, job=job.id))

    def _decline(self, job: str, error: Exception) -> None:
        self._drop_job()
        self.send(m.Decline(job, str(error)[:MAX_TEXT]))
        self.tell_user(events.Notice(f"This worker cannot do job {job}: {error}.", job=job))

    def _begin(self, task: m.Task, cache: BlockCache) -> None:
        self._abandon()
        self._warm, self.ticks_per_beat = task.owned, ticks_per_beat(task.broadcast.n_workers)
        if (news := task.broadcast.savepoint) and (self._savepoint is None or news.step >= self._savepoint.step):
            self._savepoint = news
        sharers = task.workers_on_host if self._environment.memory_rule == "host" else 1
        if sharers not in self._shares:
            memory_bytes, threads = self._environment.memory_bytes // sharers, self._environment.identity.threads
            self._shares[sharers] = memory.divide(memory_bytes, program_of(cache.job), cache.job.shape, threads)
        self._execution = Execution(task, cache, self._helpers, self._shares[sharers], self.ref.system.loop.time)
        if self._halted:
            self._abandon()
        elif task.retry:
            self.send(m.Starting(task.task_id))
            self.after(FLUSH_S, _Go(self._execution))
        else:
            self._offload(self._execution.advance)

    def _on_advanced(self, execution: Execution, outcome: object) -> None:
        task_id = execution.task_id
        match outcome:
            case Mapped(value, outputs):
                answer = m.Answer(task_id, value, outputs, array_bytes((value, outputs)))
                if answer.size_bytes > execution.task.push_bytes:
                    self._uncollected = answer
                    self.send(m.Ready(task_id, answer.size_bytes))
                else:
                    self._send_outcome(answer)
            case Lacking(blocks):
                for block in blocks:
                    self.send(m.NeedRows(task_id, block))
            case MismatchError():
                self._decline(task_id.job, outcome)
            case Failure():
                self._send_outcome(m.Failed(task_id, outcome))

    def _send_outcome(self, outcome: m.Answer | m.Failed) -> None:
        self._abandon()
        try:
            self.send(outcome)
        except UnsendableError as error:
            self.send(m.Failed(outcome.task_id, Failure.of(error)))

    def _abandon(self) -> None:
        if self._execution is not None:
            self._execution.abandoned = True
        self._execution = self._uncollected = None

    def _drop_job(self) -> None:
        self._abandon()
        if self._cache is not None:
            self._offload(self._cache.clear)
        self._cache, self._savepoint, self._warm, self._shares = None, None, 0, {}
