"""A bar, or plain lines where stderr is no terminal, show how far a job is."""

import os
import sys
import threading
import time
from typing import Self

from kmrt import events
from kmrt.events import Event
from kmrt.tui import forecast, story
from kmrt.tui.view import DashboardState, fold
from kmrt.tui.words import centres, count, duration, plain, roughly

LINE_EVERY_S = 2.0
BAR_EVERY_S = 0.1


class Display:
    """Follows a job's events. Its own thread shows how far the job is, so that a long step is never silent."""

    period_s: float

    def __init__(self) -> None:
        self._view = DashboardState()
        self._phase = "starting"
        self._rows = 0  # read or written by this process, in this phase
        self._began_s = time.monotonic()
        self._closed = threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="kmrt-progress", daemon=True)

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._ticker.join()

    def __call__(self, event: Event) -> None:
        match event:
            case events.Progress():
                self._rows = event.rows
                return
            case events.Phase():
                self._phase, self._rows = event.name, 0
            case events.Iteration():  # one who joins in mid-job has seen no Phase
                self._phase = "iterating"
            case events.Seeding():
                self._phase = "seeding"
            case events.JobQueued():
                self._phase = "queued"
            case events.JobStarted() if self._phase == "queued":
                self._phase = "starting"
        self._view = fold(self._view, event)
        if _is_news(event) and (entry := story.tell(event)):
            self.say(entry.text)

    def _tick(self) -> None:
        while not self._closed.wait(self.period_s):
            self.show()

    def position(self) -> tuple[str, float | None, str]:
        """Return the phase, the share of it that is done if that is known, and the figures."""
        phase, job, status = plain(self._phase), self._view.running, self._view.status
        if job and phase == "iterating" and (latest := job.latest):
            figures = [f"iteration {latest.iteration}", f"inertia {latest.inertia:.5g}"]
            if latest.runs > 1:
                figures.insert(0, f"k = {latest.k}, " * bool(latest.k) + f"run {latest.run}/{latest.runs}")
            if (left := forecast.forecast(job)) and left.likely_s is not None:
                figures.append(f"~{roughly(left.likely_s)} left")
            return phase, forecast.progress(job), ", ".join(figures)
        if job and phase == "seeding" and (start := job.seeding):
            return phase, start.done, f"{centres(start.centres, start.k)}, about {start.done:.0%} done"
        if job and (at := job.moment):
            quality = "centres coincide" if at.q is None else f"q = {at.q:.6g}"
            return phase, at.moment / at.moments, f"moment {at.moment:,} of {at.moments:,}, t = {at.t:.6g}, {quality}"
        if self._rows:
            return phase, self._rows / job.started.n_rows if job else None, count(self._rows, "row")
        # With no row done there may be no pass under way: the master computes between passes.
        if job and status and status.job == job.started.job and status.rows_done and phase != "writing":
            return phase, None, f"pass {status.step + 1}, {status.rows_done:,} of {count(job.started.n_rows, 'row')}"
        return phase, None, ""

    def elapsed(self) -> str:
        return duration(time.monotonic() - self._began_s)

    def say(self, text: str) -> None:
        raise NotImplementedError

    def show(self) -> None:
        raise NotImplementedError


def _is_news(event: Event) -> bool:
    """The user knows that the job began, and the summary or the error tells how it ended."""
    if isinstance(event, events.WorkerJoined):
        return event.pid != os.getpid()
    return not isinstance(event, events.JobStarted | events.JobQueued | events.Finished)


class PlainLines(Display):
    period_s = LINE_EVERY_S
    muted = False

    def say(self, text: str) -> None:
        if not self.muted:
            sys.stderr.write(f"[{self.elapsed():>8}] {text}\n")

    def show(self) -> None:
        phase, _, figures = self.position()
        self.say(f"{phase}: {figures}" if figures else phase)


class Bar(Display):
    period_s = BAR_EVERY_S

    def __enter__(self) -> Self:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._live.start()
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._live.stop()

    def say(self, text: str) -> None:
        self._live.console.print(text)

    def show(self) -> None:
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table

        phase, share, figures = self.position()
        line = Table.grid(
            Column(style="bold", width=9, no_wrap=True),
            Column(width=12),
            Column(style="cyan", width=9, no_wrap=True),
            Column(ratio=1, no_wrap=True),
            padding=(0, 1),
            expand=True,
        )
        line.add_row(phase, ProgressBar(1, share or 0, pulse=share is None), self.elapsed(), figures)
        self._live.update(line, refresh=True)


def display() -> Display:
    return Bar() if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else PlainLines()
