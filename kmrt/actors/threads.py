"""These threads do the work that would block the loop.

They are daemons, unlike an executor's, so that Ctrl-C never waits for a long kernel or a compile.
"""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Protocol, TypeVar

from kmrt.errors import KmrtError

Work = Callable[[], object]
Item = TypeVar("Item")

WAKE_S = 0.2  # on Windows, or once polars is imported, Ctrl-C does not end a wait, and is raised only after it


class NoThreadError(KmrtError):
    pass


def start_thread(work: Work, name: str) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise NoThreadError("cannot start a thread: raise the limit on memory (ulimit -v) or on processes") from None
    return thread


def get_interruptibly(queue: SimpleQueue[Item], until_s: float = math.inf) -> Item:
    """Wait for an item, or for Ctrl-C. Raise Empty once the monotonic clock has passed `until_s`."""
    while True:
        try:
            return queue.get(timeout=WAKE_S)
        except Empty:
            if time.monotonic() >= until_s:
                raise


class SerialExecutor(Protocol):
    """A serial executor runs work in the order given."""

    threaded: bool

    def submit(self, work: Work) -> None: ...

    def close(self) -> None: ...


class InlineExecutor:
    threaded = False

    def submit(self, work: Work) -> None:
        work()

    def close(self) -> None:
        pass


class Threads:
    """Up to `count` threads start as work comes. The work must not raise."""

    threaded = True

    def __init__(self, count: int) -> None:
        self._count, self._started = count, 0
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        self._closed = False
        self._closing = threading.Lock()

    def submit(self, work: Work) -> None:
        with self._closing:
            if self._closed:
                return
            if self._started < self._count:
                try:
                    start_thread(self._serve, "kmrt-work")
                    self._started += 1
                except NoThreadError:
                    if not self._started:
                        raise
                    self._count = self._started  # those that run will do
            self._queue.put(work)

    def together(self, work: Work, count: int) -> None:
        """Call `work` on `count` threads at once, this one among them. Wait for all, and raise the first error."""
        outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        unclaimed = [True] * count

        def attempt() -> None:
            try:
                unclaimed.pop()
            except IndexError:
                return
            try:
                work()
            except BaseException as error:
                outcomes.put(error)
            else:
                outcomes.put(None)

        with contextlib.suppress(NoThreadError):  # then this thread does it all
            for _ in range(count - 1):
                self.submit(attempt)
        while unclaimed:  # a thread that wakes too late to help is not waited for
            attempt()
        for error in [outcomes.get() for _ in range(count)]:
            if error is not None:
                raise error

    def close(self) -> None:
        """The threads end after the work that they were given."""
        with self._closing:
            self._closed = True
            self._queue.put(None)

    def _serve(self) -> None:
        while (work := self._queue.get()) is not None:
            work()
            del work  # or its arrays would be held while the thread waits
        self._queue.put(None)
