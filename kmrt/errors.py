"""Failures that are told to the user in one message, with no traceback."""

from collections.abc import Sequence


class KmrtError(Exception):
    """The job could not be done. The command line exits 1."""


class InputError(KmrtError, ValueError):
    """Bad usage or bad input. The command line exits 2."""


class OutageError(KmrtError):
    """An input cannot be read just now, through no fault of its content."""


class ChangedInputError(InputError):
    """An input is no longer what it was when the job began."""

    def __init__(self, place: str) -> None:
        super().__init__(place)

    def __str__(self) -> str:
        advice = "Put it back and run the same command to resume, or give --overwrite to start afresh"
        return f"the input changed while the job ran: {self.args[0]}. {advice}"


class BadRowError(InputError):
    """A row that cannot be clustered, by its position in the whole input. The source can name its file and line."""

    place: str | None = None  # in the user's terms, once the source has been asked

    def __init__(self, row: int, column: int | None, reason: str) -> None:
        super().__init__(row, column, reason)
        self.row, self.column, self.reason = row, column, reason

    def __str__(self) -> str:
        return f"{self.place or cell_place(self.row, self.column)}: {self.reason}"


def cell_place(row: int, column: int | None, names: Sequence[str] | None = None) -> str:
    if column is None:
        return f"row {row}"
    return f"row {row}, column {column if names is None else repr(names[column])}"


def printable(text: str) -> str:
    """Spell out control characters, so that a file or its name can never drive a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
