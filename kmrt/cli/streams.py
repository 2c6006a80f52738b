"""Standard streams whose failure cannot end a job: what a full disk or a closed pipe refuses is dropped."""

import errno
import io
import os
import sys
from typing import Any, TextIO

from kmrt.errors import KmrtError, printable

_failures: dict[int, str] = {}  # why a write was dropped, by file descriptor


class _LossyFile(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        # Unlike a plain FileIO, this writes Unicode to a console of Windows.
        self._file = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115

    def fileno(self) -> int:
        return self._file.fileno()

    def isatty(self) -> bool:
        return self._file.isatty()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            if (written := self._file.write(data)) is not None:
                return written
            _failures[self.fileno()] = os.strerror(errno.EAGAIN)
        except OSError as error:
            _failures[self.fileno()] = str(error.strerror)
        return len(data)


def _lossy(descriptor: int, original: TextIO | None) -> TextIO:
    file = io.BufferedWriter(_LossyFile(descriptor))
    return io.TextIOWrapper(file, original.encoding if original else None, "backslashreplace", line_buffering=True)


def protect_streams() -> None:
    """Replace this process's stdout and stderr. Call it first, before any file is opened."""
    # A closed descriptor would go to the next file, such as the journal, and messages would be written into that.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        _failures[descriptor] = "it is closed"
    os.close(descriptor)
    sys.stdin = sys.stdin or io.StringIO()
    sys.stdout = _lossy(1, sys.stdout)
    sys.stderr = sys.__stderr__ = _lossy(2, sys.stderr)  # type: ignore[misc, assignment]  # Textual draws on the latter


def print_answer(text: str) -> None:
    """Print what a command was run for and keeps nowhere else. Losing that is a failure."""
    print(text, flush=True)
    if reason := _failures.get(1):
        raise KmrtError(f"cannot write to stdout: {reason}")


def warn(text: str) -> None:
    print("kmrt:", printable(text), file=sys.stderr)
