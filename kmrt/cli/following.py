"""Running a command's work with the listeners that its options ask for."""

import contextlib
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from kmrt.cli.options import Reporting
from kmrt.cli.progress import Listener, PlainLines, display, event_file
from kmrt.events import Event, Finished, JobQueued, JobStarted

T = TypeVar("T")


def follow(work: Callable[[Listener], T], reporting: Reporting) -> T:
    """Call `work` with the listener to which it publishes the job's events and its own."""
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(event_file(reporting.events))] if reporting.events else []
        if not reporting.watch:
            if not reporting.quiet:
                listeners.append(stack.enter_context(display()))
            return _publishing(work, listeners)

        from kmrt.tui import watch

        lines: list[Listener] = []

        def after_dashboard(event: Event) -> None:
            if not lines:
                lines.append(stack.enter_context(PlainLines()))
            lines[0](event)

        return watch.show(
            lambda dashboard: _publishing(work, [*listeners, dashboard]), None if reporting.quiet else after_dashboard
        )


def _publishing(work: Callable[[Listener], T], listeners: list[Listener]) -> T:
    job, finished = None, False

    def publish(event: Event) -> None:
        nonlocal job, finished
        if not event.time:
            event = replace(event, time=time.time(), job=job)
        if isinstance(event, JobQueued | JobStarted):
            job = event.job
        finished |= isinstance(event, Finished)
        for listener in listeners:
            listener(event)

    try:
        return work(publish)
    except BaseException as error:
        if not finished:  # it ended before there was a job; readers of the stream still need to hear
            publish(Finished("cancelled" if isinstance(error, KeyboardInterrupt) else "failed", str(error)))
        raise
