"""Choosing the delimiter, by the table that each candidate makes of the start of a text."""

import re
from collections import Counter
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from kmrt.data.cells import GAP, is_number, split_unit, vector_length
from kmrt.data.fields import MOST_COLUMNS, SAMPLE_ROWS, VECTOR, are_plain, looks_numeric
from kmrt.data.formats.text.lines import ALIGNED, BadLineError, Line, first_lines, split_lines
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


def _joins_numbers(line: Line) -> bool:
    """Tell whether a row has a cell such as `16 3`, which commas cut out of `51,16 3,2`."""
    return any(len(parts) > 1 and all(map(is_number, parts)) for parts in map(str.split, line.cells))


def _cut_cells(line: Line, mark: str) -> list[str]:
    """Return the cells that have another delimiter in them, and not as part of a number."""
    return [cell for cell in line.cells if mark in cell and not is_number(cell)]


def _shows_spaces(other: _Reading, names: Line) -> bool:
    """Tell whether the text has a sign of cells between spaces that a title over `Store 3,21` lacks."""
    are_names_spread = any(line.number == names.number and "  " in line.cells[0].strip() for line in other.lines)
    return are_names_spread or _is_usual(lambda line: line.is_spaced or _joins_numbers(line), other.body)


def _where_spaces_lead(aligned: _Reading, other: _Reading) -> _Reading | None:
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
        return None if has_labels or any(_cut_cells(line, mark) for line in aligned.body) else aligned
    # The names may be a title of as many words, unless the marks are within numbers and more speaks for spaces.
    are_numerals = _is_usual(lambda line: any(mark in cell and is_number(cell) for cell in line.cells), aligned.body)
    is_joined = _is_usual(lambda line: any(mark in cell[:-1] for cell in _cut_cells(line, mark)), aligned.body)
    is_settled = are_numerals and _shows_spaces(other, aligned.names)
    return None if is_joined or (has_labels and not is_settled) else aligned


def _where_other_leads(aligned: _Reading, other: _Reading) -> _Reading | None:
    """Return None over `Oslo 51,16` or `1,500 2.5 3.5`, if what seems a header may be a title with a comma."""
    if other.delimiter != "," or aligned.merit[1] < other.merit[1]:
        return other
    may_be_title = (other.names and other.names.is_spaced) or all(map(_cuts_thousands, other.body))
    return None if may_be_title and not any(_cut_cells(line, ",") for line in aligned.body) else other


def _either(aligned: _Reading, other: _Reading) -> _Reading:
    """Choose between spaces and another delimiter, or refuse rows that make a table with both."""
    if not other.merit[1]:
        return max(other, aligned, key=MERIT)
    if other.is_stray(aligned):
        return aligned
    choose = _where_spaces_lead if aligned.merit > other.merit else _where_other_leads
    if best := choose(aligned, other):
        return best
    mark = other.delimiter
    option = "tab" if mark == "\t" else repr(mark)
    advice = f"say which with --delimiter {option} or --delimiter space"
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
