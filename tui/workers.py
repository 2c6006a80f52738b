"""The table of workers."""

from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from kmrt.events import WorkerStatus
from kmrt.tui import palette, words
from kmrt.tui.panel import ListPanel, bar, fit, title
from kmrt.tui.view import worker_rows

STATES = {
    "lost": ("✖", palette.RED),
    "silent": ("?", palette.AMBER),
    "slow": ("▼", palette.AMBER),
    "draining": ("→", palette.BLUE),
    "unknown": ("?", palette.MUTED),
    "busy": ("●", palette.GREEN),
    "idle": ("○", palette.MUTED),
}
TROUBLE = ("lost", "silent", "slow")
NOTABLE = (*TROUBLE, "draining")
FIXED_COLUMNS = 52  # all but the names, the bars and what a worker holds
HELD_COLUMNS = 9


class Workers(ListPanel):
    _rows: Sequence[WorkerStatus] = ()
    _name_width = _host_width = _bar_width = _held_width = 0
    _top_share = _top_speed = 0.0

    def subject(self) -> object:
        view = self.frame.view
        return view.workers, view.lost, view.master_lost

    def draw(self) -> None:
        rows = self._rows = worker_rows(self.frame.view)
        self._top_share = max((row.share for row in self.frame.view.workers), default=0.0) or 1.0
        self._top_speed = max((row.rows_per_s for row in self.frame.view.workers), default=0.0) or 1.0
        self._held_width = HELD_COLUMNS * any(row.held_bytes for row in rows)
        room = max(12, self.size.width - FIXED_COLUMNS - self._held_width)
        self._name_width = min(room * 3 // 5, max([6, *(len(words.plain(row.worker)) for row in rows)]))
        self._host_width = min(room - self._name_width, max([4, *(len(words.plain(row.host)) for row in rows)]))
        self._bar_width = (room - self._name_width - self._host_width) // 2
        tally = Counter(row.state for row in rows)
        trouble = [
            (f"{STATES[state][0]} {tally[state]} {state}", STATES[state][1]) for state in NOTABLE if tally[state]
        ]
        self.entitle(title("⁵Workers", [f"{len(rows) - tally['lost']:,} up", *trouble]))
        self.set_length(len(rows) + 1)

    def line(self, y: int) -> Text:
        if y == 0:
            blank = Text(" " * self._bar_width)
            header = self._cells(
                Text("state"), "worker", "host", "device", "rows", blank, "rows/s", blank, "memory", "holds", "heard"
            )
            header.stylize(palette.MUTED)
            return header
        index = y - 1 + self.scroll_offset.y
        return self._row(self._rows[index]) if index < len(self._rows) else Text()

    def _row(self, row: WorkerStatus) -> Text:
        sign, colour = STATES.get(row.state, STATES["unknown"])
        state = Text.assemble((f"{sign} {words.plain(row.state)}", colour))
        names = map(words.plain, (row.worker, row.host, row.device))
        if row.state in ("lost", "unknown"):
            blank = Text(" " * self._bar_width)
            line = self._cells(state, *names, "-", blank, "-", blank, "-", "-", "-")
            line.stylize(colour)
            return line
        width = max(0, self._bar_width - 1)
        gap = " " * (self._bar_width - width)
        return self._cells(
            state,
            *names,
            f"{row.share:.0%}" if row.share >= 0.1 else f"{row.share:.1%}",
            Text.assemble(gap, bar(row.share / self._top_share, width, palette.BLUE)),
            words.number(row.rows_per_s),
            Text.assemble(
                gap, bar(row.rows_per_s / self._top_speed, width, colour if row.state in TROUBLE else palette.GREEN)
            ),
            words.size(row.memory_bytes),
            words.size(row.held_bytes),
            words.duration(row.heartbeat_age_s),
        )

    def _cells(self, state: Text, *cells: str | Text) -> Text:
        name, host, device, share, share_bar, speed, speed_bar, memory, held, heard = cells
        state.truncate(10, pad=True)
        names = f" {fit(str(name), self._name_width)}  {fit(str(host), self._host_width)}  {fit(str(device), 6)}"
        figures = f"{memory:>9}{f'{held:>{HELD_COLUMNS}}' * bool(self._held_width)}{heard:>7}"
        return Text.assemble(state, names, f"{share:>6}", share_bar, f"{speed:>7}", speed_bar, figures)
