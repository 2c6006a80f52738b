"""Running a command's work with the listeners that its options ask for."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from kmrt import events
from kmrt.cli.logs import event_file
from kmrt.cli.options import Reporting
from kmrt.cli.progress import PlainLines, display
from kmrt.events import Listener

T = TypeVar("T")


class _Stream:
    """One command's events: its job's, and its own from before and after the job."""

    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        self.resumable = False
        self._job: str | None = None
        self._finished = False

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
        for listener in self.listeners:
            listener(event)

    def run(self, work: Callable[[Listener], T], *more: Listener) -> T:
        self.listeners += more
        try:
            return work(self.publish)
        except BaseException as error:
            if not self._finished:  # it ended before there was a job, and readers of the stream still need to hear
                outcome = "cancelled" if isinstance(error, KeyboardInterrupt) else "failed"
                self.publish(events.Finished(outcome, str(error)))
            raise


def follow(work: Callable[[Listener], T], reporting: Reporting) -> T:
    """Call `work` with the listener to which it publishes."""
    stream = _Stream()
    try:
        with contextlib.ExitStack() as stack:
            if reporting.events:
                stream.listeners.append(stack.enter_context(event_file(reporting.events)))
            if not reporting.watch:
                return stream.run(work) if reporting.quiet else stream.run(work, stack.enter_context(display()))

            from kmrt.tui import watch

            lines = PlainLines()
            lines.muted = True

            def after_dashboard(_: events.Event) -> None:
                lines.muted = reporting.quiet

            stream.listeners.append(stack.enter_context(lines))
            return watch.show(functools.partial(stream.run, work), after_dashboard)
    except KeyboardInterrupt:
        print("Interrupted." + " Run the same command to resume." * stream.resumable, file=sys.stderr)
        raise
