"""Futures on daemon threads."""

import contextvars
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from itertools import islice
from typing import Any, TypeVar

from kmrt.actors.threads import WAKE_S, Threads

Value = TypeVar("Value")

CANCEL_WAIT_S = 1.0


class _InterruptibleFuture(futures.Future[Value]):
    def result(self, timeout: float | None = None) -> Value:
        while timeout is None and not self.done():
            futures.wait([self], WAKE_S)
        return super().result(timeout)


class DaemonExecutor(futures.Executor):
    """Runs work on up to `count` threads, in the order given and in the context of whoever gave it.

    Unlike ThreadPoolExecutor, it takes work after the main thread has ended, and Ctrl-C does not wait long for work
    that has begun, which may be waiting out an outage.
    """

    def __init__(self, count: int) -> None:
        self._threads = Threads(count)
        self._unfinished: set[futures.Future[Any]] = set()
        self._closed = False

    def submit(self, work: Callable[..., Value], /, *args: Any, **kwargs: Any) -> futures.Future[Value]:
        if self._closed:
            raise RuntimeError("the executor has been shut down")
        future: futures.Future[Value] = _InterruptibleFuture()
        context = contextvars.copy_context()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(context.run(work, *args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._threads.submit(run)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed = True
        self._threads.close()
        left = [future for future in self._unfinished.copy() if not (cancel_futures and future.cancel())]
        if wait:
            futures.wait(left, CANCEL_WAIT_S if cancel_futures else None)

    def __exit__(self, error_type: object, *_: object) -> None:
        self.shutdown(cancel_futures=error_type is not None)


def map_ahead(work: Callable[[Any], Value], items: Iterable[Any], threads: int) -> Iterator[Value]:
    """Yield the work's results in order, with only two items under way for each thread."""
    under_way: deque[futures.Future[Value]] = deque()
    if len(firsts := deque(islice(items := iter(items), 2))) < 2:  # a lone item is not worth a thread
        yield from map(work, firsts)
        return
    with DaemonExecutor(threads) as pool:
        while firsts:
            under_way.append(pool.submit(work, firsts.popleft()))
        for item in items:
            under_way.append(pool.submit(work, item))
            while len(under_way) >= 2 * threads:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
