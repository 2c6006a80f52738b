"""Telling the lines above a table's first row apart: titles, comments, and the header with its levels."""

import re
import unicodedata
from collections import Counter
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kmrt.data.cells import is_number, is_text, number
from kmrt.data.columns import LEVEL_MARK
from kmrt.data.fields import may_be_no_feature
from kmrt.data.formats.text.lines import ALIGNED, BadLineError, Line

YEAR = re.compile(r"(19|20)\d\d")
UNIT = re.compile(  # or a statistic, a type, or a rule under the names
    r"[\[(].*[\])]|.*[%°$€£µ²³/^].*|[kcmn]?([gmlsvawjn]|hz|pa|mol|bar|wh)|h|hr?s?|sec|min|max|mean|sum|std|count|in|ft|lbs?"
    r"|pp[mb]|deg.*|units?|years?|days?|usd|eur|db|rpm|psi|[ck]|int\d*|float\d*|double|numeric|continuous|[-=:+_]{3,}",
    re.IGNORECASE,
)
QUESTION = "it may be a row or the header, which names the columns; say which with --no-header or --header"


class Top(NamedTuple):
    n_lines: int  # above the first row
    kinds: Counter[str]  # of those lines
    names: list[str] | None = None
    n_index: int = 0  # of the first columns, which the header shows to be the index
    stated_rows: Line | None = None  # a line of counts, as word2vec writes one


def _numbers_are_names(first: Line, rest: list[Line], numeric: list[int]) -> bool | None:
    """Return None if they may be: they are in order, or whole, or far off, and the rows below are not."""
    columns = [at for at in numeric if is_number(first.cells[at])]
    cells = [[line.cells[at] for at in columns] for line in (first, *rest)]
    is_mixed, has_corner = any(is_text(first.cells[at]) for at in numeric), not first.cells[0]
    are_whole, are_years = all(map(str.isdecimal, cells[0])), all(map(YEAR.fullmatch, cells[0]))
    counts_up = len(columns) > 1 and cells[0] == [str(at) for at in range(len(columns))]
    if (counts_up or (are_years and len(columns) > 1)) and (is_mixed or has_corner):
        return True
    if is_mixed or len(rest) < 3 or not columns or len(set(cells[0])) < len(columns):
        return None if is_mixed else False
    values = np.array([[number(cell, ",."["," not in cell]) for cell in row] for row in cells], float)
    with np.errstate(all="ignore"):
        steps, low, high = np.diff(values), np.fmin.reduce(values[1:]), np.fmax.reduce(values[1:])
        in_order = abs(np.sign(steps).sum(axis=1)) == len(columns) - 1
        is_far = in_order[0] and np.mean((values[0] < 2 * low - high) | (values[0] > 2 * high - low)) > 0.5
    is_unlike = are_whole and np.mean([cell.lstrip("-").isdigit() for row in cells[1:] for cell in row]) < 0.1
    has_label = 0 not in numeric and (
        may_be_no_feature(first.cells[0])
        or [any(map(str.isdigit, line.cells[0])) for line in (first, *rest)] == [False] + [True] * len(rest)
    )
    is_regular = len(columns) > 6 or (len(columns) > 2 and len(set(steps[0])) == 1)
    if (counts_up or are_years) and len(columns) > 2 and is_unlike:
        return True
    if (is_unlike or is_far) and (len(columns) > 2 or counts_up or are_years or has_label or has_corner):
        return (has_corner and 0 not in numeric) or None
    return (
        None
        if in_order[0] and len(columns) > 1 and (has_label or (is_regular and in_order[1:].mean() < 0.1))
        else False
    )


def _as_names(line: Line, body: list[Line], numeric: list[int], is_aligned: bool) -> list[str] | None:
    """Return one name for each field, if the line can give that."""
    names, width = list(line.cells), len(body[0].cells)
    if line.is_marked and names[0][:1] == "#" and (is_aligned or names[0] != "#"):  # as numpy.savetxt writes a header
        names = [name for name in [names[0].lstrip("# ")] if name or not is_aligned] + names[1:]
    elif len(names) == width - 1 and any(row.cells[-1] for row in body):  # R gives its row names no heading
        labels = {row.cells[0] for row in body}
        names = [""] * (len(labels) == len(body) and all(cell.isdigit() or is_text(cell) for cell in labels)) + names
    names += [""] * (len(names) == width - 1 and not any(row.cells[-1] for row in body))
    if len(names) < width or any(names[width:]) or line.cells[0].startswith("sep="):
        return None
    return [unicodedata.normalize("NFC", name) for name in names[:width]]


def _joined(levels: list[list[str]], main: list[str]) -> list[str]:
    """Names that repeat take the other levels as well. A merged cell spans the empty ones after it."""
    counts, spread = Counter(main), [list(accumulate(levels[0], lambda left, name: str(name or left))), *levels[1:]]
    joined = [LEVEL_MARK.join(filter(None, parts)) for parts in zip(*spread, strict=True)]
    return [name if len(levels) == 1 or (name and counts[name] == 1) else joined[at] for at, name in enumerate(main)]


def _header(above: list[Line], names: dict[int, list[str]], numeric: list[int]) -> list[Line]:
    """Return the fullest line of names, with the levels that are plainly part of it. Other text below it is a row."""

    def cells(line: Line) -> list[str]:
        return [names[line.number][at] for at in numeric] or names[line.number]

    candidates = [line for line in above if line.number in names and not any(map(is_number, cells(line)))]
    full = [line for line in candidates if 2 * sum(map(bool, cells(line))) >= len(cells(line))]
    if not (full := [line for line in full if line.cells[0][:1] != "#"] or full[-1:]):
        return []
    last = max(
        (line.number for line in full if sum(map(bool, map(UNIT.fullmatch, cells(line)))) < max(2, len(numeric))),
        default=0,
    )
    last_gap = max((b.number for a, b in pairwise(above) if a.last + 1 < b.number <= last), default=0)
    main = max(full, key=lambda line: (line.number >= last_gap, len(set(cells(line)) - {""})))
    is_partial = len(set(cells(main)[1:]) - {""} | set(cells(main)[:1])) < len(cells(main))
    block = [line for line in candidates if line.last == main.number - 1 and not line.is_marked] + [main]
    for line in above[above.index(main) + 1 :]:
        texts = list(filter(is_text, cells(line))) if line in candidates else []
        names_index = len(block) > 1 and line in candidates and line.cells[0] and not line.cells[-1]
        if not (any(map(UNIT.fullmatch, texts)) or (texts and is_partial and block[-1] is main) or names_index):
            break
        block.append(line)
    return [main, *block]


def find_top(lines: list[Line], body: list[Line], numeric: list[int], delimiter: str, wanted: bool | None) -> Top:
    """`body` has the lines with a number and the table's width, and `wanted` is --header or --no-header."""
    width = len(body[0].cells)

    def is_like_row(line: Line) -> bool:
        """A damaged row must not pass for a title."""
        n_texts, is_ragged = sum(map(is_text, line.cells)), len(line.cells) != width
        fits = n_texts <= width - len(numeric) and 2 * (sum(map(bool, line.cells)) - n_texts) >= len(numeric) > 0
        return (fits or line in body) and not line.is_comment(is_ragged, numeric)

    rows = [line for line in body if not line.is_comment(False, numeric)] or body
    plain = next((line for line in rows if not any(is_text(line.cells[at]) for at in numeric)), rows[0])
    above = lines[: lines.index(plain)]
    names = {line.number: found for line in above if (found := _as_names(line, rows, numeric, delimiter == ALIGNED))}
    main, *block = _header(above, names, numeric) or [plain]
    first, stated = next(filter(is_like_row, above), plain), None
    if (
        not block
        and len(first.cells) < width
        and re.fullmatch(rf"\d+( {len(numeric)}| {width})?", " ".join(first.cells))
    ):
        stated, first = first, lines[lines.index(first) + 1]
    if wanted is False:
        first, block = min([first, *(line for line in block if not line.is_marked)]), []
    elif not block or (len(set(names[main.number])) < width - 1 and not plain.cells[0] and rows[-1].cells[0]):
        first = plain if block else first
        rest, found = [line for line in rows if line.number > first.number], _as_names(first, rows, numeric, False)
        are_names = wanted or bool(block) or (found and _numbers_are_names(first._replace(cells=found), rest, numeric))
        if found and are_names is None:
            raise BadLineError(first.number, QUESTION)
        if are_names and not found:
            raise BadLineError(first.number, f"it does not name the table's {width} columns")
        if are_names and found:
            main, block, names = main if block else first, [*block, first], names | {first.number: found}
        for line in above[-1:] if not block and delimiter != ALIGNED and first is plain else ():
            if not line.is_marked and sum(is_text(cell) and " " not in cell for cell in line.cells) > 2:
                problem = f"it has {len(line.cells)} names, but the rows have {width} fields"
                raise BadLineError(line.number, f"{problem}; correct it, or delete it")
    n_lines = block[-1].last if block else first.number - 1
    kinds: Counter[str] = Counter()
    for line in (line for line in lines if line.number <= n_lines):
        kind = "header" if line in block or line is stated else "comment" if line.is_marked else "title"
        kinds[kind] += line.last - line.number + 1
    kinds["blank"] = n_lines - kinds.total()
    if not block:
        return Top(n_lines, kinds, stated_rows=stated)
    levels, index = [names[line.number] for line in block], []
    if len(levels) > 2 and levels[-1][0] and not levels[-1][-1]:  # pandas names its index on a line below the levels
        *levels, last = levels
        index = last[: last.index("")]
    joined = index + _joined(levels, names[main.number])[len(index) :]
    return Top(n_lines, kinds, joined, len(index) or next((at for at, name in enumerate(joined) if name), 0))
