"""Running the `kmrt` command from a script: its events, its time and its result."""

import hashlib
import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from kmrt.data.results.folder import HISTORY
from kmrt.events import Event
from kmrt.tui import history

KMRT = [sys.executable, "-m", "kmrt"]
POLL_S = 0.005
KILLED = 1 if sys.platform == "win32" else -9  # the status of a process that was killed

Kind = TypeVar("Kind", bound=Event)
Arguments = Sequence[str | Path]


class EventLog:
    """An `--events` file, followed as it grows."""

    def __init__(self, path: Path) -> None:
        path.touch()
        self.path, self.events = path, []
        self._reader = history.read_events(path)

    def poll(self) -> list[Event]:
        """The events that are new since the last call."""
        new = list(itertools.takewhile(lambda event: event is not None, self._reader))
        self.events += new
        return new

    def all(self, kind: type[Kind]) -> list[Kind]:
        self.poll()
        return [event for event in self.events if isinstance(event, kind)]

    def wait_for(
        self, kind: type[Kind], after: float = 0, test: Callable[[Kind], bool] = lambda _: True, timeout_s: float = 90
    ) -> Kind:
        """The first event of that kind with a later time, in Unix seconds, that passes the test."""
        deadline, unseen = time.monotonic() + timeout_s, self.all(kind)
        while time.monotonic() < deadline:
            for event in unseen:
                if isinstance(event, kind) and event.time > after and test(event):
                    return event
            time.sleep(POLL_S)
            unseen = self.poll()
        raise TimeoutError(f"no fitting {kind.__name__} event in {self.path} after {timeout_s} s")


class TimedRun(NamedTuple):
    seconds: float  # of the whole process
    log: EventLog


def run_kmrt(
    arguments: Arguments, out: Path, meanwhile: Callable[[subprocess.Popen, EventLog], None] | None = None
) -> TimedRun:
    """Run a job to its end. `meanwhile` may watch it, or kill it."""
    log = EventLog(out.with_name(f"{out.name}-{time.time_ns()}.events"))
    command = [*KMRT, *arguments, "--out", out, "--events", log.path]
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as said, subprocess.Popen(command, stdout=said, stderr=said) as child:
        try:
            if meanwhile:
                meanwhile(child, log)
            killed_on_purpose = meanwhile is not None and child.returncode == KILLED
            if child.wait() and not killed_on_purpose:
                said.seek(0)
                sys.exit(f"kmrt {' '.join(map(str, arguments))} ended with status {child.returncode}:\n{said.read()}")
        finally:
            child.kill()
    return TimedRun(time.monotonic() - began, log)


def digests(out: Path) -> dict[str, str]:
    """Of each file of a result, or of the one file. The history holds times, so it is left out."""
    found = {}
    for path in [out] if out.is_file() else out.rglob("*"):
        name = path.relative_to(out)
        if path.is_file() and name.name != HISTORY and "journal" not in name.parts:
            with path.open("rb") as file:
                found[name.as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return found
