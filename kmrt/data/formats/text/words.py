"""Finding a table that holds only categories, so that no number shows where its rows begin."""

import re
from collections import Counter
from itertools import islice

from kmrt.data.cells import is_number
from kmrt.data.fields import SAMPLE_ROWS, holds_numbers
from kmrt.data.formats.text.header import QUESTION, Top
from kmrt.data.formats.text.lines import BadLineError, Line, split_lines
from kmrt.data.source import ReadOptions

POSITIONS = re.compile(r"\s*\d+(-\d+)?\s*")


def _body(text: str, delimiter: str) -> list[Line]:
    """Return those of the first lines that have the most usual count of fields."""
    lines = list(islice((line for line in split_lines(text, delimiter) if not line.is_comment(False, ())), SAMPLE_ROWS))
    widths = Counter(len(line.cells) for line in lines)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return [line for line in lines if len(line.cells) == width]


def find_words(text: str, delimiters: list[str], options: ReadOptions) -> tuple[str, Top, list[Line]] | None:
    """Return the delimiter, the top and the first rows, or None if the rules for a table of numbers will do."""
    bodies = [(each, body) for each in delimiters if (body := _body(text, each))[1:]]
    if not bodies:
        return None
    delimiter, body = max(bodies, key=lambda pair: (len(pair[1][0].cells) > 1, len(pair[1]), len(pair[1][0].cells)))
    names = {word for word in options.categorical if not POSITIONS.fullmatch(word)}
    header = next((line for line in body if names.intersection(line.cells)), None)
    below_titles = next((line for line in body if any(line.cells[1:])), body[0]) if options.header else body[0]
    first, *rest = body[body.index(header or below_titles) :]
    # Unless a header bears the delimiter out, the numbers may stand between spaces.
    words = (line.cells if header else " ".join(line.cells).split() for line in rest)
    columns = list(zip(*(line.cells for line in rest), strict=True))
    chosen = {word.strip() for word in options.categorical}
    others = (cells for at, cells in enumerate(columns) if chosen.isdisjoint([first.cells[at], str(at + 1)]))
    if all(any(map(is_number, cells)) for cells in words) or any(map(holds_numbers, others)):
        return None
    has_header = bool(names) or None if options.header is None else options.header
    if has_header is None and 2 * sum(map(tuple.__contains__, columns, first.cells)) <= len(columns):
        raise BadLineError(first.number, QUESTION)
    if not has_header:
        return delimiter, Top(0, Counter()), body
    kinds = Counter(title=first.number - 1, header=first.last - first.number + 1)
    return delimiter, Top(first.last, +kinds, first.cells), rest
