"""A chunk of text to numbers: by pyarrow if it is a clean table, else cell by cell, to the same result."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kmrt.data.arrow import to_arrow_text, to_matrix, to_vector
from kmrt.data.cells import is_text, number, unreadable
from kmrt.data.columns import EXCLUDED, Choice
from kmrt.data.fields import COUNTS_ROWS, DATES, EMPTY, SAMPLE_ROWS, looks_numeric
from kmrt.data.formats.text.chunks import count_lines
from kmrt.data.formats.text.dialect import Dialect, two_readings
from kmrt.data.formats.text.lines import ALIGNED, BadLineError, Line, split_lines
from kmrt.rows import Array

GAPS = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "?", "-", ".", "#N/A")
WORDS = pa.dictionary(pa.int32(), pa.string())
PROBED_CELLS = 32  # of a chunk's suspect cells, in a column that was left out for what its first cells hold
FEW_WORDS = 8
EDGE_OF_NUMBER = np.isin(np.arange(256), list(b"0123456789+-.()% $" + "€£".encode()))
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


def _dense_numerals(cells: Any) -> list[int]:
    """Return the cells that begin and end like a number, where they are as dense as a column of numbers needs."""
    ends, text = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1), np.frombuffer(cells.buffers()[2], "u1")
    rows, run = np.flatnonzero(ends[:-1] < ends[1:]), SAMPLE_ROWS // 4
    rows = rows[EDGE_OF_NUMBER.take(text.take(ends.take(rows)))]
    rows = rows[EDGE_OF_NUMBER.take(text.take(ends.take(rows + 1) - 1))]
    return list(rows[run:][rows[run:] - rows[:-run] < SAMPLE_ROWS].tolist())


class Parser:
    def __init__(self, dialect: Dialect, choice: Choice, sample: Sequence[Sequence[str]], fills_gaps: bool) -> None:
        self._fills_gaps, self._ragged = fills_gaps, np.inf if fills_gaps else None
        self.dialect, self._choice, fields = dialect, choice, choice.fields
        self._numbers, self._width, self._sample = choice.numbers, len(fields), sample
        self._units = [fields[at].unit for at in self._numbers]
        unused = [at for at, why in choice.left_out.items() if why != EXCLUDED] if choice.is_default else []
        self._watched = {
            at: "numbers" for at in unused if fields[at].unusable not in (None, DATES) and not fields[at].no_feature
        }
        if choice.is_default:
            self._watched |= {at: "count" for at in (*unused, choice.id or 0) if fields[at].no_feature == COUNTS_ROWS}
        types = {at: WORDS if len(set(sample[at])) < FEW_WORDS else pa.string() for at in self._watched}
        types |= {at: WORDS if fields[at].unit else pa.float64() for at in self._numbers}
        self._is_simple = choice.id not in self._numbers and self._width <= MOST_ARROW_COLUMNS
        self._types = types | ({} if choice.id is None else {choice.id: pa.string()})
        self._conversion = csv.ConvertOptions(
            check_utf8=False,
            column_types={str(at): kind for at, kind in self._types.items()},
            include_columns=list(map(str, self._types)),
            null_values=GAPS,
            decimal_point=dialect.decimal or ("\x7f" if dialect.delimiter == ";" else "."),  # 1.200 is still in doubt
        )
        self._names, self._number_names = list(map(str, range(self._width))), list(map(str, self._numbers))

    def parse(self, chunk: bytes) -> Parsed:
        with suppress(pa.ArrowInvalid, BadLineError):  # the other way names the line
            if self._is_simple and (parsed := self._parse_clean(chunk)):
                return parsed
        return self._parse_cells(chunk)

    def _value(self, cell: str, unit: str, line: int = 0) -> float | None:
        value = number(cell, self.dialect.decimal or ".", unit)
        if not self.dialect.decimal and (comma := number(cell, ",", unit)) not in (None, value):
            if ("," in cell) if self.dialect.delimiter != ";" else value is not None:
                raise two_readings(line, cell, unit)
            value = comma if value is None else value
        return unreadable(cell) if value is None and self._fills_gaps else value

    def _check_left_out(self, at: int, cells: Any, rows: Sequence[Line] = ()) -> None:
        """A column that was left out for what its first cells hold must go on as it began."""
        suspects: Sequence[int] = range(len(cells))
        if len(cells) > SAMPLE_ROWS:
            suspects = (self._watched[at] == "numbers" and _dense_numerals(cells)) or suspects
            suspects = suspects[:: -(len(suspects) // PROBED_CELLS + 1)][::-1]
        probed = [str(cells[row]).strip() for row in suspects]
        if self._watched[at] == "count":
            counts = [number(cell, ".") or 0 for cell in probed if not is_text(cell)]
            odd = {probed[-1]} if any(a >= b for a, b in pairwise(counts)) else set()
            problem = "stops counting the rows"
        else:
            odd = set(filter(looks_numeric, set(probed).difference(self._sample[at])))
            n_texts = len(set(filter(is_text, probed)) - odd) if odd else 0
            odd = odd if len(odd) >= min(n_texts, max(FEW_WORDS, n_texts // 3)) else set()
            problem = "has numbers, which it lacks at the top of the file"
        if odd:
            line = next((line.number for line in rows if line.cells[at] in odd), 1)
            advice = "cluster it with --columns, or leave it out with --exclude"
            raise BadLineError(line, f"column {self._choice.label(at)} {problem}; {advice}")

    def read_clean(self, chunk: bytes, conversion: Any) -> Any:
        """Return pyarrow's table of the chunk, or None if pyarrow would split the lines wrongly."""
        delimiter, has_quotes = self.dialect.delimiter, b'"' in chunk
        if has_quotes and b' "' in chunk and (delimiter == ALIGNED or delimiter.encode() + b" " in chunk):
            return None  # pyarrow sees no quotation mark after a space, and spaces within quotes must stay
        text = pa.py_buffer(_single_spaced(chunk) if delimiter == ALIGNED else chunk)
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self._names)
        parsing = csv.ParseOptions(delimiter=delimiter, quote_char=has_quotes and '"')
        return csv.read_csv(text, reading, parsing, conversion)

    def _parse_clean(self, chunk: bytes) -> Parsed | None:
        if (table := self.read_clean(chunk, self._conversion)) is None:
            return None
        kinds, n_lines = Counter(row=table.num_rows), count_lines(chunk)
        if b'"' in chunk and table.num_rows < n_lines:  # pyarrow lets a stray quotation mark swallow rows
            deque(self.rows(chunk, kinds := Counter()), 0)
        if not 0 < table.num_rows == kinds["row"]:
            return None
        kinds["blank"] = n_lines - kinds.total()
        (batch,) = table.combine_chunks().to_batches()
        if any(self._units):
            numbers = np.column_stack(list(map(self._column, batch.select(self._number_names).columns, self._units)))
        else:
            numbers = to_matrix(batch.select(self._number_names))
        if (self._units[0] or batch[self._number_names[0]].null_count) and np.isnan(numbers).all(axis=1).any():
            return None  # perhaps a comment, or a line of bare delimiters
        for at in self._watched:
            self._check_left_out(at, getattr(batch[str(at)], "dictionary", batch[str(at)]))
        ids = None if self._choice.id is None else batch[str(self._choice.id)]
        if ids is not None and any(space in ids.buffers()[2].to_pybytes() for space in (b" ", b"\t")):
            from pyarrow.compute import ascii_trim

            ids = ascii_trim(ids, " \t")
        return Parsed(numbers, ids, kinds)

    def _column(self, column: Any, unit: str) -> Array:
        if not unit:
            return to_vector(column)
        values: Array = np.array([self._value(cell, unit) for cell in column.dictionary.to_pylist()], np.float64)
        return values[to_vector(column.indices)]

    def rows(self, chunk: bytes, kinds: Counter[str] | None = None) -> Iterator[Line]:
        """Yield the lines that are rows, valid or not, and count the kinds of all that are not blank."""
        kinds = Counter() if kinds is None else kinds
        for line in split_lines(chunk.decode(), self.dialect.delimiter, self._width):
            is_header = line.cells == self.dialect.top.names and any(map(is_text, line.cells))  # of joined files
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
        for line in lines:
            is_ragged = len(cells := line.cells) != self._width and self.is_ragged(line)
            cells += [""] * (self._width - len(cells))
            whole += [line] * (not is_ragged)
            pairs = zip(self._numbers, self._units, strict=True)
            values.append(
                [self._ragged if is_ragged else self._value(cells[at], unit, line.number) for at, unit in pairs]
            )
        for at in self._watched:
            cells = [line.cells[at] for line in whole]
            cells = list(dict.fromkeys(cells)) if self._types[at] == WORDS else cells
            self._check_left_out(at, to_arrow_text(cells), whole)
        kinds["blank"] = count_lines(chunk) - kinds.total()
        ids = None if self._choice.id is None else to_arrow_text([line.cells[self._choice.id] for line in lines])
        return Parsed(np.array(values, np.float64).reshape(-1, len(self._numbers)), ids, kinds)  # None becomes NaN
