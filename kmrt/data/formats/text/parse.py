"""A chunk of text to numbers: by pyarrow if it is a clean table, else cell by cell, to the same result."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kmrt.data.arrow import to_arrow_text, to_matrix, to_vector
from kmrt.data.cells import is_number, number, unreadable
from kmrt.data.columns import EXCLUDED, Choice
from kmrt.data.fields import COUNTS_ROWS, EMPTY
from kmrt.data.formats.columnar.left_out import (
    FEW_WORDS,
    HAS_NUMBERS,
    STOPS_COUNTING,
    late_numbers,
    must_lack_numbers,
    out_of_order,
)
from kmrt.data.formats.columnar.values import text_vectors
from kmrt.data.formats.text.chunks import count_lines, require_short
from kmrt.data.formats.text.dialect import Dialect, two_readings
from kmrt.data.formats.text.lines import ALIGNED, BadLineError, Line, split_lines
from kmrt.data.source import ReadOptions
from kmrt.rows import Array

GAPS = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "?", "-", ".", "#N/A")
WORDS = pa.dictionary(pa.int32(), pa.string())
MOST_ARROW_COLUMNS = 1 << 14  # pyarrow takes some kB for each


class Parsed(NamedTuple):
    numbers: Array  # the clustered columns, then the weights
    ids: Any  # a pyarrow array, or None
    lines: Counter[str]  # by kind


def _single_spaced(chunk: bytes) -> Array:
    """Return aligned text with one space between its fields, and none around them."""
    text = np.frombuffer(b"\n" + chunk.replace(b"\t", b" ") + b"\n", np.uint8)
    text = text[np.append((text[:-1] != ord(" ")) | (text[1:] > ord(" ")), True)]
    spaced: Array = text[1:][(text[1:] != ord(" ")) | (text[:-1] > ord(" "))]
    return spaced


class Parser:
    def __init__(self, dialect: Dialect, choice: Choice, sample: Sequence[Sequence[str]], options: ReadOptions) -> None:
        self._fills_gaps, self._ragged = options.fills_gaps, np.inf if options.fills_gaps else None
        self.dialect, self._choice, fields = dialect, choice, choice.fields
        self._numbers, self._width, self._sample = choice.numbers, len(fields), sample
        self._units = [fields[at].unit for at in self._numbers]
        self._length = choice.first.length
        # Joined files repeat their header. If only --header told that its numbers are names, a row may equal it.
        names = dialect.top.names
        self._header = None if options.header and all(map(is_number, names or ())) else names
        named = [number(self._header[at], dialect.decimal or ".") for at in self._numbers] if self._header else []
        self._header_as_row = np.array(named, np.float64) if named and None not in named else None
        self._watched = dict.fromkeys(must_lack_numbers(choice), HAS_NUMBERS)
        for at in (*choice.left_out, choice.id or 0) if choice.is_default and not self._length else ():
            if fields[at].no_feature == COUNTS_ROWS and choice.left_out.get(at) != EXCLUDED:
                self._watched[at] = STOPS_COUNTING
        types = {at: WORDS if len(set(sample[at])) < FEW_WORDS else pa.string() for at in self._watched}
        types |= {at: WORDS if fields[at].unit else pa.float64() for at in self._numbers}
        types |= {choice.used[0]: pa.string()} if self._length else {}
        is_simple = bool(choice.used) and choice.id not in self._numbers and self._width <= MOST_ARROW_COLUMNS
        self._types = types | ({} if choice.id is None else {choice.id: pa.string()})
        conversion = partial(
            csv.ConvertOptions,
            check_utf8=False,
            column_types={str(at): kind for at, kind in self._types.items()},
            include_columns=list(map(str, self._types)),
            decimal_point=dialect.decimal or ("\x7f" if dialect.delimiter == ";" else "."),  # 1.200 is still in doubt
        )
        # Looking for gaps takes a fifteenth of pyarrow's time, so it begins once a chunk has failed without that.
        self._conversions = [conversion(null_values=gaps) for gaps in ((), GAPS) if is_simple]
        self._names, self._number_names = list(map(str, range(self._width))), list(map(str, self._numbers))

    def parse(self, chunk: bytes) -> Parsed:
        require_short(chunk)
        for conversion in self._conversions:
            with suppress(pa.ArrowInvalid, BadLineError):  # the other way names the line
                if parsed := self._parse_clean(chunk, conversion):
                    return parsed
            self._conversions = self._conversions[-1:]
        return self._parse_cells(chunk)

    def _value(self, cell: str, unit: str, line: int = 0) -> float | None:
        value = number(cell, self.dialect.decimal or ".", unit)
        if not self.dialect.decimal and (comma := number(cell, ",", unit)) not in (None, value):
            if ("," in cell) if self.dialect.delimiter != ";" else value is not None:
                raise two_readings(line, cell, unit)
            value = comma if value is None else value
        return unreadable(cell) if value is None and self._fills_gaps else value

    def _check_left_out(self, at: int, cells: Any, rows: Sequence[Line] = ()) -> None:
        problem = self._watched[at]
        if odd := late_numbers(cells, self._sample[at]) if problem == HAS_NUMBERS else out_of_order(cells):
            line = next((line.number for line in rows if line.cells[at] in odd), 1)
            raise BadLineError(line, f"column {self._choice.label(at)} {problem}")

    def read_clean(self, chunk: bytes, conversion: Any) -> Any:
        """Return pyarrow's table of the chunk, or None if pyarrow would split the lines wrongly."""
        delimiter, has_quotes = self.dialect.delimiter, b'"' in chunk
        if has_quotes and b' "' in chunk and (delimiter == ALIGNED or delimiter.encode() + b" " in chunk):
            return None  # pyarrow sees no quotation mark after a space, and spaces within quotes must stay
        text = pa.py_buffer(_single_spaced(chunk) if delimiter == ALIGNED else chunk)
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self._names)
        parsing = csv.ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"')
        return csv.read_csv(text, reading, parsing, conversion)

    def _parse_clean(self, chunk: bytes, conversion: Any) -> Parsed | None:
        if (table := self.read_clean(chunk, conversion)) is None:
            return None
        kinds, n_lines = Counter(row=table.num_rows), count_lines(chunk)
        if b'"' in chunk and table.num_rows < n_lines:  # pyarrow lets a stray quotation mark swallow rows
            deque(self.rows(chunk, kinds := Counter()), 0)
        if not 0 < table.num_rows == kinds["row"]:
            return None
        kinds["blank"] = n_lines - kinds.total()
        (batch,) = table.combine_chunks().to_batches()
        if any(self._units) or self._length:
            numbers = np.column_stack(list(map(self._column, batch.select(self._number_names).columns, self._units)))
        else:
            numbers = to_matrix(batch.select(self._number_names))
        may_lack_first = self._units[0] or self._length or batch[self._number_names[0]].null_count
        if may_lack_first and np.isnan(numbers).all(axis=1).any():
            return None  # perhaps a comment, or a line of bare delimiters
        named = None if self._length else self._header_as_row
        if named is not None and (numbers[numbers[:, 0] == named[0]] == named).all(axis=1).any():
            return None
        for at in self._watched:
            self._check_left_out(at, getattr(batch[str(at)], "dictionary", batch[str(at)]))
        ids = None if self._choice.id is None else batch[str(self._choice.id)]
        if ids is not None and any(space in ids.buffers()[2].to_pybytes() for space in (b" ", b"\t")):
            from pyarrow.compute import ascii_trim

            ids = ascii_trim(ids, " \t")
        return Parsed(numbers, ids, kinds)

    def _column(self, column: Any, unit: str) -> Array:
        if not unit:
            return text_vectors(column, self._length) if column.type == pa.string() else to_vector(column)
        values: Array = np.array([self._value(cell, unit) for cell in column.dictionary.to_pylist()], np.float64)
        return values[to_vector(column.indices)]

    def rows(self, chunk: bytes, kinds: Counter[str] | None = None) -> Iterator[Line]:
        """Yield the lines that are rows, valid or not, and count the kinds of all that are not blank."""
        kinds = Counter() if kinds is None else kinds
        for line in split_lines(chunk.decode(), self.dialect.delimiter, self._width):
            is_header = line.cells == self._header
            if is_header or (line.is_marked and line.is_comment(self.is_ragged(line), self._numbers)):
                kinds["header" if is_header else "comment"] += line.last - line.number + 1
            else:
                kinds["row"] += 1
                kinds["continued"] += line.last - line.number
                yield line

    def is_ragged(self, line: Line) -> bool:
        lacks = any(field.unusable != EMPTY for field in self._choice.fields[len(line.cells) :])
        return lacks or any(line.cells[self._width :])

    def _parse_cells(self, chunk: bytes) -> Parsed:
        kinds: Counter[str] = Counter()
        lines, values, whole = list(self.rows(chunk, kinds)), [], []
        plain = list(zip(self._numbers, self._units, strict=True))[bool(self._length) :]
        if_ragged = [self._ragged] * len(plain)
        for line in lines:
            is_ragged = len(cells := line.cells) != self._width and self.is_ragged(line)
            if is_ragged and not self._choice.used:  # there is no number to mark it invalid
                raise BadLineError(line.number, f"it has {len(cells)} fields, not {self._width}; correct it")
            cells += [""] * (self._width - len(cells))
            whole += [line] * (not is_ragged)
            values.append(if_ragged if is_ragged else [self._value(cells[at], unit, line.number) for at, unit in plain])
        numbers = np.array(values, np.float64).reshape(len(lines), len(plain))  # None becomes NaN
        if self._length:
            texts = [line.cells[self._numbers[0]] * (not self.is_ragged(line)) for line in lines]
            numbers = np.column_stack([text_vectors(to_arrow_text(texts), self._length), numbers])
        for at in self._watched:
            cells = [line.cells[at] for line in whole]
            cells = list(dict.fromkeys(cells)) if self._types[at] == WORDS else cells
            self._check_left_out(at, to_arrow_text(cells), whole)
        kinds["blank"] = count_lines(chunk) - kinds.total()
        ids = None if self._choice.id is None else to_arrow_text([line.cells[self._choice.id] for line in lines])
        return Parsed(numbers, ids, kinds)
