"""Telling the lines above a table's first row apart: titles, comments, and the header with its levels.

Many rules propose what the top lines are. `_require_no_row` then holds them all to one: a line that has a row's shape
is not passed over. Only a header of numbers is exempt, by the evidence of the rows below it or by --header.
"""

import re
import unicodedata
from collections import Counter
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kmrt.data.cells import is_number, is_text, number, vector_length
from kmrt.data.columns import LEVEL_MARK
from kmrt.data.fields import looks_numeric, may_be_no_feature
from kmrt.data.formats.text.lines import ALIGNED, BadLineError, Line

YEAR = re.compile(r"(19|20)\d\d")
UNIT = re.compile(  # or a statistic, a type, or a rule under the names
    r"[\[(].*[\])]|.*[%°$€£µ²³/^].*|[kcmn]?([gmlsvawj]|hz|pa|mol|bar|wh)|[hckn]|hr|sec|in|ft|lb|pp[mb]|deg.*|usd|eur|db"
    r"|rpm|psi|(kilo|centi|milli)?(met(er|re)|gram|second|minute|hour|day|year|inch|pound|dollar|percent|unit)e?s?"
    r"|min|max|mean|avg|sum|std|count|int\d*|float\d*|double|numeric|continuous|\d+[sdn]|[-=:+_]{3,}",
    re.IGNORECASE,
)
DIGITS = re.compile(r"\d+")
NAME_WORDS = 3  # a cell of more words is prose
QUESTION = "it may be a row or the header, which names the columns; say which with --no-header or --header"
TITLE_QUESTION = "it may be a title, or a header with no name for row numbers; say which with --no-header or --header"


class Top(NamedTuple):
    n_lines: int  # above the first row
    kinds: Counter[str]  # of those lines
    names: list[str] | None = None
    n_index: int = 0  # of the first columns, which the header shows to be the index
    stated_rows: Line | None = None  # a line of counts, as word2vec writes one


def _numbers_are_names(first: list[str], rest: list[list[str]], numeric: list[int]) -> bool | None:
    """Return None if they may be: they are round, or far off, or in order, and the rows below are not."""
    columns = [at for at in numeric if is_number(first[at])]
    names, *rows = cells = [[row[at] for at in columns] for row in (first, *rest)]
    is_mixed, has_corner = any(is_text(first[at]) for at in numeric), not first[0]
    are_usual = names == list(map(str, range(max(2, len(names))))) or all(map(YEAR.fullmatch, names))
    if are_usual and len(names) > 1 and (is_mixed or has_corner):
        return True
    if is_mixed or len(rest) < 3 or not names or len(set(names)) < len(names):
        return None if is_mixed else False
    values = np.array([[number(cell, "," if "," in cell else ".") for cell in row] for row in cells], float)
    places = np.array([[len(re.sub(r"^[^.,]*", "", cell)) for cell in row] for row in cells])
    with np.errstate(all="ignore"):
        steps, low, high = np.diff(values), np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
        in_order = abs(np.sign(steps).sum(axis=1)) == len(names) - 1
        margin = (high - low) * (1 if len(rows) > 9 else 20)
        is_far = np.mean((values[0] < low - margin) | (values[0] > high + margin)) > 0.5
    is_neat = in_order[0] or not places[0].any()
    is_round = places[0].max() < 4 and np.mean(places[1:] <= places[0].max()) < 0.15
    is_unlike = (is_far and in_order[0]) or (is_round and is_neat)
    has_digits = [any(map(str.isdigit, row[0])) for row in (first, *rest)]
    has_label = 0 not in numeric and (may_be_no_feature(first[0]) or has_digits == [False] + [True] * len(rows))
    if is_unlike and (len(names) > 2 or are_usual or has_label or has_corner):
        return has_corner or (are_usual and len(names) > (2 if places.any() else 3)) or None
    is_scale = len(names) > 6 or (len(names) > 2 and len(set(steps[0])) == 1)
    is_odd = (has_label and is_neat and len(names) > 1) or (is_scale and in_order[0] and in_order[1:].mean() < 0.1)
    is_plain = places[1:].all(axis=1).mean() > 0.7 or (len(names) > 2 and high.min() > 2 * len(names))
    is_default = names == list(map(str, range(len(names)))) and len(rows) > 9 and first not in rest  # of pandas
    return None if is_odd or (is_default and (is_plain or any(map(is_text, first)))) else False


def _as_names(line: Line, rows: list[Line], is_aligned: bool) -> list[str]:
    """Return one name for each field, or none if the line cannot give that."""
    names, width = list(line.cells), len(rows[0].cells)
    if names[0][:1] == "#" and is_text(names[0]) and (is_aligned or width == 1 or names[0] != "#"):  # numpy.savetxt
        names = [name for name in [names[0].lstrip("# ")] if name or not is_aligned] + names[1:]
    elif names == ["#"]:  # an empty comment
        return []
    elif len(names) < width and not any(cell for row in rows for cell in row.cells[len(names) :]):
        names += [""] * (width - len(names))
    elif len(names) == width - 1 and len(labels := {row.cells[0] for row in rows}) == len(rows):
        names = [""] * all(cell.isdigit() or is_text(cell) for cell in labels) + names  # R's row names have no heading
    if len(names) < width or any(names[width:]) or line.cells[0].startswith("sep="):
        return []
    return [unicodedata.normalize("NFC", name) for name in names[:width]]


def _may_be_title(line: Line, lines: list[Line], rows: list[Line], is_aligned: bool) -> bool:
    """Tell whether R's header over numbered rows may be a title over a column of whole numbers, by its words' count."""
    if len(line.cells) + 1 != len(rows[0].cells) or not all(row.cells[0].isdecimal() for row in rows):
        return False
    if not any(row.cells[-1] for row in rows):  # it only lacks the rows' last delimiter
        return False
    below = lines[lines.index(line) + 1]
    are_counted = all(row.cells[0] == str(count) for count, row in enumerate(rows, 1))
    is_prose = is_aligned or line.is_spaced or len(line.cells) == 1
    return line.is_bare and (below.number > line.last + 1 or (is_prose and not are_counted))


def _header(above: list[Line], names: dict[int, list[str]], numeric: list[int], is_aligned: bool) -> list[Line]:
    """Return the fullest line of names, with the levels that are plainly part of it. Other text below it is a row."""

    def is_one_short(line: Line, cells: list[str]) -> bool:
        """Tell whether the line fits only as R's header does, with no name for the first column."""
        return len(line.cells) + 1 == len(cells) and not names[line.number][0]

    over = {at: [found[column] for column in numeric] or found for at, found in names.items()}
    over = {at: cells for at, cells in over.items() if cells and not any(map(is_number, cells))}
    full = [line for line in above if (cells := over.get(line.number)) and 2 * sum(map(bool, cells)) >= len(cells)]
    full = [line for line in full if any(is_text(cell) or cell == "Na" for cell in over[line.number])]  # not gaps alone
    if not (full := [line for line in full if not line.cells[0].startswith(("#", "//", "```"))] or full[-1:]):
        return []
    wordy = (line.number for line in full if len(numeric) < 2 or not all(map(UNIT.fullmatch, over[line.number])))
    last = max(wordy, default=0)
    # A title may be one field short, as R's header is. R writes no line of names below its own.
    lowest = next((line.cells for line in full if line.number == last), [])
    if len(set(lowest) - {""}) == sum(map(bool, lowest)):  # `n.d.` twice is a row
        prose = [line for line in full if line.is_bare and (is_aligned or line.is_spaced or not any(line.cells[1:]))]
        full = [line for line in full if not (line in prose and is_one_short(line, lowest))]
    last_gap = max((b.number for a, b in pairwise(above) if a.last + 1 < b.number <= last), default=0)
    main = max(full, key=lambda line: (line.number >= last_gap, len(set(over[line.number]) - {""})))
    is_partial = len(set(over[main.number][1:]) - {""} | set(over[main.number][:1])) < len(over[main.number])
    block = [line for line in above if line.number in over and line.last == main.number - 1 and not line.is_marked]
    block = [line for line in block if not is_one_short(line, main.cells)]
    block.append(main)
    for line in above[above.index(main) + 1 :]:
        if line.cells[0][:1] == "#" and line.is_comment(len(line.cells) != len(main.cells), numeric):
            continue  # its words could pass for units, and would name the index
        texts = list(filter(is_text, cells := over.get(line.number, [])))
        are_words = len(set(texts)) > 1 and texts == cells == list(filter(None, line.cells))
        are_words = are_words and not any(map(may_be_no_feature, texts))
        are_dashes = cells.count("-") == len(numeric) > 1 and set(line.cells) <= {"-", ""}
        completes = texts and is_partial and block[-1] is main
        are_units = any(map(UNIT.fullmatch, texts)) and not (len(cells) == 1 and looks_numeric(cells[0]))
        if are_units and may_be_no_feature(line.cells[0]) and not UNIT.fullmatch(line.cells[0]):
            are_units = sum(bool(UNIT.fullmatch(text)) for text in texts) > 1  # `Customer No,year` are names
        if not (are_units or completes or are_words or are_dashes):
            break
        block.append(line)
    return block


def _pandas_levels(lines: list[Line], width: int) -> list[Line]:
    """Return the header, if it has levels and then a line with the names of the index alone."""
    at = next((at for at, line in enumerate(lines[:6]) if len(line.cells) != width or not line.cells[-1]), 0)
    is_spanned = at > 1 and any(is_text(each.cells[-1]) and len(set(each.cells[1:])) < width - 1 for each in lines[:2])
    names = list(filter(None, lines[at].cells))
    is_index = len(lines[at].cells) == width and names == lines[at].cells[: len(names)] and all(map(is_text, names))
    return lines[: at + 1] if is_spanned and is_index else []


def _is_level(first: Line, levels: list[list[str]], rows: list[Line], numeric: list[int]) -> bool:
    """Tell whether a first row with no label is a level of the header: years, or numbers under names that repeat."""
    if first.cells[0] or not rows[-1].cells[0]:
        return False
    rest = [line.cells for line in rows if line.number > first.number]
    are_years = [all(YEAR.fullmatch(cells[at]) for at in numeric) for cells in (first.cells, *rest)]
    if numeric and are_years[0] and not any(are_years[1:]):
        return True
    if len(set(levels[-1])) >= len(first.cells) - 1:
        return False
    if not any(len({level[at] for at in numeric} - {""}) == len(numeric) for level in levels):
        return True
    # The columns have names and only their units repeat, so this may be a row with a gap.
    if 0 not in numeric and _numbers_are_names(first.cells, rest, numeric) is not False:
        raise BadLineError(first.number, "it may be a row with no label, or part of the header; label it or delete it")
    return False


def _joined(levels: list[list[str]]) -> list[str]:
    """Take the fullest level. A name that repeats or is missing takes the others too, and a merged cell spans."""
    main = max(levels, key=lambda level: len(set(level[1:]) - {""}))
    counts, spread = Counter(main), [list(accumulate(levels[0], lambda left, name: str(name or left))), *levels[1:]]
    joined = [LEVEL_MARK.join(filter(None, parts)) for parts in zip(*spread, strict=True)]
    return [name if len(levels) == 1 or (name and counts[name] == 1) else joined[at] for at, name in enumerate(main)]


def _require_no_row(titles: list[Line], header: list[Line], rows: list[Line], numeric: list[int], ask: bool) -> None:
    """Refuse a top in which a line may be a row. Without `ask`, the user has said that there is a header."""
    width = len(rows[0].cells)
    labels = set(range(width)).difference(numeric)

    def is_labelled_as_row(line: Line) -> bool:
        """Tell whether it has a label such as `n17` or a date where the rows have theirs."""
        forms = {at: DIGITS.sub("0", line.cells[at]) for at in labels if DIGITS.search(line.cells[at])}
        return any(DIGITS.sub("0", row.cells[at]) == form for at, form in forms.items() for row in rows)

    fitting = [line for line in titles + header if len(line.cells) == width and any(line.cells[at] for at in numeric)]
    for line in fitting:
        if (
            line in titles
            and not any(is_text(line.cells[at]) for at in numeric)
            and not line.is_comment(False, numeric)
        ):
            raise BadLineError(line.number, "it looks like a row, but a header follows it; delete the wrong one")
        if ask and is_labelled_as_row(line):
            raise BadLineError(line.number, QUESTION)
    if ask and len(numeric) == 1 and header:
        # One word in place of the one number makes a row look like a header, and the true header like a title.
        filled = [at for at, name in enumerate(header[-1].cells[:width]) if name]
        unmarked = (line for line in fitting if line in titles and not line.is_marked)
        rivals = [line for line in unmarked if all(0 < len(line.cells[at].split()) <= NAME_WORDS for at in filled)]
        if len(rivals) + len(filled) > 2 and rivals:
            problem = f"it may be a row under the names on line {rivals[0].number}; if it is the header, give --header"
            raise BadLineError(header[0].number, problem)


def find_top(lines: list[Line], body: list[Line], numeric: list[int], delimiter: str, wanted: bool | None) -> Top:
    """`body` has the lines with a number and the table's width, and `wanted` is --header or --no-header."""
    width, is_aligned = len(body[0].cells), delimiter == ALIGNED

    def is_like_row(line: Line) -> bool:
        """A damaged row must not pass for a title."""
        n_texts = sum(map(is_text, line.cells))
        fits = n_texts <= width - len(numeric) and 2 * (sum(map(bool, line.cells)) - n_texts) >= len(numeric) > 0
        return (fits or line in body) and not line.is_comment(len(line.cells) != width, numeric)

    rows = [line for line in body if not line.is_comment(False, numeric)] or body
    plain = next((line for line in rows if not any(is_text(line.cells[at]) for at in numeric)), rows[0])
    above = lines[: lines.index(plain)]
    names = {line.number: found for line in above if (found := _as_names(line, rows, is_aligned))}
    vectors = [at for at, cell in enumerate(plain.cells) if vector_length(cell) > 1]
    block = (by_pandas := _pandas_levels(lines, width)) or _header(above, names, numeric + vectors, is_aligned)
    if block and not wanted and _may_be_title(block[0], lines, rows, is_aligned):
        if wanted is None:
            raise BadLineError(block[0].number, TITLE_QUESTION)
        block = []
    first, stated = next(filter(is_like_row, above), plain), None
    counts = rf"\d+( {len(numeric)}| {width})?"
    if not block and len(first.cells) < width and re.fullmatch(counts, " ".join(first.cells)):
        stated, first = first, lines[lines.index(first) + 1]
    if wanted is False:
        first, block = min([first, *(line for line in block if not line.is_marked)]), []
    elif not block:
        found = names[first.number] = _as_names(first, rows, False)
        rest = [line.cells for line in rows if line.number > first.number]
        if (is_header := wanted or (found and _numbers_are_names(found, rest, numeric))) is None:
            raise BadLineError(first.number, QUESTION)
        block = [first] if is_header else []
        may_be_header = above[-1:] if not is_aligned and first is plain and (wanted or not block) else []
        for line in block + may_be_header:
            n_words = sum(is_text(cell) and " " not in cell for cell in line.cells) * (not line.is_marked)
            if not names.get(line.number) and (line in block or n_words > 2):
                problem = f"it has {len(line.cells)} names, but the rows have {width} fields"
                raise BadLineError(line.number, problem + "; if it is a title, give --no-header" * (wanted is None))
    elif not by_pandas and _is_level(plain, [names[line.number] for line in block], rows, numeric):
        block, names[plain.number] = [*block, plain], plain.cells
    n_lines = block[-1].last if block else first.number - 1
    top = [line for line in lines if line.number <= n_lines]
    _require_no_row([line for line in top if line not in block], block, rows, numeric, wanted is None)
    kinds: Counter[str] = Counter()
    for line in top:
        kind = "header" if line in block or line is stated else "comment" if line.is_marked else "title"
        kinds[kind] += line.last - line.number + 1
    kinds["blank"] = n_lines - kinds.total()
    if not block:
        return Top(n_lines, kinds, stated_rows=stated)
    index = list(filter(None, block.pop().cells)) if by_pandas else []
    joined = index + _joined([names.get(line.number) or line.cells for line in block])[len(index) :]
    return Top(n_lines, kinds, joined, len(index) or next((at for at, name in enumerate(joined) if name), 0))
