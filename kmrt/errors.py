"""Failures that are told to the user in one message, with no traceback."""


class KmrtError(Exception):
    """The job could not be done. The command line exits 1."""


class InputError(KmrtError, ValueError):
    """Bad usage or bad input. The command line exits 2."""


class BadRowError(InputError):
    """A row that cannot be clustered, by its position in the whole input. The source can name its file and line."""

    def __init__(self, row: int, column: int | None, reason: str) -> None:
        super().__init__(row, column, reason)
        self.row, self.column, self.reason = row, column, reason

    def __str__(self) -> str:
        place = f"row {self.row}" if self.column is None else f"row {self.row}, column {self.column}"
        return f"{place}: {self.reason}"
