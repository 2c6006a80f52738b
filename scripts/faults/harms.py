"""Ways to harm a node, its input and its logs. Each returns the function that undoes it."""

import os
import resource
import signal
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from kmrt.cli.cluster import Node

PERIOD_S = 0.05
FULL_BYTES = 1 << 40

Release = Callable[[], None]


def kill(node: Node) -> Release:
    node.kill()
    return node.start


def freeze(node: Node) -> Release:
    node.signal(signal.SIGSTOP)
    return lambda: node.signal(signal.SIGCONT)


def slow_down(node: Node, share: float) -> Release:
    """Let the process run for only this share of the time."""
    released = threading.Event()

    def stop_and_go() -> None:
        while node.alive and not released.wait(share * PERIOD_S):
            thaw = freeze(node)
            released.wait((1 - share) * PERIOD_S)
            thaw()

    def release() -> None:
        released.set()
        pacer.join()

    pacer = threading.Thread(target=stop_and_go, daemon=True)
    pacer.start()
    return release


def take_away(path: Path) -> Release:
    away = path.rename(path.with_name(f"{path.name}.away"))
    return lambda: away.replace(path)


def replace_array(path: Path) -> Release:
    """Put the same rows in another order in the file's place, at one stroke, with the same size and time."""
    original, other = path.with_name("original"), path.with_name("other.npy")
    np.save(other, np.load(path)[::-1])
    status = path.stat()
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    original.hardlink_to(path)
    other.replace(path)
    return lambda: original.replace(path)


def limit_file_sizes() -> None:
    """Call this before starting the processes whose logs `fill` is to fill."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (FULL_BYTES, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def fill(logs: Sequence[Path]) -> Release:
    """Make every write to these files fail, and to no other: a hole makes them as long as a file may be."""
    sizes = {log: log.stat().st_size for log in logs}
    for log in logs:
        os.truncate(log, FULL_BYTES)

    def release() -> None:
        for log, size in sizes.items():
            os.truncate(log, size)

    return release
