"""A pool's worker processes serve one job on this machine. Run as a module, this is such a process."""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import psutil
import zmq

from kmrt.actors.system import Actor, Budget, Ref
from kmrt.actors.threads import start_thread

RESTARTS = Budget(restarts=10, within_s=60.0)  # for each process
ABSENT_S = 5.0  # then a lost worker that has not come back is taken to be hung, and is replaced
MAX_SOCKET_PATH_BYTES = 100


class ProcessConfig(msgspec.Struct, frozen=True):
    """A worker process reads this from standard input, where other users cannot read the secret."""

    address: str
    secret: bytes
    threads: int
    device: str
    memory_bytes: int
    module: str  # the one that defines the program
    search_path: list[str]
    folder: str


class WorkerExitError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Exited:
    status: int


@dataclass(frozen=True, slots=True)
class Presence:
    pid: int
    present: bool


def started_pid(pid: int) -> int:
    """Return the child that this process started for a worker. In a virtual environment on Windows it is a launcher."""
    with contextlib.suppress(psutil.Error):
        if (parent := psutil.Process(pid).ppid()) != os.getpid():
            return parent
    return pid


class _Absence:
    pass


def private_address(owner: Actor[Any]) -> tuple[str, str]:
    """Return a socket in a private folder, or a loopback port where there can be none, and the folder."""
    folder = tempfile.mkdtemp(prefix="kmrt-")
    owner.on_stop(lambda: shutil.rmtree(folder, ignore_errors=True))
    path = Path(folder, "master")
    is_possible = zmq.has("ipc") and len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES
    return f"ipc://{path}" if is_possible else "tcp://127.0.0.1:0", folder


class WorkerProcess(Actor[object]):
    """The actor fails when its process exits, so that its supervisor starts another."""

    def __init__(self, config: ProcessConfig) -> None:
        self._config = config
        self._absence: _Absence | None = None

    def started(self) -> None:
        # In a session of its own, so that Ctrl-C reaches the parent alone, which saves before it ends its workers.
        command = [sys.executable, "-P", "-m", __name__]
        home = str(Path(sys.modules["kmrt"].__path__[0]).parent)
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), home]))}
        self._process = process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            env=environment,
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        )
        assert process.stdin is not None
        for release in (process.stdin.close, process.wait, process.kill):
            self.on_stop(release)
        process.stdin.write(msgspec.json.encode(self._config) + b"\n")
        self.executor()(lambda: _Exited(process.wait()))

    def receive(self, message: object, sender: Ref[Any] | None) -> None:
        match message:
            case Presence(pid, present) if pid == self._process.pid:
                self._absence = None if present else _Absence()
                if self._absence is not None:
                    self.after(ABSENT_S, self._absence)
            case _Absence() if message is self._absence:
                self._process.kill()
            case _Exited(status):
                how = f"signal {-status}" if status < 0 else f"status {status}"
                often = f"{RESTARTS.restarts + 1} times in {RESTARTS.within_s:g} s"
                raise WorkerExitError(f"a worker process ended {often}, last with {how}")


def _exit_with_parent(pipe: int, config: ProcessConfig) -> None:
    os.read(pipe, 1)  # returns when the parent's end of the pipe closes, however the parent ended
    shutil.rmtree(config.folder, ignore_errors=True)
    os._exit(0)


def _main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    config = msgspec.json.decode(line, type=ProcessConfig)
    pipe = os.dup(0)  # on Windows, loading a library may wait for a read of standard input to end
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    start_thread(lambda: _exit_with_parent(pipe, config), "kmrt-parent")
    sys.path[:] = [*config.search_path, *(entry for entry in sys.path if entry not in config.search_path)]
    importlib.import_module(config.module)
    from kmrt.nodes.deploy.serving import work_for

    work_for([config.address], config.secret, config.threads, config.device, config.memory_bytes, None)


if __name__ == "__main__":
    _main()
