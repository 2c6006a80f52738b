"""Splitting lines into cells, and telling a comment from a row."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from kmrt.data.cells import GAP, is_number, is_text, vector_length

ALIGNED = " "  # as a delimiter: any run of spaces and tabs
MOST_LINE_BYTES = 64 << 20
COMMENT_MARKS = ("#", "%", "//", "```")
FOOTER = r"\(\d+ rows?\b|\d+ rows? (selected|in set)|(Source|Note)s?: |Copyright |>>>|(EOF|\x1a)\s*$"
NOTE = re.compile(rf'[ "]*(\+?---+\+|{FOOTER})')  # as SQL clients, instruments and reports add them
SWALLOWS_ROWS = "a quotation mark opens a field here that takes in the rows below it; remove the mark, or close it"


class BadLineError(Exception):
    """Raised with the line's number within the text in hand, and the reason."""


class Line(NamedTuple):
    number: int  # from 1; a quoted line break makes a line span several
    last: int
    cells: list[str]

    is_marked: bool  # it begins like a comment
    written: Sequence[str] = ()  # the cells with the spaces around them
    is_bare: bool = True  # it begins with neither a quotation mark nor a space

    @property
    def is_spaced(self) -> bool:
        """Tell whether a space follows a delimiter, as one follows a comma in prose."""
        return any(cell.startswith(" ") for cell in self.written[1:])

    def is_comment(self, is_ragged: bool, numeric: Sequence[int]) -> bool:
        """Tell whether the line begins like a comment and lacks a row's shape, which `#7,1.5` and `####,2` have."""
        if not self.is_marked or (not is_ragged and any(map(vector_length, self.cells[1:]))):
            return False
        if not self.cells[0].startswith(COMMENT_MARKS):
            return not any(map(is_number, self.cells[1:]))
        is_apart = (first := self.cells[0])[1:2] in ("", " ") or first == "```"
        if is_ragged or GAP.fullmatch(first):
            return is_ragged and (is_apart or not any(map(is_number, self.cells[1:])))
        others = [self.cells[at] for at in numeric if 0 < at < len(self.cells)]
        if any(map(is_number, [first[1:], *others])):
            return is_apart and any(map(is_text, others))
        return is_apart or 0 in numeric


def first_lines(text: str, count: int) -> str:
    return "".join(islice(io.StringIO(text, newline=""), count)) if count else ""


def split_lines(text: str, delimiter: str, width: int = 0) -> Iterator[Line]:
    """Yield the lines that are not blank. A quotation mark that is not properly closed is a plain character."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
    is_aligned, stream, at = delimiter == ALIGNED, io.StringIO(text, newline=""), 0

    def unquoted(line: str) -> list[str]:
        return [cell for cell in line.split(" ") if cell] if is_aligned else line.split(delimiter)

    for whole in stream:
        line = whole.replace("\t", " ").strip(" \r\n") if is_aligned else whole
        cells, span, end = unquoted(line), 1, stream.tell()
        for escape in (None, "\\") if '"' in line else ():  # Spark writes \" for ""
            source = [line] if is_aligned else chain([line], stream)
            reader = csv.reader(source, delimiter=delimiter, escapechar=escape, skipinitialspace=True, strict=True)
            try:
                cells, span = next(reader), reader.line_num
                break
            except csv.Error:
                stream.seek(end)
        if span > 1 and width:
            taken = map(unquoted, [line, *io.StringIO(text[end : stream.tell()], newline="")])
            if sum(len(row) == width and any(map(is_number, row)) for row in taken) > 1:
                raise BadLineError(at + 1, SWALLOWS_ROWS)
        written = cells if span > 1 else [*cells[:-1], "".join(cells[-1:]).rstrip("\r\n")]
        is_tight = " " not in line and '"' not in line and (delimiter == "\t" or "\t" not in line)
        cells = written.copy() if is_tight else [cell.strip(" \t\r\n") for cell in cells]
        if delimiter == "\t" and len(cells) > width == len(cells) - cells.count("") > 0:  # doubled tabs
            cells = written = list(filter(None, cells))
        if any(cells) or line.strip() == '""':  # pandas writes a lone column's gap so
            is_marked = cells[0].startswith(COMMENT_MARKS) or bool(NOTE.match(line))
            yield Line(at + 1, at + span, cells, is_marked, written, whole[0] not in '" \t')
        at += span
