"""The dashboard: its layout, its keys and its clock."""

import asyncio
import threading
import time
from collections.abc import AsyncIterable, Callable, Sequence
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.theme import Theme
from textual.widgets import Footer

from kmrt.errors import KmrtError
from kmrt.events import Event
from kmrt.tui import palette, words
from kmrt.tui.charts import Chart, Inertia, Scatter, Shift, Sizes
from kmrt.tui.dialogs import Dialog, Question, help_dialog
from kmrt.tui.jobs import Jobs
from kmrt.tui.panel import Frame, Panel
from kmrt.tui.summary import Summary
from kmrt.tui.timeline import Timeline
from kmrt.tui.view import DashboardState, fold
from kmrt.tui.workers import Workers

POLL_S = 0.1  # a failure is drawn at the next poll
FRAME_S = 0.5  # and steady progress this often
PLOT_S = 1.4  # but the plots, which cost the most, only in every third frame

ZOOMABLE = (Scatter, Inertia, Shift, Sizes, Workers, Timeline, Jobs)
THEME = Theme(
    "kmrt",
    primary=palette.BLUE,
    accent=palette.AMBER,
    foreground=palette.TEXT,
    background=palette.BACKGROUND,
    surface=palette.BACKGROUND,
    panel=palette.PANEL,
    secondary=palette.LINE,
)


class Action(NamedTuple):
    """A key that the caller adds. `call` runs on the dashboard's thread, so it must be quick."""

    key: str
    label: str
    call: Callable[[], object]


class Dashboard(App[None]):
    """Shows the events of `stream`, and any that it is fed.

    `cancel` is given the running job's id, on a thread of its own, once the user has confirmed.
    """

    CSS_PATH = "dashboard.tcss"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False
    ALLOW_IN_MAXIMIZED_VIEW = "Summary, Footer"
    AUTO_FOCUS = "Workers"
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (150, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (36, "-tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Leave"),
        Binding("ctrl+c", "interrupt", show=False, priority=True),
        Binding("question_mark", "help", "Help"),
        Binding("1", "zoom(0)", "Zoom", key_display="1-7"),
        *(Binding(str(index + 1), f"zoom({index})", show=False) for index in range(1, len(ZOOMABLE))),
        Binding("c", "cancel", "Cancel job"),
    ]

    def __init__(
        self,
        stream: AsyncIterable[Event] | None = None,
        actions: Sequence[Action] = (),
        cancel: Callable[[str], object] | None = None,
        note: str = "",
        live: bool = True,
        plot_s: float = PLOT_S,
    ) -> None:
        super().__init__()
        self.view = DashboardState()
        self.note = note
        self.failure: BaseException | None = None  # why the dashboard closed, if the user did not just leave
        self._stream, self._extra, self._cancel, self._live = stream, actions, cancel, live
        self._folding = threading.Lock()
        self._plot_s = plot_s
        self._fed_at = self._drawn_at = self._plotted_at = time.monotonic()
        self._shown = Frame()
        self._pending: tuple[str, Text] | None = None
        self.register_theme(THEME)
        self.theme = THEME.name
        self.animation_level = "none"
        for index, action in enumerate(actions):
            self.bind(action.key, f"extra({index})", description=action.label)

    # These three may be called from any thread, also before the dashboard opens, and never wait for the screen.

    def feed(self, event: Event) -> None:
        with self._folding:
            self.view = fold(self.view, event)
            self._fed_at = time.monotonic()

    def announce(self, heading: str, body: Text) -> None:
        self._pending = heading, body

    def close(self, failure: BaseException) -> None:
        self.failure = failure

    def compose(self) -> ComposeResult:
        yield Summary()
        with Container(id="plots"):
            yield from (Scatter(), Inertia(), Shift(), Sizes())
        yield Jobs()
        with Container(id="lists"):
            yield from (Workers(), Timeline())
        yield Footer()

    def on_mount(self) -> None:
        self._panels = list(self.query(Panel))
        self.set_interval(POLL_S, self._poll)
        if self._stream:
            self.run_worker(self._follow(self._stream))

    async def _follow(self, stream: AsyncIterable[Event]) -> None:
        try:
            async for event in stream:
                self.feed(event)
        except KmrtError as error:
            self.close(error)

    def _poll(self) -> None:
        if self.failure:
            self.exit()
        if self._pending:
            self.push_screen(Dialog(*self._pending))
            self._pending = None
        now = time.monotonic()
        frame = Frame(self.view, now - self._fed_at if self._live else 0.0, self.note)
        is_news = frame.view.happenings is not self._shown.view.happenings or frame.note != self._shown.note
        if not is_news and now - self._drawn_at < FRAME_S:
            return
        before, self._shown, self._drawn_at = self._shown.view, frame, now
        if (frame.view.running is None) != (before.running is None):
            self.refresh_bindings()
        self.screen_stack[0].set_class(len(frame.view.workers) > 6, "-crowded")
        self.screen_stack[0].set_class(bool(frame.view.status and frame.view.status.masters), "-standing")
        if now - self._plotted_at >= self._plot_s or not (before.running and before.running.curve):
            self._plotted_at = now
        for panel in self._panels:
            if self._plotted_at == now or not isinstance(panel, Chart):
                panel.show(frame)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "cancel" or bool(self._cancel and self.view.running)

    def action_interrupt(self) -> None:
        self.close(KeyboardInterrupt())

    def action_help(self) -> None:
        keys = [(action.key, action.label) for action in self._extra]
        self.push_screen(help_dialog(keys + [("c", "Cancel the running job; asks first")] * bool(self._cancel)))

    def action_zoom(self, index: int) -> None:
        panel = self.screen.query_one(ZOOMABLE[index])
        was_zoomed = panel.is_maximized
        self.screen.minimize()
        if panel.display and not was_zoomed:
            self.screen.maximize(panel, container=False)
            panel.focus()

    def action_extra(self, index: int) -> None:
        self._extra[index].call()

    @work
    async def action_cancel(self) -> None:
        # The question names one job: another may be running by the time that it is answered.
        job = self.view.running
        if not (job and self._cancel):
            return
        if await self.push_screen_wait(Question("Cancel this job?", Text(words.plain(job.started.title)))):
            try:
                await asyncio.to_thread(self._cancel, job.started.job or "")
            except KmrtError as error:
                self.announce("Not cancelled", Text(words.plain(str(error))))
