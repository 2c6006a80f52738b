"""Failures, reassignments and takeovers, newest first."""

import time
from collections.abc import Sequence

from rich.text import Text

from kmrt.tui import palette
from kmrt.tui.panel import ListPanel, title
from kmrt.tui.story import Entry, tell_all


class Timeline(ListPanel):
    _entries: Sequence[Entry] = ()

    def subject(self) -> object:
        return self.frame.view.happenings

    def draw(self) -> None:
        self._entries = tell_all(self.frame.view.happenings)[::-1]
        failures = sum(entry.tone == "bad" for entry in self._entries)
        tally = (f"{failures} failure{'s' * (failures > 1)}", palette.RED) if failures else "no failures"
        self.entitle(title("⁶Timeline", [tally]))
        self.set_length(len(self._entries))

    def line(self, y: int) -> Text:
        if (index := y + self.scroll_offset.y) >= len(self._entries):
            return Text()
        entry = self._entries[index]
        colour = palette.TONES[entry.tone]
        return Text.assemble(
            (time.strftime("%H:%M:%S ", time.localtime(entry.time)), palette.MUTED),
            (f"{entry.sign} ", colour),
            (entry.text, colour if entry.tone == "bad" else ""),
        )
