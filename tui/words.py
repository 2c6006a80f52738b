"""Numbers and users' text, as they are written on a screen."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from kmrt.errors import printable

if TYPE_CHECKING:
    from kmrt.events import JobStatus

TEXT_LIMIT = 500


def plain(text: str) -> str:
    """A user's text, made safe and short enough for a screen."""
    return printable(text[:TEXT_LIMIT])


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the indented lines of a table, whose cells may be users' text."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def elide(text: str, width: int) -> str:
    """The names of files and machines differ at their ends, so the middle gives way."""
    head = max(0, width - 1) // 3
    return text if len(text) <= width else f"{text[:head]}…{text[len(text) - max(0, width - 1) + head :]}"


def number(value: float, digits: int = 3) -> str:
    """Such as 0.25, 1.23k, 40M or 3e-07."""
    if not math.isfinite(value):
        return "-"
    value = float(f"{value:.{digits}g}")  # first, so that 999,999 becomes 1M
    for scale, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if scale <= abs(value) < 1000 * scale:
            return f"{value / scale:.{max(digits, 3)}g}{suffix}"
    return f"{value:.{digits}g}"


def amount(value: float, digits: int = 3) -> str:
    """Return such as 0.0123, 45.6 or 52,300: with all its whole digits, unless there are very many."""
    if 10**digits - 0.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    return "<1%" if 1e-9 < share < 0.005 else f"{abs(share):.0%}"


def centres(found: int, k: int) -> str:
    """Say how far a start is. It may go on improving its centres long after it has them all."""
    return f"{found:,} of {count(k, 'centre')}" if found < k else f"improving {count(k, 'centre')}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def size(n_bytes: float) -> str:
    text = number(n_bytes)
    return f"{text[:-1]} {text[-1]}B" if text[-1].isalpha() else f"{text} B"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{max(seconds, 0):.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes:02} m"
    return f"{minutes} m {seconds:02} s" if minutes else f"{seconds} s"


def brief(seconds: float) -> str:
    return f"{number(1000 * seconds)} ms" if seconds < 1 else duration(seconds)


def roughly(seconds: float) -> str:
    """A duration with no more digits than a guess deserves."""
    if seconds < 90:
        return f"{max(1, round(seconds)) if seconds < 20 else 5 * round(seconds / 5)} s"
    return f"{round(seconds / 60)} min" if seconds < 5400 else f"{round(seconds / 3600)} h"


def job_time(job: "JobStatus", now: float) -> str:
    """Return the time from a job's start until its computing ended, or until now. Pauses count."""
    return "-" if job.started is None else duration((job.computed or job.ended or now) - job.started)


def address(master: str) -> str:
    return plain(master.removeprefix("tcp://"))
