"""Listening, for a while, to what belongs to the whole process: SIGTERM and the kernels' logs."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator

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


@contextlib.contextmanager
def kernel_notices(post: Callable[[events.Notice], object]) -> Iterator[None]:
    """Pass on what the kernels say about compiling and about devices."""
    handler = _NoticeHandler(post)
    for log in _KERNEL_LOGS:
        log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
        log.addHandler(handler)
    try:
        yield
    finally:
        for log in _KERNEL_LOGS:
            log.removeHandler(handler)
