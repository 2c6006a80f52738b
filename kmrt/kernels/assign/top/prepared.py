"""Many rows are scored against every centroid, a span of rows at a time, with the panels of Yinyang's filter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.assign.error_bounds import FAR, INFINITY, ZERO, abs_error_of, for_sums_in_lanes
from kmrt.kernels.assign.frame import Frame, choose_frame, load_scaled, scale_centroids, scale_factor
from kmrt.kernels.assign.strategy import Filter, Yinyang
from kmrt.kernels.assign.top.exhaustive import is_exhaustive_faster, search_exhaustively
from kmrt.kernels.assign.top.selection import (
    Nearest,
    Scaled,
    SelectionScratch,
    new_nearest,
    new_selection_scratch,
    scores_width,
    select_nearest,
)
from kmrt.kernels.assign.yinyang.bounds import ROW
from kmrt.kernels.assign.yinyang.packing import Panels, pack_panels
from kmrt.kernels.assign.yinyang.quantize import BATCH, Operand, copy_terms, find_terms, new_operand
from kmrt.kernels.assign.yinyang.scores import Scores, score_floats, score_integers
from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import TILE_ROWS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import multiply_add, splat, store
from kmrt.rows import Array

_SPAN = 48  # rows; it is a multiple of BATCH, and of TILE_ROWS on every CPU
_TABLE_BYTES = 8 << 20  # a span's scores keep within this, down to one tile of rows


class _Span(NamedTuple):
    """These are the arrays in which one thread works on a span of rows."""

    rows: Array  # ROW (_SPAN,)
    slots: Array  # uint16 (_SPAN,): 0, 1, 2...
    operand: Operand
    table: Scores
    abs_errors: Array  # float32 (_SPAN,)


@inlined
def _prepare_rows(points: Points, start: int, count: int, frame: Frame, bits: int, span: _Span) -> None:
    """Scale and quantise the rows from `start`."""
    operand = span.operand
    for first in range(0, count, BATCH):
        slots = span.slots[first : min(first + BATCH, count)]
        for number in range(len(slots)):
            row = np.uint64(start + first + number)
            factor, squares = scale_factor(points, row, frame), splat(ZERO, 16)
            for column in range(0, points.values.shape[1], 16):
                scaled = load_scaled(points, row, column, factor, frame)
                store(operand.floats, (first + number, column), scaled)
                squares = multiply_add(scaled, scaled, squares)
            store(operand.partials, (number, 0), squares)
        squared_lengths = horizontal_sums(operand.partials, 16)
        store(span.abs_errors, first, abs_error_of(squared_lengths, frame.rounding))
        find_terms(operand, slots, slots, squared_lengths, bits, frame.rounding)
        for number in range(len(slots)):
            copy_terms(span.rows[first + number], operand, number)


@kernel
def _search(
    points: Points,
    exact: Array,
    scaled: Array,
    panels: Panels,
    frame: Frame,
    found: Nearest,
    span: _Span,
    scratch: SelectionScratch,
) -> None:
    table, members, every_panel = span.table, panels.members[: len(exact)], range(len(panels.terms))
    for start in range(0, len(points.values), table.span):
        count = min(table.span, len(points.values) - start)
        _prepare_rows(points, start, count, frame, panels.bits, span)
        if panels.bits == 32:
            score_floats(span.operand, span.rows, span.slots[:count], panels, every_panel, table)
        else:
            score_integers(span.operand, span.rows, span.slots[:count], panels, every_panel, table)
        for slot in range(count):
            scores, abs_error = table.scores[slot], span.abs_errors[slot]
            if not abs_error < INFINITY:  # the row is out of the filter's range, so the definition meets every centroid
                for place in range(len(members)):
                    scores[place] = ZERO
            row, in_frame = np.uint64(start + slot), Scaled(span.operand.floats[slot], abs_error, scaled)
            select_nearest(points, row, in_frame, scores, members, exact, frame, found, scratch)


class TopSearcher:
    """Finds the nearest of one set of centroids (k, d) for blocks of valid points. Threads may share it."""

    def __init__(self, centroids: Array, row_type: DTypeLike, cosine: bool, only: Filter | None = None) -> None:
        self._exact, (k, columns) = as_centroids(centroids, row_type), centroids.shape
        self._only = only
        self._scaled = aligned_zeros((k, round_up(columns, 16)), np.float32)
        frame = choose_frame(self._exact, np.dtype(row_type), cosine, None)
        scale_centroids(self._exact, frame, self._scaled)
        strategy = Yinyang(self._scaled, columns, bytes_per_row=0, n_rows=0, only=only)
        in_lanes = frame._replace(rounding=for_sums_in_lanes(frame.rounding, columns))
        self._frame = frame if strategy.bits == 32 else in_lanes
        self._panels = pack_panels(self._scaled, columns, strategy.groups, strategy.bits, self._frame.rounding)

    def nearest(self, points: Points, n: int) -> Nearest:
        """Return the n nearest centroids of each point, for n up to k."""
        k, columns = self._exact.shape
        found = new_nearest(len(points.values), n)
        if not self._only and is_exhaustive_faster(k, columns, n):
            search_exhaustively(points, self._exact.astype(np.float64), found)
            return found
        scratch = new_selection_scratch(k, columns, n, self._exact.dtype)
        span = self._new_span(len(points.values), scores_width(k, scratch))
        _search(points, self._exact, self._scaled, self._panels, self._frame, found, span, scratch)
        return found

    def _new_span(self, n_rows: int, width: int) -> _Span:
        count = round_up(max(min(n_rows, _SPAN, _TABLE_BYTES // (4 * width)), 1), TILE_ROWS)
        rows, scores = aligned_zeros((_SPAN,), ROW), np.full((count, width), FAR)
        rows["label"] = -1  # no centroid is a row's own
        floats = aligned_zeros((_SPAN, self._scaled.shape[1]), np.float32)
        operand = new_operand(floats, _SPAN, self._panels.bits, are_rows=True)
        minima, thresholds, abs_errors = np.empty((3, _SPAN), np.float32)
        slots = np.arange(_SPAN, dtype=np.uint16)
        return _Span(rows, slots, operand, Scores(count, scores, minima, thresholds), abs_errors)


def searching_bytes(k: int, columns: int, threads: int) -> int:
    """Return the most that the threads' scratch takes, beside what a Labeller of these centroids would."""
    return threads * (min(8 * k * _SPAN, _TABLE_BYTES + 8 * k * TILE_ROWS) + 4 * k + 8 * _SPAN * (columns + 16))
