"""A kmrt worker inside each Dask worker, as a long-running task. Dask ends those tasks if their caller dies."""

import contextlib
import dataclasses
import importlib
import ipaddress
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import dask.array as da
import msgspec
from distributed import Client, Event, Future, KilledWorker, get_client, get_worker, secede, wait
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip
from scipy.sparse import issparse

from kmrt.actors.host import Host
from kmrt.actors.system import Actor, Guardian, Ref
from kmrt.algorithms.program import Program
from kmrt.dask.arrays import as_weights
from kmrt.dask.source import Chunks, DaskSource, persist_chunks
from kmrt.data.arrays import ArraySource
from kmrt.data.source import Source
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.deploy import wiring
from kmrt.nodes.deploy.environment import make_environment
from kmrt.nodes.deploy.hooks import kernel_notices
from kmrt.nodes.deploy.placement import WorkerConfig
from kmrt.nodes.deploy.resources import MEMORY_SHARE
from kmrt.nodes.protocol.addresses import host_and_port
from kmrt.nodes.protocol.fingerprint import Fingerprint, fingerprint_of, shape_of
from kmrt.nodes.worker.worker import Worker, WorkerEnvironment

POLL_S = 0.5  # how soon a new Dask worker is put to work, and a task whose caller has died ends
CONNECT_TIMEOUT_S = 10.0
STOP_TIMEOUT_S = 1.0


@dataclasses.dataclass(frozen=True)
class _TaskConfig:
    worker_config: WorkerConfig
    values: Chunks
    weights: Chunks | None
    stop_event: str  # the name of a Dask event


@contextlib.contextmanager
def open_chunks(
    table: da.Array, sample_weight: object = None, names: Sequence[str] | None = None
) -> Iterator[tuple[Source, "DaskWorkers | None"]]:
    """Yield the rows and the active client's workers, which hold them. With no client, they are computed here."""
    if issparse(table._meta):
        raise InputError("the Dask array has sparse chunks, and only dense ones can stay in Dask; pass X.compute()")
    weights = None if sample_weight is None else as_weights(sample_weight, table)
    try:
        client = get_client()
    except ValueError:
        client = None
    if client is None:
        yield ArraySource(table.compute(), None if weights is None else weights.compute(), names), None
    elif client.asynchronous:
        raise InputError("kmrt waits for its jobs, so it needs a Dask client that is not asynchronous")
    else:
        with contextlib.closing(DaskWorkers(client, table, weights, names)) as group:
            yield group.source, group


def caller_host(client: Client) -> str:
    """Return this machine's address as the workers reach it, which is loopback only if the whole cluster is on that.

    A client may reach its scheduler by loopback while the workers are elsewhere, or have yet to come.
    """
    addresses = [cast(Any, client.scheduler).address, *client.nthreads(), client.scheduler_info()["address"]]
    routes = (get_ip(get_address_host(address)) for address in addresses if not address.startswith("inproc:"))
    return next((host for host in routes if not ipaddress.ip_address(host).is_loopback), "127.0.0.1")


class DaskWorkers:
    """The workers of a client's cluster, and the chunks that they hold for one job."""

    def __init__(
        self, client: Client, table: da.Array, weights: da.Array | None, names: Sequence[str] | None = None
    ) -> None:
        values, self._futures = persist_chunks(client, table)
        weight_chunks = None
        if weights is not None:
            weight_chunks, futures = persist_chunks(client, weights)
            self._futures += futures
        self._client, self.source = client, DaskSource(values, weight_chunks, client, names=names)
        self._tasks: dict[str, Future[str | None]] = {}  # by the worker's address
        self._stop = Event(client=client)
        self.size = len(client.nthreads())
        self.host = caller_host(client)

    def fingerprint(self, program: Program[Any]) -> Fingerprint:
        """Hash the rows where they lie, so that a recomputed chunk that has other values is never used."""
        shape = shape_of(self.source)
        program.check(shape)
        return fingerprint_of(program, shape, self.source.block_hashes(program.block_rows(shape), self._futures))

    def supervisor(self, worker_config: WorkerConfig) -> Actor[object]:
        config = _TaskConfig(worker_config, self.source.values, self.source.weights, self._stop.name)
        return _Repeater(lambda: self._place_tasks(config))

    def close(self) -> None:
        """End the tasks and wait for them, as Dask warns of any that are running when its cluster closes."""
        if self._tasks and self._client.status == "running":
            with contextlib.suppress(Exception):  # a worker or the scheduler may have gone; the job's outcome stands
                self._stop.set()
                wait(list(self._tasks.values()), STOP_TIMEOUT_S)
            with contextlib.suppress(OSError):
                self._stop.clear()
        self._tasks.clear()  # Dask cancels a task whose future is dropped
        self._futures.clear()

    def _place_tasks(self, config: _TaskConfig) -> None:
        """Keep one task on each Dask worker, as they come and go."""
        try:
            present = self._client.nthreads()
            failures = [_failure(task) for task in list(self._tasks.values())]
        except Exception as error:
            cause = repr(error) if self._client.status == "running" else "its client has closed"
            raise KmrtError(f"the Dask cluster can no longer run the job: {cause}") from error
        if failure := next(filter(None, failures), None):
            raise KmrtError(failure)
        for address in self._tasks.keys() - present:
            del self._tasks[address]
        for address in present - self._tasks.keys():
            self._tasks[address] = self._client.submit(kmrt_worker, config, workers=[address], pure=False)


def _failure(task: Future[str | None]) -> str | None:
    with contextlib.suppress(KilledWorker):
        return task.result() if task.done() else None
    return None


class _Repeater(Actor[object]):
    """Does some slow work again and again, and fails if that does."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work

    def started(self) -> None:
        self._offload = self.executor()
        self.ref.tell("due")

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        if message == "due":
            self._offload(self._do)
        else:
            self.after(POLL_S, "due")

    def _do(self) -> str:
        self._work()
        return "done"


def kmrt_worker(config: _TaskConfig) -> str | None:
    """Serve until told to stop, or return the reason not to. Dask's dashboard shows this function's name."""
    worker, client, worker_config = get_worker(), get_client(), config.worker_config
    task, stop = worker.state.tasks[worker.get_current_task()], Event(config.stop_event, client)
    secede()  # or a worker with one thread could compute no chunk
    try:
        socket.create_connection(host_and_port(worker_config.address), CONNECT_TIMEOUT_S).close()
    except OSError as error:
        return f"the Dask worker {worker.address} cannot reach the caller at {worker_config.address}: {error}"
    importlib.import_module(worker_config.module)
    source = DaskSource(config.values, config.weights, client, worker)
    limit_bytes = worker.memory_manager.memory_limit
    memory_bytes = int(MEMORY_SHARE * limit_bytes) if limit_bytes else None
    environment = make_environment(
        worker_config.threads or worker.state.nthreads, worker_config.device, memory_bytes, lambda _: source
    )
    identity = msgspec.structs.replace(environment.identity, home=source.home(worker_config.block_rows))
    with _serving(worker_config, dataclasses.replace(environment, identity=identity)) as failures:
        while not failures and task.state != "cancelled" and not worker.status.name.startswith("clos"):
            if stop.wait(POLL_S):
                break
        return f"the kmrt worker in {worker.address} failed: {failures[0]!r}" if failures else None


@contextlib.contextmanager
def _serving(worker_config: WorkerConfig, environment: WorkerEnvironment) -> Iterator[list[BaseException | None]]:
    def populate(guardian: Guardian) -> None:
        world = wiring.networked_world(guardian, worker_config.secret)
        worker = guardian.spawn(lambda: Worker(world, [worker_config.address], environment))
        guardian.ref.releases.enter_context(kernel_notices(worker.post))

    failures: list[BaseException | None] = []
    host = Host(populate, failures.append)
    host.start()
    try:
        yield failures
    finally:
        host.stop()
        host.join()
