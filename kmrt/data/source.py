"""The one interface through which rows are read."""

from typing import Protocol

import msgspec
import numpy as np

from kmrt.rows import Rows


class Recipe(msgspec.Struct, frozen=True):
    """How another process may open the same rows, if it can see the same files."""


class Source(Protocol):
    """A table of numbers with random access by row."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_columns(self) -> int: ...

    @property
    def dtype(self) -> np.dtype:
        """One of ROW_TYPES."""

    @property
    def weighted(self) -> bool: ...

    @property
    def resident(self) -> bool:
        """Whether `read` returns views of memory that is held anyway, so that keeping them costs nothing."""

    def read(self, start: int, stop: int) -> Rows:
        """Safe to call from several threads. Raises InputError if a file has gone or shrunk."""

    def recipe(self) -> Recipe | None:
        """None if the rows exist in this process alone."""

    def locate(self, row: int, column: int | None) -> str:
        """A cell's place in the user's terms, such as "part_3.csv, line 1001, column 'age'"."""
