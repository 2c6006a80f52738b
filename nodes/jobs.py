"""A job runs in this process, on worker processes, in another engine's workers or on a standing cluster."""

import contextlib
import functools
import os
import socket
import sys
import time
import typing
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar

import msgspec

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.network import InMemory
from kmrt.actors.system import Actor, Cell, Guardian
from kmrt.actors.threads import get_interruptibly
from kmrt.algorithms.backends.devices import deal_devices
from kmrt.algorithms.program import Program, registered_name
from kmrt.data.source import Source
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.client.client import FAREWELL_S, CancelledError, Client, Conclude
from kmrt.nodes.client.observer import Delivery
from kmrt.nodes.deploy import resources, wiring
from kmrt.nodes.deploy.environment import make_environment
from kmrt.nodes.deploy.hooks import kernel_notices, sigterm_interrupts
from kmrt.nodes.deploy.placement import Collecting, Detaching, Placement, WorkerConfig, WorkerGroup
from kmrt.nodes.master.master import Master, MasterConfig
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.addresses import tcp_address
from kmrt.nodes.protocol.connection import World
from kmrt.nodes.protocol.fingerprint import Fingerprint, shape_of, take_fingerprint
from kmrt.nodes.protocol.records import MAX_TEXT, Checkpoint, Job
from kmrt.nodes.worker.worker import Worker
from kmrt.rows import Array

Result = TypeVar("Result")

_HERE = ["this process"]


class Detached(Exception):
    """A job that was to be detached now goes on without its caller, who gets this in place of a result."""

    def __init__(self, job: str, copies: int | None) -> None:
        super().__init__(f"job {job} goes on in the cluster")
        self.job, self.copies = job, copies  # the latter as in `events.JobStatus`


def run_job(
    program: Program[Result],
    source: Source,
    placement: Placement = Placement(),
    *,
    title: str = "",
    on_event: events.Listener | None = None,
    on_rows: Callable[[int, dict[str, Array]], object] | None = None,
    on_result: Callable[[Result], object] | None = None,
    fingerprint: Fingerprint | None = None,
) -> Result:
    """Run a program over a source, and wait for its result.

    The callbacks run on this thread, and may be slow. `on_rows` gets each emitted row once, in any order. The job
    counts as done, and its snapshots are dropped, only after `on_result` has returned. KeyboardInterrupt, SIGTERM or an
    exception from a callback cancels the job and keeps its newest snapshot; a detached job goes on.
    """
    shape = shape_of(source)
    program.check_job(shape)
    worker_bytes = placement.worker_bytes(program, shape)
    role = placement.role
    lasting = placement.journalled or placement.elsewhere or role is not None
    with contextlib.ExitStack() as stack:
        if lasting:
            stack.enter_context(sigterm_interrupts())
        secret = _secret(placement)
        if lasting and fingerprint is None:
            fingerprint = take_fingerprint(program, source, placement.reading_threads, on_event)
        job = Job(
            id=wiring.new_id(),
            title=title[:MAX_TEXT],
            program_name=registered_name(type(program)),
            program=program,
            shape=shape,
            block_rows=program.block_rows(shape),
            recipe=source.recipe() if placement.elsewhere else None,
            fingerprint=fingerprint if lasting else None,
            checkpoint=typing.cast(Checkpoint, placement.checkpoint),
            pace_s=placement.pace_s,
            emits=on_rows is not None,
            submitter=submitter() if placement.masters else "",
            command=role.command if isinstance(role, Detaching) else None,
        )
        if isinstance(role, Collecting):
            job = _adopted(role.job, job)
        inline = not lasting and on_event is None
        session = _Session(job, source, placement, worker_bytes, secret, on_event, inline=inline)
        if on_event is not None:
            stack.enter_context(kernel_notices(session.post_notice))
        result: Result = session.wait(on_rows, on_result)
        return result


def submitter() -> str:
    import psutil  # it is slow to import

    return f"{psutil.Process().username()}@{socket.gethostname()}"[:MAX_TEXT]


def _adopted(detached: Job, own: Job) -> Job:
    """Return a detached job with the caller's program, if the caller would have submitted the very same."""
    assert own.fingerprint is not None and detached.fingerprint is not None
    if own.digest != detached.digest:
        changes = own.fingerprint.changes_since(detached.fingerprint, own.program) or ["its values have changed"]
        raise InputError(
            f"the input is not what job {detached.id} was given: {'; '.join(changes)}. "
            "The job is kept: put the input back, or name a copy of it with --input"
        )
    return msgspec.structs.replace(detached, program=own.program, fingerprint=own.fingerprint)


def _secret(placement: Placement) -> bytes:
    if not placement.masters:
        return os.urandom(32)
    from kmrt.nodes.protocol.keys import read_secret

    return read_secret(placement.key_file)


@dataclass(frozen=True, slots=True)
class _Stopped:
    error: BaseException | None


class _Session:
    """It runs a job's actors on their own thread, and calls the caller back with what they put in a queue."""

    def __init__(
        self,
        job: Job,
        source: Source,
        placement: Placement,
        worker_bytes: int,
        secret: bytes,
        on_event: events.Listener | None,
        *,
        inline: bool,
    ) -> None:
        self._job, self._source, self._placement, self._secret = job, source, placement, secret
        self._worker_bytes, self._on_event, self._inline = worker_bytes, on_event, inline
        self._inbox: SimpleQueue[Delivery | _Stopped] = SimpleQueue()
        self._host = Host(self._populate, lambda error: self._inbox.put(_Stopped(error)), inline=inline)
        self._client: Cell[object] | None = None
        self._worker: Cell[object] | None = None

    def post_notice(self, notice: events.Notice) -> None:
        self._inbox.put(Delivery([self._stamp(notice)]))

    def wait(self, on_rows: Callable[..., object] | None, on_result: Callable[[Any], object] | None) -> Any:
        try:
            self._host.start()
            result, error = self._serve(on_rows, on_result)
        except BaseException as interruption:
            self._tell_client(Conclude("cancelled"))
            self._shut_down()
            with contextlib.suppress(KeyboardInterrupt, Exception):  # the listener may be what failed
                self._finish(interruption)
            raise
        self._finish(error)
        if error is None:
            return result
        if isinstance(error, KmrtError | Detached):
            raise error
        raise KmrtError(str(error) or type(error).__name__) from error

    def _serve(self, on_rows: Callable[..., object] | None, on_result: Callable[[Any], object] | None) -> Any:
        results = []
        while isinstance(delivery := get_interruptibly(self._inbox), Delivery):
            match delivery.content:
                case m.Output(_, outputs) if on_rows:
                    for start, columns in outputs:
                        on_rows(start, columns)
                case m.Result(value):
                    results.append(msgspec.convert(value, self._job.program.result_type))
                    if on_result:
                        on_result(results[0])
                case m.Detach(copies):
                    self._host.join()
                    return None, Detached(self._job.id, copies)
                case list(batch) if self._on_event:
                    for event in batch:
                        self._on_event(event)
            if delivery.receipt is not None:
                self._tell_client(delivery.receipt)
        return (results[0], None) if results else (None, delivery.error or KmrtError("the job ended with no result"))

    def _shut_down(self) -> None:
        """Wait until the journal is flushed and the workers are gone. An inline job has neither."""
        if self._worker is not None and isinstance(worker := self._worker.actor, Worker):
            worker.halt()
        if not self._inline:
            self._host.join(2 * FAREWELL_S)
            self._host.stop()
            self._host.join()

    def _finish(self, error: BaseException | None) -> None:
        if self._on_event is None:
            return
        is_collecting = isinstance(self._placement.role, Collecting)
        if error is None:
            self._on_event(self._stamp(events.Finished("done")))
        elif isinstance(error, Detached) or (is_collecting and isinstance(error, KeyboardInterrupt)):
            self._on_event(self._stamp(events.Finished("detached", "it goes on in the cluster")))
        else:
            outcome = "cancelled" if isinstance(error, KeyboardInterrupt | CancelledError) else "failed"
            self._on_event(self._stamp(events.Finished(outcome, str(error))))

    def _stamp(self, event: events.Event) -> events.Event:
        return msgspec.structs.replace(event, time=time.time(), job=self._job.id)

    def _tell_client(self, message: object) -> None:
        self._host.system.call_from_thread(lambda: self._client.tell(message) if self._client else None)

    # On the actors' thread.

    def _populate(self, guardian: Guardian) -> None:
        placement, masters = self._placement, self._placement.masters or _HERE
        if placement.masters:
            world = wiring.networked_world(guardian, self._secret)
        elif placement.workers:
            world = self._start_pool(guardian)
        elif placement.group:
            world = self._start_group(guardian, placement.group)
        else:
            world = self._start_master(guardian, lambda master: _HERE[0])
            environment = make_environment(
                placement.threads, placement.device, self._worker_bytes, lambda _: self._source
            )
            self._worker = guardian.spawn(lambda: Worker(world, masters, environment))
        listens, collects = self._on_event is not None, not isinstance(placement.role, Detaching)
        self._client = guardian.spawn(
            lambda: Client(world, masters, self._inbox.put, self._job, self._source, listens=listens, collects=collects)
        )

    def _start_master(
        self,
        guardian: Guardian,
        listen: Callable[[Actor[Any]], str],
        on_presence: Callable[[int, bool], object] = lambda *_: None,
    ) -> World:
        placement, role, network = self._placement, self._placement.role, InMemory()
        config = MasterConfig(
            listen,
            wiring.journal_opener(placement.journal) if placement.journal and placement.journalled else None,
            quorum=(placement.group.size if placement.group else placement.workers) or 1,
            overwrite=placement.overwrite,
            on_presence=on_presence,
            heard=self._on_event is not None,
            snapshots=[(self._job, role.savepoint)] if isinstance(role, Collecting) and role.savepoint else (),
        )
        world = wiring.real_world(network)
        network.listener = master = guardian.spawn(lambda: Master(world, config))
        if master.error is not None:
            raise master.error
        return world

    def _start_group(self, guardian: Guardian, group: WorkerGroup) -> World:
        job, placement = self._job, self._placement
        sockets, address = wiring.open_sockets(guardian, self._secret), ""

        def listen(master: Actor[Any]) -> str:
            nonlocal address
            address = sockets.listen(master, tcp_address(group.host, 0), m.ToMaster)
            return address

        world = self._start_master(guardian, listen)
        limits = placement.threads, placement.device, self._worker_bytes
        config = WorkerConfig(address, self._secret, type(job.program).__module__, job.block_rows, *limits)
        guardian.spawn(lambda: group.supervisor(config))
        return world

    def _start_pool(self, guardian: Guardian) -> World:
        from kmrt.nodes.deploy import pool

        placement, module = self._placement, type(self._job.program).__module__
        if module == "__main__":
            raise InputError("worker processes cannot import a program from the main script: move it to a module")
        sockets = wiring.open_sockets(guardian, self._secret)
        address, folder = pool.private_address(guardian)

        def listen(master: Actor[Any]) -> str:
            nonlocal address
            address = sockets.listen(master, address, m.ToMaster)
            return _HERE[0]

        def on_presence(pid: int, present: bool) -> None:
            presence = pool.Presence(pool.started_pid(pid), present)
            for process in processes:
                process.tell(presence)

        processes: list[Cell[object]] = []
        world = self._start_master(guardian, listen, on_presence)
        threads = placement.threads or max(1, resources.allowed_cpus() // placement.workers)
        search_path = list(map(str, sys.path))
        for device in deal_devices(placement.device, placement.workers):
            config = pool.ProcessConfig(
                address, self._secret, threads, device, self._worker_bytes, module, search_path, folder
            )
            processes.append(guardian.spawn(functools.partial(pool.WorkerProcess, config), pool.RESTARTS))
        return world
