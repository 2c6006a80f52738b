"""Text files as one table, parsed once as they are opened."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import to_arrow
from kmrt.data.cells import number, vector_length
from kmrt.data.fields import SAMPLE_ROWS, Field, describe
from kmrt.data.files import InputFile
from kmrt.data.formats.format import Request
from kmrt.data.formats.parsed import ParsedTable
from kmrt.data.formats.text.chunks import TextFile
from kmrt.data.formats.text.delimiter import SAMPLE_CELLS
from kmrt.data.formats.text.dialect import Dialect, find_dialect
from kmrt.data.formats.text.header import QUESTION, Top
from kmrt.data.formats.text.lines import BadLineError, Line
from kmrt.data.formats.text.parse import Parsed, Parser
from kmrt.data.formats.text.raw import written_cells
from kmrt.data.formats.text.totals import LABEL, TAIL_ROWS, Totals
from kmrt.data.outages import without_waiting
from kmrt.data.source import ReadOptions
from kmrt.data.table import MOST_PARSING_THREADS, Shard
from kmrt.errors import InputError, KmrtError
from kmrt.executor import map_ahead

FindDialect = Callable[[str, ReadOptions, str, Dialect | None], Dialect | None]


@contextmanager
def _naming_line(file: TextFile, n_lines_above: int = 0) -> Iterator[None]:
    try:
        yield
    except BadLineError as error:
        raise InputError(f"{file.file.name}, line {n_lines_above + error.args[0]}: {error.args[1]}") from None


@dataclass
class _Text:
    """What it takes to find a row's line or its cells again. Line numbers are not kept, as only an error needs one."""

    file: TextFile
    parser: Parser
    width: int
    chunks: list[tuple[int, int, list[int]]] = field(default_factory=list)  # the rows kept, the lines, and the totals

    def _chunks(self) -> Iterator[bytes]:
        return self.file.chunks(len(self.parser.dialect.above.encode()), self.parser.dialect.delimiter, self.width)

    def line(self, row: int) -> Line | None:
        above = self.parser.dialect.top.n_lines
        for chunk, (n_rows, n_lines, totals) in zip(self._chunks(), self.chunks, strict=False):
            if row < n_rows:
                rows = (line for at, line in enumerate(self.parser.rows(chunk)) if at not in totals)
                line = next(islice(rows, row, None), None)
                return line and line._replace(number=above + line.number)
            row, above = row - n_rows, above + n_lines
        return None

    def cells(self, positions: list[int], threads: int, read: Callable[..., Any]) -> Iterator[Any]:
        chunks = zip(self._chunks(), self.chunks, strict=False)
        wanted = ((self.parser, chunk, positions, n_rows, totals) for chunk, (n_rows, _, totals) in chunks if n_rows)
        return map_ahead(lambda arguments: read(*arguments), wanted, threads)

    def parsed(self, threads: int) -> Iterator[tuple[bytes, Parsed]]:
        results = map_ahead(lambda chunk: (chunk, self.parser.parse(chunk)), self._chunks(), threads)
        above = self.parser.dialect.top.n_lines
        while True:
            with _naming_line(self.file, above):
                if (result := next(results, None)) is None:
                    return
            above += result[1].lines.total()
            yield result


class TextTable(ParsedTable):
    format = "text"
    result_suffix = ".csv"
    dtype = np.dtype(np.float64)
    _id_type = pa.string()

    def __init__(self, request: Request, find: FindDialect = find_dialect) -> None:
        super().__init__(request)
        self._threads = min(request.threads, MOST_PARSING_THREADS)
        self._texts: list[_Text] = []
        # The first rows judge the columns, even if they are spread over several shards.
        found, ahead = self._dialects(find), []
        self._sample: list[list[str]] = []
        for file, dialect in found:
            ahead.append((file, dialect))
            self._sample += dialect.sample * self._are_alike(dialect, ahead[0][1])
            if len(self._sample) >= min(SAMPLE_ROWS // 2, SAMPLE_CELLS // len(self._sample[0])):
                break
        for file, dialect in chain(ahead, found):
            self._parse(file, dialect, self._are_alike(dialect, ahead[0][1]))
        self._finish_opening()

    @staticmethod
    def _are_alike(one: Dialect, other: Dialect) -> bool:
        return (one.top.names, len(one.sample[0])) == (other.top.names, len(other.sample[0]))

    def _dialects(self, find: FindDialect) -> Iterator[tuple[TextFile, Dialect]]:
        first = None
        for file in self.files:
            text = TextFile(file, self.options.encoding)
            with _naming_line(text):
                dialect = find(text.head(), self.options, file.name, first)
            if dialect is not None:
                first = first or dialect
                yield text, dialect

    def _describe(self, file: InputFile, top: Top, sample: Sequence[Sequence[str]]) -> list[Field]:
        unnamed: list[str | None] = [None] * len(sample)
        return describe(top.names or unnamed, sample, range(top.n_index))

    def _parse(self, file: TextFile, dialect: Dialect, is_like_first: bool) -> None:
        sample = list(zip(*(self._sample if is_like_first else dialect.sample), strict=True))
        if is_like_first and self.shards:
            choice = self.shards[0].choice
        else:
            fields = self._describe(file.file, dialect.top, sample)
            choice = self._choose(file.file, fields, f", from line {dialect.top.n_lines + 1}")
        width, start = choice.first.length or len(choice.used), self.n_rows
        if not self.shards:
            row_bytes = sum(len(" ".join(row)) + 1 for row in dialect.sample) / len(dialect.sample)
            self._make_room(width, 1.2 * sum(each.size for each in self.files) / row_bytes, is_guess=True)
            self.notes += ["The comma is the decimal mark"] * (dialect.decimal == ",")
        text, stop = _Text(file, Parser(dialect, choice, sample, self.options), len(sample)), start
        totals = Totals(self._values, start, width)
        self.lines += dialect.top.kinds
        for chunk, (numbers, ids, lines) in text.parsed(self._threads):
            if sums := totals.find(chunk, numbers[:, :width], stop, text.parser.rows) if len(numbers) and width else []:
                kept = np.delete(np.arange(len(numbers)), sums)
                numbers, ids = numbers[kept], ids and ids.take(to_arrow(kept))
            text.chunks.append((len(numbers), lines.total(), sums))
            self.lines += lines - Counter(row=len(sums)) + Counter(total=len(sums))
            if len(numbers):
                self._keep(stop, numbers[:, :width], numbers[:, width:], ids)
                stop += len(numbers)
        note = f"The text is read as {file.encoding}; if names or ids look wrong, give --encoding"
        if file.encoding == "cp1252" and not self.options.encoding and note not in self.notes:
            self.notes.append(note)
        if stop > start:
            self._add(Shard(file.file, choice, stop - start), width)
            self._texts.append(text)
            with _naming_line(file):
                self._check_top(dialect, start, stop)
            if (row := totals.first_mismatch) is not None and row >= max(stop - TAIL_ROWS, start + TAIL_ROWS):
                problem = "it is labelled like a line of totals, but is not the sum or mean of the rows above it"
                raise InputError(f"{self.locate(row, None)}: {problem}; delete it, or give it another label")

    def _check_top(self, dialect: Dialect, start: int, stop: int) -> None:
        """Some things about the first lines show only once all the rows are known."""
        top, first = dialect.top, dialect.sample[0]
        if top.stated_rows and number(count := top.stated_rows.cells[0], ".") != stop - start:
            raise BadLineError(top.stated_rows.number, f"it announces {count} rows, but {stop - start} follow")
        may_count = top.names is None and self.options.header is None and stop - start > 9
        if may_count and first == [str(stop - start - 1), "2"]:
            raise BadLineError(top.n_lines + 1, QUESTION)
        if stop - start > 9 and self.n_columns and any(map(LABEL.fullmatch, first)):
            with np.errstate(all="ignore"):
                sums = np.sum([np.nansum(values, axis=0) for _, values in self.scan(start + 1, stop)], axis=0)
            if np.allclose(self._values.get(start, start + 1)[0], sums, rtol=2e-3, atol=0):
                raise BadLineError(top.n_lines + 1, "it holds the totals of the rows below it; delete it")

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
        at = choice.used[column if len(choice.used) > 1 else 0]
        place += f", column {choice.label(at)}"
        if line is None:
            return place
        cell = "".join(line.cells[at : at + 1])
        if (length := choice.fields[at].length) and vector_length(cell) not in (0, length):
            return f"{place} (a vector of {vector_length(cell):,}, where the first have {length:,})"
        return f"{place} ({repr(cell[:40]) if cell else 'empty'})"

    def cells(self, shard: int, positions: list[int], read: Callable[..., Any] = written_cells) -> Iterator[Any]:
        return self._texts[shard].cells(positions, self._threads, read)
