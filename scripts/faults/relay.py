"""A node's own way to the masters, on loopback, which can hold back its traffic as a bad network does."""

import contextlib
import socket
import threading
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit


class Relay:
    """Bytes wait while a direction is held, and then arrive late but whole, as over TCP. It is never closed."""

    def __init__(self, masters: Sequence[str]) -> None:
        self._outward, self._inward = threading.Event(), threading.Event()
        self.release()
        self.addresses = []
        for master in masters:
            server = socket.create_server(("127.0.0.1", 0))
            self.addresses.append(f"tcp://127.0.0.1:{server.getsockname()[1]}")
            _in_background(self._accept, server, urlsplit(master).port)

    def hold(self, *, inward: bool) -> None:
        """Hold what the node sends, and perhaps what is sent to it."""
        self._outward.clear()
        if inward:
            self._inward.clear()

    def release(self) -> None:
        self._outward.set()
        self._inward.set()

    def _accept(self, server: socket.socket, port: int) -> None:
        while True:
            _in_background(self._join, server.accept()[0], port)

    def _join(self, node: socket.socket, port: int) -> None:
        with node, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as master:
            inward = _in_background(_pump, master, node, self._inward)
            _pump(node, master, self._outward)
            inward.join()


def _pump(source: socket.socket, target: socket.socket, free: threading.Event) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 20):
            free.wait()
            target.sendall(data)
    free.wait()
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
