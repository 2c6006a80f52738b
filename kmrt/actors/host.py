"""A host runs a system on a thread of its own, for callers that block or that already run a loop."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Any

from kmrt.actors.system import Cell, Guardian, System
from kmrt.actors.threads import start_thread


class _Loop(asyncio.SelectorEventLoop):
    """Sockets need a selector, and blocks are timed by the loop's clock. On Windows, asyncio's own ticks in 16 ms."""

    def time(self) -> float:
        return time.perf_counter()


class Host:
    """The family of actors runs until one of them ends. `on_end` then gets its error, on the host's thread."""

    def __init__(
        self,
        populate: Callable[[Guardian], object],
        on_end: Callable[[BaseException | None], object],
        *,
        inline: bool = False,
    ) -> None:
        self._populate, self._on_end = populate, on_end
        self._loop = _Loop()
        self.system = System(self._loop, inline=inline)
        self._root: Cell[Any] | None = None
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._thread = start_thread(self._run, "kmrt-actors")

    def stop(self) -> None:
        self.system.call_from_thread(lambda: self._root.stop() if self._root else None)

    def join(self, timeout_s: float | None = None) -> None:
        if self._thread is not None:
            self._thread.join(timeout_s)

    def _run(self) -> None:
        try:
            self._root = self.system.start(lambda: Guardian(self._populate), self._ended)
            self._loop.run_forever()
        except BaseException as error:
            self._error = error
            if self._root is not None:
                self._root.stop(error)
        finally:
            if cancelled := asyncio.all_tasks(self._loop):
                self._loop.run_until_complete(asyncio.wait(cancelled))
            self._loop.close()
            on_end = self._on_end
            del self._populate, self._on_end  # they usually refer back to this host
            on_end(self._error)

    def _ended(self, error: BaseException | None) -> None:
        self._error = error
        self._loop.stop()
