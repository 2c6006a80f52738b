"""These functions ask a standing cluster what it does, and end its jobs."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.system import Cell, Guardian
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.client.observer import Delivery, Watcher
from kmrt.nodes.client.request import MasterRequest, Reply
from kmrt.nodes.deploy import wiring
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.addresses import check_masters
from kmrt.nodes.protocol.connection import no_master
from kmrt.nodes.protocol.keys import read_secret
from kmrt.nodes.protocol.records import Ending, is_name


def status(masters: Sequence[str], key_file: Path | None = None) -> events.Status:
    """Return the status of a master that has workers, or else of the highest that answers."""
    replies = _ask(masters, key_file, m.Subscribe(0, job=""), enough=lambda reply: reply.active)
    found = [reply.message for reply in replies.values() if isinstance(reply.message, events.Status)]
    return next((one for one in found if one.workers), found[0])


def cancel(masters: Sequence[str], job: str, key_file: Path | None = None) -> None:
    """End a job on every master that can be reached. Its newest snapshot is kept."""
    ending = Ending(job, "cancelled")
    replies = _ask(masters, key_file, m.End(ending, if_known=True)) if is_name(job) else {}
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
    """Yield the active master's recent events, then its new ones, through any failover and without end."""
    check_masters(masters)
    secret, loop = read_secret(key_file), asyncio.get_running_loop()
    inbox: asyncio.Queue[Delivery | BaseException | None] = asyncio.Queue()
    watchers: list[Cell[Any]] = []

    def put(item: Delivery | BaseException | None) -> None:
        with contextlib.suppress(RuntimeError):  # the reader's loop has closed
            loop.call_soon_threadsafe(inbox.put_nowait, item)

    def populate(guardian: Guardian) -> None:
        world = wiring.networked_world(guardian, secret)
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


def _ask(
    masters: Sequence[str],
    key_file: Path | None,
    question: m.ToMaster,
    enough: Callable[[Reply], bool] = lambda reply: False,
) -> dict[str, Reply]:
    """Return the replies of the masters that answer, in rank order."""
    check_masters(masters)
    secret = read_secret(key_file)
    inbox: SimpleQueue[tuple[str, Reply | KmrtError] | BaseException | None] = SimpleQueue()

    def populate(guardian: Guardian) -> None:
        world = wiring.networked_world(guardian, secret)
        for address in set(masters):
            guardian.spawn(functools.partial(MasterRequest, world, address, question, inbox.put))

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
