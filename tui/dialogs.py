"""Boxes that open over the dashboard."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from kmrt.tui import palette

KEYS = [
    ("1 to 7", "Fill the screen with that panel, and back"),
    ("tab, arrows", "Choose a list and scroll it"),
    ("q", "Leave; a job that you are only watching goes on"),
]
MEANINGS = [
    ("converged", "The way to the stopping goals on a log scale, or to --max-iter"),
    ("left", "A guess from the trend so far; 'up to' counts to --max-iter"),
    ("saved", "The newest iteration on disk, where a new run would resume"),
    ("Clusters", "A sample on a plane, coloured by the nearest centroid there"),
    ("Inertia", "Summed squared distance of rows to centroids; it only falls"),
    ("Shift", "How far the centroids moved; it must get below the goal"),
    ("✖ ◆", "On a plot: a worker, or the master, was lost here"),
    ("▼ slow", "Under half the speed of the median worker"),
    ("holds", "The streamed rows of all jobs on a worker's disk"),
    ("copies", "The fewest workers that hold any one of a job's blocks"),
    ("heard", "The age of a worker's last heartbeat"),
]


class Dialog(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter,q,question_mark", "answer(False)")]
    hint = "esc closes"

    def __init__(self, heading: str, body: Text) -> None:
        super().__init__()
        self._heading, self._body = heading, body

    def compose(self) -> ComposeResult:
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = self._heading, self.hint
            yield Static(self._body)

    def action_answer(self, yes: bool) -> None:
        self.dismiss(yes)


class Question(Dialog):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "answer(True)"), Binding("n", "answer(False)")]
    hint = "y yes · n no"


def help_dialog(more_keys: list[tuple[str, str]]) -> Dialog:
    def rows(pairs: list[tuple[str, str]], colour: str) -> list[Text]:
        return [Text.assemble((f"{term:<12}", f"bold {colour}"), meaning) for term, meaning in pairs]

    return Dialog(
        "Help", Text("\n").join([*rows(more_keys + KEYS, palette.AMBER), Text(), *rows(MEANINGS, palette.BLUE)])
    )
