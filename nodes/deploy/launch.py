"""One job runs on the ranks of mpirun or srun. Rank 0 runs the command and its master, and every rank is a worker.

Rank 0 leaves an invitation in a file. Each other rank answers it, and holds that link for as long as it lives: it
hears there where the master is, once there is one, and how the command ended, even if there never was.
"""

import contextlib
import importlib
import os
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kmrt import events
from kmrt.actors.host import Host
from kmrt.actors.sockets import Sockets
from kmrt.actors.system import Actor, Guardian, Ref, Terminated
from kmrt.errors import KmrtError
from kmrt.nodes.deploy import serving, wiring
from kmrt.nodes.deploy.environment import check_resources, make_environment
from kmrt.nodes.deploy.placement import WorkerConfig
from kmrt.nodes.deploy.ranks import Rank
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.addresses import host_and_port, tcp_address
from kmrt.nodes.worker.worker import Worker, WorkerEnvironment

MEETING_S = 120.0  # for the ranks to find each other; NFS may hide a new file for a minute
REDIAL_S = 0.1
KEEPALIVE_S = 10.0  # on a silent link, a firewall forgets the connection and TCP misses a dead host
SHUTDOWN_S = 3.0  # for the ranks that have been dismissed to hang up


class Invitation(msgspec.Struct, frozen=True):
    address: str
    secret: bytes


class Register(m.Message, frozen=True):
    rank: int


class Registered(m.Message, frozen=True):
    pass


class WorkFor(m.Message, frozen=True):
    address: str
    secret: bytes


class Shutdown(m.Message, frozen=True):
    status: int


@dataclass(frozen=True, slots=True)
class _Close:
    status: int
    wait_s: float  # for the ranks that have not come yet


class _TimeUp:
    pass


class _Dial:
    pass


def write_invitation(path: Path, invitation: Invitation) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name, delete=False) as file:  # of mode 0600
        file.write(msgspec.json.encode(invitation))
    Path(file.name).replace(path)


def read_invitation(path: Path) -> Invitation | None:
    """Ignore another user's file, which would lend this rank, and all that it can read, to that user's master."""
    with contextlib.suppress(OSError, msgspec.DecodeError):
        os.scandir(path.parent).close()  # makes NFS forget that the file was missing
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_uid == os.geteuid():
                return msgspec.json.decode(file.read(), type=Invitation)
    return None


class Leader:
    """The leader is rank 0's side of a launch, and the job's WorkerGroup."""

    def __init__(self, rank: Rank, path: Path, interface: str | None) -> None:
        self.size, self._path = rank.size, path
        self.host, self._public_host = rank.hosts(interface)

    def lead(self, command: Callable[[], int], interrupted: int) -> int:
        """Run the command, and pass its exit status on to the other ranks."""
        began_s, ready, errors = time.monotonic(), threading.Event(), list[BaseException | None]()

        def populate(guardian: Guardian) -> None:
            self._server = guardian.spawn(lambda: _RendezvousServer(self.size, self._path, self._listen))
            if self._server.alive:
                ready.set()

        def on_end(error: BaseException | None) -> None:
            errors.append(error)
            ready.set()

        host = Host(populate, on_end)
        try:
            host.start()
            ready.wait()
            if errors and errors[0]:
                raise errors[0]
            status = command()
            self._server.post(_Close(status, 0.0 if status == interrupted else began_s + MEETING_S - time.monotonic()))
            host.join()
        finally:
            host.stop()
            host.join()
        return status

    def supervisor(self, config: WorkerConfig) -> Actor[object]:
        self._server.post(WorkFor(self._public(config.address), config.secret))
        environment = make_environment(config.threads, config.device, config.memory_bytes)
        address = config.address.replace("0.0.0.0", "127.0.0.1").replace("[::]", "[::1]")
        return Guardian(lambda guardian: _start_worker(guardian, address, config.secret, environment))

    def _listen(self, server: Actor[Any]) -> Invitation:
        secret = os.urandom(32)
        sockets = Sockets(secret)
        server.on_stop(sockets.close)
        address = sockets.listen(server, tcp_address(self.host, 0), Register)
        return Invitation(self._public(address), secret)

    def _public(self, address: str) -> str:
        return f"tcp://{self._public_host}:{host_and_port(address)[1]}"


class _RendezvousServer(Actor[object]):
    """The server ends once every rank has been told the exit status."""

    def __init__(self, size: int, path: Path, listen: Callable[[Actor[Any]], Invitation]) -> None:
        self._path, self._listen = path, listen
        self._awaited = set(range(1, size))
        self._links: set[Ref[Any]] = set()
        self._news: WorkFor | Shutdown | None = None

    def started(self) -> None:
        if self._awaited:
            invitation = self._listen(self)
            try:
                write_invitation(self._path, invitation)
            except OSError as error:
                raise KmrtError(f"the ranks cannot meet in {self._path.parent}: {error.strerror}") from None
            self.on_stop(self._remove_file)

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        match message:
            case Register(rank) if sender:
                self._links.add(sender)
                self.watch(sender)
                sender.tell(Registered())
                if self._news:
                    sender.tell(self._news)
                if self._awaited == {rank}:
                    self._remove_file()
                self._awaited.discard(rank)
            case Terminated(link, _):
                self._links.discard(link)
            case WorkFor():
                self._announce(message)
            case _Close(status, wait_s):
                self._announce(Shutdown(status))
                if wait_s <= 0:
                    self._awaited.clear()
                self.after(SHUTDOWN_S + wait_s * bool(self._awaited), _TimeUp())
            case _TimeUp():
                self.ref.stop()
        if isinstance(self._news, Shutdown) and not self._awaited and not self._links:
            self.ref.stop()

    def _announce(self, news: WorkFor | Shutdown) -> None:
        self._news = news
        for link in self._links:
            link.tell(news)

    def _remove_file(self) -> None:
        self._path.unlink(missing_ok=True)


def follow(rank: Rank, path: Path, threads: int | None, device: str, memory_bytes: int | None) -> int:
    """Be a worker until rank 0's command has ended, and return its exit status."""
    check_resources(threads, device, memory_bytes)
    importlib.import_module("kmrt.algorithms.catalog")
    environment, statuses = make_environment(threads, device, memory_bytes), list[int]()
    serving.serve(
        lambda guardian, _: guardian.spawn(lambda: _RendezvousClient(rank.index, path, environment, statuses.append)),
        None,
    )
    return statuses[0]


class _RendezvousClient(Actor[object]):
    """A rank dials until it is registered. It reads the file each time, as a killed launch may have left an old one."""

    def __init__(
        self, rank: int, path: Path, environment: WorkerEnvironment, on_status: Callable[[int], object]
    ) -> None:
        self._rank, self._path, self._environment, self._on_status = rank, path, environment, on_status
        self._invitation: Invitation | None = None
        self._link: Ref[Any] | None = None
        self._registered = self._ever_registered = False
        self._worker: Ref[Any] | None = None

    def started(self) -> None:
        self._closing = self.ref.releases.enter_context(contextlib.ExitStack())
        self.after(MEETING_S, _TimeUp())
        self.every(KEEPALIVE_S, Register(self._rank))
        self.ref.tell(_Dial())

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        match message:
            case _Dial():
                self._dial()
            case Registered():
                self._registered = self._ever_registered = True
            case Register() if self._link:
                self._link.tell(message)
            case WorkFor(address, secret) if self._worker is None:
                self._worker = _start_worker(self, address, secret, self._environment)
            case events.Notice() if self._worker:
                self._worker.tell(message)
            case Shutdown(status):
                self._on_status(status)
                self.ref.stop()
            case Terminated(ref, _) if ref is self._link and (self._registered or not self._ever_registered):
                self._registered = False  # a link that has worked is worth one more try
                self.after(REDIAL_S, _Dial())
            case Terminated(ref, error):
                raise KmrtError(
                    f"rank {self._rank} has lost {'rank 0' if ref is self._link else 'its worker'}: {error}"
                )
            case _TimeUp() if not self._ever_registered:
                raise KmrtError(f"rank {self._rank} has not met rank 0 in {MEETING_S:g} s: {self._obstacle()}")

    def _dial(self) -> None:
        self._closing.close()
        if not self._ever_registered:
            self._invitation = read_invitation(self._path)
        if self._invitation is None:
            self.after(REDIAL_S, _Dial())
            return
        sockets = self._closing.enter_context(contextlib.closing(Sockets(self._invitation.secret)))
        self._link = sockets.dial(self, self._invitation.address, Registered | WorkFor | Shutdown)
        self.watch(self._link)
        self._link.tell(Register(self._rank))

    def _obstacle(self) -> str:
        if self._invitation is None:
            return f"it sees no file {self._path}. Put --out in a folder that all hosts share"
        return (
            f"nothing answers at {self._invitation.address}. Check the firewall, or choose a network with --interface"
        )


def _start_worker(parent: Actor[Any], address: str, secret: bytes, environment: WorkerEnvironment) -> Ref[Any]:
    """Start a worker, with sockets of its own."""
    world = wiring.networked_world(parent, secret)
    return parent.spawn(lambda: Worker(world, [address], environment), serving.RESTARTS)
