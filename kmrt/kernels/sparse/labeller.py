"""Sparse rows are labelled by a filter of dot products, a panel at a time. The definition settles close calls.

A centroid's *score* is |c|^2 - 2 x.c, which is its squared distance less |x|^2. For a row of m non-zeros, in a type
whose unit roundoff is u, the computed score is off by at most (m + 6) u (|c|^2 + 2 |x| |c|), to first order, and the
definition by at most (m + 6) 2^-53 (|x| + |c|)^2. While (m + 6) u <= 1/32, a centroid that is longer than 3 |x| plus
twice the shortest one loses to that one by either measure, so such a length may stand for |c|. The margin is twice the
sum of both errors, and a quarter more for the higher orders. A centroid whose score is more than the margin above
another's is not the nearest.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Index, absolute, bits, lane_min, load, lowest_bit, maximum, multiply_add, splat
from kmrt.kernels.sparse.definition import (
    Centroids,
    SparsePoints,
    completed,
    entries,
    squared_distance,
    squared_length,
    squared_lengths,
    unpack,
)
from kmrt.kernels.sparse.panels import Panel, make_panel, panel_starts
from kmrt.rows import Array

# Inside these lengths of centroids and rows, a filter in float32 neither overflows nor loses much to underflow.
_SHORTEST, _LONGEST = 2.0**-30, 2.0**40
_MOST_OFFSET = 300  # the centroids' squared lengths over their squared distances; past it, float32 leaves too much open
_UNMEASURED = -1.0


class _Leaders(NamedTuple):
    """For each row, this holds the nearest centroid of the panels so far."""

    labels: Array
    scores: Array  # the lowest so far, which may be another centroid's after a close call
    distances: Array  # by the definition, or _UNMEASURED
    margins: Array  # infinite for a row that the filter cannot judge


@dataclass
class SparseLabelled:
    centroids: Array
    labels: Array
    lengths: Array  # of the rows as they are stored, which the next labelling needs too
    finite: bool

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.lengths.nbytes


@kernel
def _find_margins(
    points: SparsePoints, lengths: Array, shortest: float, longest: float, roundoff: float, margins: Array
) -> None:
    is_narrow = roundoff > 2.0**-53
    for row in range(len(margins)):
        terms = np.float64(points.indptr[row + 1] - points.indptr[row]) + 6
        length = 1.0 if len(points.norms) else lengths[row]
        reach = min(longest, 3 * length + 2 * shortest)
        error = roundoff * reach * (reach + 2 * length) + 2.0**-53 * (reach + length) * (reach + length)
        underflow = 2.0**-80 if is_narrow else 1e-300
        fits = _SHORTEST < lengths[row] < _LONGEST or terms == 6 if is_narrow else lengths[row] < 1e150
        margins[row] = 2.5 * terms * (error + underflow) if fits and terms * roundoff <= 1 / 32 else np.inf


@inlined
def _settle(
    points: SparsePoints, row: Index, centroids: Centroids, first: int, close: int, sharing: int, leaders: _Leaders
) -> None:
    """Measure the `close` centroids of a panel. One that is not `sharing` a column with the row costs no gather."""
    label, least = leaders.labels[row], float(leaders.distances[row])
    if least == _UNMEASURED:
        least = squared_distance(points, row, centroids, label)
    square = squared_length(points, row)
    while close:
        lane, close = lowest_bit(close), close & (close - 1)
        if sharing >> lane & 1:
            distance = squared_distance(points, row, centroids, first + lane)
        else:
            distance = completed(square, 0.0, 0.0, centroids, first + lane)
        if distance < least:
            label, least = first + lane, distance
    leaders.labels[row], leaders.distances[row] = label, least


def _filter_of(width: int) -> Callable[[SparsePoints, Centroids, Panel, _Leaders], None]:
    """A vector's width must be a constant."""

    @inlined
    def label(points: SparsePoints, centroids: Centroids, panel: Panel, leaders: _Leaders) -> None:
        lines, line_of, zeros = panel.lines, panel.line_of, splat(panel.lines[0, 0], width)
        every = -1 if panel.n_centroids == 64 else (1 << panel.n_centroids) - 1
        for row in range(np.uint64(len(leaders.labels))):
            margin, leading, close = leaders.margins[row], leaders.scores[row], every
            if margin < np.inf:
                dots = zeros
                for entry in entries(points, row):
                    line = load(lines, (line_of[points.indices[entry]], 0), width)
                    dots = multiply_add(line, points.data[entry], dots)
                scale = 1 / points.norms[row] if len(points.norms) else 1.0
                scores = multiply_add(dots, scale, load(panel.squares, 0, width))
                lowest = np.float64(lane_min(scores))
                if lowest > leading + margin:
                    continue
                leaders.scores[row] = min(lowest, leading)
                close &= ~bits(scores > min(lowest, leading) + margin)  # rounding the limit only lets more through
                if lowest + margin < leading:
                    leaders.labels[row], leaders.distances[row] = panel.first + lowest_bit(close), _UNMEASURED
                    close &= close - 1
            if close:
                shared = zeros
                for entry in entries(points, row):
                    shared = maximum(absolute(load(lines, (line_of[points.indices[entry]], 0), width)), shared)
                _settle(points, row, centroids, panel.first, close, bits(shared > 0), leaders)

    return label


_filter_16, _filter_32, _filter_64 = _filter_of(16), _filter_of(32), _filter_of(64)


@kernel
def _label_16(points: SparsePoints, centroids: Centroids, panel: Panel, leaders: _Leaders) -> None:
    _filter_16(points, centroids, panel, leaders)


@kernel
def _label_32(points: SparsePoints, centroids: Centroids, panel: Panel, leaders: _Leaders) -> None:
    _filter_32(points, centroids, panel, leaders)


@kernel
def _label_64(points: SparsePoints, centroids: Centroids, panel: Panel, leaders: _Leaders) -> None:
    _filter_64(points, centroids, panel, leaders)


_BY_WIDTH = {16: _label_16, 32: _label_32, 64: _label_64}


def _filter_type(centroids: Centroids) -> np.dtype:
    """Return float32, unless the centroids are out of its range, or far from the origin beside their distances."""
    values, squares = centroids.values, centroids.squares[:, 0]
    if not _SHORTEST**2 < squares.max() < _LONGEST**2:
        return np.dtype(np.float64)
    firsts = np.linspace(0, len(values) - 2, min(3, len(values) - 1), dtype=int).tolist()
    close = sum(_MOST_OFFSET * np.square(values[at] - values[at + 1], dtype=float).sum() < squares[at] for at in firsts)
    return np.dtype(np.float64 if 2 * close > len(firsts) else np.float32)


class SparseLabeller:
    """It labels blocks of sparse points under one set of centroids. Threads may share it."""

    def __init__(self, centroids: Centroids, dtype: np.dtype | None = None) -> None:
        self.centroids, self.exact = centroids, centroids.values
        self._dtype = dtype or _filter_type(centroids)
        self._building = {first: threading.Lock() for first in panel_starts(len(self.exact), self._dtype)}
        self._panels: dict[int, Panel] = {}

    def drop_panels(self) -> None:
        """Free their memory. Only a block that has lost its labels would need them again."""
        self._panels = {}

    def panels(self) -> list[Panel]:
        """Threads that come at once build different panels."""
        panels = self._panels
        for waits in (False, True):
            for first, lock in self._building.items():
                if first not in panels and lock.acquire(waits):
                    try:
                        panels[first] = panels.get(first) or make_panel(self.centroids, first, self._dtype)
                    finally:
                        lock.release()
        return [panels[first] for first in self._building]

    def margins(self, points: Points, lengths: Array) -> Array:
        """Return for each row the most by which the nearest centroid's score can exceed another's."""
        margins, reaches = np.empty(len(lengths)), np.sqrt(self.centroids.squares[:, 0])
        _find_margins(
            unpack(points), lengths, reaches.min(), reaches.max(), float(np.finfo(self._dtype).eps) / 2, margins
        )
        return margins

    def label(self, points: Points, known: SparseLabelled | None = None) -> SparseLabelled:
        """Label the points. `known` is an earlier labelling of the same points."""
        if known is not None and known.centroids is self.exact:
            return known
        lengths = known.lengths if known else stored_lengths(points)
        n_rows, margins, rows = len(lengths), self.margins(points, lengths), unpack(points)
        leaders = _Leaders(np.zeros(n_rows, np.int32), np.full(n_rows, np.inf), np.full(n_rows, np.inf), margins)
        for panel in self.panels():
            _BY_WIDTH[len(panel.squares)](rows, self.centroids, panel, leaders)
        return SparseLabelled(self.exact, leaders.labels, lengths, finite=bool(lengths.max(initial=0) < _LONGEST))


def stored_lengths(points: Points) -> Array:
    """Return the rows' lengths before any scaling to unit length."""
    return points.norms if len(points.norms) else np.sqrt(squared_lengths(points))
