"""Files as the input of an estimator."""

import os
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from kmrt.data.arrays import as_rows
from kmrt.data.source import Columns, ReadOptions
from kmrt.data.table import Table
from kmrt.errors import InputError
from kmrt.rows import Array, Rows, Values

Location = str | os.PathLike[str]


class Files:
    """Paths, folders, globs and URLs, with the options by which `kmrt fit` would read them.

    `Files("glove.h5", dataset="train")` and `Files("sales.csv", exclude=["id", "year"])` may be given as X. Nothing is
    read until then. The options are columns, exclude, id_column, weights, dataset, sheet, header, delimiter, decimal,
    encoding, raw_type and raw_width.
    """

    def __init__(self, *inputs: Location, **options: Any) -> None:
        self.inputs = [os.fspath(each) for each in inputs]
        for name in {"columns", "exclude"} & set(options):
            words = options[name].split(",") if isinstance(options[name], str) else options[name]
            options[name] = tuple(map(str, words))
        for name in {"id_column", "weights", "dataset", "sheet"} & set(options):
            options[name] = None if options[name] is None else str(options[name])
        self.options = ReadOptions(**options)

    def __repr__(self) -> str:
        given = msgspec.structs.asdict(self.options).items()
        options = [f"{name}={value!r}" for name, value in given if value != getattr(ReadOptions(), name)]
        return f"Files({', '.join([*map(repr, self.inputs), *options])})"

    def open(self, like: Columns | None, threads: int) -> Table:
        from kmrt.data.inputs import open_inputs

        try:
            table = open_inputs(self.inputs, self.options, like=like, threads=threads)
        except InputError as error:
            names = [word.replace("-", "_") for word in re.findall(r"--([a-z-]+)", str(error))]
            if name := next(filter(ReadOptions.__struct_fields__.__contains__, names), None):
                error.add_note(f"In Python, such an option is given as in kmrt.Files(path, {name}=...).")
            raise
        table.wants_ids = False
        return table


def as_files(X: Any) -> Files | None:
    """Return None unless X names files."""
    if isinstance(X, str | os.PathLike):
        return Files(X)
    if isinstance(X, list | tuple) and X and all(isinstance(each, str | os.PathLike) for each in X):
        return Files(*X)
    return X if isinstance(X, Files) else None


class FileRows:
    """It shows an open table as an array, of which slices are read."""

    def __init__(self, table: Table) -> None:
        self.table, self.shape, self.dtype = table, (table.n_rows, table.n_columns), table.dtype
        self.has_no_data = table.has_no_data

    def __getitem__(self, rows: slice) -> Values:
        return self.table.read(*rows.indices(self.table.n_rows)[:2]).values


class WeightedTable:
    """It is a Source of a table's rows, with weights that exist in this process alone."""

    weighted, resident = True, False

    def __init__(self, table: Table, weights: Sequence[float] | Array) -> None:
        if table.weighted:
            raise InputError("give either sample_weight or the weights of kmrt.Files, not both")
        self._table, self._weights = table, as_rows(np.asarray(weights), np.float64)
        if self._weights.shape != (table.n_rows,):
            raise InputError(f"expected {table.n_rows:,} weights, one a row, but their shape is {self._weights.shape}")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def read(self, start: int, stop: int) -> Rows:
        return Rows(self._table.read(start, stop).values, self._weights[start:stop])

    def recipe(self) -> None:
        return None
