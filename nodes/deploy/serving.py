"""A standing master or worker runs until it is stopped."""

import gc
import importlib
import math
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.resolver import resolve
from kmrt.actors.system import Budget, Cell, Guardian
from kmrt.actors.threads import get_interruptibly
from kmrt.errors import InputError
from kmrt.events import Listener
from kmrt.nodes.deploy import wiring
from kmrt.nodes.deploy.environment import check_resources, make_environment
from kmrt.nodes.deploy.hooks import kernel_notices, sigterm_interrupts
from kmrt.nodes.master.master import Master, MasterConfig
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.addresses import check_masters, host_and_port
from kmrt.nodes.protocol.keys import ensure_key, key_path, read_secret
from kmrt.nodes.worker.memory import Rule
from kmrt.nodes.worker.worker import Worker

RESTARTS = Budget(restarts=5, within_s=60.0)  # of a node's actor, after a fault of its own
DRAIN_S = 80.0  # after a signal; systemd waits 90 s before it kills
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
    rank = _rank(bind, masters) if masters else 0
    is_new = ensure_key(key_file)
    secret, version = read_secret(key_file), _version()
    importlib.import_module("kmrt.algorithms.catalog")  # now, so that a takeover does not wait for it

    def populate(guardian: Guardian, publish: Listener) -> Cell[Any]:
        sockets = wiring.open_sockets(guardian, secret)
        config = MasterConfig(
            lambda master: _as_others_know_it(sockets.listen(master, bind, m.ToMaster), masters[rank:]),
            wiring.journal_opener(Path(state) / "journal"),
            standing=True,
            masters=masters,
            rank=rank,
            version=version,
            on_event=publish,
        )
        master = guardian.spawn(lambda: Master(wiring.real_world(sockets), config), RESTARTS)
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
    """Run a worker until it is drained. It may start before its masters, and outlives them.

    KeyboardInterrupt drains it too. A second one, or one that has had no effect in DRAIN_S, is raised.
    """
    check_masters(masters)
    check_resources(threads, device, memory_bytes)
    secret = read_secret(key_file)
    importlib.import_module("kmrt.algorithms.catalog")
    rule: Rule = "limit" if memory_bytes else "host"
    work_for(masters, secret, threads, device, memory_bytes, on_event, rule, standing=True)


def work_for(
    masters: Sequence[str],
    secret: bytes,
    threads: int | None,
    device: str,
    memory_bytes: int | None,
    on_event: Listener | None,
    rule: Rule = "own",
    *,
    standing: bool = False,
) -> None:
    version = _version() if standing else ""

    def populate(guardian: Guardian, publish: Listener) -> Cell[Any]:
        world = wiring.networked_world(guardian, secret)
        environment = make_environment(threads, device, memory_bytes, on_event=publish, rule=rule, version=version)
        publish(world.stamp(events.Notice(f"Worker {environment.identity.name} looks for {', '.join(masters)}")))
        return guardian.spawn(lambda: Worker(world, masters, environment), RESTARTS)

    serve(populate, on_event, m.Drain([]) if standing else None)


def serve(
    populate: Callable[[Guardian, Listener], Cell[Any]], on_event: Listener | None, farewell: object = None
) -> None:
    """Run a node on its own thread, while this one tells its events and waits for a signal.

    With a `farewell`, the first signal only sends the node that message, upon which it is to end by itself.
    """
    inbox: SimpleQueue[events.Event | BaseException | None] = SimpleQueue()
    nodes: list[Cell[Any]] = []

    def publish(event: events.Event) -> None:
        if on_event is not None and inbox.qsize() < MAX_UNTOLD_EVENTS:
            inbox.put(event)

    def tell_events(until_s: float = math.inf) -> BaseException | None:
        while isinstance(item := get_interruptibly(inbox, until_s), events.Event):
            assert on_event is not None
            on_event(item)
        return item

    gc.freeze()  # a full collection stops the heartbeats, and most of its time would go to the imported modules
    host = Host(lambda guardian: nodes.append(populate(guardian, publish)), inbox.put)
    with sigterm_interrupts(), kernel_notices(lambda notice: nodes[0].post(notice)):
        try:
            host.start()
            error = tell_events()
        except KeyboardInterrupt as interruption:
            if farewell is None or not nodes or not nodes[0].alive:
                raise
            nodes[0].post(farewell)
            try:
                error = tell_events(time.monotonic() + DRAIN_S)
            except Empty:
                error = interruption
        finally:
            host.stop()
            host.join()
    if error is not None:
        raise error


def _version() -> str:
    from importlib.metadata import version  # it is slow to import

    return version("kmrt")


def _as_others_know_it(endpoint: str, from_this_rank: Sequence[str]) -> str:
    """Masters that listen on every network would all go by one address, which reaches none of them."""
    host, port = host_and_port(endpoint)
    if host not in ("0.0.0.0", "::"):
        return endpoint
    return from_this_rank[0] if from_this_rank else f"tcp://{socket.gethostname()}:{port}"


def _rank(bind: str, masters: Sequence[str]) -> int:
    """Return this master's place in the list, which may name it by another of this machine's names."""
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
        address = resolve(host)
        socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET).close()
    except OSError:
        return False
    return True
