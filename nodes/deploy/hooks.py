"""Listening, for a while, to what belongs to the whole process: SIGTERM, and the logs of the kernels and of outages."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator, Sequence

from kmrt import events

_KERNEL_LOGS = (logging.getLogger("kmrt.compile"), logging.getLogger("kmrt.device"))


@contextlib.contextmanager
def sigterm_interrupts() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, unless the program has its own handler."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


class _NoticeHandler(logging.Handler):
    def __init__(self, post: Callable[[events.Notice], object]) -> None:
        super().__init__()
        self._post = post

    def emit(self, record: logging.LogRecord) -> None:
        self._post(events.Notice(record.getMessage()))


def kernel_notices(post: Callable[[events.Notice], object]) -> contextlib.AbstractContextManager[None]:
    """Pass on what the kernels say about compiling and about devices."""
    return _notices(_KERNEL_LOGS, post)


def outage_notices(post: Callable[[events.Notice], object]) -> contextlib.AbstractContextManager[None]:
    """Pass on, from the thread that waits, that an input cannot be read. Unheard, this is a logged warning."""
    return _notices([logging.getLogger("kmrt.outage")], post)


@contextlib.contextmanager
def _notices(logs: Sequence[logging.Logger], post: Callable[[events.Notice], object]) -> Iterator[None]:
    handler = _NoticeHandler(post)
    for log in logs:
        log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
        log.addHandler(handler)
    try:
        yield
    finally:
        for log in logs:
            log.removeHandler(handler)
