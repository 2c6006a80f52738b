"""Lines that sum up the rows above them, as spreadsheets and reports add them.

A line is one if both its label and its numbers say so, or if it is the last, holds exactly the sum of each column,
and is larger than any row. Other statistics count if they come right below such a line.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain, pairwise

import numpy as np

from kmrt.data.formats.text.lines import Line
from kmrt.data.store import ParsedMatrix
from kmrt.data.table import SCAN_BYTES
from kmrt.rows import Array

WORD = r"(grand |sub-?)?tota(l[es]?|ux|al)|sum(me|ma)?|gesamt\w*|all|overall|average|mean|avg|итого|合計|合计"
LABEL = re.compile(rf"({WORD}):?", re.IGNORECASE)
LONG_LABEL = re.compile(r"(.* )?(sub)?totals?\b.*", re.IGNORECASE)  # as in "North Total"
CHECKED = re.compile(r"(min|max|count)(?:imum)?:?", re.IGNORECASE)  # these are compared with the rows
UNCHECKED = re.compile(r"(median|std|std?\.? ?dev\.?|standard deviation):?", re.IGNORECASE)
STATISTIC = re.compile(rf"{CHECKED.pattern}|{UNCHECKED.pattern}|sd|n|var(iance)?|st(d|andard).?err.*", re.IGNORECASE)
QUARTILES = {("min", "25%"), ("25%", "50%"), ("50%", "75%")}  # as they follow each other in pandas' `describe`
WITH_STATISTIC = re.compile(rf'^"?({CHECKED.pattern}|{UNCHECKED.pattern})\b', re.IGNORECASE | re.MULTILINE)
WITH_WORD = re.compile(rf"\b({WORD})\b", re.IGNORECASE)
MOST_MISSES = 50  # after so many, "Total" is a value of some column, and only a last line's numbers are heeded
TAIL_ROWS = 8


def _holds(chunk: bytes, word: bytes) -> bool:
    """Look for four bytes, several times as fast as `in` does."""
    views = (np.frombuffer(chunk, "<u4", (len(chunk) - at) // 4, at) for at in range(min(4, len(chunk))))
    return all(byte in chunk for byte in word) and any(int.from_bytes(word, "little") in view for view in views)


@np.errstate(all="ignore")
def _sums_up(row: Array, sums: Array, count: int, is_plainly_labelled: bool) -> bool:
    """Under a plain label, some columns may hold means, and others whatever the report's author liked."""
    is_telling = np.isfinite(row) & (row != 0)
    is_sum = is_telling & np.isclose(row, sums, rtol=2e-3, atol=0)
    if not is_plainly_labelled:
        return count > 1 and is_sum.any() and (is_sum == is_telling).all() and (is_sum.sum() > 1 or abs(row).max() > 9)
    if not is_telling.any():
        return count > 1 and np.array_equal(row, sums)
    is_mean = is_telling & np.isclose(row * count, sums, rtol=2e-2, atol=0)
    return count > 0 and (2 * (is_sum | is_mean).sum() > is_telling.sum() or (count > 9 and is_sum.any()))


class Totals:
    """Finds such lines in one file, a chunk at a time. Rows are summed only once a line may be one."""

    def __init__(self, kept: ParsedMatrix, start: int, width: int) -> None:
        self._kept, self._summed, self._n_misses = kept, start, 0
        self._sums, self._count = np.zeros(width), 0  # of the file's rows before row `_summed`
        self._at_subtotal = self._sums, 0
        self._low = self._high = np.full(width, np.nan)
        self.first_mismatch: int | None = (
            None  # the first row that is labelled like a total, and is not shown to be one
        )

    @np.errstate(all="ignore")
    def _add(self, values: Array) -> None:
        self._sums, self._count = self._sums + np.nansum(values, axis=0), self._count + len(values)
        self._low = np.fmin(self._low, np.fmin.reduce(values, initial=np.nan))
        self._high = np.fmax(self._high, np.fmax.reduce(values, initial=np.nan))

    def _is_extreme_or_count(self, row: Array, label: str) -> bool:
        if not (checked := CHECKED.fullmatch(label)) or self._count < 10:
            return False
        if (extreme := {"min": self._low, "max": self._high}.get(checked[1].lower())) is None:
            return self._count in row  # a column with gaps has a lower count
        return np.allclose(row, extreme, rtol=2e-3, atol=0)

    def _is_total(self, row: Array, line: Line, is_last: bool) -> bool:
        is_plain = any(map(LABEL.fullmatch, line.cells))
        if not is_plain and not LONG_LABEL.fullmatch(line.cells[0]):
            # A last row may equal the sums by chance, as the second 1 among zeros does.
            largest = np.nan_to_num(np.fmax(-self._low, self._high))
            is_unlike_rows = (abs(row) > 4 * largest).any() or np.count_nonzero(abs(row) > largest) > 1
            return bool(is_last and is_unlike_rows and np.allclose(row, self._sums, rtol=1e-6, atol=0))
        since = self._sums - self._at_subtotal[0], self._count - self._at_subtotal[1]
        return _sums_up(row, self._sums, self._count, is_plain) or _sums_up(row, *since, is_plain)

    @np.errstate(all="ignore")
    def find(self, chunk: bytes, values: Array, start: int, rows: Callable[[bytes], Iterator[Line]]) -> list[int]:
        """Return the positions of the totals among the chunk's rows, of which the rest will be kept from `start` on."""
        tail = chunk[-TAIL_ROWS * (len(chunk) // len(values) + 32) :].translate(None, b"0123456789.")
        words = tail.decode(errors="ignore") if tail.strip(b"+-eE,;\t\r\n ") else ""
        is_in_tail = WITH_WORD.search(words) or WITH_STATISTIC.search(words)
        stands_out = len(values) > 9 and (abs(values[-1]) > 4 * abs(values[-9:-1]).mean(axis=0)).all()
        is_anywhere = any(_holds(chunk, word) for word in (b"otal", b"OTAL"))
        if not (stands_out or (self._n_misses < MOST_MISSES and (is_anywhere or is_in_tail))):
            return []
        step = max(1, SCAN_BYTES // self._sums.nbytes)
        for at in range(self._summed, start, step):
            self._add(self._kept.get(at, min(at + step, start)))
        found: list[int] = []
        added, above, labels = 0, "", set[str]()
        for at, (line, below) in enumerate(pairwise(chain(rows(chunk), [Line(0, 0, [""], False)]))):
            is_last, label = bool(stands_out) and at == len(values) - 1, line.cells[0]
            is_sought = self._n_misses < MOST_MISSES and (is_anywhere or at >= len(values) - TAIL_ROWS)
            may_follow = found[-1:] == [at - 1] and below.cells[0] != label  # else a new group begins
            if may_follow and (STATISTIC.fullmatch(label) or (above, label) in QUARTILES):
                found.append(at)
                added = at + 1
            elif is_last or (is_sought and (WITH_WORD.search(" ".join(line.cells)) or WITH_STATISTIC.match(label))):
                self._add(values[added:at])
                row, is_new = values[at], label not in labels
                is_statistic = is_new and self._is_extreme_or_count(row, label)
                may_be_tie = label in ("Min", "Max") and len(set(row)) < 3  # of a person with the best
                if (is_statistic and not may_be_tie) or self._is_total(row, line, is_last):
                    found.append(at)
                    added, self._at_subtotal = at + 1, (self._sums, self._count)
                else:
                    added, self._n_misses = at, self._n_misses + 1
                    is_plain = UNCHECKED.fullmatch(label) or (LABEL.fullmatch(label) and label[0].isupper())
                    if self.first_mismatch is None and is_new and (is_plain or is_statistic):
                        self.first_mismatch = start + at - len(found)
            above = label
            if found[-1:] != [at]:
                labels.add(label)
        self._add(values[added:])
        self._summed = start + len(values) - len(found)
        return found
