"""Play an `--events` file back."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from kmrt.events import Event
from kmrt.tui.app import Action, Dashboard
from kmrt.tui.history import read_events

TICK_S = 0.05
EVENTS_A_TURN = 200  # then keys and the screen get theirs
LONGEST_PAUSE_S = 5.0  # a file that several runs appended to may hold gaps of days
SPEEDS = (1 / 1024, 1024)


class Replay:
    """Hands out a file's events at the pace at which they happened, under the user's control."""

    def __init__(self, path: Path, speed: float) -> None:
        self._events = read_events(path)
        self._next = next(self._events)
        self._time = self._next.time if self._next else 0.0
        self._speed = speed
        self._paused = self._skipping = False

    def toggle(self) -> None:
        self._paused = not self._paused

    def hasten(self, factor: float) -> None:
        self._speed = min(max(self._speed * factor, SPEEDS[0]), SPEEDS[1])

    def skip(self) -> None:
        self._paused, self._skipping = False, True

    @property
    def note(self) -> str:
        if self._next is None:
            return "replay: at the end"
        return "replay: paused" if self._paused else f"replay at {self._speed:.3g}x"

    def advance(self, elapsed_s: float) -> Iterator[Event]:
        """The events that fall due in the next `elapsed_s` of the viewer's time."""
        if self._paused:
            return
        self._time += elapsed_s * self._speed
        self._next = self._next or next(self._events)
        while self._next and (self._skipping or self._next.time <= self._time):
            yield self._next
            self._next = next(self._events)
        if self._next:
            self._time = max(self._time, self._next.time - LONGEST_PAUSE_S)
        else:
            self._skipping = True  # whatever is appended from now on is live


def dashboard(path: Path, speed: float) -> Dashboard:
    replay = Replay(path, speed)

    async def play() -> AsyncIterator[Event]:
        before = time.monotonic()
        while True:
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            for number, event in enumerate(replay.advance(now - before), 1):
                yield event
                if number % EVENTS_A_TURN == 0:
                    await asyncio.sleep(0)
            board.note, before = replay.note, now

    keys = [
        Action("space", "Pause", replay.toggle),
        Action("f", "Faster", lambda: replay.hasten(2)),
        Action("s", "Slower", lambda: replay.hasten(0.5)),
        Action("e", "Skip to the end", replay.skip),
    ]
    board = Dashboard(play(), keys, live=False, plot_s=0)
    return board
