"""The `--events` file and a node's log keep events as lines. Neither can end the work that it reports."""

import contextlib
import errno
import io
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kmrt.cli.streams import warn
from kmrt.errors import InputError
from kmrt.events import Event, Listener
from kmrt.tui import story
from kmrt.tui.words import plain

EVENT_START = b'{"event"'
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)  # any other failure to open is a wrong path


def _separator(path: Path) -> bytes:
    """Return what must come between the file's content and a new event: a killed writer leaves half a line."""
    if not (path.is_file() and path.stat().st_size):
        return b""
    with path.open("rb") as file:
        if not EVENT_START.startswith(file.read(len(EVENT_START))):
            raise InputError(f"--events {path} holds something other than events; choose another file")
        file.seek(-1, os.SEEK_END)
        return b"" if file.read() == b"\n" else b"\n"


class EventFile:
    """A listener that appends lines of JSON. While the file takes no more, events are dropped whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: io.FileIO | None = None
        self._unwritten = b""  # the rest of a line that the disk cut short
        self._failing = False
        try:
            self._open()
        except OSError as error:
            if error.errno not in DISK_FAULTS:
                raise InputError(f"cannot write --events {path}: {error.strerror}") from None

    def __call__(self, event: Event) -> None:
        try:
            file = self._file or self._open()
            self._flush(file)
            self._unwritten = msgspec.json.encode(event) + b"\n"
            self._flush(file)
            self._failing = False
        except OSError as error:
            if not self._failing:
                warn(f"cannot write --events {self._path}: {error.strerror}. Events are dropped while that lasts")
            self._failing = True

    def close(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # NFS tells of a full disk only now
                self._file.close()

    def _open(self) -> io.FileIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._unwritten = _separator(self._path)
        self._file = self._path.open("ab", buffering=0)
        return self._file

    def _flush(self, file: io.FileIO) -> None:
        while self._unwritten:
            self._unwritten = self._unwritten[file.write(self._unwritten) :]


class Listeners(list[Listener]):
    """Passes each event to all of its members. They only report, so one that fails is dropped and the work goes on."""

    def __call__(self, event: Event) -> None:
        for listener in list(self):
            try:
                listener(event)
            except Exception as error:
                self.remove(listener)
                warn(f"a report of progress failed and has stopped: {error!r}")


@contextlib.contextmanager
def event_listeners(events_path: Path | None) -> Iterator[Listeners]:
    """Yield the listeners of one command, which begin with its `--events` file if it has one."""
    if events_path is None:
        yield Listeners()
    else:
        with contextlib.closing(EventFile(events_path)) as file:
            yield Listeners([file])


@contextlib.contextmanager
def node_log(quiet: bool, events_path: Path | None) -> Iterator[Listener]:
    """Yield the listener of a master or worker, which writes dated lines on stderr."""
    with event_listeners(events_path) as listeners:
        if not quiet:
            listeners.append(_log_line)
        yield listeners


def _log_line(event: Event) -> None:
    if entry := story.tell(event):
        date = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
        job = f"[{plain(event.job)}] " if event.job else ""
        sys.stderr.write(f"{date} {job}{entry.text}\n")
