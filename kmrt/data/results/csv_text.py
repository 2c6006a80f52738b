"""Kept columns as CSV. A cell is written as it was read, unless it needs quotes or a spreadsheet would run it."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from kmrt.data.arrow import text_buffers, to_arrow, to_arrow_text
from kmrt.data.formats.text.parse import Parser
from kmrt.data.formats.text.raw import written_cells
from kmrt.data.results.formulas import harmless_cells

NEEDS_QUOTES = re.compile(rb'[",\r\n]')
SUSPECT_LINE = r"(^|,)([=+@ \t]|-[\d.]*[^,\n\d.])"
MOST_PLAIN_COLUMNS = 256  # a line's commas are counted in one byte, which is fastest
MAY_BEGIN_FORMULA = np.isin(np.arange(256), list(b"-=+@ \t\r\n"))
NOTHING, COMMA, QUOTE, LINE_END = to_arrow_text(["", ",", '"', "\n"])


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
    return _changed(cells, rows, harmless_cells(cells.filter(rows)))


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


def _joined(columns: list[Any]) -> Any:
    return compute.binary_join_element_wise(*columns, COMMA, null_handling="replace")


def _ended(cells: Any) -> Any:
    return compute.binary_join_element_wise(cells, LINE_END, NOTHING, null_handling="replace")


def _plain_lines(chunk: bytes, n_rows: int, width: int) -> Any:
    """Return the lines with their ends, or None unless each is a whole row whose cells can stay as they are."""
    chunk = chunk.replace(b"\r\n", b"\n") if b"\r" in chunk else chunk
    if width > MOST_PLAIN_COLUMNS or b'"' in chunk or b"\r" in chunk or not chunk.endswith(b"\n"):
        return None
    text = np.frombuffer(chunk, np.uint8)
    offsets, is_comma = np.append(0, np.flatnonzero(text == ord("\n")) + 1).astype(np.int32), text == ord(",")
    if len(offsets) != n_rows + 1 or np.count_nonzero(is_comma) != n_rows * (width - 1):
        return None
    if (np.add.reduceat(is_comma.view(np.uint8), offsets[:-1], dtype=np.uint8) != width - 1).any():
        return None
    lines = pa.Array.from_buffers(pa.string(), n_rows, [None, pa.py_buffer(offsets), pa.py_buffer(chunk)])
    is_suspect = any(mark in chunk for mark in b"-=+@ \t")
    return None if is_suspect and compute.any(compute.match_substring_regex(lines, SUSPECT_LINE)).as_py() else lines


def kept_lines(parser: Parser, chunk: bytes, positions: list[int], n_rows: int, totals: list[int]) -> Any:
    """Return `written_cells` as the lines of CSV that hold them. Most chunks are such lines already."""
    is_whole = parser.dialect.delimiter == "," and positions == list(range(len(parser.dialect.sample[0])))
    if not is_whole or (lines := _plain_lines(chunk, n_rows, len(positions))) is None:
        *cells, last = (_cells(each, False) for each in written_cells(parser, chunk, positions, n_rows, totals).columns)
        lines = _joined([*cells, _ended(last)])
    return pa.record_batch([lines], [""])


def csv_lines(batch: Any, ends_in_lines: bool = False) -> Any:
    """Return a buffer with a record batch's lines. Its first column, the id, is in quotes if it is text."""
    *columns, last = batch.columns
    cells = [_cells(column, at == 0) for at, column in enumerate(columns)]
    return text_buffers(_joined([*cells, last if ends_in_lines else _ended(_cells(last, False))]))[1].data
