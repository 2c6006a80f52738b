"""Files of events: reading one, and the short account of a fit that is kept beside its result."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import count
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from kmrt import events
from kmrt.data.results.folder import HISTORY
from kmrt.errors import InputError
from kmrt.events import Event
from kmrt.tui.view import DashboardState, JobState, fold

LINE_LIMIT_BYTES = 16 << 20
DRAFT_GROWTH_BYTES = 4 << 20  # beyond this a draft is written afresh, thinned

_decode = msgspec.json.Decoder(events.AnyEvent).decode
_encode_lines = msgspec.json.Encoder().encode_lines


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


def load_history(folder: Path) -> DashboardState:
    """Empty for a model that was saved without one."""
    path = folder / HISTORY
    if not path.exists():
        return DashboardState()
    return reduce(fold, iter(partial(next, read_events(path)), None), DashboardState())


class History:
    """An event listener. Of several runs with one k it keeps the one that ended lowest, as the fit does.

    It writes what it hears to `draft` too, under a line with the fit's `key`, and reads that back if the fit resumes.
    """

    def __init__(self, draft: Path | None = None, key: str = "") -> None:
        self._view = DashboardState()
        self._best: dict[int, JobState] = {}  # by the k of a sweep, or else under 0
        self._draft, self._heading = draft, f"{key}\n".encode()
        self._grown_bytes: int | None = None  # None until this process has written the draft

    def __call__(self, event: Event) -> None:
        if isinstance(event, events.Status):
            return
        if isinstance(event, events.Resumed):
            self._recall()
        if self._add(event) and isinstance(event, events.Iteration | events.Picture | events.Snapshot):
            with suppress(OSError):  # a history is not worth a job
                self._write_draft(event)

    def _add(self, event: Event) -> bool:
        """Return False for an iteration that is being repeated after a failure."""
        job = self._view.job
        if isinstance(event, events.Iteration) and job and job.latest:
            if (event.run, event.iteration) <= (job.latest.run, job.latest.iteration):
                return False
            if job.latest.run != event.run:
                self._best[job.latest.k] = self._better(job)
        self._view = fold(self._view, event)
        return True

    def _better(self, job: JobState) -> JobState:
        best = self._best.get(job.latest.k) if job.latest else None
        return best if best and best.curve[-1].inertia <= job.curve[-1].inertia else job

    def _write_draft(self, event: Event) -> None:
        if self._draft is None or (job := self._view.job) is None:
            return
        if self._grown_bytes is not None and self._grown_bytes < DRAFT_GROWTH_BYTES:
            if not isinstance(event, events.Snapshot):
                with self._draft.open("ab") as file:
                    self._grown_bytes += file.write(_encode_lines([event]))
            return
        fresh = self._draft.with_suffix(".new")
        fresh.write_bytes(self._heading + self._lines([*self._best.values(), job]))
        fresh.replace(self._draft)
        self._grown_bytes = 0

    def _recall(self) -> None:
        """Put the draft's events, as this job's, before those that were heard so far."""
        if self._draft is None or (job := self._view.job) is None or job.latest:
            return
        earlier: list[Event] = []
        with suppress(OSError, ValueError, msgspec.DecodeError), self._draft.open("rb") as file:
            if file.readline() == self._heading:
                for line in file:  # a killed writer may have left half of the last
                    earlier.append(_decode(line))
        heard, self._view = [job.started, *self._view.happenings], DashboardState()
        for event in earlier + heard:
            if not isinstance(event, events.Finished):
                self._add(replace(event, job=job.started.job))

    def _lines(self, runs: Iterable[JobState]) -> bytes:
        job = self._view.job
        kept = [*self._view.happenings, *filter(None, [job and job.picture])]
        for run in runs:
            kept += [*run.curve[:-1], *run.recent[-1:]]
        return _encode_lines(sorted(kept, key=lambda event: event.time))

    def save(self, folder: Path, k: int = 0) -> None:
        """Write the history in the format of `--events`. Of a sweep, it is that of the chosen k."""
        runs = [self._better(job), *self._best.values()] if (job := self._view.job) else []
        (folder / HISTORY).write_bytes(self._lines([run for run in runs if run.latest and run.latest.k in (0, k)][:1]))

    def drop_draft(self) -> None:
        if self._draft is not None:
            for path in (self._draft, self._draft.with_suffix(".new")):
                with suppress(OSError):
                    path.unlink()
