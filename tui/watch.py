"""Run a blocking call behind the dashboard."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from kmrt.actors.threads import WAKE_S
from kmrt.errors import InputError
from kmrt.events import Event, Listener
from kmrt.tui.app import Dashboard

T = TypeVar("T")


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def require_terminal(instead: str) -> None:
    if not has_terminal():
        raise InputError(f"the dashboard needs a terminal; {instead}")


def behind(dashboard: Dashboard, work: Callable[[], T]) -> Future[T]:
    """Start `work` on a thread of its own. If it fails, the dashboard closes so that the error can be read."""
    outcome: Future[T] = Future()

    def finish() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
            dashboard.close(error)

    threading.Thread(target=finish, name="kmrt-feed", daemon=True).start()
    return outcome


def show(work: Callable[[Listener], T], after: Listener | None = None) -> T:
    """Show a job that this process runs. If the user leaves, the job goes on and its events go to `after`."""
    require_terminal("leave out --watch, or record the run with --events FILE")
    dashboard: Dashboard = Dashboard(cancel=lambda _: dashboard.action_interrupt())
    return attend(dashboard, work, after)


def attend(dashboard: Dashboard, work: Callable[[Listener], T], after: Listener | None) -> T:
    left, stopping = threading.Event(), threading.Event()

    def listen(event: Event) -> None:
        if stopping.is_set():
            stopping.clear()
            raise KeyboardInterrupt  # on the job's own thread, where it saves and cancels as on Ctrl-C
        if not left.is_set():
            dashboard.feed(event)
        elif after:
            after(event)

    outcome = behind(dashboard, lambda: work(listen))
    try:
        with contextlib.suppress(Exception):  # a job outlives its dashboard, and its own failure is in `outcome`
            run(dashboard)
        left.set()
        while not wait([outcome], WAKE_S).done:
            pass
        return outcome.result()
    except KeyboardInterrupt:
        stopping.set()
        return outcome.result()


def run(dashboard: Dashboard) -> None:
    """Until the user leaves. Ctrl-C, SIGTERM and the stream's failure are raised once the terminal is restored."""
    before = signal.signal(signal.SIGTERM, lambda *_: dashboard.close(KeyboardInterrupt()))
    try:
        dashboard.run()
    finally:
        signal.signal(signal.SIGTERM, before)
    if dashboard.failure:
        raise dashboard.failure
