"""A real cluster of child processes on loopback, for the demo, the chaos script and the tests to harm."""

import contextlib
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from kmrt.errors import KmrtError
from kmrt.nodes.cluster import status
from kmrt.nodes.protocol.keys import ensure_key

START_TIMEOUT_S = 60  # for those who wait for a node to come up
POLL_S = 0.2
_PORTS = range(10_000, 32_768)  # below those that the system hands out, so none is taken while its master is down

# Leads the nodes' process group. Its stdin closes however the parent ends, and then it takes the group with it.
# The hang-up that the system sends to an orphaned group with a frozen member must not end it first.
_GUARD = "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_IGN); sys.stdin.read(); os.killpg(0, 9)"


class Node:
    """One `kmrt` command. Signals go to the child that it started, and only while that child lives."""

    def __init__(self, cluster: "LocalCluster", name: str, arguments: Sequence[str | Path], address: str = "") -> None:
        self.name, self.address = name, address
        self.output, self.log = cluster.folder / f"{name}.out", cluster.folder / f"{name}.log"
        self._cluster, self._arguments = cluster, arguments
        self.start()

    def start(self) -> None:
        """Start the command, or start it again after its end. `output` is replaced, and `log` goes on."""
        with self.output.open("wb") as output, self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [*self._cluster.program(self.name), *self._arguments],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                env=self._cluster.environment,
                process_group=self._cluster.group,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    @property
    def alive(self) -> bool:
        return self.returncode is None

    def wait(self, timeout_s: float | None = None) -> int:
        return self._process.wait(timeout_s)

    def signal(self, number: int) -> None:
        self._process.send_signal(number)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def terminate(self) -> None:
        self._process.terminate()


class LocalCluster:
    """Masters and workers with a throwaway key. Their state and logs go in `folder`. None outlives this process."""

    def __init__(
        self,
        folder: Path,
        masters: int = 2,
        workers: int = 3,
        *,
        threads: int = 1,
        master_args: Sequence[str] = (),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.key_file = folder, folder / "key"
        ensure_key(self.key_file)
        self.environment = {**os.environ, "KMRT_KEY_FILE": str(self.key_file)}
        self.addresses = _free_addresses(masters)
        self.masters: list[Node] = []
        self.workers: list[Node] = []
        self._nodes: list[Node] = []
        self._n_workers = workers
        self._master_args, self._threads = master_args, threads

    def __enter__(self) -> Self:
        self._guard = subprocess.Popen([sys.executable, "-ISc", _GUARD], stdin=subprocess.PIPE, process_group=0)
        self.group = self._guard.pid
        try:
            for address in self.addresses:
                self._add_master(address)
            for _ in range(self._n_workers):
                self.add_worker()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self._nodes:
            node.kill()
        self._guard.communicate()

    def spawn(self, name: str, *arguments: str | Path, address: str = "") -> Node:
        """Start any `kmrt` command that holds the cluster's key."""
        self._nodes.append(Node(self, name, arguments, address))
        return self._nodes[-1]

    def client(self, arguments: Sequence[str | Path], name: str = "client") -> Node:
        """Start a job's command, such as `fit`, on the cluster."""
        return self.spawn(name, *arguments, "--master", ",".join(self.addresses))

    def program(self, name: str) -> list[str]:
        """Return what that node runs as `kmrt`. A wrapper must exec it, so that signals reach it."""
        return [sys.executable, "-m", "kmrt"]

    def add_worker(self) -> Node:
        name = f"worker-{len(self.workers) + 1}"
        self.workers.append(self.client(["worker", "--threads", str(self._threads)], name))
        return self.workers[-1]

    def await_workers(self, count: int | None = None, timeout_s: float = START_TIMEOUT_S) -> None:
        """Wait until one master has that many workers, by default all that were added."""
        count, deadline = len(self.workers) if count is None else count, time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            with contextlib.suppress(KmrtError):  # no master is up yet
                if len(status(self.addresses, self.key_file).workers) == count:
                    return
            time.sleep(POLL_S)
        log = f": {self.workers[0].log.read_text()}" if self.workers else ""
        raise KmrtError(f"{count} workers did not gather at one master in {timeout_s:g} s{log}")

    def _add_master(self, address: str) -> None:
        name = f"master-{len(self.masters) + 1}"
        place = ["--bind", address, "--state", str(self.folder / name), "--masters", ",".join(self.addresses)]
        self.masters.append(self.spawn(name, "master", *place, *self._master_args, address=address))


def _free_addresses(count: int) -> list[str]:
    addresses: list[str] = []
    for port in random.SystemRandom().sample(_PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            addresses.append(f"tcp://127.0.0.1:{port}")
    return addresses[:count]
