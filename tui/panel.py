"""What the dashboard's panels have in common."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import set_cell_size
from rich.text import Text
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from kmrt.tui import palette, words
from kmrt.tui.view import DashboardState


class Frame(NamedTuple):
    """One moment, as it is to be drawn."""

    view: DashboardState = DashboardState()
    quiet_s: float = 0.0  # since the last event of a live stream
    note: str = ""  # about the stream itself: that it is paced, or a replay

    @property
    def now(self) -> float:
        return self.view.now + self.quiet_s


class Panel(Widget):
    """Drawing competes with the job for the processor, so a panel is drawn only when its subject has changed."""

    frame = Frame()
    _drawn: object = None

    def show(self, frame: Frame) -> None:
        self.frame = frame
        if self.size.width and (state := (self.size, self.subject())) != self._drawn:
            self._drawn = state
            self.draw()

    def on_resize(self) -> None:
        self.show(self.frame)

    def subject(self) -> object:
        """All that `draw` depends on."""
        return self.frame

    def draw(self) -> None:
        raise NotImplementedError

    def entitle(self, title: Text) -> None:
        # Only the boxes of a tall screen leave a space after their titles.
        self.border_title = title if self.screen.has_class("-tall") else title + " "


class ListPanel(Panel, ScrollView, can_focus=True):
    """Renders only the lines in sight, however many there are."""

    def set_length(self, n_lines: int) -> None:
        resized = n_lines != self.virtual_size.height
        self.virtual_size = Size(0, n_lines)
        self.refresh(layout=resized)

    def line(self, y: int) -> Text:
        raise NotImplementedError

    def render_line(self, y: int) -> Strip:
        return strip(self, self.line(y))


def strip(widget: Widget, line: Text) -> Strip:
    line.truncate(widget.scrollable_content_region.width, overflow="ellipsis", pad=True)
    return Strip(line.render(widget.app.console)).apply_style(widget.rich_style)


def fit(text: str, width: int) -> str:
    return set_cell_size(words.elide(text, width), width)


def bar(share: float, width: int, colour: str) -> Text:
    full, half = divmod(round(2 * width * min(1.0, max(0.0, share))), 2)
    return Text.assemble(("━" * full + "╸" * half, colour), ("─" * (width - full - half), palette.LINE))


def title(name: str, details: Sequence[str | tuple[str, str]] = ()) -> Text:
    """`name` begins with the key that zooms the panel."""
    parts = [(detail, palette.MUTED) if isinstance(detail, str) else detail for detail in details]
    return Text.assemble(
        (name[0], palette.AMBER), (name[1:], f"bold {palette.TEXT}"), *(Text.assemble("  ", part) for part in parts)
    )
