"""The moving-points file: a line `N K T dT LIMIT QM`, then each point's position and velocity on a line."""

from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, islice

from kmrt.data.cells import is_number, is_text, number
from kmrt.data.fields import SAMPLE_ROWS
from kmrt.data.formats import text
from kmrt.data.formats.catalog import list_inputs, recognise
from kmrt.data.formats.format import Request
from kmrt.data.formats.text.delimiter import split_table
from kmrt.data.formats.text.dialect import Dialect
from kmrt.data.formats.text.header import Top
from kmrt.data.formats.text.lines import BadLineError, Line, first_lines, split_lines
from kmrt.data.formats.text.table import TextTable
from kmrt.data.inputs import AS_FOUND, MEMORY_BYTES
from kmrt.data.source import ReadOptions, Source
from kmrt.errors import InputError

HEADER = ("N", "K", "T", "dT", "LIMIT", "QM")


@dataclass(frozen=True)
class MovingInput:
    k: int
    end: float  # T
    step: float  # dT
    limit: int  # of iterations at one moment
    quality: float  # QM
    points: Source  # each row is a position, then a velocity
    header_place: str  # for messages


def _is_title(line: Line) -> bool:
    return sum(map(is_number, line.cells)) < sum(map(is_text, line.cells))


def _header_values(cells: list[str], decimal: str, line: int) -> list[float]:
    if len(cells) != len(HEADER):
        raise BadLineError(
            line, f"expected the {len(HEADER)} numbers {' '.join(HEADER)}, but found {len(cells)} fields"
        )
    values = []
    for name, cell in zip(HEADER, cells, strict=True):
        value, is_count = number(cell, decimal), name in ("N", "K", "LIMIT")
        if value is None or (is_count and not value.is_integer()):
            raise BadLineError(line, f"{name} must be a {'whole ' * is_count}number, not {cell[:40]!r}")
        values.append(value)
    return values


def read_moving(path: str, memory_bytes: float = MEMORY_BYTES, threads: int = 1) -> MovingInput:
    files = list_inputs([path]).files
    if len(files) > 1:
        raise InputError(f"moving points are read from one file, and {len(files):,} were named")
    if (found := recognise(files, AS_FOUND)) is not text.FORMAT:
        raise InputError(f"{files[0].name} is {found.name}, but moving points are read from text")
    values: list[float] = []
    header_line = 0

    def find(head: str, options: ReadOptions, name: str, earlier: Dialect | None) -> Dialect:
        """The delimiter is found as for any table. The first line of numbers is the header, and the rest are points."""
        nonlocal header_line
        delimiter = split_table(head, options).delimiter
        uncommented = (
            line for line in split_lines(head, delimiter) if not line.is_comment(False, range(len(line.cells)))
        )
        lines = dropwhile(_is_title, uncommented)  # a title, or the names N K T ...
        if (header := next(lines, None)) is None:
            raise InputError(f"{name} is empty, or has no line {' '.join(HEADER)}")
        header_line, rows = header.number, [header, *islice(lines, SAMPLE_ROWS)]
        cells = [cell for line in rows for cell in line.cells]
        with_comma = [cell for cell in cells if "," in cell and number(cell, ",") is not None]
        is_comma = any(number(cell, ".") is None for cell in with_comma) or (with_comma and "." not in "".join(cells))
        decimal = "," if is_comma else "."
        values.extend(_header_values(list(filter(None, header.cells)), decimal, header_line))
        if len(rows) < 2:
            raise BadLineError(header_line, f"N is {values[0]:.0f}, but no points follow")
        width = max(at + 1 for at, cell in enumerate(rows[1].cells) if cell or not at)
        if width % 2:
            raise BadLineError(rows[1].number, f"{width} fields cannot be a position and a velocity")
        sample = [["0"] * width]  # so that every column is used
        return Dialect(delimiter, decimal, Top(header.last, Counter()), sample, first_lines(head, header.last))

    points = TextTable(Request(files, AS_FOUND, None, memory_bytes, threads), find)
    points.require_finite()
    n, k, end, step, limit, quality = values
    header_place = f"{files[0].name}, line {header_line}"
    if points.n_rows != n:
        raise InputError(f"{header_place}: N is {n:.0f}, but {points.n_rows} points follow")
    return MovingInput(int(k), end, step, int(limit), quality, points, header_place)
