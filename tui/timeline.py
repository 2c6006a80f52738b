"""Failures, reassignments and takeovers, newest first."""

import textwrap
import time
from collections.abc import Sequence

from rich.text import Text

from kmrt.tui import palette, words
from kmrt.tui.panel import ListPanel, title
from kmrt.tui.story import Entry, tell_all

CLOCK = "%H:%M:%S "
INDENT = len("00:00:00 + ")


class Timeline(ListPanel):
    _lines: Sequence[tuple[Entry, bool, str]] = ()  # an entry, whether this is its first line, and the line's text

    def subject(self) -> object:
        return self.frame.view.happenings

    def draw(self) -> None:
        # A watcher hears which master leads before it hears that master's past.
        entries = sorted(tell_all(self.frame.view.happenings), key=lambda entry: entry.time)[::-1]
        width = max(20, self.size.width - INDENT - 1)
        self._lines = [
            (entry, index == 0, part)
            for entry in entries
            for index, part in enumerate([entry.text] if len(entry.text) <= width else textwrap.wrap(entry.text, width))
        ]
        failures = sum(entry.tone == "bad" for entry in entries)
        self.entitle(
            title("⁶Timeline", [(words.count(failures, "failure"), palette.RED) if failures else "no failures"])
        )
        self.set_length(len(self._lines))

    def line(self, y: int) -> Text:
        if (index := y + self.scroll_offset.y) >= len(self._lines):
            return Text()
        entry, is_first, text = self._lines[index]
        colour = palette.TONES[entry.tone]
        lead = Text.assemble(
            (time.strftime(CLOCK, time.localtime(entry.time)), palette.MUTED), (f"{entry.sign} ", colour)
        )
        return Text.assemble(lead if is_first else " " * INDENT, (text, colour if entry.tone == "bad" else ""))
