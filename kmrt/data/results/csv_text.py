"""Kept columns as CSV. A cell is written as it was read, unless it needs quotes or a spreadsheet would run it."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from kmrt.data.arrow import text_buffers, to_arrow, to_arrow_text

NEEDS_QUOTES = re.compile(rb'[",\r\n]')
# A spreadsheet runs what begins like this, unless it is a number.
FORMULA = r"^(\s*[-=+@]|[\t\r])"
NUMBER = r"^\s*[-+][$€£]?[\d.,]*([eE][-+]?\d+)?\s?[%€]?\s*$"
MAY_BEGIN_FORMULA = np.isin(np.arange(256), list(b"-=+@ \t\r\n"))
NOTHING, COMMA, QUOTE, APOSTROPHE, LINE_END = to_arrow_text(["", ",", '"', "'", "\n"])


def _changed(cells: Any, rows: Any, new: Any) -> Any:
    return compute.replace_with_mask(cells, rows, new) if len(new) else cells


def _harmless(cells: Any, ends: Any, text: Any, is_odd: Any) -> Any:
    """Only the cells that begin suspiciously, and hold more than a plain number, meet the regular expressions."""
    suspects = MAY_BEGIN_FORMULA.take(text.take(ends[:-1], mode="clip"))
    if suspects.any() and np.count_nonzero(is_odd) < len(cells):
        has_odd = np.zeros(len(cells), bool)
        has_odd[np.searchsorted(ends, np.flatnonzero(is_odd), "right") - 1] = True
        suspects &= has_odd
    if not suspects.any():
        return cells
    rows = to_arrow(suspects).cast(pa.bool_())
    found = cells.filter(rows)
    runs = compute.and_not(compute.match_substring_regex(found, FORMULA), compute.match_substring_regex(found, NUMBER))
    marked = compute.binary_join_element_wise(APOSTROPHE, found, NOTHING)
    return _changed(cells, rows, compute.if_else(runs, marked, found))


def _quoted(cells: Any) -> Any:
    return compute.binary_join_element_wise(QUOTE, compute.replace_substring(cells, '"', '""'), QUOTE, NOTHING)


def _cells(column: Any, always_quoted: bool) -> Any:
    cells = column.cast(pa.string())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return cells
    ends, text = text_buffers(cells)
    is_odd = text - np.uint8(ord("-")) > ord("9") - ord("-")  # it is none of -./0123456789
    if has_odd := is_odd.any():
        cells = _harmless(cells, ends, text, is_odd)
    if always_quoted:
        return _quoted(cells)
    if has_odd and any(mark in text.tobytes() for mark in b'",\r\n'):
        rows = compute.match_substring_regex(cells, NEEDS_QUOTES.pattern.decode())
        return _changed(cells, rows, _quoted(cells.filter(rows)))
    return cells


def csv_lines(batch: Any) -> Any:
    """Return a buffer with a record batch's lines. Its first column, the id, is in quotes if it is text."""
    *columns, last = (_cells(column, at == 0) for at, column in enumerate(batch.columns))
    last = compute.binary_join_element_wise(last, LINE_END, NOTHING, null_handling="replace")
    return text_buffers(compute.binary_join_element_wise(*columns, last, COMMA, null_handling="replace"))[1].data
