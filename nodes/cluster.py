"""A standing cluster: serving as a master or a worker, and asking a master what it does."""

import asyncio
import contextlib
import functools
import gc
import importlib
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.system import Budget, Cell, Guardian
from kmrt.errors import InputError, KmrtError
from kmrt.events import Listener
from kmrt.nodes import messages as m
from kmrt.nodes import outside
from kmrt.nodes.addresses import check_masters, host_and_port
from kmrt.nodes.equipment import check_equipment, equip
from kmrt.nodes.hooks import kernel_notices, sigterm_interrupts
from kmrt.nodes.inquiry import Inquiry, Reply
from kmrt.nodes.keys import ensure_key, key_path, read_secret
from kmrt.nodes.master import Charter, Master
from kmrt.nodes.observer import Delivery, Watcher
from kmrt.nodes.uplink import no_master
from kmrt.nodes.worker import Worker

RESTARTS = Budget(restarts=5, within_s=60.0)  # of a node's actor, after a fault of its own
MAX_UNTOLD_EVENTS = 10_000  # then a stalled listener loses events, rather than the node its memory


def serve_master(
    bind: str,
    state: Path,
    masters: Sequence[str] = (),
    *,
    key_file: Path | None = None,
    on_event: Listener | None = None,
) -> None:
    """Run a master until KeyboardInterrupt. `masters` lists all of them, this one included, in rank order."""
    host_and_port(bind)
    superiors = masters[: _rank(bind, masters)] if masters else ()
    is_new = ensure_key(key_file)
    secret = read_secret(key_file)
    importlib.import_module("kmrt.algorithms.catalog")  # now, so that a takeover does not wait for it

    def populate(guardian: Guardian, publish: Listener) -> Cell[Any]:
        sockets = outside.open_sockets(guardian, secret)
        charter = Charter(
            lambda master: _as_others_know_it(sockets.listen(master, bind, m.ToMaster), masters[len(superiors) :]),
            outside.journal_opener(Path(state) / "journal"),
            standing=True,
            superiors=superiors,
            on_event=publish,
        )
        master = guardian.spawn(lambda: Master(outside.real_world(sockets), charter), RESTARTS)
        if is_new:
            master.tell(events.Notice(f"Wrote a new key to {key_path(key_file)}. Every other machine needs a copy."))
        return master

    serve(populate, on_event)


def serve_worker(
    masters: Sequence[str],
    *,
    threads: int | None = None,
    device: str = "auto",
    memory_bytes: int | None = None,
    key_file: Path | None = None,
    on_event: Listener | None = None,
) -> None:
    """Run a worker until KeyboardInterrupt. It may start before its masters, and outlives them."""
    check_masters(masters)
    check_equipment(threads, device, memory_bytes)
    secret = read_secret(key_file)
    importlib.import_module("kmrt.algorithms.catalog")
    work_for(masters, secret, threads, device, memory_bytes, on_event)


def work_for(
    masters: Sequence[str],
    secret: bytes,
    threads: int | None,
    device: str,
    memory_bytes: int | None,
    on_event: Listener | None,
) -> None:
    def populate(guardian: Guardian, publish: Listener) -> Cell[Any]:
        world = outside.networked_world(guardian, secret)
        equipment = equip(threads, device, memory_bytes, on_event=publish)
        publish(world.stamp(events.Notice(f"Worker {equipment.identity.name} looks for {', '.join(masters)}")))
        return guardian.spawn(lambda: Worker(world, masters, equipment), RESTARTS)

    serve(populate, on_event)


def status(masters: Sequence[str], key_file: Path | None = None) -> events.Status:
    """That of a master that has workers, or else of the highest that answers."""
    replies = _ask(masters, key_file, m.Subscribe(0, job=""), enough=lambda reply: reply.active)
    found = [reply.message for reply in replies.values() if isinstance(reply.message, events.Status)]
    return next((one for one in found if one.workers), found[0])


def cancel(masters: Sequence[str], job: str, key_file: Path | None = None) -> None:
    """End a job on every master that can be reached. Its newest snapshot is kept."""
    ending = m.Ending(job, "cancelled")
    replies = _ask(masters, key_file, m.End(ending, if_known=True)) if m.is_name(job) else {}
    endings = {
        address: reply.message.endings for address, reply in replies.items() if isinstance(reply.message, m.Ended)
    }
    known = [one for found in endings.values() for one in found]
    if not known:
        raise InputError(f"there is no job {job!r}: `kmrt status` lists the jobs")
    if unaware := [address for address, found in endings.items() if not found]:
        with contextlib.suppress(KmrtError):  # workers will carry the news there
            _ask(unaware, key_file, m.End(known[0]))
    if finished := [one for one in known if one.outcome != "cancelled"]:
        raise InputError(f"job {job} had already ended: {finished[0].outcome}")


async def watch(masters: Sequence[str], key_file: Path | None = None) -> AsyncIterator[events.Event]:
    """The active master's recent events, then its new ones, through any failover and without end."""
    check_masters(masters)
    secret, loop = read_secret(key_file), asyncio.get_running_loop()
    inbox: asyncio.Queue[Delivery | BaseException | None] = asyncio.Queue()
    watchers: list[Cell[Any]] = []

    def put(item: Delivery | BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # the reader's loop has closed
            loop.call_soon_threadsafe(inbox.put_nowait, item)

    def populate(guardian: Guardian) -> None:
        world = outside.networked_world(guardian, secret)
        watchers.append(guardian.spawn(lambda: Watcher(world, masters, put)))

    host = Host(populate, put)
    host.start()
    try:
        while isinstance(delivery := await inbox.get(), Delivery):
            assert isinstance(delivery.content, list)
            for event in delivery.content:
                yield event
            if delivery.receipt is not None:
                watchers[0].post(delivery.receipt)
        if delivery is not None:
            raise delivery
    finally:
        host.stop()
        host.join()


def serve(populate: Callable[[Guardian, Listener], Cell[Any]], on_event: Listener | None) -> None:
    """Run a node on its own thread, while this one tells its events and waits for a signal."""
    inbox: SimpleQueue[events.Event | BaseException | None] = SimpleQueue()
    nodes: list[Cell[Any]] = []

    def publish(event: events.Event) -> None:
        if on_event is not None and inbox.qsize() < MAX_UNTOLD_EVENTS:
            inbox.put(event)

    gc.freeze()  # a full collection stops the heartbeats, and most of its time would go to the imported modules
    host = Host(lambda guardian: nodes.append(populate(guardian, publish)), inbox.put)
    with sigterm_interrupts(), kernel_notices(lambda notice: nodes[0].post(notice)):
        try:
            host.start()
            while isinstance(item := inbox.get(), events.Event):
                assert on_event is not None
                on_event(item)
        finally:
            host.stop()
            host.join()
    if item is not None:
        raise item


def _ask(
    masters: Sequence[str],
    key_file: Path | None,
    question: m.ToMaster,
    enough: Callable[[Reply], bool] = lambda reply: False,
) -> dict[str, Reply]:
    """The replies of the masters that answer, in rank order."""
    check_masters(masters)
    secret = read_secret(key_file)
    inbox: SimpleQueue[tuple[str, Reply | KmrtError] | BaseException | None] = SimpleQueue()

    def populate(guardian: Guardian) -> None:
        world = outside.networked_world(guardian, secret)
        for address in set(masters):
            guardian.spawn(functools.partial(Inquiry, world, address, question, inbox.put))

    host = Host(populate, inbox.put)
    outcomes: dict[str, Reply | KmrtError] = {}
    try:
        host.start()
        while len(outcomes) < len(set(masters)):
            if not isinstance(item := inbox.get(), tuple):
                raise item or KmrtError("the question was cut short")
            outcomes[item[0]] = item[1]
            if isinstance(item[1], Reply) and enough(item[1]):
                break
    finally:
        host.stop()
        host.join()
    if replies := {address: reply for address in masters if isinstance(reply := outcomes.get(address), Reply)}:
        return replies
    refusals = [error for error in outcomes.values() if isinstance(error, InputError)]
    raise refusals[0] if refusals else no_master(masters)


def _as_others_know_it(endpoint: str, from_this_rank: Sequence[str]) -> str:
    """Masters that listen on every network would all go by one address, which reaches none of them."""
    host, port = host_and_port(endpoint)
    if host not in ("0.0.0.0", "::"):
        return endpoint
    return from_this_rank[0] if from_this_rank else f"tcp://{socket.gethostname()}:{port}"


def _rank(bind: str, masters: Sequence[str]) -> int:
    """This master's place in the list, which may name it by another of this machine's names."""
    check_masters(masters)
    if bind in masters:
        return masters.index(bind)
    port = host_and_port(bind)[1]
    places = [host_and_port(address) for address in masters]
    here = [rank for rank, place in enumerate(places) if place[1] == port and _is_this_machine(place[0])]
    if len(here) != 1:
        raise InputError(f"the list of masters must name this one, {bind}, exactly once: it is {','.join(masters)}")
    return here[0]


def _is_this_machine(host: str) -> bool:
    try:
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return False
    return True
