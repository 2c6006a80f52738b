"""JSON Lines, and a JSON array of records. pyarrow parses them, and `json` the pieces that pyarrow refuses."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import json as arrow_json

from kmrt.data.arrow import cast
from kmrt.data.files import InputFile
from kmrt.data.formats.columnar.schema import SPARK_TYPE
from kmrt.data.formats.columnar.table import BatchTable
from kmrt.data.formats.format import Request
from kmrt.data.formats.text.chunks import CHUNK_BYTES, TextFile, count_lines, require_short
from kmrt.data.formats.text.lines import ALIGNED, BadLineError
from kmrt.data.table import MOST_PARSING_THREADS
from kmrt.errors import InputError
from kmrt.executor import map_ahead

ROW = "values"  # the column of records that are bare lists or numbers
MOST_ARRAY_BYTES = 1 << 30  # an array is held whole
LINES_OF_LISTS = re.compile(rb"\s*\[[^\[\]{}\n]*\]\s*\n\s*\[")
ONE_OBJECT = "write one record on each line, as pandas does with to_json(orient='records', lines=True)"


def _flat(names: list[str], columns: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the members of nested objects as columns such as `size.width`. Spark's vectors stay whole."""
    for name, column in zip(names, columns, strict=True):
        members = [field.name for field in column.type] if pa.types.is_struct(column.type) else None
        if members is None:
            yield name, column
        elif {"type", "values"} <= set(members) <= set(SPARK_TYPE.names) and column.field("type").type == pa.int64():
            by_name = dict(zip(members, column.flatten(), strict=True))
            parts = [by_name.get(each.name, pa.nulls(len(column))).cast(each.type) for each in SPARK_TYPE]
            yield name, pa.StructArray.from_arrays(parts, SPARK_TYPE.names)
        else:
            yield from _flat([f"{name}.{member}" for member in members], column.flatten())


def _column(values: list[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the suffix and the array of each column that the values give. Values of mixed kinds become text."""
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        yield "", pa.array(values)
        return
    if all(isinstance(value, dict | None) for value in values):
        for key in dict.fromkeys(key for value in values for key in value or ()):
            members = _column([(value or {}).get(key) for value in values])
            yield from ((f".{key}{suffix}", array) for suffix, array in members)
    else:
        texts = (value if isinstance(value, str | None) else json.dumps(value) for value in values)
        yield "", pa.array([text and text.encode(errors="replace") for text in texts], pa.string())


def _by_lines(chunk: bytes) -> tuple[list[str], list[Any]]:
    records = []
    for number, line in enumerate(chunk.splitlines(), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            advice = f"; {ONE_OBJECT}" * (line.strip() == b"{")
            raise BadLineError(number, f"it is no JSON record ({getattr(error, 'msg', error)}){advice}") from None
    wrapped = [record if isinstance(record, dict) else {ROW: record} for record in records]
    named = [
        (key + suffix, array)
        for key in dict.fromkeys(chain.from_iterable(wrapped))
        for suffix, array in _column([record.get(key) for record in wrapped])
    ]
    return [name for name, _ in named], [array for _, array in named]


def _parse(chunk: bytes) -> Any:
    require_short(chunk)
    text = chunk
    if chunk.lstrip().startswith(b"["):
        text = b"\n".join(b'{"%b":%b}' % (ROW.encode(), line) for line in chunk.splitlines() if line.strip())
    try:
        reading = arrow_json.ReadOptions(use_threads=False, block_size=len(text) + 1)
        table = arrow_json.read_json(pa.BufferReader(text), reading)
        names, columns = table.column_names, [column.chunk(0) for column in table.combine_chunks().columns]
    except pa.ArrowInvalid as error:
        if "deeply nested" in str(error):
            raise BadLineError(1, f"a record here or below is nested too deeply: {error}") from None
        names, columns = _by_lines(chunk)
    named = list(_flat(names, columns))
    return pa.record_batch([column for _, column in named], [name for name, _ in named])


def _as_lines(document: bytearray, file: InputFile) -> Iterator[bytes]:
    """Yield the records of an array as chunks of lines."""
    try:
        records: list[Any] = msgspec.json.decode(document, type=list[msgspec.Raw])
    except (msgspec.DecodeError, RecursionError):  # `json` names the line, and takes Python's NaN
        try:
            records = [json.dumps(record).encode() for record in json.loads(document)]
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file.name} is damaged or cut short: {error}") from None
    step = CHUNK_BYTES * len(records) // len(document) + 1
    for start in range(0, len(records), step):
        yield b"\0".join(records[start : start + step]).translate(bytes.maketrans(b"\0\r\n", b"\n  "))


def _as_text(column: Any) -> Any:
    if pa.types.is_nested(column.type):
        texts = [None if value is None else msgspec.json.encode(value) for value in column.to_pylist()]
        return pa.array(texts, pa.string())
    return cast(column, pa.string())


class JsonTable(BatchTable):
    format = "JSON"
    result_suffix = ".csv"

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        for shard in self.shards:
            is_by_columns = any((field.name or "").endswith(".0") for field in shard.choice.fields)  # as pandas saves
            if shard.n_rows == 1 and (is_by_columns or (self.n_rows == 1 and request.like is None)):
                raise InputError(f"{shard.file.name} is one JSON object, not a table; {ONE_OBJECT}")

    def cells(self, shard: int, positions: list[int]) -> Iterator[Any]:
        """The type of a column may differ from one chunk to the next, so all are given as text."""
        for batch in super().cells(shard, positions):
            yield pa.record_batch(list(map(_as_text, batch.columns)), batch.schema.names)

    def _chunks(self, file: InputFile) -> Iterator[bytes]:
        text = TextFile(file, self.options.encoding)
        head = next(text.blocks(), b"")
        if not head.lstrip().startswith(b"[") or LINES_OF_LISTS.match(head):
            return text.chunks(0, ALIGNED, 1)
        document = bytearray()
        for block in text.blocks():
            document += block
            if len(document) > MOST_ARRAY_BYTES:
                raise InputError(f"{file.name} is a JSON array of over {MOST_ARRAY_BYTES >> 30} GiB; {ONE_OBJECT}")
        return _as_lines(document, file)

    def _batches(self, file: InputFile) -> Iterator[Any]:
        threads, n_lines = min(self._request.threads, MOST_PARSING_THREADS), 0
        try:
            for count, batch in map_ahead(
                lambda chunk: (count_lines(chunk), _parse(chunk)), self._chunks(file), threads
            ):
                n_lines += count
                yield batch
        except BadLineError as error:
            raise InputError(f"{file.name}, line {n_lines + error.args[0]}: {error.args[1]}") from None
