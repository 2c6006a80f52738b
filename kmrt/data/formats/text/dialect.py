"""Finding the table in a text: the lines that hold a number and have the most usual count of fields."""

import re
from dataclasses import dataclass
from itertools import product

from kmrt.data.cells import is_number, number, split_unit
from kmrt.data.columns import CATEGORIES_ADVICE
from kmrt.data.fields import holds_numbers
from kmrt.data.formats.text.chunks import NOT_TEXT_ADVICE
from kmrt.data.formats.text.delimiter import NO_DELIMITER, split_table
from kmrt.data.formats.text.header import Top, find_top
from kmrt.data.formats.text.lines import BadLineError, Line, first_lines, split_lines
from kmrt.data.formats.text.words import find_words
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError

DECIMAL_ADVICE = "say which is the decimal mark with --decimal . or --decimal ,"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str | None  # None if the first lines held no number that tells
    top: Top
    sample: list[list[str]]  # the cells of the first rows
    above: str  # the lines above the first row


def _decimal_mark(rows: list[Line], numeric: list[int], delimiter: str, known: str | None) -> str | None:
    """Return None if the rows read the same with either mark."""
    columns = list(zip(*(line.cells for line in rows), strict=True))
    has_comma = "," in (written := "".join("".join(columns[at]) for at in numeric))
    if not has_comma and (delimiter == "," or "." not in written):
        return "." if "." in written else known
    telling: dict[str, str] = {}
    doubts = []
    for line, at in product(rows, numeric):
        if ("," in (cell := line.cells[at]) or ("." in cell and "." not in telling)) and is_number(cell):
            unit = split_unit(cell)[1]
            if len(marks := [mark for mark in ".," if number(cell, mark, unit) is not None]) == 1:
                telling.setdefault(marks[0], f"{cell!r} on line {line.number}")
                if not has_comma:
                    break
            elif "," in cell or delimiter == ";" or (cell[-1] == "0" and any(map(str.isdigit, columns[at]))):
                doubts.append((line.number, cell, unit))
    if len(telling) > 1:
        raise BadLineError(rows[0].number, f"the table has {' but '.join(telling.values())}; {DECIMAL_ADVICE}")
    if telling or known or not doubts:
        return next(iter(telling), known)
    if all(unit in ("$", "£") for _, _, unit in doubts):
        return "."
    raise two_readings(*doubts[0])


def two_readings(line: int, cell: str, unit: str) -> BadLineError:
    either = " or ".join(str(number(cell, mark, unit)) for mark in ".,")
    return BadLineError(line, f"{cell!r} may be {either}; {DECIMAL_ADVICE}")


def find_dialect(text: str, options: ReadOptions, name: str, earlier: Dialect | None = None) -> Dialect | None:
    """Look at the start of a file, and return None if it has no rows. An `earlier` shard settles what is in doubt."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {options.decimal!r}")
    _, delimiter, lines, body, _ = split_table(text, options)
    delimiters = [delimiter] if options.delimiter else [*(each for each in "\t;|," if each in text), NO_DELIMITER]
    if options.categorical and (words := find_words(text, delimiters, options)):
        delimiter, top, rows = words
        return Dialect(delimiter, options.decimal, top, [line.cells for line in rows], first_lines(text, top.n_lines))
    if not body:
        lines = [line for line in lines if not line.is_marked]
        advice = f"; {NOT_TEXT_ADVICE}" * (not re.sub(r"[\s\x01]", "", text[:999]).isprintable())
        if len(lines) > 1 or advice:
            last = "".join(f": line {line.number} begins {', '.join(line.cells)[:60]!r}" for line in lines[-1:])
            is_unsplit = not advice and len(lines[-1].cells) == 1 and re.search(r"\d[~^:!@&]+-?\d", lines[-1].cells[0])
            advice = advice or ("; give its delimiter with --delimiter" if is_unsplit else f"; {CATEGORIES_ADVICE}")
            raise InputError(f"found no table of numbers in {name}{last}{advice}")
        return None
    numeric = [at for at, cells in enumerate(zip(*(line.cells for line in body), strict=True)) if holds_numbers(cells)]
    is_bare = earlier and not earlier.top.names and lines[0] is body[0]  # as the first shard is
    wanted = False if is_bare and options.header is None else options.header
    is_like_earlier = earlier and earlier.top.names and text.startswith(earlier.above)
    top = earlier.top if earlier and is_like_earlier else find_top(lines, body, numeric, delimiter, wanted)
    above = first_lines(text, top.n_lines)
    list(split_lines(above, delimiter, width := len(body[0].cells)))  # no title may swallow rows
    rows = [line for line in lines if line.number > top.n_lines and len(line.cells) == width]
    if not (rows := [line for line in rows if not line.is_comment(False, numeric)]):
        return None
    decimal = options.decimal or _decimal_mark(rows, numeric, delimiter, earlier.decimal if earlier else None)
    return Dialect(delimiter, decimal, top, [line.cells for line in rows], above)
