"""Telling a passing outage from bad input, and waiting it out."""

import errno
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from kmrt.errors import OutageError

Value = TypeVar("Value")

PATIENCE_S = 180.0
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 2.0

MISSING = frozenset({errno.ENOENT, errno.ENOTDIR})
FORBIDDEN = frozenset({errno.EACCES, errno.EPERM})
MISNAMED = frozenset({errno.EINVAL, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG})
# pyarrow gives most errors of object stores no errno, just as it gives none to those of a damaged file.
STORE_ERROR = re.compile(r"AWS Error|google::cloud|Azure Error")
STORE_REFUSAL = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|NO_SUCH|NOT_FOUND|PERMISSION_DENIED|UNAUTHENTICATED|INVALID_ARGUMENT"
    r"|REDIRECT|(?i:resolve|credential|permanentredirect)|(status |\] )(30\d|40[0-7])\b"
)

log = logging.getLogger("kmrt.outage")

_may_wait = ContextVar("may_wait", default=True)
_waiting: set[int] = set()  # the threads, so that one outage makes one notice
_waiting_lock = threading.Lock()


def is_outage(error: BaseException, *, found: bool, opened: bool) -> bool:
    """Say whether a failure to read may pass. A file is missed only once `found`, and locked only once `opened`."""
    if not isinstance(error, OSError):
        return "TransportException" in str(error)  # how pyarrow tells that Azure is out of reach
    if error.errno in MISSING:
        return found
    if error.errno in FORBIDDEN:
        return opened
    if error.errno:
        return error.errno not in MISNAMED
    return STORE_ERROR.search(str(error)) is not None and (opened or not STORE_REFUSAL.search(str(error)))


@contextmanager
def without_waiting() -> Iterator[None]:
    """Raise OutageError at once, for a caller that can do without the file."""
    token = _may_wait.set(False)
    try:
        yield
    finally:
        _may_wait.reset(token)


def retrying(attempt: Callable[[], Value]) -> Value:
    """Call `attempt` until it raises no OutageError, for up to PATIENCE_S."""
    try:
        return attempt()
    except OutageError as error:
        if not _may_wait.get():
            raise
        problem = str(error)
    deadline_s, pause_s = time.monotonic() + PATIENCE_S, FIRST_PAUSE_S
    with _announced(problem):
        while True:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
            try:
                return attempt()
            except OutageError as error:
                if time.monotonic() >= deadline_s:
                    advice = "Run the same command again once it is back"
                    raise OutageError(f"{error} (tried for {PATIENCE_S:g} s). {advice}") from error


@contextmanager
def _announced(problem: str) -> Iterator[None]:
    with _waiting_lock:
        is_first = not _waiting
        _waiting.add(threading.get_ident())
    try:
        if is_first:
            log.warning("Waiting up to %g s for the input: %s", PATIENCE_S, problem)
        yield
    finally:
        with _waiting_lock:
            _waiting.discard(threading.get_ident())
            is_last = not _waiting
    if is_last:
        log.warning("The input can be read again")
