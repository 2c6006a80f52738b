"""Events kept as lines: the `--events` file, and a standing node's log."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kmrt.errors import InputError, KmrtError
from kmrt.events import Event, Listener
from kmrt.tui import story
from kmrt.tui.words import plain

EVENT_START = b'{"event"'


def _joint(path: Path) -> bytes:
    """What must come between the file's content and a new event: a killed writer may have left half a line."""
    if not (path.is_file() and path.stat().st_size):
        return b""
    with path.open("rb") as file:
        if not EVENT_START.startswith(file.read(len(EVENT_START))):
            raise InputError(f"--events {path} holds something other than events; choose another file")
        file.seek(-1, os.SEEK_END)
        return b"" if file.read() == b"\n" else b"\n"


@contextlib.contextmanager
def event_file(path: Path) -> Iterator[Listener]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pending = _joint(path)
        file = path.open("ab", buffering=0)
    except OSError as error:
        raise InputError(f"cannot write --events {path}: {error.strerror}") from None

    def append(event: Event) -> None:
        nonlocal pending
        line, pending = pending + msgspec.json.encode(event) + b"\n", b""
        try:
            file.write(line)
        except OSError as error:
            raise KmrtError(f"cannot write --events {path}: {error.strerror}") from None

    with file:
        yield append


@contextlib.contextmanager
def node_log(quiet: bool, events_path: Path | None) -> Iterator[Listener]:
    """What a standing master or worker tells: dated lines on stderr."""
    with event_file(events_path) if events_path else contextlib.nullcontext() as append:

        def publish(event: Event) -> None:
            if append:
                append(event)
            if not quiet and (entry := story.tell(event)):
                date = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
                job = f"[{plain(event.job)}] " if event.job else ""
                sys.stderr.write(f"{date} {job}{entry.text}\n")

        yield publish
