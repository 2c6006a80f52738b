"""Threads for the work that would block the loop.

They are daemons, unlike an executor's, so that Ctrl-C never waits for a long kernel or a compile.
"""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Protocol

Work = Callable[[], object]


class SerialExecutor(Protocol):
    """Runs work in the order given."""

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
    """Up to `count` threads, started as work comes. The work must not raise."""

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
            self._queue.put(work)
            if self._started < self._count:
                self._started += 1
                threading.Thread(target=self._serve, name="kmrt-work", daemon=True).start()

    def together(self, work: Work, count: int) -> None:
        """Call `work` on `count` threads at once, this one among them. Waits for all, and raises the first error."""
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
