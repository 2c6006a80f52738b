"""Parquet with columns of numbers, or one column of lists. A row group is decoded once, ids and all, on first use."""

import io
import threading
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kmrt.data import cells
from kmrt.data.arrays import row_type
from kmrt.data.arrow import FEW_COLUMNS, to_arrow, to_matrix, to_vector
from kmrt.data.columns import Choice
from kmrt.data.files import InputFile
from kmrt.data.formats.format import Request
from kmrt.data.formats.parquet.schema import element, is_spark_vector, is_string, is_vector, number_type, read_fields
from kmrt.data.store import ParsedIds, ParsedMatrix
from kmrt.data.table import MOST_PARSING_THREADS, Shard, Table, overlaps
from kmrt.errors import InputError
from kmrt.executor import DaemonExecutor
from kmrt.rows import Array, Rows

TILE_BYTES = 4 << 20
BUFFER_BYTES = 1 << 16  # for each column, so that a row group of any size is read in bounded memory
REMOTE_BUFFER_BYTES = 1 << 20
MOST_PANEL_COLUMNS = 32  # decoded together: each takes a few MiB for its page and its dictionary
PIECE_BYTES = 96 << 10  # less than this at a time is not worth a call
MOST_SPARSE_WIDTH = 1 << 14  # Spark's sparse vectors are made dense
GROUPS_AHEAD = 8
ID_BATCH_ROWS = 1 << 16
TEXT_ID_BATCH_ROWS = 1 << 12  # the sizes in a footer say little of text that is in a dictionary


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


def _may_have_nulls(metadata: Any, names: set[str]) -> bool:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(metadata.num_columns)):
            if {column.path_in_schema, column.path_in_schema.split(".list.")[0]} & names and (
                column.statistics is None or not column.statistics.has_null_count or column.statistics.null_count
            ):
                return True
    return False


def _names(choice: Choice, positions: list[int]) -> list[str]:
    return [choice.fields[at].name or "" for at in positions]


def _lengths(lists: Any) -> Array:
    if is_spark_vector(lists.type):  # only a sparse one has a size
        _, sizes, _, values = lists.flatten()
        return np.maximum(np.nan_to_num(to_vector(sizes)).astype(np.int64), _lengths(values))
    return np.nan_to_num(to_vector(getattr(lists, "storage", lists).value_lengths())).astype(np.int64)


def _vector_length(parquet: Any, name: str) -> int:
    """Return the length of the first vector, or 0 if there is none."""
    if isinstance(kind := parquet.schema_arrow.field(name).type, pa.FixedSizeListType):
        return int(kind.list_size)
    for batch in parquet.iter_batches(64, columns=[name], use_threads=False):
        if (lengths := _lengths(batch[0])).any():
            return int(lengths[lengths > 0][0])
    return 0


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
    dtype: np.dtype,
    width: int = 1,
    use_threads: bool = False,
    fills_gaps: bool = False,
) -> Iterator[Array]:
    """Yield `step` rows at a time, for each panel of columns in turn. A list must hold `width` numbers."""
    kind = pa.from_numpy_dtype(dtype)
    with group.opener.open(stream, group.shard) as parquet:
        for names in panels:
            wanted = pa.schema([(name, kind) for name in names])
            for at, batch in enumerate(_batches(parquet, group, names, step, use_threads)):
                if batch.schema != wanted:
                    if is_vector(batch.field(0).type):
                        yield _vectors(batch[0], width, dtype, group.file_name, group.first_row + at * step)
                        continue
                    batch = pa.record_batch([_numbers(batch[name], kind, fills_gaps) for name in names], names)
                yield to_vector(batch[0])[:, None] if len(names) == 1 else to_matrix(batch)


def _vectors(lists: Any, width: int, dtype: np.dtype, file_name: str, first_row: int) -> Array:
    """A null or empty list becomes a row of NaN."""
    lengths = _lengths(lists)
    is_whole = lengths == width
    if (is_wrong := ~is_whole & (lengths > 0)).any():
        row = int(is_wrong.argmax())
        place = f"{file_name}, row {first_row + row} (counting from 0)"
        raise InputError(f"{place}: a list of {lengths[row]:,} numbers, where the first has {width:,}")
    if is_spark_vector(lists.type):
        return _spark_vectors(lists, is_whole, width, dtype, file_name)
    whole = to_vector(_as(getattr(lists, "storage", lists).flatten(), pa.from_numpy_dtype(dtype))).reshape(-1, width)
    if is_whole.all():
        return whole
    values = np.full((len(lists), width), np.nan, dtype)
    values[is_whole] = whole
    return values


def _spark_vectors(vectors: Any, is_whole: Array, width: int, dtype: np.dtype, file_name: str) -> Array:
    _, _, indices, values = vectors.flatten()
    counts, is_sparse = _lengths(values), _lengths(indices) > 0
    if width > MOST_SPARSE_WIDTH and is_sparse.any():
        raise InputError(f"{file_name} has sparse vectors of {width:,}; up to {MOST_SPARSE_WIDTH:,} can be read")
    rows = np.repeat(np.arange(len(vectors)), counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    columns[is_sparse[rows]] = to_vector(indices.flatten())
    if ((columns < 0) | (columns >= width)).any():
        raise InputError(f"{file_name} is damaged: a sparse vector has an index beyond its size")
    matrix = np.zeros((len(vectors), width), dtype)
    matrix[rows, columns], matrix[~is_whole] = to_vector(values.flatten()), np.nan
    return matrix


def _numbers(column: Any, kind: Any, fills_gaps: bool) -> Any:
    if is_string(column.type):
        texts = [cell or "" for cell in column.to_pylist()]
        values = np.array([cells.number(cell, ".") for cell in texts], np.float64)
        for row in np.flatnonzero(np.isnan(values)) if fills_gaps else ():
            values[row] = cells.unreadable(texts[row])
        column = to_arrow(values)
    return _as(column, kind)


def _id_messages(stream: Any, group: _Group, name: str, kind: Any) -> Iterator[Any]:
    """Yield the ids as serialised record batches of a few MiB."""
    with group.opener.open(stream, group.shard) as parquet:
        step = ID_BATCH_ROWS
        if not pa.types.is_primitive(kind):
            chunks = map(parquet.metadata.row_group(group.number).column, range(parquet.metadata.num_columns))
            size = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema == name)
            step = min(TEXT_ID_BATCH_ROWS, TILE_BYTES * group.n_rows // max(1, size) + 1)
        for batch in _batches(parquet, group, (name,), step, use_threads=False):
            yield pa.record_batch([_as(batch[0], kind)], ["id"]).serialize()


class ParquetTable(Table):
    format = "Parquet"

    def __init__(self, request: Request) -> None:
        files, options, like, memory_bytes, self._threads, _ = request
        super().__init__(files, options, like)
        self._groups: list[_Group] = []
        self._decoded: set[int] = set()
        self._id_type, self._ids = pa.null(), ParsedIds()
        types: set[np.dtype] = set()
        opener, self._first_schema = _Opener(), None
        for file in files:
            with file.open() as stream:
                parquet = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
                if parquet.metadata.num_rows:
                    types |= self._add_file(file, parquet)
                    self._add_groups(file, parquet.metadata, opener)
        self._finish_opening()
        self._group_starts = [0, *accumulate(group.n_rows for group in self._groups)]
        self.dtype = row_type(np.result_type(*types))
        weight_bytes = 0 if options.weights is None else 8
        row_bytes = self.n_columns * self.dtype.itemsize
        share = memory_bytes / (row_bytes + weight_bytes)
        self._values = ParsedMatrix(self.n_columns, self.dtype, share * row_bytes, self.n_rows)
        self._weights = ParsedMatrix(1, np.float64, share * weight_bytes, self.n_rows) if weight_bytes else None

    def _add_file(self, file: InputFile, parquet: Any) -> set[np.dtype]:
        """Return the types of its clustered columns."""
        schema = parquet.schema_arrow
        if len(set(schema.names)) < len(schema):
            raise InputError(f"{file.name} has two columns of the same name")
        is_like_first = self.shards and schema == self._first_schema
        choice = self.shards[0].choice if is_like_first else self._choose(file, read_fields(parquet))
        self._first_schema = self._first_schema or schema
        for at in choice.numbers:
            if choice.fields[at].unusable or (at == choice.weights and choice.fields[at].is_vector):
                reason = choice.fields[at].unusable or "a weight is one number, not a list"
                raise InputError(f"{file.name}, column {choice.label(at)}: {reason}")
        if choice.id is not None:
            self._widen_id_type(schema.field(choice.id).type, f"{file.name}, column {choice.label(choice.id)}")
        names = _names(choice, choice.used)
        width = _vector_length(parquet, names[0]) if choice.fields[choice.used[0]].is_vector else len(names)
        if not width and not self.shards:
            raise InputError(f"{file.name}, column {names[0]!r}: every list is empty")
        self._add(Shard(file, choice, parquet.metadata.num_rows), width or self.n_columns)
        types = {np.dtype(number_type(element(schema.field(at).type))) for at in choice.used}
        if np.result_type(*types).itemsize == 1 and _may_have_nulls(parquet.metadata, set(names)):
            types.add(np.dtype(np.float64))  # to hold NaN
        return types

    def _add_groups(self, file: InputFile, metadata: Any, opener: _Opener) -> None:
        shard, first_row = len(self.shards) - 1, 0
        for number in range(metadata.num_row_groups):
            if n_rows := metadata.row_group(number).num_rows:
                self._groups.append(_Group(file.name, shard, number, first_row, n_rows, opener, threading.Lock()))
                first_row += n_rows

    def _widen_id_type(self, kind: Any, place: str) -> None:
        """Find one type for the ids of all shards now, not when the job is done."""
        if pa.types.is_nested(kind):
            raise InputError(f"{place}: an id is one value, not a list or a record")
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        schemas = [
            pa.schema({"id": self._id_type}),
            pa.schema({"id": pa.string() if kind == pa.string_view() else kind}),
        ]
        try:
            self._id_type = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            raise InputError(f"{place}: its ids are {kind}, but earlier ones are {self._id_type}") from None

    @property
    def resident(self) -> bool:
        return self._values.resident

    def _read(self, start: int, stop: int) -> Rows:
        for at, _, _ in overlaps(self._group_starts, start, stop):
            # While another thread decodes this group, decode one that will be wanted next.
            for ahead in range(at, min(at + GROUPS_AHEAD, len(self._groups))):
                if at not in self._decoded:
                    self._decode_once(ahead, wait=False)
            self._decode_once(at, wait=True)
        weights = None if self._weights is None else self._weights.get(start, stop)[:, 0]
        return Rows(self._values.get(start, stop), weights)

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
        start, stop = self._group_starts[at : at + 2]
        group = self._groups[at]
        file, choice = self.shards[group.shard].file, self.shards[group.shard].choice
        names, row_bytes = tuple(_names(choice, choice.used)), self.n_columns * self.dtype.itemsize
        tiles = range(start, stop, TILE_BYTES // row_bytes | 16)  # columns a power of two apart would share cache lines
        # Other readers decode other groups meanwhile, so a group takes only its share of the processors.
        n_threads = max(1, round(min(self._threads, MOST_PARSING_THREADS) * (stop - start) / self.n_rows))
        if len(names) > FEW_COLUMNS and (len(tiles) > 1 or len(names) > MOST_PANEL_COLUMNS):
            self._decode_by_columns(group, tiles, names, n_threads)
        else:
            # pyarrow's own pool takes a thread for each column, whatever the limit here.
            use_threads = n_threads > 1 and min(len(names), pa.cpu_count()) <= self._threads
            how = self.dtype, self.n_columns, use_threads, self.options.fills_gaps
            pieces = file.read(_tiles, group, tiles.step, (names,), *how)
            for first, values in zip(tiles, pieces, strict=True):
                self._values.put(first, values)
        if self._weights is not None and choice.weights is not None:
            pieces = file.read(_tiles, group, tiles.step, (tuple(_names(choice, [choice.weights])),), np.dtype("f8"))
            for first, values in zip(tiles, pieces, strict=True):
                self._weights.put(first, values)
        if self.wants_ids and choice.id is not None:
            schema, first = pa.schema({"id": self._id_type}), start
            for message in file.read(_id_messages, group, choice.fields[choice.id].name, self._id_type):
                self._ids.put(first, message)
                first += len(pa.ipc.read_record_batch(message, schema))

    def _decode_by_columns(self, group: _Group, tiles: range, names: tuple[str, ...], n_threads: int) -> None:
        """A column's page and dictionary stay in the CPU's cache only while few others are decoded beside it."""
        column_bytes = min(tiles.step, tiles.stop - tiles.start) * self.dtype.itemsize
        width = min(MOST_PANEL_COLUMNS, PIECE_BYTES // column_bytes + 1)

        def fill(thread: int) -> None:
            columns = range(thread * width, len(names), n_threads * width)
            panels = tuple(names[column : column + width] for column in columns)
            how = self.dtype, 1, False, self.options.fills_gaps
            pieces = self.shards[group.shard].file.read(_tiles, group, tiles.step, panels, *how)
            for (column, first), values in zip(product(columns, tiles), pieces, strict=True):
                self._values.put_columns(first, column, values)

        with DaemonExecutor(n_threads) as pool:
            fills = [pool.submit(fill, thread) for thread in range(n_threads)]
            futures.wait(fills)  # after a failure too, since the group may be decoded again
            for done in fills:
                done.result()
            list(pool.map(self._values.transpose, tiles, [*tiles[1:], tiles.stop]))

    def _place(self, shard: int, row: int, column: int | None) -> str:
        choice, place = self.shards[shard].choice, f"row {row} (counting from 0)"
        if column is None:
            return place
        if choice.fields[choice.used[0]].is_vector:
            return f"{place}, column {choice.label(choice.used[0])}, element {column}"
        return f"{place}, column {choice.label(choice.used[column])}"

    def cells(self, shard: int, positions: list[int]) -> Iterator[Any]:
        names = _names(self.shards[shard].choice, positions)
        with self.shards[shard].file.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=BUFFER_BYTES, pre_buffer=False)
            for number in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(number)
                step = min(TEXT_ID_BATCH_ROWS, TILE_BYTES * group.num_rows // max(1, group.total_byte_size) + 1)
                yield from (batch.select(names) for batch in parquet.iter_batches(step, [number], names, False))

    def ids(self) -> Iterator[Any]:
        for at in range(len(self._groups)):
            self._decode_once(at, wait=True)
        return self._ids.pieces(self._id_type, self.n_rows)


def _as(array: Any, kind: Any) -> Any:
    return array if array.type == kind else array.cast(kind, safe=False)
