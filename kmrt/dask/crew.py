"""A kmrt worker inside each Dask worker, as a long-running task. Dask ends those tasks if their caller dies."""

import contextlib
import dataclasses
import importlib
import socket
from collections.abc import Callable, Iterator
from typing import Any, cast

import dask.array as da
import msgspec
from distributed import Client, Event, Future, KilledWorker, get_client, get_worker, secede, wait
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from kmrt.actors.host import Host
from kmrt.actors.system import Actor, Guardian, Ref
from kmrt.algorithms.program import Program
from kmrt.dask.source import Chunks, DaskSource, settle
from kmrt.errors import KmrtError
from kmrt.nodes.deploy import outside
from kmrt.nodes.deploy.equipment import equip
from kmrt.nodes.deploy.hooks import kernel_notices
from kmrt.nodes.deploy.placement import Summons
from kmrt.nodes.deploy.resources import MEMORY_SHARE
from kmrt.nodes.protocol.addresses import host_and_port
from kmrt.nodes.protocol.fingerprint import Fingerprint, fingerprint_of, shape_of
from kmrt.nodes.worker.worker import Equipment, Worker

REVIEW_S = 0.5  # how soon a new Dask worker is put to work, and a task whose caller has died ends
REACH_S = 10.0
PARTING_S = 1.0


@dataclasses.dataclass(frozen=True)
class _Orders:
    summons: Summons
    values: Chunks
    weights: Chunks | None
    dismissal: str  # the name of a Dask event


class DaskCrew:
    """The workers of a client's cluster, and the chunks that they hold for one job."""

    def __init__(self, client: Client, table: da.Array, weights: da.Array | None) -> None:
        values, self._futures = settle(client, table)
        weighing = None
        if weights is not None:
            weighing, futures = settle(client, weights)
            self._futures += futures
        self._client, self.source = client, DaskSource(values, weighing, client)
        self._tasks: dict[str, Future[str | None]] = {}  # by the worker's address
        self._dismissal = Event(client=client)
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
        orders = _Orders(summons, self.source.values, self.source.weights, self._dismissal.name)
        return _Repeater(lambda: self._review(orders))

    def close(self) -> None:
        """Dask warns of tasks that are running when a cluster closes, which it may do next."""
        if self._tasks and self._client.status == "running":
            with contextlib.suppress(Exception):  # a worker or the scheduler may have gone; the job's outcome stands
                self._dismissal.set()
                wait(list(self._tasks.values()), PARTING_S)
            with contextlib.suppress(OSError):
                self._dismissal.clear()
        self._tasks.clear()  # Dask cancels a task whose future is dropped
        self._futures.clear()

    def _review(self, orders: _Orders) -> None:
        """Keep one task on each Dask worker, as they come and go."""
        try:
            present = self._client.nthreads()
            complaints = [_complaint(task) for task in list(self._tasks.values())]
        except Exception as error:
            cause = repr(error) if self._client.status == "running" else "its client has closed"
            raise KmrtError(f"the Dask cluster can no longer run the job: {cause}") from error
        if complaint := next(filter(None, complaints), None):
            raise KmrtError(complaint)
        for address in self._tasks.keys() - present:
            del self._tasks[address]
        for address in present - self._tasks.keys():
            self._tasks[address] = self._client.submit(kmrt_worker, orders, workers=[address], pure=False)


def _complaint(task: Future[str | None]) -> str | None:
    with contextlib.suppress(KilledWorker):
        return task.result() if task.done() else None
    return None


class _Repeater(Actor[object]):
    """Does some slow work again and again, and fails if that does."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work

    def started(self) -> None:
        self._offload = self.lane()
        self.ref.tell("due")

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        if message == "due":
            self._offload(self._do)
        else:
            self.after(REVIEW_S, "due")

    def _do(self) -> str:
        self._work()
        return "done"


def kmrt_worker(orders: _Orders) -> str | None:
    """Serve until dismissed, or return the reason not to. Dask's dashboard shows this function's name."""
    worker, client, summons = get_worker(), get_client(), orders.summons
    task, dismissal = worker.state.tasks[worker.get_current_task()], Event(orders.dismissal, client)
    secede()  # or a worker with one thread could compute no chunk
    try:
        socket.create_connection(host_and_port(summons.address), REACH_S).close()
    except OSError as error:
        return f"the Dask worker {worker.address} cannot reach the caller at {summons.address}: {error}"
    importlib.import_module(summons.module)
    source = DaskSource(orders.values, orders.weights, client, worker)
    limit_bytes = worker.memory_manager.memory_limit
    memory_bytes = int(MEMORY_SHARE * limit_bytes) if limit_bytes else None
    equipment = equip(summons.threads or worker.state.nthreads, summons.device, memory_bytes, lambda _: source)
    identity = msgspec.structs.replace(equipment.identity, home=source.home(summons.block_rows))
    with _serving(summons, dataclasses.replace(equipment, identity=identity)) as failures:
        while not failures and task.state != "cancelled" and not worker.status.name.startswith("clos"):
            if dismissal.wait(REVIEW_S):
                break
        return f"the kmrt worker in {worker.address} failed: {failures[0]!r}" if failures else None


@contextlib.contextmanager
def _serving(summons: Summons, equipment: Equipment) -> Iterator[list[BaseException | None]]:
    def populate(guardian: Guardian) -> None:
        world = outside.networked_world(guardian, summons.secret)
        worker = guardian.spawn(lambda: Worker(world, [summons.address], equipment))
        guardian.ref.releases.enter_context(kernel_notices(worker.post))

    failures: list[BaseException | None] = []
    host = Host(populate, failures.append)
    host.start()
    try:
        yield failures
    finally:
        host.stop()
        host.join()
