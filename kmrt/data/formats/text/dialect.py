"""Finding the table in a text: the lines that hold a number and have the most usual count of fields."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from typing import NamedTuple

from kmrt.data.cells import GAP, is_number, number, split_unit, vector_length
from kmrt.data.columns import CATEGORIES_ADVICE
from kmrt.data.fields import MOST_COLUMNS, SAMPLE_ROWS, VECTOR, are_plain, holds_numbers, looks_numeric
from kmrt.data.formats.text.chunks import NOT_TEXT_ADVICE
from kmrt.data.formats.text.header import Top, find_top
from kmrt.data.formats.text.lines import ALIGNED, BadLineError, Line, first_lines, split_lines
from kmrt.data.formats.text.words import find_words
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError

SAMPLE_CELLS = 10_000  # fewer lines of a wide table are looked at
FEWEST_SAMPLE_LINES = 10
NO_DELIMITER = "\x1f"  # for a table of one column
NUMBERED_NAME = re.compile(r"^[^\W\d]+[\d.]+$")  # such as x12
PADDED_PART = re.compile(r"0\d")
THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}\b)")
MERIT = attrgetter("merit")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": ALIGNED}
DECIMAL_ADVICE = "say which is the decimal mark with --decimal . or --decimal ,"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str | None  # None if the first lines held no number that tells
    top: Top
    sample: list[list[str]]  # the cells of the first rows
    above: str  # the lines above the first row


class _Reading(NamedTuple):
    """The start of a text, split in one way."""

    merit: tuple[int, int, int]
    delimiter: str
    lines: list[Line]
    body: list[Line]
    names: Line | None = None  # the nearest line above the rows that may be their header

    def is_stray(self, rival: "_Reading") -> bool:
        """Tell whether a stray delimiter in a line or two would turn the rival's rows into comments."""
        are_few = len(self.body) < 2 or all(line.is_marked for line in self.body)
        n_lines = sum(line.last - line.number + 1 for line in self.body)
        return are_few and rival.merit[1] > 0 and 3 * n_lines < len(rival.body)


def _is_usual(test: Callable[[Line], object], body: list[Line]) -> bool:
    """Tell whether most of the first rows pass, so that no stray cell decides."""
    return 2 * sum(bool(test(line)) for line in body[:FEWEST_SAMPLE_LINES]) > len(body[:FEWEST_SAMPLE_LINES])


def _cuts_unit(line: Line) -> bool:
    """Tell whether a line that was split at spaces has a cell such as `26 %`."""
    row = " ".join(line.cells)
    return split_unit(row)[0] == line.cells[0] or bool(re.search(r"\d [%€][,;|]\S", row))


def _names_above(lines: list[Line], first: Line, delimiter: str) -> Line | None:
    """Return a line of as many words above the first row. Comments, units and damaged rows may lie between."""
    below = first
    for line in reversed(lines[: lines.index(first)]):
        is_apart = line.last + 1 < below.number or not "".join(below.cells).strip(",;|")
        if is_apart and not any(map(is_number, line.cells)):
            break  # a title stands apart
        heading = "".join(NUMBERED_NAME.sub("name", name) for name in line.cells)
        is_wordy = sum(map(str.isalpha, heading)) > sum(map(str.isdigit, heading))
        is_remark = line.is_marked and (delimiter == ALIGNED or line.is_spaced)  # unlike `# x,y`
        if is_wordy and len(line.cells) == len(first.cells) and not is_remark:
            return line
        below = line
    return None


def _cuts_thousands(line: Line) -> bool:
    """Tell whether a line that was split at commas is a row of numbers between spaces, such as `1 2 3,400.5`."""
    text = ",".join(line.cells)
    return "," not in THOUSANDS_COMMA.sub("", text) and all(map(is_number, text.split()))


def _read_as(delimiter: str, text: str) -> _Reading:
    """Merit is whole vectors, a header that fits and a delimiter that prose lacks; then numbers; then few cells."""
    lines, n_lines, n_cells = [], 0, 0
    for line in split_lines(text, delimiter):
        lines.append(line)
        if not line.is_marked:
            n_lines, n_cells = n_lines + 1, n_cells + len(line.cells)
            if n_lines >= (SAMPLE_ROWS if n_cells < SAMPLE_CELLS else FEWEST_SAMPLE_LINES):
                break
    numeric = [line for line in lines if any(map(is_number, line.cells)) or any(map(looks_numeric, line.cells))]
    numeric = numeric or [line for line in lines if all(map(GAP.fullmatch, line.cells))]
    uncommented = [line for line in numeric if not line.is_marked or re.fullmatch(r"#\w*\d\w*", line.cells[0])]
    widths = Counter(len(line.cells) for line in uncommented or numeric)
    if delimiter == "\t" and len(widths) > 1 and len({sum(map(bool, line.cells)) for line in numeric}) == 1:
        for line in lines:  # the tabs are doubled here and there, for alignment
            line.cells[:] = list(filter(None, line.cells)) or [""]
        widths = Counter({len(numeric[0].cells): len(numeric)})
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    body = [line for line in numeric if len(line.cells) == width]
    is_regular = width > 1 and 3 * len(body) >= 2 * widths.total() and 2 * len(body) >= n_lines
    if is_regular and delimiter == ALIGNED and _is_usual(_cuts_unit, body):
        return _Reading((0, 0, 0), delimiter, lines, body)
    names = _names_above(lines, body[0], delimiter) if is_regular else None
    cells = [cell for line in body for cell in line.cells if cell]
    n_numbers = len(cells) if are_plain(cells) else sum(map(is_number, cells))
    is_rare = is_regular and n_numbers > 0 and delimiter in "\t;|" and not (delimiter == "\t" and widths[1])
    if width > 1 and n_numbers < len(cells) and not (delimiter == "," and all(map(_cuts_thousands, body))):
        # A vector in a cell shows numbers too.
        n_numbers += sum(n for cell in filter(VECTOR.fullmatch, cells) if (n := len(re.findall("[ ,;|]+", cell))) > 1)
    has_vectors = 2 * len(body) >= n_lines > 0 and all(max(map(vector_length, line.cells)) > 1 for line in body[:3])
    return _Reading((bool(names) + is_rare + 2 * has_vectors, n_numbers, -len(cells)), delimiter, lines, body, names)


def _has_label_and_number(line: Line) -> bool:
    """Tell whether a row has a number, and a cell such as `Store 3`, in which spaces would find another."""
    parts = (set(map(is_number, cell.split())) for cell in line.cells if not is_number(cell))
    return any(map(is_number, line.cells)) and {True, False} in parts


def _over_spaces(aligned: _Reading, other: _Reading) -> _Reading | None:
    """Choose where spaces have the greater merit. Return None if the rows make a table either way."""
    mark = other.delimiter
    if aligned.names and other.names and aligned.names.last < other.names.number and aligned.merit[0] < 2:
        return other  # the upper one is a title
    n_marks = max(1, len(other.body[0].cells) - 1)
    is_padded = _is_usual(lambda line: sum(cell.endswith(mark) for cell in line.cells) >= n_marks, aligned.body)
    if is_padded and 2 * (aligned.merit[1] - other.merit[1]) < len(aligned.body):  # as in `n7, 1.5`
        return other
    if aligned.merit[0] > 1 or len(other.body) < len(aligned.body):
        return aligned
    has_labels = _is_usual(_has_label_and_number, other.body)
    if not aligned.names:  # `Store 1,5,7` may be a name and two numbers, or a word and a list of three
        return None if has_labels or any(_is_cut(line, mark) for line in aligned.body) else aligned
    # The names may be a title of as many words, unless the marks are decimal commas or part thousands.
    are_numerals = _is_usual(lambda line: any(mark in cell and is_number(cell) for cell in line.cells), aligned.body)
    is_joined = _is_usual(lambda line: any(mark in c[:-1] and not is_number(c) for c in line.cells), aligned.body)
    return None if is_joined or (has_labels and not are_numerals) else aligned


def _is_cut(line: Line, mark: str) -> bool:
    return any(mark in cell and not is_number(cell) for cell in line.cells)


def _either(aligned: _Reading, other: _Reading) -> _Reading:
    """Choose between spaces and another delimiter, or refuse rows that make a table with both."""
    mark = other.delimiter
    if not other.merit[1]:
        return max(other, aligned, key=MERIT)
    if other.is_stray(aligned):
        return aligned
    if aligned.merit > other.merit:
        if best := _over_spaces(aligned, other):
            return best
    else:
        # Over `Oslo 51,16` or `1,500 2.5 3.5`, what seems a header of two names may be a title with a comma.
        may_be_title = (other.names and other.names.is_spaced) or all(map(_cuts_thousands, other.body))
        is_rival = mark == "," and may_be_title and aligned.merit[1] >= other.merit[1]
        if not is_rival or any(_is_cut(line, mark) for line in aligned.body):
            return other
    advice = f"say which with --delimiter {mark!r} or --delimiter space".replace(repr("\t"), "tab")
    raise BadLineError(aligned.body[0].number, f"its cells may end at {mark!r} or at spaces; {advice}")


def split_table(text: str, options: ReadOptions) -> _Reading:
    comma = "," * (options.decimal != "," or '"' in text)
    candidates = [each for each in "\t;|\x01" + comma if each in text]
    if options.delimiter is not None:
        candidates = [delimiter := DELIMITER_NAMES.get(options.delimiter, options.delimiter)]
        if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0\\':
            raise InputError(f"--delimiter takes one character, 'tab' or 'space', not {delimiter!r}")
    for at, line in enumerate(text.splitlines() if len(text) > MOST_COLUMNS else (), 1):
        if max(len(line.split(each)) for each in (*candidates, None)) > MOST_COLUMNS:
            raise BadLineError(at, f"it has over {MOST_COLUMNS:,} columns, the most that can be read")
    readings = [_read_as(each, text) for each in candidates or NO_DELIMITER]
    best = max((each for each in readings if not any(map(each.is_stray, readings))), key=MERIT)
    n_lines = best.lines[-1].last if best.lines and not options.delimiter and ALIGNED in text else 0
    if n_lines and best.merit[:2] <= (1, len(first_lines(text, n_lines).split())):  # else it cannot do better
        aligned = _read_as(ALIGNED, text)
        best = _either(aligned, best) if candidates else aligned
    if options.delimiter or best.merit[0]:
        return best
    if best.merit[1] <= len(best.lines):  # else a lone column cannot have as many numbers
        best = max(_read_as(NO_DELIMITER, text), best, key=MERIT)
    if best.delimiter == "," and best.body and all(is_number(",".join(line.cells)) for line in best.body):
        first = best.body[0]
        above = [line for line in best.lines if line.number < first.number and not line.is_marked]
        is_split = any(PADDED_PART.match(cell) for line in best.body for cell in line.cells[1:])  # as in 1,05
        if first.cells[1:] and (is_split or (above and len(above[-1].cells) == 1)):
            doubt = f"{','.join(first.cells)!r} may be one number or several"
            raise BadLineError(first.number, f"{doubt}; say which with --decimal , or --delimiter ,")
    return best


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
