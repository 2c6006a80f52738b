"""The moving-points file: a line `N K T dT LIMIT QM`, then each point's position and velocity on a line."""

from dataclasses import dataclass, replace
from itertools import islice
from math import isfinite

from kmrt.data.columns import Field
from kmrt.data.files import find_files
from kmrt.data.formats.dialect import ALIGNED, SAMPLE_LINES, Dialect, number
from kmrt.data.formats.text import TextTable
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


def _header_values(cells: list[str], decimal: str, place: str) -> list[float]:
    if len(cells) != len(HEADER):
        raise InputError(
            f"{place}: expected the {len(HEADER)} numbers {' '.join(HEADER)}, but found {len(cells)} fields"
        )
    values = []
    for name, cell in zip(HEADER, cells, strict=True):
        value = number(cell, decimal)
        is_count = name in ("N", "K", "LIMIT")
        if value is None or not isfinite(value) or (is_count and not value.is_integer()):
            raise InputError(f"{place}: {name} must be a {'whole ' * is_count}number, not {cell[:40]!r}")
        values.append(value)
    return values


def read_moving(path: str, memory_bytes: float = MEMORY_BYTES, threads: int = 1) -> MovingInput:
    files = find_files([path])
    if len(files) > 1:
        raise InputError(f"moving points are read from one file, and {len(files):,} were named")
    values: list[float] = []
    header_line = 0

    def find(text: str, options: ReadOptions, name: str, earlier: Dialect | None) -> Dialect:
        nonlocal header_line
        aligned = Dialect(ALIGNED, quoted=False)
        header = next((line for line in aligned.lines(text) if not line.is_comment), None)
        if header is None:
            raise InputError(f"{name} is empty; its first line must be {' '.join(HEADER)}")
        header_line, words = header.number, " ".join(header.cells)
        delimiter = ALIGNED
        if ";" in words or (words.count(",") >= len(HEADER) - 1 and (len(header.cells) == 1 or ", " in words)):
            delimiter = ";" if ";" in words else ","
        written = "".join(
            cell for line in islice(aligned.lines(text), SAMPLE_LINES) if not line.is_comment for cell in line.cells
        )
        has_decimal_commas = delimiter != "," and "," in written and "." not in written
        dialect = replace(aligned, delimiter=delimiter, decimal="," if has_decimal_commas else ".")
        lines = (line for line in dialect.lines(text) if not line.is_comment)
        cells = [cell for cell in next(lines, header).cells if cell.strip()]
        values.extend(_header_values(cells, dialect.decimal, f"{name}, line {header_line}"))
        if (first := next(lines, None)) is None:
            raise InputError(f"{name}, line {header_line}: N is {values[0]:.0f}, but no points follow")
        width = max(at + 1 for at, cell in enumerate(first.cells) if cell.strip())
        if width % 2:
            raise InputError(f"{name}, line {first.number}: {width} fields cannot be a position and a velocity")
        return replace(dialect, skipped_lines=header.last, fields=[Field()] * width)

    points = TextTable(files, AS_FOUND, None, memory_bytes, threads, find=find)
    points.require_finite()
    n, k, end, step, limit, quality = values
    header_place = f"{files[0].name}, line {header_line}"
    if points.n_rows != n:
        raise InputError(f"{header_place}: N is {n:.0f}, but {points.n_rows} points follow")
    return MovingInput(int(k), end, step, int(limit), quality, points, header_place)
