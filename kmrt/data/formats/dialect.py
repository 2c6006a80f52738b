"""Finding the table of numbers in a text: its delimiter, decimal mark, header and columns.

The rule: the table is the lines that have the most usual number of fields and hold a number. Its header is the
fullest line of text above them. Whatever is above the header is a title; whatever is below it is a row.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, islice, pairwise
from math import isfinite
from typing import Literal, NamedTuple

from kmrt.data.columns import EMPTY, Field
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError

SAMPLE_LINES = 200
SAMPLE_CELLS = 10_000  # fewer lines of a wide table are looked at
FEWEST_SAMPLE_LINES = 10
MOST_LINE_BYTES = 64 << 20
ALIGNED = " "  # as a delimiter: any run of spaces and tabs
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": ALIGNED}
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "None", "?", "-", ".", "#N/A")
NO_VALUE = re.compile(r"|n/?a|[+-]?(nan|inf|infinity)|null|none|[?.-]|#(n/a|[a-z/0]+[!?])", re.IGNORECASE)
# Meant as numbers, but not read as such. Their rows are refused, as leaving their column out changes the result.
NEAR_NUMBER = re.compile(
    r"""-?[$€£¥][ ]?[-\d.,]+ | -?\d[\d.,]*([ ]?[%$€£¥°]C? | \s[A-Za-z]{1,3})  # with a unit
    | \([\d.,]+\) | [\d.,]+- | [<>]=?[ ]?-?[\d.,]+  # an accountant's negative, or a bound
    | -?\d{1,3}([ ]\d{3})+([.,]\d+)?  # thousands apart
    | \[+[-+\d.,eE\s]+\]* | [-+\d.eE]+\]+  # a list, or one end of it
    | \d+:(-?\d*\.\d+|\d)  # an entry of a sparse row""",
    re.VERBOSE,
)
NOT_TEXT_ADVICE = "for a bare array give --raw-type and --raw-width, and for unusual text --encoding"
GROUP_MARKS = "'\u2019\u00a0\u202f"
NUMBER = {
    point: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(?P<mark>[{group}{GROUP_MARKS}])\d{{3}}((?P=mark)\d{{3}})*)([{point}]\d*)?"
        rf"|[{point}]\d+)([eE][+-]?\d+|D[+-]\d+)?"  # Fortran writes 1.5D+03
    )
    for point, group in (".,", ",.")
}
TO_PLAIN = {point: str.maketrans(point + "D", ".e", group + GROUP_MARKS) for point, group in (".,", ",.")}
DECIMAL_ADVICE = "say which is the decimal mark with --decimal . or --decimal ,"


def number(cell: str, decimal: str) -> float | None:
    """The cell's value, if it is written as a number."""
    if decimal == "." and "_" not in cell:
        try:
            return value if isfinite(value := float(cell)) else None
        except ValueError:
            pass
    cell = cell.strip().replace("\u2212", "-")
    if not cell.isascii():
        cell = cell.replace("\uff0e", ".").replace("\uff0d", "-")  # `float` itself reads full-width digits
    if NUMBER[decimal].fullmatch(cell) is None:
        return None
    return float(cell.translate(TO_PLAIN[decimal]))


@lru_cache(SAMPLE_CELLS)
def _is_number(cell: str) -> bool:
    return number(cell, ".") is not None or (number(cell, ",") is not None and not cell.endswith(","))


def _is_text(cell: str) -> bool:
    return not _is_number(cell) and not NO_VALUE.fullmatch(cell)


class Line(NamedTuple):
    number: int  # from 1; a quoted line break makes a line span several
    last: int
    cells: list[str]

    @property
    def is_comment(self) -> bool:
        return self.cells[0].lstrip().startswith(("#", "```")) and not NO_VALUE.fullmatch(self.cells[0].strip())


class BadLineError(Exception):
    """Raised with the line's number within the text in hand, and the reason."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    decimal: str = "."
    decimal_is_assumed: bool = False  # the first lines held no number that tells
    skipped_lines: int = 0  # above the first row
    header_text: str = ""  # those lines, if they end in a header
    fields: list[Field] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def lines(self, text: str) -> Iterator[Line]:
        """The lines that are not blank, split into cells."""
        csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
        source: Iterator[str] = io.StringIO(text, newline="")
        if self.delimiter == ALIGNED:
            source = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in source)
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(source, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=True)
        done = 0
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Line(done + 1, reader.line_num, cells)
                done = reader.line_num
        except csv.Error as error:
            raise BadLineError(done + 1, "a quotation mark opens a field here, and none closes it properly") from error


class _Reading(NamedTuple):
    """The start of a text, split in one way."""

    dialect: Dialect
    lines: list[Line]
    body: list[Line]  # the lines of the most usual width that hold a number
    is_regular: bool

    @property
    def merit(self) -> tuple[int, int]:
        """The more numbers the better, and then the less text."""
        cells = [cell for line in self.body for cell in line.cells]
        return sum(map(_is_number, cells)), -sum(map(bool, cells))


def _read_as(dialect: Dialect, text: str) -> _Reading:
    lines: list[Line] = []
    n_cells = 0
    try:
        for line in dialect.lines(text):
            lines.append(line._replace(cells=[cell.strip() for cell in line.cells]))
            n_cells += len(line.cells)
            if len(lines) >= (SAMPLE_LINES if n_cells < SAMPLE_CELLS else FEWEST_SAMPLE_LINES):
                break
    except BadLineError:
        if dialect.delimiter in ("\t", ALIGNED) or not lines:  # such files often have no quoting at all
            return _read_as(replace(dialect, quoted=False), text)
    numeric = [line for line in lines if any(map(_is_number, line.cells))]
    numeric = [line for line in numeric if not line.is_comment] or numeric
    widths = Counter(len(line.cells) for line in numeric)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    body = [line for line in numeric if len(line.cells) == width]
    return _Reading(dialect, lines, body, width > 1 and len(widths) == 1 and 2 * len(body) >= len(lines))


def _split(text: str, options: ReadOptions, name: str) -> _Reading:
    """By the delimiter that shows the most numbers. One that is rare in text wins as soon as it gives a table."""
    candidates = [each for each in "\t;|," + ALIGNED if each in text]
    if options.decimal == "," and '"' not in text:
        candidates = [each for each in candidates if each != ","]
    if options.delimiter is not None:
        candidates = [delimiter := DELIMITER_NAMES.get(options.delimiter, options.delimiter)]
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
            raise InputError(f"--delimiter takes one character, 'tab' or 'space', not {delimiter!r}")
    one_column, readings = _read_as(Dialect(";"), text), []
    for candidate in candidates:
        readings.append(_read_as(Dialect(candidate, quoted=candidate != ALIGNED or '"' in text), text))
        if readings[-1].is_regular and candidate in "\t;|":
            return readings[-1]
    best = max(readings if options.delimiter else [*readings, one_column], key=lambda reading: reading.merit)
    if best.dialect.delimiter == "," and not options.delimiter and 0 < len(best.body) <= len(one_column.body):
        first = best.body[0]
        above = [line for line in best.lines if line.number < first.number and not line.is_comment]
        if above and len(above[-1].cells) == 1 < len(first.cells):
            doubt = f"{name}, line {first.number}: {','.join(first.cells)!r} may be one number or several"
            raise InputError(f"{doubt}; say which with --decimal , or --delimiter ,")
    return best


def _decimal_mark(body: list[Line], otherwise: str | None, name: str) -> str | None:
    """None if these lines read the same with either, or only points are in doubt."""
    marked = [(line.number, cell) for line in body for cell in line.cells if "," in cell and _is_number(cell)]
    points = ((line.number, cell) for line in body for cell in line.cells if "." in cell and _is_number(cell))
    point = next((place for place in chain(marked, points) if number(place[1], ",") is None), None)
    comma = next((place for place in marked if number(place[1], ".") is None), None)
    if point and comma:
        both = f"{point[1]!r} on line {point[0]} but {comma[1]!r} on line {comma[0]}"
        raise InputError(f"{name} has {both}; {DECIMAL_ADVICE}")
    if point or comma:
        return "." if point else ","
    if marked and otherwise is None:
        line, cell = marked[0]
        readings = f"{number(cell, '.')} or {number(cell, ',')}"
        raise InputError(f"{name}, line {line}: {cell!r} may be {readings}; {DECIMAL_ADVICE}")
    return otherwise


def _field(cells: list[str]) -> Field:
    """A column is of numbers if a quarter of its values are: stray text makes a row invalid, and drops no column."""
    texts, n_numbers = list(filter(_is_text, cells)), sum(map(_is_number, cells))
    n_numbers += sum(1 for text in texts if NEAR_NUMBER.fullmatch(text))
    if 3 * n_numbers >= len(texts):
        return Field(unusable=None if any(cells) else EMPTY)
    return Field(unusable=f"it holds text, such as {texts[0][:30]!r}", is_text=True)


def _counts_up(cells: list[str]) -> bool:
    """Whether these are names that look like numbers: pandas' 0, 1, 2, or years."""
    if len(cells) < 2 or not re.fullmatch(r"0|(19|20)\d\d", cells[0]):
        return False
    return cells == [str(int(cells[0]) + at) for at in range(len(cells))]


def _numbers_are_names(first: Line, rest: list[Line], numeric: list[int], name: str) -> bool:
    """Whether the first line of a table is its header, though it holds numbers."""
    cells = [first.cells[at] for at in numeric if at < len(first.cells)]
    numbers = list(filter(_is_number, cells))
    is_mixed = any(map(_is_text, cells))
    if _counts_up(numbers):
        below = [line.cells[at] for line in rest for at in numeric if _is_number(first.cells[at])]
        unlike_rows = len(rest) > 2 and not any(cell.lstrip("-").isdigit() for cell in below)
        if is_mixed or not first.cells[0] or (unlike_rows and len(numbers) > 2):
            return True
        is_mixed = unlike_rows or (len(numbers) > 2 and len(rest) > 2 and below[0] != str(int(numbers[-1]) + 1))
    if is_mixed:
        doubt = f"{name}, line {first.number} may be a row or the names of the columns"
        raise InputError(f"{doubt}; say which with --no-header or --header")
    return False


def _has_row_names(body: list[Line]) -> bool:
    """Whether the first column can be what R writes: distinct words or whole numbers."""
    cells = {line.cells[0] for line in body}
    return len(cells) == len(body) and all(cell.isdigit() or _is_text(cell) for cell in cells)


def _names(line: Line, fields: list[Field], reading: _Reading) -> list[str] | None:
    """The line as one name for each field, if it can be that."""
    names, is_aligned = list(line.cells), reading.dialect.delimiter == ALIGNED
    if line.is_comment and (is_aligned or names[0] != "#"):  # as numpy.savetxt writes a header
        names[0] = names[0].lstrip("# ")
        names = names[is_aligned and not names[0] :]
    elif len(names) == len(fields) - 1 and fields[-1].unusable != EMPTY and _has_row_names(reading.body):
        if any(map(_is_number, names)) and not _counts_up(names):
            return None
        names.insert(0, "")
    names += ["" for field in fields[len(names) :] if field.unusable == EMPTY]
    if len(names) < len(fields) or any(names[len(fields) :]) or 2 * sum(map(bool, names)) < len(fields):
        return None
    return [unicodedata.normalize("NFC", name) for name in names[: len(fields)]]


def _header(reading: _Reading, fields: list[Field], wanted: bool | None, name: str) -> tuple[Line | None, Line]:
    """The header, if there is one, and the first line that is plainly a row."""
    numeric = [at for at, field in enumerate(fields) if not field.unusable]

    def is_row(line: Line) -> bool:
        if line.is_comment and 0 in numeric:
            return False
        if len(line.cells) != len(fields):
            return not any(map(_is_text, line.cells)) and not _counts_up(line.cells)
        cells = [line.cells[at] for at in numeric]
        return any(map(_is_number, cells)) or (any(cells) and not any(map(_is_text, cells)))

    first = next((line for line in reading.lines if line == reading.body[0] or is_row(line)), reading.body[0])
    above = [line for line in reading.lines if line.number < first.number]
    candidates = [line for line in above if line.cells[0][:4] != "sep=" and _names(line, fields, reading)]
    candidates = [line for line in candidates if not line.is_comment] or candidates[-1:]
    if wanted is False:
        return None, next((line for line in candidates if not line.is_comment), first)
    if candidates:
        last_gap = max((b.number for a, b in pairwise(candidates) if b.number > a.last + 1), default=0)
        candidates = [line for line in candidates if line.number >= last_gap]
        return max(candidates, key=lambda line: len(set(line.cells) - {""})), first
    rest = [line for line in reading.body if line.number > first.number]
    if wanted or (len(first.cells) == len(fields) and _numbers_are_names(first, rest, numeric, name)):
        return first, first
    return None, first


def find_dialect(text: str, options: ReadOptions, name: str, earlier: Dialect | None = None) -> Dialect | None:
    """From the start of a file; None if it has no rows. An `earlier` shard settles what is in doubt."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {options.decimal!r}")
    if earlier is not None and earlier.header_text and text.startswith(earlier.header_text):
        return earlier
    reading = _split(text, options, name)
    if not reading.body:
        lines = [line for line in reading.lines if not line.is_comment]
        start = reading.dialect.delimiter.join(lines[-1].cells) if lines else ""
        if not re.sub(r"\s", "", text[:1000]).isprintable():
            raise InputError(f"found no table of numbers in {name}; {NOT_TEXT_ADVICE}")
        if len(lines) > 1 or (lines and not any(map(_is_text, lines[0].cells))):
            raise InputError(f"found no table of numbers in {name}: line {lines[-1].number} begins {start[:60]!r}")
        return None
    fields = [_field(list(cells)) for cells in zip(*(line.cells for line in reading.body), strict=True)]
    header, first = _header(reading, fields, options.header, name)
    top = header or first
    if header is not None:
        if (names := _names(header, fields, reading)) is None:
            raise InputError(f"{name}, line {header.number} does not name the table's {len(fields)} columns")
        fields = [field._replace(name=name) for field, name in zip(fields, names, strict=True)]
    known = earlier.decimal if earlier and not earlier.decimal_is_assumed else None
    decimal = options.decimal or _decimal_mark(reading.body, known, name)
    notes = []
    if title := [line for line in reading.lines if line.number < top.number]:
        notes.append(f"Passed over the text above line {top.number} of {name}, from {title[0].cells[0][:40]!r}")
    if decimal == ",":
        notes.append("Read the comma as the decimal mark")
    dialect = replace(
        reading.dialect, decimal=decimal or ".", decimal_is_assumed=not decimal, fields=fields, notes=notes
    )
    if header is None:
        return replace(dialect, skipped_lines=first.number - 1)
    header_text = "".join(islice(io.StringIO(text, newline=""), header.last))
    return replace(dialect, skipped_lines=header.last, header_text=header_text)
