"""Where nodes meet the real machine: its clock, its signals, its log, and the settings that users give.

Sockets, readers and the journal are imported where they are used, since most jobs need none of them.
"""

import contextlib
import functools
import logging
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmrt import events
from kmrt.actors.network import Network
from kmrt.actors.system import Actor
from kmrt.algorithms.devices import check_device, choose_device
from kmrt.data.source import Source
from kmrt.errors import InputError, KmrtError
from kmrt.nodes import messages as m
from kmrt.nodes import resources
from kmrt.nodes.fingerprint import shape_of
from kmrt.nodes.ledger import Storage
from kmrt.nodes.master import JournalFailed, Master
from kmrt.nodes.run import Durable
from kmrt.nodes.stepper import program_of
from kmrt.nodes.uplink import World
from kmrt.nodes.worker import Equipment

if TYPE_CHECKING:
    from kmrt.actors.sockets import Sockets

MAX_THREADS = 4096
PARSED_SHARE = (
    10  # parsed text or Parquet may take a tenth of a worker's memory, out of the slack that its store leaves
)

_ADDRESS = re.compile(r"tcp://(\[[0-9a-fA-F:.%\w]+\]|[\w.-]+|\*):(\d{1,5})")
_KERNEL_LOGS = (logging.getLogger("kmrt.compile"), logging.getLogger("kmrt.device"))


def new_id() -> str:
    return os.urandom(6).hex()


def real_world(network: Network) -> World:
    return World(network, time.time, new_id)


def open_sockets(owner: Actor[Any], secret: bytes) -> "Sockets":
    from kmrt.actors.sockets import Sockets

    sockets = Sockets(secret)
    owner.on_stop(sockets.close)
    return sockets


def journal_opener(folder: Path) -> Callable[[Master], Storage]:
    def open_journal(master: Master) -> Storage:
        from kmrt.journal import Journal

        post = master.ref.post
        return Journal(
            folder,
            on_durable=lambda digest, step: post(Durable(digest, step)),
            on_error=lambda error: post(JournalFailed(error)),
            on_notice=lambda text: post(events.Notice(text)),
        )

    return open_journal


def host_and_port(address: str) -> tuple[str, int]:
    if (match := _ADDRESS.fullmatch(address)) is None or int(match[2]) > 65535:
        raise InputError(f"{address!r} is not an address: write it as tcp://HOST:PORT")
    return match[1].strip("[]"), int(match[2])


def check_masters(masters: Sequence[str]) -> None:
    if not masters:
        raise InputError("no master's address is given")
    for address in masters:
        host, port = host_and_port(address)
        if host == "*" or port == 0:
            raise InputError(f"{address} can only be listened on: name the master's host and port")


def check_equipment(threads: int | None, device: str, memory_bytes: int | None, *, here: bool = True) -> None:
    if threads is not None and not 1 <= threads <= MAX_THREADS:
        raise InputError(f"threads must be between 1 and {MAX_THREADS}, not {threads}")
    if memory_bytes is not None and memory_bytes <= 0:
        raise InputError("memory must be above zero")
    check_device(device, here)


def open_shared_input(job: m.Job, memory_bytes: int, threads: int) -> Source | None:
    """The job's input, if this machine has files like it. Each block's hash is checked when it is read."""
    if job.recipe is None or job.fingerprint is None:
        return None
    from kmrt.data.inputs import open_recipe

    try:
        source = open_recipe(job.recipe, memory_bytes // PARSED_SHARE, threads)
    except KmrtError:  # no room for the parsed rows
        return None
    return source if source is not None and shape_of(source) == job.shape else None


def equip(
    threads: int | None,
    device: str,
    memory_bytes: int | None,
    open_source: Callable[[m.Job], Source | None] | None = None,
    on_event: events.Listener = lambda event: None,
) -> Equipment:
    host = socket.gethostname()
    name = f"{host.partition('.')[0]}-{new_id()[:6]}"
    shown = device if device.startswith("cuda") else "cpu"  # until a job has made `auto` choose
    identity = m.Identity(name, host, os.getpid(), shown, threads or resources.allowed_cpus())

    def device_for(job: m.Job) -> str:
        return choose_device(device, program_of(job), job.shape, identity.threads)

    memory_bytes = memory_bytes or resources.default_memory_bytes()
    open_source = open_source or functools.partial(
        open_shared_input, memory_bytes=memory_bytes, threads=identity.threads
    )
    return Equipment(identity, memory_bytes, open_source, device_for, resources.resident_bytes, on_event)


@contextlib.contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, unless the program has its own handler."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _NoticeHandler(logging.Handler):
    def __init__(self, post: Callable[[events.Notice], object]) -> None:
        super().__init__()
        self._post = post

    def emit(self, record: logging.LogRecord) -> None:
        self._post(events.Notice(record.getMessage()))


@contextlib.contextmanager
def kernel_notices(post: Callable[[events.Notice], object]) -> Iterator[None]:
    """Pass on what the kernels say about compiling and about devices."""
    handler = _NoticeHandler(post)
    for log in _KERNEL_LOGS:
        log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
        log.addHandler(handler)
    try:
        yield
    finally:
        for log in _KERNEL_LOGS:
            log.removeHandler(handler)
