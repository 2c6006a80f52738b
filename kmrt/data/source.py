"""The one interface through which rows are read."""

from typing import Protocol

import msgspec
import numpy as np

from kmrt.data.prepare.preparation import Preparation
from kmrt.rows import Rows


class ReadOptions(msgspec.Struct, frozen=True):
    """What the user said about the input. A column is given by its name, or by its position from 1."""

    columns: tuple[str, ...] = ()  # also ranges of positions, such as "2-5"
    id_column: str | None = None
    weights: str | None = None  # a column, or a file with one number for each row
    raw_type: str | None = None  # with `raw_width`: the files are bare arrays of this numpy type
    raw_width: int | None = None
    header: bool | None = None  # this and the rest are for text, and are found out when None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    exclude: tuple[str, ...] = ()  # as `columns`
    dataset: str | None = None  # this and `sheet` choose among the parts of a file
    sheet: str | None = None
    column_names: str | None = None  # for sparse rows: a text file with a name on each line
    first_index: int | None = None  # for libsvm: 0 or 1, found out when None
    fills_gaps: bool = False  # NaN will be filled in, so text that is no gap, and a ragged line, must be infinite
    categorical: tuple[str, ...] = ()  # these columns will be read as categories, so there need be none of numbers


PART_OPTIONS = ("dataset", "sheet")


class Columns(msgspec.Struct, frozen=True):
    """Which columns of an input are clustered: enough to find the same ones in another input."""

    count: int
    names: list[str] | None = None  # one for each of `count`
    vector: str | None = None  # or the one list column that holds them all
    positions: list[int] | None = None  # from 0, among the `input_width` columns of the input
    input_width: int | None = None
    id_name: str | None = None
    id_position: int | None = None

    def shown_names(self) -> list[str]:
        """Return the names, or else x1, x2... by position."""
        return self.names or [f"x{at + 1}" for at in self.positions or range(self.count)]


class Recipe(msgspec.Struct, frozen=True):
    """How another process may open the same rows, if it can see the same files."""

    files: list[tuple[bytes, int]]  # absolute path or URL (bytes, as a path need not be text), and size
    options: ReadOptions
    like: Columns | None
    shape: tuple[int, int, str]  # rows, columns and type
    preparation: Preparation | None = None  # which turns those rows into the job's


class Source(Protocol):
    """A table of numbers with random access by row. One whose values are a Csr also has `nonzeros`, their count."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_columns(self) -> int: ...

    @property
    def dtype(self) -> np.dtype:
        """Return one of ROW_TYPES."""

    @property
    def weighted(self) -> bool: ...

    @property
    def resident(self) -> bool:
        """Tell whether `read` returns views of memory that is held anyway, so that keeping them costs nothing."""

    def read(self, start: int, stop: int) -> Rows:
        """Any thread may call this. It waits out an outage, and raises InputError if a file has changed."""

    def recipe(self) -> Recipe | None:
        """Return None if the rows exist in this process alone."""

    def locate(self, row: int, column: int | None) -> str:
        """Describe a cell's place in the user's terms, such as "part_3.csv, line 1001, column 'age'"."""
