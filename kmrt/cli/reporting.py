"""A command's work runs with the listeners that its options ask for: a file, a bar, plain lines or the dashboard."""

import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from kmrt import events
from kmrt.cli.logs import Listeners, event_listeners
from kmrt.cli.options import Reporting
from kmrt.cli.progress import PlainLines, display
from kmrt.events import Listener
from kmrt.nodes.deploy.hooks import outage_notices

T = TypeVar("T")


class _EventStream:
    """Publishes one command's events: those of its job, and its own from before and after the job."""

    def __init__(self, listeners: Listeners) -> None:
        self.listeners = listeners
        self.resumable = False
        self._job: str | None = None
        self._finished = False
        self._publishing = threading.RLock()  # any thread that reads the input may tell of an outage

    def publish(self, event: events.Event) -> None:
        if not event.time:
            event = replace(event, time=time.time(), job=self._job)
        match event:
            case events.JobQueued() | events.JobStarted():
                self._job = event.job
            case events.Snapshot() | events.Resumed():
                self.resumable = True
            case events.Finished():
                self._finished = True
        with self._publishing:
            self.listeners(event)

    def run(self, work: Callable[[Listener], T], *more: Listener) -> T:
        self.listeners.extend(more)
        try:
            with outage_notices(self.publish):
                return work(self.publish)
        except BaseException as error:
            if not self._finished:  # it ended before there was a job, and readers of the stream still need to hear
                outcome = "cancelled" if isinstance(error, KeyboardInterrupt) else "failed"
                self.publish(events.Finished(outcome, str(error)))
            raise


def run_reported(work: Callable[[Listener], T], reporting: Reporting) -> T:
    """Call `work` with the listener to which it publishes."""
    with event_listeners(reporting.events) as listeners:
        stream = _EventStream(listeners)
        try:
            if reporting.watch:
                return _run_on_dashboard(stream, work, reporting.quiet)
            if reporting.quiet:
                return stream.run(work)
            with display() as progress:
                return stream.run(work, progress)
        except KeyboardInterrupt:
            print("Interrupted." + " Run the same command to resume." * stream.resumable, file=sys.stderr)
            raise


def _run_on_dashboard(stream: _EventStream, work: Callable[[Listener], T], quiet: bool) -> T:
    """Plain lines take over if the dashboard closes before the job ends."""
    from kmrt.tui import watch

    lines = PlainLines()
    lines.muted = True

    def after_dashboard(_: events.Event) -> None:
        lines.muted = quiet

    with lines:
        stream.listeners.append(lines)
        return watch.show(functools.partial(stream.run, work), after_dashboard)
