"""Lines that sum up the rows above them, as spreadsheets and reports add them.

A line is one if both its label and its numbers say so, or if it is the last, holds exactly the sum of each column,
and is larger than any row.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np

from kmrt.data.formats.text.lines import Line
from kmrt.data.store import ParsedMatrix
from kmrt.data.table import SCAN_BYTES
from kmrt.rows import Array

WORD = r"(grand |sub-?)?tota(l[es]?|ux|al)|sum(me|ma)?|gesamt\w*|all|overall|average|mean|avg|итого|合計|合计"
LABEL = re.compile(rf"({WORD}):?", re.IGNORECASE)
LONG_LABEL = re.compile(r"(.* )?(sub)?totals?\b.*", re.IGNORECASE)  # as in "North Total"
STATISTIC = re.compile(r"sd|st(an)?d.*|var(iance)?|median|min(imum)?|max(imum)?|count|n", re.IGNORECASE)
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
        self._at_subtotal, self._largest = (self._sums, 0), self._sums
        self.first_mismatch: int | None = None  # the first row that is plainly labelled a total, and is none

    @np.errstate(all="ignore")
    def _add(self, values: Array) -> None:
        self._sums, self._count = self._sums + np.nansum(values, axis=0), self._count + len(values)
        self._largest = np.fmax(self._largest, np.fmax.reduce(abs(values), initial=0))

    def _is_total(self, row: Array, line: Line, is_last: bool) -> bool:
        is_plain = any(map(LABEL.fullmatch, line.cells))
        if not is_plain and not LONG_LABEL.fullmatch(line.cells[0]):
            # A last row may equal the sums by chance, as the second 1 among zeros does.
            is_unlike_rows = (abs(row) > 4 * self._largest).any() or np.count_nonzero(abs(row) > self._largest) > 1
            return bool(is_last and is_unlike_rows and np.allclose(row, self._sums, rtol=1e-6, atol=0))
        since = self._sums - self._at_subtotal[0], self._count - self._at_subtotal[1]
        return _sums_up(row, self._sums, self._count, is_plain) or _sums_up(row, *since, is_plain)

    @np.errstate(all="ignore")
    def find(self, chunk: bytes, values: Array, start: int, rows: Callable[[bytes], Iterator[Line]]) -> list[int]:
        """Return the positions of the totals among the chunk's rows, of which the rest will be kept from `start` on."""
        tail = chunk[-TAIL_ROWS * (len(chunk) // len(values) + 32) :].translate(None, b"0123456789.")
        is_in_tail = tail.strip(b"+-eE,;\t\r\n ") and WITH_WORD.search(tail.decode(errors="ignore"))
        stands_out = len(values) > 9 and (abs(values[-1]) > 4 * abs(values[-9:-1]).mean(axis=0)).all()
        is_anywhere = any(_holds(chunk, word) for word in (b"otal", b"OTAL"))
        if not (stands_out or (self._n_misses < MOST_MISSES and (is_anywhere or is_in_tail))):
            return []
        step = max(1, SCAN_BYTES // self._sums.nbytes)
        for at in range(self._summed, start, step):
            self._add(self._kept.get(at, min(at + step, start)))
        found: list[int] = []
        added = 0
        for at, line in enumerate(rows(chunk)):
            is_last = bool(stands_out) and at == len(values) - 1
            is_sought = self._n_misses < MOST_MISSES and (is_anywhere or at >= len(values) - TAIL_ROWS)
            if found[-1:] == [at - 1] and STATISTIC.fullmatch(line.cells[0]):
                found.append(at)
                added = at + 1
            elif is_last or (is_sought and WITH_WORD.search(" ".join(line.cells))):
                self._add(values[added:at])
                if self._is_total(values[at], line, is_last):
                    found.append(at)
                    added, self._at_subtotal = at + 1, (self._sums, self._count)
                    continue
                added, self._n_misses = at, self._n_misses + 1
                if self.first_mismatch is None and LABEL.fullmatch(line.cells[0]) and line.cells[0][0].isupper():
                    self.first_mismatch = start + at - len(found)
        self._add(values[added:])
        self._summed = start + len(values) - len(found)
        return found
