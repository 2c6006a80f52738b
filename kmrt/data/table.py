"""What the inputs that come from files have in common."""

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np

from kmrt.data.account import Account
from kmrt.data.arrays import as_rows
from kmrt.data.columns import Choice, choose
from kmrt.data.fields import Field
from kmrt.data.files import InputFile
from kmrt.data.listing import partition_values
from kmrt.data.pictures import Picture
from kmrt.data.source import Columns, ReadOptions, Recipe
from kmrt.errors import InputError
from kmrt.rows import Array, Rows

SCAN_BYTES = 8 << 20
MOST_PARSING_THREADS = 8
REPEATS = "its values repeat, so it is no id; --id-column would carry it all the same"


def overlaps(starts: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each part within the range, and its own rows there. The parts begin at `starts`, with the total last."""
    part = bisect_right(starts, start) - 1
    while starts[part] < stop:
        yield part, max(start - starts[part], 0), min(stop, starts[part + 1]) - starts[part]
        part += 1


@dataclass
class Shard:
    file: InputFile
    choice: Choice
    n_rows: int


class Table(ABC):
    """A Source over files of one kind, in order. Each subclass adds the shards that have rows as it opens."""

    format: ClassVar[str]
    result_suffix = ".parquet"
    pictures: Sequence[Picture] = ()  # one for each shard, if the rows are pixels
    nonzeros: int | None = None  # in all, if the rows are sparse
    has_no_data = False  # the files mark some rows as missing; those hold NaN, and are skipped unasked
    columns: Columns
    dtype: np.dtype

    def __init__(self, files: list[InputFile], options: ReadOptions, like: Columns | None) -> None:
        self.files, self.options, self._like = files, options, like
        self.title = files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        self.notes: list[str] = []  # these three are for the account
        self.lines: Counter[str] = Counter()
        self.passed_over: list[str] = []
        self.weights_file: Table | None = None
        self.shards: list[Shard] = []
        self.wants_ids = True  # if not, a format may leave them unread
        self._starts = [0]
        self._block_stops: dict[int, int] = {}  # of the reads so far, by their start

    @property
    def n_rows(self) -> int:
        return self._starts[-1]

    @property
    def n_columns(self) -> int:
        return self.columns.count

    @property
    def weighted(self) -> bool:
        return self.weights_file is not None or self.options.weights is not None

    @property
    def partition_keys(self) -> list[str]:
        """Return the columns that only the names of Hive's folders hold."""
        keys = dict.fromkeys(key for shard in self.shards for key in partition_values(shard.file))
        in_files = {field.name for field in self.shards[0].choice.fields}
        return [key for key in keys if key not in in_files]

    @property
    def _scan_rows(self) -> int:
        return max(1, SCAN_BYTES // (8 * self.n_columns or 8))

    @property
    @abstractmethod
    def resident(self) -> bool: ...

    @abstractmethod
    def _read(self, start: int, stop: int) -> Rows: ...

    @abstractmethod
    def _place(self, shard: int, row: int, column: int | None) -> str:
        """Describe a cell's place within its file."""

    @abstractmethod
    def ids(self) -> Iterator[Any]:
        """Yield the id column, if the input has one, as consecutive pyarrow arrays."""

    def cells(self, shard: int, positions: list[int]) -> Iterator[Any]:
        """Read a shard again, and yield its rows of those fields as record batches, just as the file has them."""
        raise InputError(f"{self.title} is an array of numbers; --keep and --categorical are for tables")

    def read(self, start: int, stop: int) -> Rows:
        stop = min(stop, self.n_rows)
        self._block_stops[start] = stop
        return self.peek(start, stop)

    def peek(self, start: int, stop: int) -> Rows:
        """Read rows that are no block of a job."""
        rows = self._read(start, stop)
        if self.weights_file is None:
            return rows
        return Rows(rows.values, as_rows(self.weights_file.peek(start, stop).values[:, 0], np.float64))

    def scan(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, Array]]:
        """Yield the values a piece at a time, each with its first row."""
        stop = self.n_rows if stop is None else stop
        for at in range(start, stop, self._scan_rows):
            yield at, self._read(at, min(at + self._scan_rows, stop)).values

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each block that was read. Read again so, it is compared with its hash."""
        start = 0
        while start < self.n_rows:
            stop = self._block_stops.get(start) or min(start + self._scan_rows, self.n_rows)
            yield start, stop
            start = stop

    def require_finite(self) -> None:
        for start, values in self.scan():
            if not (finite := np.isfinite(values)).all():
                row, column = np.argwhere(~finite)[0].tolist()
                raise InputError(f"{self.locate(start + row, column)}: not a finite number")

    def locate(self, row: int, column: int | None) -> str:
        shard = bisect_right(self._starts, row) - 1
        place = f"{self.shards[shard].file.name}, {self._place(shard, row - self._starts[shard], column)}"
        if column is None and self.weights_file is not None:
            return f"{place} (its weight is at {self.weights_file.locate(row, None)})"
        return place

    def recipe(self) -> Recipe | None:
        options, files = self.options, self.files
        if self.weights_file is not None:
            if len(self.weights_file.files) > 1 or self.weights_file.recipe() is None:
                return None
            options = msgspec.structs.replace(options, weights=self.weights_file.files[0].location)
        if not all(file.is_shared for file in files):
            return None
        located = [(os.fsencode(file.location), file.size) for file in files]
        return Recipe(located, options, self._like, (self.n_rows, self.n_columns, self.dtype.name))

    def settle_id(self, memory_bytes: int) -> None:
        """Give up an id that kmrt picked, if it repeats. This reads every id, so it is done once the rows are read."""
        if (choice := self.shards[0].choice).id is not None and self.options.id_column is None:
            from kmrt.data.ids import repeats

            if repeats(self.ids, self.n_rows, memory_bytes):
                self.shards[0].choice = replace(choice, id=None, left_out={choice.id: REPEATS} | choice.left_out)
                self.columns = self.shards[0].choice.columns(self.n_columns)

    def account(self) -> Account:
        choice, with_rows = self.shards[0].choice, {shard.file for shard in self.shards}
        keys = [(key, "it is only in the names of folders") for key in self.partition_keys]
        return Account(
            format=self.format,
            n_files=len(self.shards),
            passed_over=self.passed_over + [file.name for file in self.files if file not in with_rows],
            lines=dict(self.lines.most_common()),
            used=list(map(choice.key, choice.used)),
            id=None if choice.id is None else choice.key(choice.id),
            weights=None if choice.weights is None else choice.key(choice.weights),
            left_out=[*((choice.key(at), reason) for at, reason in choice.left_out.items()), *keys],
            notes=self.notes,
        )

    def _choose(self, file: InputFile, fields: Sequence[Field], where: str = "") -> Choice:
        """The first shard settles the columns; the others must have the same ones."""
        if not self.shards:
            return choose(fields, self.options, self._like, file.name, where)
        first = self.shards[0].choice
        has_names = fields[0].name is not None and first.fields[0].name is not None
        if not has_names and len(fields) != len(first.fields):
            raise self._unlike(file, f"{len(fields):,} columns", f"{len(first.fields):,}")
        if fields == first.fields:
            return first
        if not has_names or [field.name for field in fields] == [field.name for field in first.fields]:
            choice = replace(first, fields=fields)
            earlier = {at: first.fields[at] for at in first.left_out}
        else:
            weights = None if first.weights is None else first.fields[first.weights].name
            options = ReadOptions(id_column=self.columns.id_name, weights=weights)
            choice = choose(fields, options, self.columns, file.name)
            choice = replace(choice, id=None if first.id is None else choice.id)
            by_name = {field.name: field for field in first.fields}
            earlier = {at: by_name.get(fields[at].name, Field(unusable="absent")) for at in choice.left_out}
        for at, field in earlier.items() if first.is_default and self.columns.vector is None else ():
            has_numbers = fields[at].doubt or not (fields[at].unusable or fields[at].no_feature)
            if has_numbers and field.unusable and not field.no_feature and field.name not in self.options.exclude:
                raise self._unlike(file, f"numbers in column {choice.label(at)}", "none there; choose with --columns")
        return choice

    def _unlike(self, file: InputFile, has: str, first_has: str) -> InputError:
        return InputError(f"{file.name} has {has}, but {self.shards[0].file.name} has {first_has}")

    def _add(self, shard: Shard, n_columns: int) -> None:
        if not self.shards:
            self.columns = shard.choice.columns(n_columns)
        elif n_columns != self.n_columns:
            raise self._unlike(shard.file, f"{n_columns:,} numbers in a row", f"{self.n_columns:,}")
        self.shards.append(shard)
        self._starts.append(self.n_rows + shard.n_rows)

    def _finish_opening(self) -> None:
        if not self.n_rows:
            raise InputError(f"there are no rows of numbers in {self.title}")
