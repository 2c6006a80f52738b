"""Files of events: reading one, and the short account of a fit that is kept beside its result."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import count
from pathlib import Path
from typing import BinaryIO

import msgspec

from kmrt import events
from kmrt.data.results.folder import HISTORY
from kmrt.errors import InputError
from kmrt.events import Event
from kmrt.tui.view import Job, View, fold

LINE_LIMIT_BYTES = 16 << 20

_decode = msgspec.json.Decoder(events.AnyEvent).decode


def read_events(path: Path) -> Iterator[Event | None]:
    """The file's events, then None each time that there is no more for now: it may still be growing.

    A first line that is no event is refused. A later one, such as a killed writer leaves, becomes a Notice.
    """
    try:
        with path.open("rb") as file:
            yield from _parse(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _is_whole(line: bytes) -> bool:
    """Whether there is no more of it to wait for. A file's last line may lack its line end."""
    if line.endswith(b"\n") or len(line) >= LINE_LIMIT_BYTES:
        return True
    with suppress(msgspec.DecodeError, RecursionError):
        return bool(msgspec.json.decode(line, type=msgspec.Raw))
    return False


def _parse(file: BinaryIO, path: Path) -> Iterator[Event | None]:
    newest: Event | None = None
    for number in count(1):
        line = file.readline(LINE_LIMIT_BYTES)
        while not _is_whole(line) and (newest or not line):
            yield None
            line += file.readline(LINE_LIMIT_BYTES - len(line))
        if not line.strip():
            continue
        try:
            newest = _decode(line)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            if newest is None:
                raise InputError(f"{path}, line {number}: not an event as `--events` writes them ({error})") from error
            newest = events.Notice(f"skipped line {number} of {path.name}: {error}", time=newest.time)
        yield newest


def load_history(folder: Path) -> View:
    """Empty for a model that was saved without one."""
    path = folder / HISTORY
    if not path.exists():
        return View()
    return reduce(fold, iter(partial(next, read_events(path)), None), View())


class History:
    """An event listener. Of several runs it keeps the one that ended lowest, as the fit does."""

    def __init__(self) -> None:
        self._view = View()
        self._best: Job | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, events.Status):
            return
        job = self._view.job
        if isinstance(event, events.Iteration) and job and job.latest and job.latest.run != event.run:
            self._best = self._better(job)
        self._view = fold(self._view, event)

    def _better(self, job: Job) -> Job:
        return self._best if self._best and self._best.curve[-1].inertia <= job.curve[-1].inertia else job

    def save(self, folder: Path) -> None:
        """In the format of `--events`."""
        kept = list(self._view.happenings)
        if job := self._view.job:
            best = self._better(job)
            kept += [*filter(None, [job.picture]), *best.curve[:-1], *best.recent[-1:]]
        kept.sort(key=lambda event: event.time)
        (folder / HISTORY).write_bytes(msgspec.json.Encoder().encode_lines(kept))
