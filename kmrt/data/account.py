"""The account of an input: what became of each of its files, lines and columns."""

from collections.abc import Sequence

import msgspec

NAMES_SHOWN = 20
REASONS_SHOWN = 8


class Account(msgspec.Struct, frozen=True, kw_only=True):
    """A column is given by its name, or by its position from 1 if it has none."""

    format: str
    n_files: int
    passed_over: list[str] = []  # files in the input's folders that hold no rows
    lines: dict[str, int] = {}  # of text, by kind: row, continued, title, header, comment, blank and total
    used: list[str | int]
    id: str | int | None = None  # without one, a row's id is its position
    weights: str | int | None = None
    left_out: list[tuple[str | int, str]] = []  # each with the reason
    notes: list[str] = []

    def facts(self) -> list[tuple[str, str]]:
        """Return the account for a person to read, as pairs of a heading and a phrase."""
        by_reason: dict[str, list[str | int]] = {}
        for column, reason in self.left_out:
            by_reason.setdefault(reason, []).append(column)
        left_out = [f"{listed(columns)}: {reason}" for reason, columns in by_reason.items()]
        if more := sum(map(len, list(by_reason.values())[REASONS_SHOWN:])):
            left_out[REASONS_SHOWN:] = [f"{more:,} more, which model.json lists"]
        facts = [
            ("Input", f"{self.n_files:,} {self.format} files" * (self.n_files > 1)),
            ("Passed over", listed(self.passed_over)),
            ("Lines", ", ".join(f"{kind} {count:,}" for kind, count in self.lines.items())),
            ("Columns", listed(self.used)),
            ("Row id", "" if self.id is None else repr(self.id)),
            ("Weights", "" if self.weights is None else repr(self.weights)),
            *(("Left out", phrase) for phrase in left_out),
            *(("Note", note) for note in self.notes),
        ]
        return [(heading, phrase) for heading, phrase in facts if phrase]


def listed(names: Sequence[str | int]) -> str:
    if len(names) > NAMES_SHOWN:
        return f"{listed(names[:3])}, ..., {names[-1]!r} ({len(names):,} in all)"
    return ", ".join(map(repr, names))
