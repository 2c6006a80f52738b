"""Ways to harm a node. Each returns the function that undoes it."""

import signal
import threading
from collections.abc import Callable

from kmrt.cli.cluster import Node

PERIOD_S = 0.05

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
