"""These functions ask a standing cluster what it does, and manage its jobs and workers."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.system import Cell, Guardian
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.client.client import FIRST_CONTACT_S, error_of
from kmrt.nodes.client.observer import Delivery, Watcher
from kmrt.nodes.client.request import MasterRequest, Reply
from kmrt.nodes.deploy import wiring
from kmrt.nodes.deploy.placement import Collecting
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.addresses import check_masters
from kmrt.nodes.protocol.connection import no_master
from kmrt.nodes.protocol.keys import read_secret
from kmrt.nodes.protocol.records import Ending, is_name

FIND_S = 3.0  # for workers to bring a job to a master that has just taken over
POLL_S = 0.2


def status(masters: Sequence[str], key_file: Path | None = None) -> events.Status:
    """Return the status of a master that has workers, or else of the highest that answers.

    Its `masters` are those that this master was told of, and any others among the given ones.
    """

    def knows_all(reply: Reply) -> bool:
        known = {one.master for one in reply.message.masters} if isinstance(reply.message, events.Status) else set()
        return reply.active and known >= set(masters)

    replies = _ask(masters, key_file, m.Subscribe(0, job=""), enough=knows_all)
    found = {address: reply.message for address, reply in replies.items() if isinstance(reply.message, events.Status)}
    chosen = next((one for one in found.values() if one.workers), next(iter(found.values())))
    known = {one.master: one for one in chosen.masters}
    for address in masters:
        if (answer := found.get(address)) is None:
            known.setdefault(address, events.MasterStatus(address, "down"))
        else:  # it may call itself by another name
            own = next(one for one in answer.masters if one.master == answer.master)
            known[address if address in known else own.master] = own
    return msgspec.structs.replace(chosen, masters=list(known.values()))


def jobs(masters: Sequence[str], key_file: Path | None = None) -> list[events.JobStatus]:
    """Return the unfinished jobs in order of arrival, and then those that ended last, newest first."""
    listing = _best(_ask(masters, key_file, m.ListJobs(), enough=lambda reply: reply.active))[0].message
    assert isinstance(listing, m.JobList)
    return listing.jobs


def find(
    masters: Sequence[str], job: str, key_file: Path | None = None, say: Callable[[str], object] = lambda text: None
) -> Collecting:
    """Return a detached job. It comes with a snapshot if all but its last pass is done and no worker is there for that.

    Masters that are starting or taking over are waited for, and `say` is told of that.
    """
    began_s, silent, has_said = time.monotonic(), [], False
    while is_name(job):
        try:
            answered = _ask(masters, key_file, m.FindJob(job), enough=_has_job)
        except KmrtError as error:
            if isinstance(error, InputError) or time.monotonic() - began_s > FIRST_CONTACT_S:
                raise
            if not has_said:
                has_said = True
                say(f"No master answers at {', '.join(masters)}. Trying for {FIRST_CONTACT_S:g} s.")
        else:
            replies, silent = _best(answered), [address for address in masters if address not in answered]
            for reply in replies:
                if isinstance(reply.message, m.Ended) and reply.message.endings:
                    raise error_of(reply.message.endings[0])
            for reply in replies:
                if isinstance(found := reply.message, m.SnapshotTransfer) and found.job:
                    if not found.job.detached:
                        raise InputError(f"job {job} was not detached: run its own command again")
                    return Collecting(found.job, None if replies[0].active else found.savepoint)
            if time.monotonic() - began_s > FIND_S:
                break
        time.sleep(POLL_S)
    raise _no_job(job, silent)


def note_fetched(masters: Sequence[str], job: str, key_file: Path | None = None) -> None:
    """End a job whose result was completed outside the cluster. A master that misses this keeps it until it expires."""
    with contextlib.suppress(KmrtError):
        _ask(masters, key_file, m.End(Ending(job, "done"), if_known=True))


def drain(masters: Sequence[str], worker: str, key_file: Path | None = None) -> list[str]:
    """Drain a worker, or all those of a host. Return their names once they have left."""
    leaving = [one.worker for one in status(masters, key_file).workers if worker in (one.worker, one.host)]
    if not leaving:
        raise InputError(f"there is no worker or host {worker!r}: `kmrt status` lists them")
    absent_since_s, seen_at = time.monotonic(), None
    while True:
        now = status(masters, key_file)
        if present := [one for one in now.workers if one.worker in leaving]:
            absent_since_s, seen_at = time.monotonic(), now.master
            if unaware := [one.worker for one in present if one.state != "draining"]:
                _ask(masters, key_file, m.Drain(unaware), enough=lambda reply: reply.active)
        elif now.master == seen_at or time.monotonic() - absent_since_s > FIND_S:  # or they follow a failover
            return leaving
        time.sleep(POLL_S)


def _has_job(reply: Reply) -> bool:
    return reply.active and reply.message != m.Ended([])


def _best(replies: dict[str, Reply]) -> list[Reply]:
    return sorted(replies.values(), key=lambda reply: not reply.active)


def _no_job(job: str, silent: Sequence[str] = ()) -> InputError:
    doubt = f", unless at {' or '.join(silent)}, which does not answer" * bool(silent)
    return InputError(f"there is no job {job!r}{doubt}: `kmrt jobs` lists them")


def cancel(masters: Sequence[str], job: str, key_file: Path | None = None) -> None:
    """End a job on every master that can be reached. Its newest snapshot is kept."""
    ending = Ending(job, "cancelled")
    replies = _ask(masters, key_file, m.End(ending, if_known=True)) if is_name(job) else {}
    endings = {
        address: reply.message.endings for address, reply in replies.items() if isinstance(reply.message, m.Ended)
    }
    known = [one for found in endings.values() for one in found]
    if not known:
        raise _no_job(job)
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
