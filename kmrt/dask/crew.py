"""A kmrt worker inside each Dask worker, as a long-running task. Dask ends those tasks when their caller has gone."""

import contextlib
import dataclasses
import importlib
import queue
import socket
from collections.abc import Iterator
from typing import Any, cast

import dask.array as da
import msgspec
from distributed import Client, Future, KilledWorker, get_client, get_worker, secede
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from kmrt.actors.host import Host
from kmrt.actors.system import Actor, Guardian, Ref
from kmrt.algorithms.program import Program
from kmrt.dask.source import Chunks, DaskSource, settle
from kmrt.errors import KmrtError
from kmrt.nodes import outside
from kmrt.nodes.fingerprint import Fingerprint, fingerprint_of, shape_of
from kmrt.nodes.jobs import Summons
from kmrt.nodes.resources import MEMORY_SHARE
from kmrt.nodes.worker import Equipment, Worker

REVIEW_S = 0.25  # how soon a new Dask worker is put to work, and a task that is no longer wanted ends
REACH_S = 10.0


class DaskCrew:
    """The workers of a client's cluster, and the chunks that they hold for one job."""

    def __init__(self, client: Client, table: da.Array, weights: da.Array | None) -> None:
        values, self._futures = settle(client, table)
        weighing = None
        if weights is not None:
            weighing, futures = settle(client, weights)
            self._futures += futures
        self.source = DaskSource(values, weighing, client)
        self.size = len(client.nthreads())
        # The interface that leads to the scheduler is the one that the workers are likeliest to reach.
        scheduler = cast(Any, client.scheduler).address
        self.host = "127.0.0.1" if scheduler.startswith("inproc:") else get_ip(get_address_host(scheduler))

    def fingerprint(self, program: Program[Any]) -> Fingerprint:
        """With it, a recomputed chunk that has other values is never used."""
        shape = shape_of(self.source)
        program.check(shape)
        return fingerprint_of(program, shape, self.source.block_hashes(program.block_rows(shape), self._futures))

    def keeper(self, summons: Summons) -> Actor[object]:
        return _Keeper(self.source, summons)


class _Review:
    pass


class _Reviewed:
    pass


class _Keeper(Actor[object]):
    """Keeps one task on each Dask worker, as they come and go. Fails if a worker cannot serve, or the cluster ends."""

    def __init__(self, source: DaskSource, summons: Summons) -> None:
        self._client, self._orders = source.client, _Orders(summons, source.values, source.weights)
        self._tasks: dict[str, Future[str | None]] = {}

    def started(self) -> None:
        self._offload = self.lane()
        self.on_stop(lambda: self._offload(self._tasks.clear))  # Dask cancels a task whose future is dropped
        self._offload(self._review)

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        match message:
            case _Review():
                self._offload(self._review)
            case _Reviewed():
                self.after(REVIEW_S, _Review())

    def _review(self) -> _Reviewed:
        try:
            present = self._client.nthreads()
            complaints = [self._complaint(address) for address in list(self._tasks)]
        except Exception as error:
            cause = repr(error) if self._client.status == "running" else "its client has closed"
            raise KmrtError(f"the Dask cluster can no longer run the job: {cause}") from error
        if complaint := next(filter(None, complaints), None):
            raise KmrtError(complaint)
        for address in self._tasks.keys() - present:
            del self._tasks[address]
        for address in present - self._tasks.keys():
            self._tasks[address] = self._client.submit(kmrt_worker, self._orders, workers=[address], pure=False)
        return _Reviewed()

    def _complaint(self, address: str) -> str | None:
        with contextlib.suppress(KilledWorker):
            return self._tasks[address].result() if self._tasks[address].done() else None
        return None


@dataclasses.dataclass(frozen=True, repr=False)  # Dask logs the arguments of a task that fails, and these hold a secret
class _Orders:
    summons: Summons
    values: Chunks
    weights: Chunks | None


def kmrt_worker(orders: _Orders) -> str | None:
    """Serve until the task is cancelled, or return the reason not to. The name is what Dask's dashboard shows."""
    worker, summons = get_worker(), orders.summons
    task = worker.state.tasks[worker.get_current_task()]
    secede()  # or a worker with one thread could compute no chunk
    try:
        socket.create_connection(outside.host_and_port(summons.address), REACH_S).close()
    except OSError as error:
        return f"the Dask worker {worker.address} cannot reach the caller at {summons.address}: {error}"
    importlib.import_module(summons.module)
    source = DaskSource(orders.values, orders.weights, get_client(), worker)
    limit_bytes = worker.memory_manager.memory_limit
    memory_bytes = int(MEMORY_SHARE * limit_bytes) if limit_bytes else None
    equipment = outside.equip(summons.threads or worker.state.nthreads, summons.device, memory_bytes, lambda _: source)
    identity = msgspec.structs.replace(equipment.identity, home=source.home(summons.block_rows))
    with _serving(summons, dataclasses.replace(equipment, identity=identity)) as ended:
        while task.state != "cancelled" and not worker.status.name.startswith("clos"):
            with contextlib.suppress(queue.Empty):
                return f"the kmrt worker in {worker.address} failed: {ended.get(timeout=REVIEW_S)!r}"
    return None


@contextlib.contextmanager
def _serving(summons: Summons, equipment: Equipment) -> Iterator[queue.SimpleQueue[BaseException | None]]:
    ended: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def populate(guardian: Guardian) -> None:
        world = outside.real_world(outside.open_sockets(guardian, summons.secret))
        worker = guardian.spawn(lambda: Worker(world, [summons.address], equipment))
        guardian.ref.releases.enter_context(outside.kernel_notices(worker.post))

    host = Host(populate, ended.put)
    host.start()
    try:
        yield ended
    finally:
        host.stop()
        host.join()
