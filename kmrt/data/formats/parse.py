"""A chunk of text to numbers: by pyarrow if it is a clean table, else cell by cell, to the same result."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kmrt.data.arrow import to_arrow_text, to_matrix
from kmrt.data.columns import EMPTY, Choice
from kmrt.data.formats.chunks import count_lines
from kmrt.data.formats.dialect import ALIGNED, DECIMAL_ADVICE, MISSING, BadLineError, Dialect, Line, number
from kmrt.rows import Array


class Parsed(NamedTuple):
    numbers: Array  # the clustered columns, then the weights
    ids: Any  # a pyarrow array, or None


def _single_spaced(chunk: bytes) -> Array:
    """Aligned text with one space between its fields, and none around them."""
    text = np.frombuffer(b"\n" + chunk.replace(b"\t", b" ") + b"\n", np.uint8)
    text = text[np.append((text[:-1] != ord(" ")) | (text[1:] > ord(" ")), True)]
    spaced: Array = text[1:][(text[1:] != ord(" ")) | (text[:-1] > ord(" "))]
    return spaced


class Parser:
    def __init__(self, dialect: Dialect, choice: Choice) -> None:
        self.dialect, self._choice = dialect, choice
        self._numbers, self._width = choice.numbers, len(choice.fields)
        # Columns that were left out for being empty at the top must stay so.
        self._empty = [at for at, reason in choice.left_out.items() if reason == EMPTY]
        types = {at: pa.null() for at in self._empty} | {at: pa.float64() for at in self._numbers}
        self._is_simple = choice.id not in types
        if choice.id is not None:
            types[choice.id] = pa.string()
        self._layout = csv.ParseOptions(delimiter=dialect.delimiter, quote_char='"' if dialect.quoted else False)
        self._conversion = csv.ConvertOptions(
            column_types={str(at): kind for at, kind in types.items()},
            include_columns=list(map(str, types)),
            null_values=MISSING,
            decimal_point=dialect.decimal,
        )
        edge = re.escape(dialect.delimiter).encode() + rb"\r\n"
        self._well_quoted = re.compile(rb'(?:[^"]++|(?<![^%b])"(?:[^"]++|"")*+"(?![^%b]))*+' % (edge, edge))
        self._names = list(map(str, range(self._width)))
        self._number_names = list(map(str, self._numbers))

    def parse(self, chunk: bytes) -> Parsed:
        return (self._is_simple and self._parse_clean(chunk)) or self._parse_cells(chunk)

    def _parse_clean(self, chunk: bytes) -> Parsed | None:
        has_quotes = self.dialect.quoted and b'"' in chunk
        is_aligned = self.dialect.delimiter == ALIGNED
        padding = (b"  ", b"\t") if is_aligned else (self.dialect.delimiter.encode() + b" ",)
        if has_quotes and any(spaces in chunk for spaces in padding) and (is_aligned or b' "' in chunk):
            return None  # pyarrow sees no quotation mark after a space, and spaces within quotes must stay
        text = pa.py_buffer(_single_spaced(chunk) if is_aligned else chunk)
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=self._names)
        try:
            table = csv.read_csv(text, reading, self._layout, self._conversion)
        except pa.ArrowInvalid:
            return None
        # pyarrow lets a stray quotation mark swallow lines.
        lacks_lines = has_quotes and table.num_rows < count_lines(chunk) + (chunk[-1] not in b"\r\n")
        if not table.num_rows or (lacks_lines and (is_aligned or not self._well_quoted.fullmatch(chunk))):
            return None
        (batch,) = table.combine_chunks().to_batches()
        numbers = to_matrix(batch.select(self._number_names))
        if batch[self._number_names[0]].null_count and np.isnan(numbers).all(axis=1).any():
            return None  # perhaps a line of bare delimiters, which is no row
        if self._choice.id is None:
            return Parsed(numbers, None)
        ids = batch[str(self._choice.id)]
        if b" " in chunk:
            from pyarrow.compute import ascii_trim

            ids = ascii_trim(ids, " ")
        return Parsed(numbers, ids)

    def rows(self, chunk: bytes) -> Iterator[Line]:
        """The lines that count as rows. A first cell such as #ff0000 makes no comment, if text belongs there."""
        starts_with_number = 0 in self._numbers
        for line in self.dialect.lines(chunk.decode()):
            if not (line.is_comment and (starts_with_number or self.is_ragged(line))):
                yield line

    def is_ragged(self, line: Line) -> bool:
        cells = line.cells
        lacks = any(field.unusable != EMPTY for field in self._choice.fields[len(cells) :])
        return lacks or any(map(str.strip, cells[self._width :]))

    def _parse_cells(self, chunk: bytes) -> Parsed:
        rows: list[list[float | None]] = []
        ids = []
        decimal, id_at = self.dialect.decimal, self._choice.id
        for line in self.rows(chunk):
            cells = line.cells + [""] * (self._width - len(line.cells))
            if id_at is not None:
                ids.append(cells[id_at].strip(" "))
            if len(line.cells) != self._width and self.is_ragged(line):
                rows.append([None] * len(self._numbers))
                continue
            rows.append([number(cells[at], decimal) for at in self._numbers])
            for cell in (cells[at] for at in self._numbers) if self.dialect.decimal_is_assumed else ():
                if "," in cell and number(cell, ",") is not None:
                    raise BadLineError(
                        line.number, f"{cell.strip()!r} is the first number with a comma; {DECIMAL_ADVICE}"
                    )
            for at in self._empty:
                if number(cells[at], decimal) is not None:
                    problem = f"column {self._choice.label(at)} has a number here, but none at the top of the file"
                    raise BadLineError(line.number, f"{problem}; say which columns to use with --columns")
        numbers = np.array(rows, np.float64).reshape(-1, len(self._numbers))  # None becomes NaN
        return Parsed(numbers, None if id_at is None else to_arrow_text(ids))
