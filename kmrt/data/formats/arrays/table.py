"""A table made of one array from each file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kmrt.data.arrays import as_rows, row_type
from kmrt.data.fields import Field
from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.stored import StoredArray
from kmrt.data.formats.arrays.unpacked import Store
from kmrt.data.formats.format import Request
from kmrt.data.pictures import CHANNELS, pixel_type
from kmrt.data.source import ReadOptions
from kmrt.data.table import Shard, Table, overlaps
from kmrt.errors import InputError, cell_place
from kmrt.rows import Rows

OpenArray = Callable[[InputFile, ReadOptions, Store], StoredArray]


def open_arrays(request: Request, open_array: OpenArray) -> tuple[list[StoredArray], Store]:
    store = Store(request.memory_bytes)
    for file in request.files:
        if file.codec is not None:
            raise InputError(f"{file.name} is a compressed array, which cannot be read in parts; decompress it first")
    return [open_array(file, request.options, store) for file in request.files], store


def table_of(open_array: OpenArray) -> Callable[[Request], Table]:
    """Return a format's `open`, given its way to open one file."""
    return lambda request: ArrayTable(request, *open_arrays(request, open_array))


class ArrayTable(Table):
    format = "array"

    def __init__(self, request: Request, arrays: Sequence[StoredArray], store: Store) -> None:
        super().__init__(request.files, request.options, request.like)
        self._arrays: list[StoredArray] = []
        for file, array in zip(request.files, arrays, strict=True):
            if array.n_rows:
                choice = self._choose(file, [*map(Field, array.names)] if array.names else [Field()] * array.width)
                self._add(Shard(file, choice, array.n_rows), len(choice.used))
                self._arrays.append(array)
        self._finish_opening()
        self.held_bytes, self.library_bytes = store.held_bytes, store.library_bytes
        self.notes = list(self._arrays[0].notes)
        self.has_no_data = any(array.has_mask or array.no_data is not None for array in self._arrays)
        self._stored_type = np.result_type(*{array.dtype for array in self._arrays})
        self._uses_all = [shard.choice.used == list(range(len(shard.choice.fields))) for shard in self.shards]
        self.pictures = [replace(array.picture, dtype=self._stored_type) for array in self._arrays if array.picture]
        if self.pictures:
            self._describe_pictures()
            self.dtype, self.result_suffix = pixel_type(self._stored_type, self.has_no_data), ".csv"
        else:
            holds_gaps = self._stored_type.kind == "f" or not self.has_no_data
            self.dtype = row_type(self._stored_type if holds_gaps else np.float64)

    def _describe_pictures(self) -> None:
        for shard, array in zip(self.shards, self._arrays, strict=True):
            if (array.picture is None) != (self._arrays[0].picture is None):
                raise self._unlike(shard.file, *("a matrix", "a picture")[:: -1 if array.picture else 1])
            if array.names is None and not self.options.columns:
                self._check_depth(shard.file, array)
        if self.has_no_data and self.options.fills_gaps:
            raise InputError(f"the pixels of {self.title} that have no data are left out; leave out --impute")
        first, count = self.pictures[0], len(self.pictures)
        what = f"{count:,} pictures" if count > 1 else f"a picture {first.width:,} wide and {first.height:,} high"
        self.notes.insert(0, f"The rows are the pixels of {what}")

    def _check_depth(self, file: InputFile, array: StoredArray) -> None:
        """A photograph's model would put nearly all pixels of another range in one cluster."""
        for (count, size), names in CHANNELS.items():
            if self._like and self._like.names == names and array.dtype.name != f"uint{8 * size}":
                problem = f"the model is for {8 * size}-bit pixels, but {file.name} holds {array.dtype.name}"
                as_is = f"--columns {','.join(map(str, range(1, count + 1)))}"
                raise InputError(f"{problem}; convert it or, if its range is the model's, give {as_is}")

    @property
    def resident(self) -> bool:
        array, *others = self._arrays
        is_plain = array.dtype == self.dtype and self._uses_all[0] and not self.has_no_data
        return array.resident and is_plain and not others

    def _read(self, start: int, stop: int) -> Rows:
        parts = [self._read_shard(*part) for part in overlaps(self._starts, start, stop)]
        if len(parts) == 1:
            return parts[0]
        weights = [part.weights for part in parts if part.weights is not None]
        return Rows(np.concatenate([part.values for part in parts]), np.concatenate(weights) if weights else None)

    def _read_shard(self, shard: int, start: int, stop: int) -> Rows:
        array, choice = self._arrays[shard], self.shards[shard].choice
        stored = array.read(start, stop)
        used = stored[:, : array.width] if self._uses_all[shard] else stored.take(choice.used, axis=1)
        values = as_rows(used, self.dtype)
        if self.has_no_data and len(missing := array.missing_rows(stored, used)):
            values = values.copy() if np.may_share_memory(values, stored) else values
            values[missing] = np.nan
        return Rows(values, None if choice.weights is None else as_rows(stored[:, choice.weights], np.float64))

    def _place(self, shard: int, row: int, column: int | None) -> str:
        position = None if column is None else self.shards[shard].choice.used[column]
        if picture := self._arrays[shard].picture:
            return picture.place(row) + ("" if position is None else f", band {position + 1}")
        return f"{cell_place(row, position)} (counting from 0)"

    def ids(self) -> Iterator[Any]:
        from kmrt.data.arrow import to_arrow

        for start, stop in self.blocks():
            for shard, first, last in overlaps(self._starts, start, stop):
                column = self._arrays[shard].read(first, last)[:, self.shards[shard].choice.id]
                yield to_arrow(column.astype(self._stored_type.name))
