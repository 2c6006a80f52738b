"""Parquet with columns of numbers, or one column of lists. A row group is decoded once, ids and all, on first use."""

import io
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmrt.data.arrays import row_type
from kmrt.data.arrow import FEW_COLUMNS, cast
from kmrt.data.files import InputFile
from kmrt.data.formats.columnar.left_out import must_lack_numbers, require_no_numbers
from kmrt.data.formats.columnar.schema import (
    element,
    first_cells,
    is_string,
    names_of,
    number_type,
    place_of,
    require_distinct_names,
    require_numbers,
    wider_id_type,
)
from kmrt.data.formats.columnar.values import Layout, to_rows
from kmrt.data.formats.format import Request
from kmrt.data.formats.parquet import footer
from kmrt.data.formats.parsed import ParsedTable
from kmrt.data.table import MOST_PARSING_THREADS, Shard, overlaps
from kmrt.errors import InputError
from kmrt.executor import DaemonExecutor
from kmrt.rows import Array, Rows

TILE_BYTES = 4 << 20
BUFFER_BYTES = 1 << 16  # for each column, so that a row group of any size is read in bounded memory
REMOTE_BUFFER_BYTES = 1 << 20
MOST_PANEL_COLUMNS = 32  # decoded together: each takes a few MiB for its page and its dictionary
PIECE_BYTES = 96 << 10  # less than this at a time is not worth a call
RUN_BYTES = 2 << 20  # of a panel, decoded in one call: with 128 KiB, waiting for the GIL made a load 1.7 times as long
GROUPS_AHEAD = 8
RAW_BATCH_ROWS = 1 << 16
TEXT_BATCH_ROWS = 1 << 12  # the sizes in a footer say little of text that is in a dictionary


class _Opener:
    """Opens the shards. A footer may be large, so only the latest is kept."""

    def __init__(self) -> None:
        self._latest: tuple[int, Any] = (-1, None)

    @contextmanager
    def open(self, stream: Any, shard: int) -> Iterator[Any]:
        is_local = isinstance(stream, io.BufferedReader)
        buffer_bytes = BUFFER_BYTES if is_local else REMOTE_BUFFER_BYTES
        latest, metadata = self._latest
        with pa.OSFile(stream.name) if is_local else stream as source:  # a native file needs no GIL
            parquet = pq.ParquetFile(
                source, metadata=metadata if latest == shard else None, buffer_size=buffer_bytes, pre_buffer=False
            )
            self._latest = shard, parquet.metadata
            yield parquet


class _Group(NamedTuple):
    file_name: str
    shard: int
    number: int  # within its file
    first_row: int  # within its file
    n_rows: int
    opener: _Opener
    lock: threading.Lock


def _batches(parquet: Any, group: _Group, names: tuple[str, ...], step: int, use_threads: bool) -> Iterator[Any]:
    left = group.n_rows
    for batch in parquet.iter_batches(step, [group.number], list(names), use_threads):
        if len(batch) != min(step, left):
            break
        left -= len(batch)
        yield batch
    if left:
        raise InputError(f"{group.file_name} is damaged: a row group has other rows than its footer says")


def _tiles(
    stream: Any,
    group: _Group,
    step: int,
    panels: tuple[tuple[str, ...], ...],
    layout: Layout,
    use_threads: bool = False,
) -> Iterator[Array]:
    """Yield `step` rows at a time, for each panel of columns in turn."""
    with group.opener.open(stream, group.shard) as parquet:
        for names in panels:
            for at, batch in enumerate(_batches(parquet, group, names, step, use_threads)):
                batch = batch if tuple(batch.schema.names) == names else batch.select(names)
                yield to_rows(batch, layout, group.file_name, group.first_row + at * step)


def _raw_batches(parquet: Any, group: _Group, names: tuple[str, ...]) -> Iterator[Any]:
    """Yield columns of any type, a few MiB at a time."""
    step = RAW_BATCH_ROWS
    if not all(pa.types.is_primitive(parquet.schema_arrow.field(name).type) for name in names):
        chunks = footer.chunks_of(parquet.metadata, group.number)
        size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema.startswith(names))
        step = min(TEXT_BATCH_ROWS, TILE_BYTES * group.n_rows // max(1, size) + 1)
    return _batches(parquet, group, names, step, use_threads=False)


def _id_messages(stream: Any, group: _Group, name: str, kind: Any) -> Iterator[Any]:
    """Yield the ids as serialised record batches."""
    with group.opener.open(stream, group.shard) as parquet:
        for batch in _raw_batches(parquet, group, (name,)):
            yield pa.record_batch([cast(batch[0], kind)], ["id"]).serialize()


def _check_left_out(stream: Any, group: _Group, names: tuple[str, ...]) -> Iterator[Any]:
    """Decode those columns of text that the footer does not clear. There is nothing to yield."""
    with group.opener.open(stream, group.shard) as parquet:
        for name in footer.may_hold_numbers(parquet.metadata, group.number, set(names)):
            sample, first_row = first_cells(footer.first_rows(parquet, name)), group.first_row
            for batch in _raw_batches(parquet, group, (name,)):
                require_no_numbers(batch[0], name, sample, group.file_name, first_row)
                first_row += len(batch)
    yield from ()


def _run_all(steps: Sequence[Callable[[], None]], n_threads: int) -> None:
    """Leave no step running, even after a failure, since the group may be decoded again."""
    if min(n_threads, len(steps)) == 1:
        for step in steps:
            step()
        return
    with DaemonExecutor(n_threads) as pool:
        futures.wait(begun := list(map(pool.submit, steps)))
        for done in begun:
            done.result()


class ParquetTable(ParsedTable):
    format = "Parquet"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._threads = request.threads
        self._groups: list[_Group] = []
        self._texts: list[tuple[str, ...]] = []  # for each shard, the columns that must not have numbers
        self._decoded: set[int] = set()
        types: set[np.dtype] = set()
        opener, self._first_schema = _Opener(), None
        for file in self.files:
            with file.open() as stream:
                parquet = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
                if parquet.metadata.num_rows:
                    types |= self._add_file(file, parquet)
                    self._add_groups(file, parquet.metadata, opener)
        self._finish_opening()
        self._group_starts = [0, *accumulate(group.n_rows for group in self._groups)]
        self.dtype = row_type(np.result_type(*types))
        self._layout = Layout(self.dtype, self.n_columns * (self.columns.vector is not None), self.options.fills_gaps)
        self._make_room(self.n_columns, self.n_rows)

    def _add_file(self, file: InputFile, parquet: Any) -> set[np.dtype]:
        """Return the types of its clustered columns."""
        schema = parquet.schema_arrow
        require_distinct_names(schema, file.name)
        is_like_first = self.shards and schema == self._first_schema
        choice = self.shards[0].choice if is_like_first else self._choose(file, footer.fields_of(parquet))
        self._first_schema = self._first_schema or schema
        require_numbers(choice, file.name)
        if choice.id is not None:  # one type for all shards is found now, not when the job is done
            place = f"{file.name}, column {choice.label(choice.id)}"
            self._id_type = wider_id_type(self._id_type, schema.field(choice.id).type, place)
        names, first = names_of(choice, choice.used), choice.first
        width = (first.length or footer.vector_length(parquet, names[0])) if first.is_vector else len(names)
        if names and not width and not self.shards:
            raise InputError(f"{file.name}, column {names[0]!r}: every list is empty")
        self._add(Shard(file, choice, parquet.metadata.num_rows), width or (self.n_columns if names else 0))
        self._texts.append(tuple(schema.names[at] for at in must_lack_numbers(choice) if is_string(schema.types[at])))
        types = {np.dtype(number_type(element(schema.field(at).type))) for at in choice.used} or {np.dtype(float)}
        if np.result_type(*types).itemsize == 1 and footer.may_have_nulls(parquet.metadata, set(names)):
            types.add(np.dtype(np.float64))  # to hold NaN
        return types

    def _add_groups(self, file: InputFile, metadata: Any, opener: _Opener) -> None:
        shard, first_row = len(self.shards) - 1, 0
        for number in range(metadata.num_row_groups):
            if n_rows := metadata.row_group(number).num_rows:
                self._groups.append(_Group(file.name, shard, number, first_row, n_rows, opener, threading.Lock()))
                first_row += n_rows

    def _read(self, start: int, stop: int) -> Rows:
        for at, _, _ in overlaps(self._group_starts, start, stop):
            # While another thread decodes this group, decode one that will be wanted next.
            for ahead in range(at, min(at + GROUPS_AHEAD, len(self._groups))):
                if at not in self._decoded:
                    self._decode_once(ahead, wait=False)
            self._decode_once(at, wait=True)
        return super()._read(start, stop)

    def _decode_once(self, at: int, wait: bool) -> None:
        group = self._groups[at]
        if at not in self._decoded and group.lock.acquire(wait):
            try:
                if at not in self._decoded:
                    self._decode(at)
                    self._decoded.add(at)
            finally:
                group.lock.release()

    def _decode(self, at: int) -> None:
        group, start = self._groups[at], self._group_starts[at]
        # Other readers decode other groups meanwhile, so a group takes only its share of the processors.
        n_threads = max(1, round(min(self._threads, MOST_PARSING_THREADS) * group.n_rows / self.n_rows))
        has_ids = self.wants_ids and self.shards[group.shard].choice.id is not None
        steps = [partial(self._decode_numbers, group, start, n_threads)]
        steps += [partial(self._decode_ids, group, start)] * has_ids
        steps += [partial(self._check_texts, group)] * bool(self._texts[group.shard])
        _run_all(steps, n_threads if group.n_rows > RAW_BATCH_ROWS else 1)

    def _decode_numbers(self, group: _Group, start: int, n_threads: int) -> None:
        file, choice, stop = self.shards[group.shard].file, self.shards[group.shard].choice, start + group.n_rows
        names, row_bytes = tuple(names_of(choice, choice.used)), max(1, self.n_columns) * self.dtype.itemsize
        tiles = range(start, stop, TILE_BYTES // row_bytes | 16)  # columns a power of two apart would share cache lines
        if len(names) > FEW_COLUMNS and (len(tiles) > 1 or len(names) > MOST_PANEL_COLUMNS):
            self._decode_by_columns(group, tiles, names, n_threads)
        elif names:
            # pyarrow's own pool takes a thread for each column, whatever the limit here.
            use_threads = n_threads > 1 and min(len(names), pa.cpu_count()) <= self._threads
            pieces = file.read(_tiles, group, tiles.step, (names,), self._layout, use_threads)
            for first, values in zip(tiles, pieces, strict=True):
                self._values.put(first, values)
        if self._weights is not None and choice.weights is not None:
            pieces = file.read(
                _tiles, group, tiles.step, (tuple(names_of(choice, [choice.weights])),), Layout(np.dtype("f8"))
            )
            for first, values in zip(tiles, pieces, strict=True):
                self._weights.put(first, values)

    def _check_texts(self, group: _Group) -> None:
        list(self.shards[group.shard].file.read(_check_left_out, group, self._texts[group.shard]))

    def _decode_ids(self, group: _Group, start: int) -> None:
        shard, schema = self.shards[group.shard], pa.schema({"id": self._id_type})
        (name,) = names_of(shard.choice, [shard.choice.id or 0])
        for message in shard.file.read(_id_messages, group, name, self._id_type):
            self._ids.put(start, message)
            start += len(pa.ipc.read_record_batch(message, schema))

    def _decode_by_columns(self, group: _Group, tiles: range, names: tuple[str, ...], n_threads: int) -> None:
        """A column's page and dictionary stay in the CPU's cache only while few others are decoded beside it."""
        column_bytes = min(tiles.step, tiles.stop - tiles.start) * self.dtype.itemsize
        width = min(MOST_PANEL_COLUMNS, PIECE_BYTES // column_bytes + 1)
        runs = tiles[:: RUN_BYTES // (width * column_bytes) + 1]

        def fill(thread: int) -> None:
            columns = range(thread * width, len(names), n_threads * width)
            panels = tuple(names[column : column + width] for column in columns)
            pieces = self.shards[group.shard].file.read(_tiles, group, runs.step, panels, self._layout)
            for (column, first), values in zip(product(columns, runs), pieces, strict=True):
                for at in range(0, len(values), tiles.step):
                    self._values.put_columns(first + at, column, values[at : at + tiles.step])

        _run_all([partial(fill, thread) for thread in range(n_threads)], n_threads)
        _run_all([partial(self._values.transpose, *span) for span in pairwise([*tiles, tiles.stop])], n_threads)

    def _place(self, shard: int, row: int, column: int | None) -> str:
        return place_of(self.shards[shard].choice, row, column)

    def cells(self, shard: int, positions: list[int]) -> Iterator[Any]:
        names = tuple(names_of(self.shards[shard].choice, positions))
        with self.shards[shard].file.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
            for group in (group for group in self._groups if group.shard == shard):
                yield from (batch.select(names) for batch in _raw_batches(parquet, group, names))

    def ids(self) -> Iterator[Any]:
        for at in range(len(self._groups)):
            self._decode_once(at, wait=True)
        return super().ids()
