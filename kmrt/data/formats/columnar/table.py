"""Files that a library gives as a stream of record batches. They are read once, as they are opened."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrays import row_type
from kmrt.data.arrow import cast
from kmrt.data.columns import Choice
from kmrt.data.fields import SAMPLE_ROWS
from kmrt.data.files import InputFile
from kmrt.data.formats.columnar import schema
from kmrt.data.formats.columnar.left_out import HAS_NUMBERS, must_lack_numbers, require_no_numbers
from kmrt.data.formats.columnar.values import Layout, lengths_of, to_rows
from kmrt.data.formats.format import Request
from kmrt.data.formats.parsed import ParsedTable
from kmrt.data.table import Shard
from kmrt.errors import InputError, printable

TILE_BYTES = 1 << 20  # columns are turned into rows within the CPU's cache
VECTOR_TILE_BYTES = 4 << 20  # vectors are rows already


class _WiderTypeError(Exception):
    """The rows or ids that were kept have a type that cannot hold those of a later batch."""


def _selected(batch: Any, names: list[str]) -> Any:
    """Return those columns. One that a batch lacks is null there."""
    if (present := set(batch.schema.names)).issuperset(names):
        return batch.select(names)
    return pa.record_batch([batch[name] if name in present else pa.nulls(len(batch)) for name in names], names)


def _with_sample(batches: Iterator[Any]) -> tuple[Any, Iterator[Any]]:
    """Return a table of the first rows, or None if there are none, and all the batches."""
    ahead: list[Any] = []
    while sum(map(len, ahead)) < SAMPLE_ROWS and (batch := next(batches, None)) is not None:
        ahead.append(batch)
    alike = [batch[:SAMPLE_ROWS] for batch in ahead if batch.schema == ahead[0].schema]
    return pa.Table.from_batches(alike)[:SAMPLE_ROWS] if ahead else None, chain(ahead, batches)


class BatchTable(ParsedTable):
    """The batches of a file may differ in their columns and types, and are matched by name."""

    def __init__(self, request: Request) -> None:
        self._types: set[np.dtype] = set()
        while True:
            super().__init__(request)
            self._n_kept = 0
            try:
                for file in self.files:
                    self._add_file(file)
                break
            except _WiderTypeError:
                continue
        self._finish_opening()

    @abstractmethod
    def _batches(self, file: InputFile) -> Iterator[Any]: ...

    def _add_file(self, file: InputFile) -> None:
        sample, batches = _with_sample(filter(len, self._batches(file)))
        if sample is None:
            return
        schema.require_distinct_names(sample.schema, file.name)
        choice = self._choose(file, schema.read_fields(sample.schema, sample.column))
        schema.require_numbers(choice, file.name)
        names, start = schema.names_of(choice, choice.used), self._n_kept
        length = self._vector_length(file, choice, sample[names[0]]) if names else 0
        if self.shards and (length or len(names)) != self.n_columns:
            raise self._unlike(file, f"{length or len(names):,} numbers in a row", f"{self.n_columns:,}")
        texts = {name: schema.first_cells(sample[name]) for name in schema.names_of(choice, must_lack_numbers(choice))}
        for batch in batches:
            if choice.is_default and not length:
                self._check_others(batch, choice, texts, file, self._n_kept - start)
            try:
                self._add_batch(batch, choice, length, file, self._n_kept - start)
            except pa.ArrowException as error:
                place = f"{file.name}, from row {self._n_kept - start} (counting from 0)"
                raise InputError(f"{place}: a column has changed its type ({printable(str(error))})") from error
        self._add(Shard(file, choice, self._n_kept - start), length or len(names))

    def _vector_length(self, file: InputFile, choice: Choice, column: Any) -> int:
        if not (field := choice.first).is_vector or field.length:
            return field.length
        lengths = np.concatenate([lengths_of(chunk) for chunk in column.chunks])
        if not lengths.any() and not self.shards:
            raise InputError(f"{file.name}, column {field.name!r}: its first {len(column)} lists are all empty")
        return int(lengths[lengths > 0][0]) if lengths.any() else self.n_columns

    def _check_others(self, batch: Any, choice: Choice, texts: dict[str, list[str]], file: InputFile, row: int) -> None:
        """No numbers may come in a column that began with text, with nulls, or not at all."""
        settled = {field.name for field in choice.fields}.difference(texts)
        for name in (name for name in batch.schema.names if name not in settled):
            column = batch[name]
            if schema.is_string(column.type):
                require_no_numbers(column, name, texts.get(name, ()), file.name, row)
            elif schema.nests_numbers(column.type) and column.null_count < len(column):
                row += column.is_valid().index(True).as_py()
                raise InputError(f"{file.name}, row {row} (counting from 0): column {name!r} {HAS_NUMBERS}")

    def _settle_types(self, used: Any, ids: Any, place: str) -> None:
        """Widen the types to hold a batch's columns. If rows were kept in narrower ones, they must be read again."""
        earlier = (self.dtype, self._id_type) if self._n_kept else None
        self._types |= {np.dtype(schema.number_type(schema.element(kind))) for kind in set(used.schema.types)}
        self._types = self._types or {np.dtype(np.float64)}
        if np.result_type(*self._types).kind != "f" and any(map(_has_gaps, used.columns)):
            self._types.add(np.dtype(np.float64))  # to hold NaN
        self.dtype = row_type(np.result_type(*self._types))
        if ids is not None and ids.type != self._id_type:
            self._id_type = schema.wider_id_type(self._id_type, ids.type, place)
        if earlier and earlier != (self.dtype, self._id_type):
            raise _WiderTypeError

    def _add_batch(self, batch: Any, choice: Choice, length: int, file: InputFile, row: int) -> None:
        used = _selected(batch, schema.names_of(choice, choice.used))
        ids, weights = (
            None if at is None else _selected(batch, schema.names_of(choice, [at]))
            for at in (choice.id, choice.weights)
        )
        self._settle_types(used, ids and ids[0], f"{file.name}, column {choice.label(choice.id or 0)}")
        width, layout = length or used.num_columns, Layout(self.dtype, length, self.options.fills_gaps)
        row_bytes = max(1, width) * self.dtype.itemsize
        if not self._n_kept:
            self._make_room(width, len(batch) + 2 * sum(file.size for file in self.files) / row_bytes, is_guess=True)
        for at in range(
            0, len(batch), step := max((VECTOR_TILE_BYTES if length else TILE_BYTES) // row_bytes, 256) | 16
        ):
            tile = slice(at, at + step)
            values = to_rows(used[tile], layout, file.name, row + at) if width else np.empty((len(batch[tile]), 0))
            weighing = weights and to_rows(weights[tile], Layout(np.dtype(np.float64)), file.name, row + at)
            self._keep(self._n_kept + at, values, weighing, ids and cast(ids[0][tile], self._id_type))
        self._n_kept += len(batch)

    def recipe(self) -> None:
        """Sending the rows costs less than reading all of them again in every process."""

    def _place(self, shard: int, row: int, column: int | None) -> str:
        return schema.place_of(self.shards[shard].choice, row, column)

    def cells(self, shard: int, positions: list[int]) -> Iterator[Any]:
        names = schema.names_of(self.shards[shard].choice, positions)
        return (_selected(batch, names) for batch in filter(len, self._batches(self.shards[shard].file)))


def _has_gaps(column: Any) -> bool:
    if schema.is_vector(column.type):
        return bool(not lengths_of(column).all() or getattr(column, "storage", column).flatten().null_count)
    return bool(column.null_count)
