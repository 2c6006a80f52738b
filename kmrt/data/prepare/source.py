"""A table as a job sees it once it is prepared."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from kmrt.data.account import Account
from kmrt.data.prepare.preparation import Categories, Preparation
from kmrt.data.raw import TableColumns
from kmrt.data.source import ReadOptions, Recipe
from kmrt.data.store import ParsedMatrix
from kmrt.data.table import Table
from kmrt.rows import Array, Rows

CODE_MEMORY_BYTES = 16 << 20


class CategoryCodes:
    """The code of each row in each column of categories. They are read once, and lie on disk if they are many."""

    def __init__(self, columns: TableColumns, known: Sequence[Categories] = ()) -> None:
        from kmrt.data.prepare.categories import Encoder

        table = columns.table
        unknown = [Categories(field.name, at, []) for field, at in zip(columns.fields, columns.positions, strict=True)]
        self.positions, self.keys = columns.positions, [column.key for column in unknown]
        self._encoders = [
            Encoder(f"{table.title}, column {column.key!r}", column.values if known else None)
            for column in known or unknown
        ]
        self._codes, start = ParsedMatrix(len(unknown), np.int16, CODE_MEMORY_BYTES, table.n_rows), 0
        for batch in columns.batches():
            self._codes.put(start, np.column_stack(list(map(Encoder.encode, self._encoders, batch.columns))))
            start += len(batch)
        values, self._places = zip(*map(Encoder.values, self._encoders), strict=True)
        self.categories = [
            replace(column, values=found) for column, found in zip(known or unknown, values, strict=True)
        ]

    def warnings(self) -> list[str]:
        return [text for key, encoder in zip(self.keys, self._encoders, strict=True) if (text := encoder.warning(key))]

    def read(self, start: int, stop: int) -> list[Array]:
        return list(map(np.take, self._places, self._codes.get(start, stop).T))


def options_to_replay(options: ReadOptions, preparation: Preparation | None) -> ReadOptions:
    if preparation is None:
        return options
    names = tuple(str(column.key) for column in preparation.categories)
    return replace(options, categorical=names, fills_gaps=bool(preparation.fills))


def category_columns(table: Table, categories: Sequence[Categories]) -> TableColumns:
    """Find a model's columns of categories: by name, or by position where either input has no names."""
    has_names = table.shards[0].choice.fields[0].name is not None
    return TableColumns.named(table, [(has_names and column.name) or str(column.position + 1) for column in categories])


class PreparedSource:
    """This Source prepares each block of a table as it is read."""

    resident = False

    def __init__(self, table: Table, preparation: Preparation, codes: CategoryCodes | None = None) -> None:
        if codes is None and preparation.categories:
            codes = CategoryCodes(category_columns(table, preparation.categories), preparation.categories)
        self.table, self.preparation, self.codes = table, preparation, codes
        self.notes: list[str] = []  # for the account
        self.n_rows, self.weighted = table.n_rows, table.weighted
        self.n_columns = table.n_columns + preparation.n_indicators
        self.dtype = np.dtype(np.float32 if table.dtype in (np.float32, np.float16) else np.float64)

    def read(self, start: int, stop: int) -> Rows:
        return self.prepare(start, self.table.read(start, stop))

    def prepare(self, start: int, rows: Rows) -> Rows:
        """Prepare rows that were read from the table at `start`."""
        codes = self.codes.read(start, start + len(rows.values)) if self.codes else []
        return Rows(self.preparation.apply(rows.values, codes, self.dtype), rows.weights)

    def recipe(self) -> Recipe | None:
        recipe = self.table.recipe()
        return recipe and replace(recipe, preparation=self.preparation)

    def account(self) -> Account:
        """Return the table's, in which the columns of categories are among those that were used."""
        account, keys = self.table.account(), self.codes.keys if self.codes else []
        left_out = [(key, reason) for key, reason in account.left_out if key not in keys]
        return replace(account, used=account.used + keys, left_out=left_out, notes=account.notes + self.notes)

    def why_invalid(self, row: int, column: int | None) -> str | None:
        if column is None:
            return None
        return self.preparation.why_invalid(column, self.table.peek(row, row + 1).values[0, column])

    def locate(self, row: int, column: int | None) -> str:
        return self.table.locate(row, column)
