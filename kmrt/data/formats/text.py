"""CSV, TSV and aligned text, parsed once as they are opened."""

import re
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.files import InputFile
from kmrt.data.formats.chunks import TextFile, count_lines
from kmrt.data.formats.dialect import BadLineError, Dialect, Line, find_dialect
from kmrt.data.formats.parse import Parsed, Parser
from kmrt.data.outages import without_waiting
from kmrt.data.source import Columns, ReadOptions
from kmrt.data.store import ParsedMatrix, spool_folder, spooling
from kmrt.data.table import MOST_PARSING_THREADS, Shard, Table
from kmrt.errors import InputError, KmrtError
from kmrt.executor import DaemonExecutor
from kmrt.rows import Rows

ID_MEMORY_BYTES = 8 << 20
TOTALS_LINE = re.compile(rb'[\r\n][ "]*(grand )?(totals?|sum)\b[^\r\n]*[\s,;]*\Z', re.IGNORECASE)
FindDialect = Callable[[str, ReadOptions, str, Dialect | None], Dialect | None]


@dataclass
class _Text:
    """What it takes to find a row's line again. Line numbers are not kept, as only an error needs one."""

    file: TextFile
    parser: Parser
    chunk_rows: list[int] = field(default_factory=list)

    def line(self, row: int) -> Line | None:
        above = self.parser.dialect.skipped_lines
        for chunk, n_rows in zip(self.file.chunks(self.parser.dialect), self.chunk_rows, strict=False):
            if row < n_rows:
                line = next(islice(self.parser.rows(chunk), row, None), None)
                return line and line._replace(number=above + line.number)
            row, above = row - n_rows, above + count_lines(chunk)
        return None

    def parsed(self, pool: Executor, most_under_way: int) -> Iterator[tuple[bytes, Parsed]]:
        """Each chunk in order."""
        under_way: deque[tuple[bytes, Future[Parsed]]] = deque()
        chunks = self.file.chunks(self.parser.dialect)
        while True:
            with self._naming_line(lambda: len(self.chunk_rows) + len(under_way)):
                for chunk in islice(chunks, most_under_way - len(under_way)):
                    under_way.append((chunk, pool.submit(self.parser.parse, chunk)))
            if not under_way:
                return
            chunk, future = under_way.popleft()
            with self._naming_line(lambda: len(self.chunk_rows)):
                parsed = future.result()
            self.chunk_rows.append(len(parsed.numbers))
            yield chunk, parsed

    @contextmanager
    def _naming_line(self, n_chunks_above: Callable[[], int]) -> Iterator[None]:
        try:
            yield
        except BadLineError as error:
            dialect, (line, reason) = self.parser.dialect, error.args
            line += dialect.skipped_lines + sum(map(count_lines, islice(self.file.chunks(dialect), n_chunks_above())))
            raise InputError(f"{self.file.file.name}, line {line}: {reason}") from None


class TextTable(Table):
    result_suffix = ".csv"
    dtype = np.dtype(np.float64)

    def __init__(
        self,
        files: list[InputFile],
        options: ReadOptions,
        like: Columns | None,
        memory_bytes: float,
        threads: int,
        progress: Callable[[int], None] | None = None,
        find: FindDialect = find_dialect,
    ) -> None:
        super().__init__(files, options, like)
        self._memory_bytes, self._progress = memory_bytes, progress
        self._threads = min(threads, MOST_PARSING_THREADS)
        self._texts: list[_Text] = []
        self._ids = tempfile.SpooledTemporaryFile(ID_MEMORY_BYTES, dir=spool_folder())  # noqa: SIM115
        weakref.finalize(self, self._ids.close)
        self._id_batches: list[tuple[int, int, int]] = []  # offset and size in the spool, and rows
        with DaemonExecutor(self._threads) as pool:
            for file in files:
                text = TextFile(file, options.encoding)
                earlier = self._texts[0].parser.dialect if self._texts else None
                if (dialect := find(text.head(), options, file.name, earlier)) is not None:
                    self._parse(text, dialect, pool)
        self._finish_opening()

    def _parse(self, file: TextFile, dialect: Dialect, pool: Executor) -> None:
        choice = self._choose(file.file, dialect.fields)
        width, start = len(choice.used), self.n_rows
        is_first = not self.shards
        if is_first:
            share = self._memory_bytes / len(choice.numbers)
            self._values = ParsedMatrix(width, self.dtype, share * width)
            self._weights = None if choice.weights is None else ParsedMatrix(1, self.dtype, share)
        text = _Text(file, Parser(dialect, choice))
        stop, last_chunk = start, b""
        for chunk, (numbers, ids) in text.parsed(pool, 2 * self._threads):
            if len(numbers):
                self._keep(stop, Parsed(numbers, ids), width)
                stop, last_chunk = stop + len(numbers), chunk
        if stop == start:
            return
        self._add(Shard(file.file, choice, stop - start), width)
        self._texts.append(text)
        if is_first:
            self.notes += dialect.notes
            if file.encoding and not self.options.encoding and not file.encoding.startswith("utf"):
                self.notes.append(f"Read the text as {file.encoding}; if names or ids look wrong, give --encoding")
        if stop - start > 2 and TOTALS_LINE.search(last_chunk[-32 * len(choice.fields) - 1024 :]):
            self._drop_totals(start, stop)

    def _keep(self, start: int, parsed: Parsed, width: int) -> None:
        self._values.put(start, parsed.numbers[:, :width])
        if self._weights is not None:
            self._weights.put(start, parsed.numbers[:, width:])
        if parsed.ids is not None:
            message = pa.record_batch([parsed.ids], ["id"]).serialize()
            self._id_batches.append((self._ids.tell(), message.size, len(parsed.ids)))
            with spooling():
                self._ids.write(message)
                self._ids.flush()
        if self._progress is not None:
            self._progress(start + len(parsed.numbers))

    def _drop_totals(self, start: int, stop: int) -> None:
        """Leave out a last line called Total, if it does hold the sums of the others."""
        sums = sum(np.nansum(values, axis=0) for _, values in self.scan(start, stop - 1))
        last = self._values.get(stop - 1, stop)[0]
        if np.isfinite(last).any() and (np.isnan(last) | np.isclose(last, sums, rtol=1e-3)).all():
            self.notes.append(f"Left out the line of totals at the end of {self.shards[-1].file.name}")
            self._starts[-1] -= 1
            self.shards[-1].n_rows -= 1
            if self._id_batches:
                offset, size, n_rows = self._id_batches.pop()
                self._id_batches.append((offset, size, n_rows - 1))

    @property
    def resident(self) -> bool:
        return self._values.resident

    def _read(self, start: int, stop: int) -> Rows:
        weights = None if self._weights is None else self._weights.get(start, stop)[:, 0]
        return Rows(self._values.get(start, stop), weights)

    def recipe(self) -> None:
        """Sending the parsed rows costs less than parsing them again in every process."""

    def _place(self, shard: int, row: int, column: int | None) -> str:
        text, choice, line = self._texts[shard], self.shards[shard].choice, None
        with suppress(KmrtError, BadLineError), without_waiting():  # the file may have changed or gone since
            line = text.line(row)
        place = f"row {row + 1} of its table" if line is None else f"line {line.number}"
        if line is not None and text.parser.is_ragged(line):
            return f"{place} (it has {len(line.cells)} fields, not {len(choice.fields)})"
        if column is None:
            return place
        at = choice.used[column]
        place += f", column {choice.label(at)}"
        if line is None:
            return place
        cell = "".join(line.cells[at : at + 1]).strip()
        return f"{place} ({repr(cell[:40]) if cell else 'empty'})"

    def ids(self) -> Iterator[Any]:
        schema = pa.schema({"id": pa.string()})
        for offset, size, n_rows in self._id_batches:
            self._ids.seek(offset)
            yield pa.ipc.read_record_batch(pa.py_buffer(self._ids.read(size)), schema)[0][:n_rows]
