"""Sparse rows are labelled by a filter of dot products, a panel at a time. The definition settles close calls.

A centroid's *score* is |c|^2 - 2 x.c, which is its squared distance less |x|^2. For a row of m non-zeros, the filter
and the definition together err by at most r (|c|^2 + 2 |x| |c|), and the definition by (m + 6) 2^-53 |x|^2 more:

- In int16, each product is rounded by 1/2, each of the row's values by 1/2 and each of the centroid's by 1. That makes
  m/2 + 1.5 sqrt(m), out of the UNIT^2 / 2^15 that stands for |x| |c|. The steps in float32 and the tags add 2^-15.
- In float64, each of the two adds about (m + 6) 2^-53, and the tags add 2^-47.

The filter finds each row's two lowest *floors*, which are scores less that error. If the second is above the first
one's ceiling, the label is sure. Rows that int16 leaves open go on to float64 if they are many, as with columns that
lie far from zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    bits,
    float_bits,
    float_from_bits,
    keep_branch,
    lane_min,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    splat,
    store,
    to_float,
    where,
)
from kmrt.kernels.sparse.definition import (
    Centroids,
    SparsePoints,
    completed,
    entries,
    prefetch_row,
    prefetch_values,
    squared_distance,
    squared_length,
    squared_lengths,
    unpack,
)
from kmrt.kernels.sparse.panels import UNIT, Panel, Panels, cache_line_of, line_of, products, width_of
from kmrt.rows import Array

_NARROW_LENGTH = 2.0**40  # of rows and centroids, up to which their scores fit float32
_MOST_OPEN = 0.4  # the share of rows that are measured rather than filtered again
_STEP = 2.0**15 / UNIT**2  # of a dot product in int16, as a share of |x| |c|
_AHEAD = 80  # entries, by which a line is prefetched; with 24, TF-IDF rows took a sixth longer on Zen 5


class _Rows(NamedTuple):
    points: SparsePoints
    values: Array  # their levels for a panel in int16, or else their data
    lengths: Array  # as stored, before any scaling to unit length
    errors: Array  # each row's r, or infinity if the filter cannot judge it


class _Leaders(NamedTuple):
    labels: Array
    floors: Array  # of each label; later its ceiling
    seconds: Array  # the lowest other floor; later the label's distance


@dataclass
class SparseLabelled:
    centroids: Array
    labels: Array
    lengths: Array  # these two depend on the rows alone, and serve the next labelling too
    levels: Array  # the rows' directions, in int16
    finite: bool

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes + self.lengths.nbytes + self.levels.nbytes


@kernel
def _quantize(points: SparsePoints, lengths: Array, levels: Array) -> None:
    for row in range(len(lengths)):
        scale = UNIT / max(lengths[row], 1e-140)
        for entry in entries(points, row):
            levels[entry] = np.int32(np.rint(points.data[entry] * scale)) if lengths[row] < np.inf else 0


@kernel
def _begin(rows: _Rows, chosen: Array, leaders: _Leaders) -> None:
    for row in chosen:
        count = np.float64(np.int64(rows.points.indptr[row + 1] - rows.points.indptr[row]))
        length = rows.lengths[row]
        if rows.values.itemsize == 2:
            error = (0.5 * count + 1.52 * np.sqrt(count) + 2) * _STEP
            fits = (length < _NARROW_LENGTH and error < 1 / 32) and not (len(rows.points.norms) and length < 1e-140)
        else:
            error, fits = (count + 40) * 2.0**-51, length < 1e140
        rows.errors[row] = error if fits else np.inf
        leaders.labels[row], leaders.floors[row], leaders.seconds[row] = 0, np.inf, np.inf


@inlined
def _dots(rows: _Rows, row: Index, panel: Panel, ahead: Index) -> Lanes:
    points, lines, width = rows.points, panel.lines, width_of(panel.sixteens)
    dots = splat(lines[0, 0], width)
    for entry in entries(points, row):
        keep_branch()
        upcoming = line_of(panel, points.indices[entry + ahead])
        for lane in range(0, width, cache_line_of(lines)):
            prefetch(lines, (0, upcoming * width + lane))
        line = load(lines, (0, line_of(panel, points.indices[entry]) * width), width)  # a shift, and no multiply
        dots = dots + products(line, rows.values[entry])
    return dots


@inlined
def _floors(rows: _Rows, row: Index, panel: Panel, wanted_ahead: int) -> Lanes:
    points, lines, width = rows.points, panel.lines, width_of(panel.sixteens)
    has_room = np.int64(points.indptr[np.uint64(row + 1)]) + wanted_ahead < len(points.indices)
    ahead = np.uint64(wanted_ahead * has_room)
    if len(panel.numbers):  # so each kind of panel has a loop of its own, with no test in it
        keep_branch()
        dots = _dots(rows, row, panel, ahead)
    else:
        dots = _dots(rows, row, panel, ahead)
    length, error = 1.0 if len(points.norms) else rows.lengths[row], rows.errors[row]
    scale = length * _STEP if lines.itemsize == 2 else 1 / points.norms[row] if len(points.norms) else 1.0
    lengths = load(panel.lengths, 0, width)
    return lengths * multiply_add(to_float(dots), -2 * scale, multiply_add(lengths, 1 - error, -2 * length * error))


@kernel
def _filter(rows: _Rows, chosen: Array, panel: Panel, leaders: _Leaders) -> None:
    """Each floor is tagged with its lane in its lowest bits, so the lowest names its centroid, and none are equal."""
    width = width_of(panel.sixteens)
    for row in chosen:
        if rows.errors[row] == np.inf:
            continue
        prefetch_row(rows.points, rows.values, min(row + 32, len(rows.errors) - 1))
        untagged = float_bits(_floors(rows, row, panel, _AHEAD)) & -width
        floors = float_from_bits(untagged | load(panel.lanes, 0, width))
        lowest = lane_min(floors)
        if lowest < leaders.seconds[row]:
            second, leading = np.float64(lane_min(where(floors == lowest, np.inf, floors))), leaders.floors[row]
            label = panel.first + (float_bits(lowest) & (width - 1))
            leaders.labels[row] = label if lowest < leading else leaders.labels[row]
            leaders.floors[row] = min(np.float64(lowest), leading)
            leaders.seconds[row] = min(leaders.seconds[row], second, max(np.float64(lowest), leading))


@kernel
def _keep_open(rows: _Rows, chosen: Array, lengths: Array, leaders: _Leaders) -> int:
    """Move the rows whose label is not sure to the front of `chosen`, give them their ceilings, and count them."""
    count = 0
    for row in chosen:
        length, reach = 1.0 if len(rows.points.norms) else rows.lengths[row], lengths[np.uint32(leaders.labels[row])]
        terms = np.int64(rows.points.indptr[row + 1] - rows.points.indptr[row]) + 6
        ceiling = leaders.floors[row] + 2 * rows.errors[row] * reach * (reach + 2 * length)
        ceiling += terms * 2.0**-51 * length * length + (2.0**-80 if rows.values.itemsize == 2 else 1e-270)
        chosen[count] = row
        count += not leaders.seconds[row] > ceiling
        leaders.floors[row], leaders.seconds[row] = ceiling, np.inf
    return count


@kernel
def _settle(rows: _Rows, chosen: Array, panel: Panel, centroids: Centroids, leaders: _Leaders, floors: Array) -> None:
    """Measure the centroids whose floors are not above a row's ceiling."""
    points = rows.points
    for place, row in enumerate(chosen):
        prefetch(points.indptr, chosen[min(place + 4, len(chosen) - 1)])
        upcoming = chosen[min(place + 2, len(chosen) - 1)]
        prefetch_row(points, rows.values, upcoming)
        prefetch_row(points, points.data, upcoming)
        store(floors, 0, _floors(rows, row, panel, 0))
        for first in range(0, panel.n_centroids, 16):
            close = ~bits(load(floors, first, 16) > leaders.floors[row]) & (1 << min(16, panel.n_centroids - first)) - 1
            sharing, square = -1, 0.0
            others = close & (close - 1)
            if others & (others - 1):  # perhaps a tie among centroids that share no column with it, and need no gather
                shared = splat(panel.lines[0, 0], 16)
                for entry in entries(points, row):
                    line = load(panel.lines, (line_of(panel, points.indices[entry]), first), 16)
                    shared = where(line == 0, shared, line)
                sharing, square = ~bits(shared == 0), squared_length(points, row)
            left = close & sharing
            while left:
                prefetch_values(points, row, centroids, panel.first + first + lowest_bit(left))
                left &= left - 1
            while close:
                lane, close = lowest_bit(close), close & (close - 1)
                centroid = panel.first + first + lane
                if sharing >> lane & 1:
                    distance = squared_distance(points, row, centroids, centroid)
                else:
                    distance = completed(square, 0.0, 0.0, centroids, centroid)
                if distance < leaders.seconds[row]:
                    leaders.labels[row], leaders.seconds[row] = centroid, distance


class SparseLabeller:
    """It labels blocks of sparse points under one set of centroids. Threads may share it."""

    def __init__(self, centroids: Centroids) -> None:
        self.centroids, self.exact = centroids, centroids.values
        self._narrow, self._wide = Panels(centroids, np.int16), Panels(centroids, np.float64)

    def drop_panels(self) -> None:
        """Free their memory. Only a block that has lost its labels would need them again."""
        self._narrow.drop()
        self._wide.drop()

    def label(self, points: Points, known: SparseLabelled | None = None) -> SparseLabelled:
        """Label the points. `known` is an earlier labelling of the same points."""
        if known is not None and known.centroids is self.exact:
            return known
        n_rows, unpacked = len(points.values), unpack(points)
        if known is None:
            lengths = points.norms.copy() if len(points.norms) else np.sqrt(squared_lengths(points))
            levels = np.empty(len(unpacked.data), np.int16)
            _quantize(unpacked, lengths, levels)
        else:
            lengths, levels = known.lengths, known.levels
        chosen = np.arange(n_rows, dtype=np.uint32)
        leaders = _Leaders(np.empty(n_rows, np.int32), np.empty(n_rows), np.empty(n_rows))
        filters = [(self._narrow, levels), (self._wide, unpacked.data)]
        for panels, values in filters[int(self._narrow.lengths.max() > _NARROW_LENGTH) :]:
            rows = _Rows(unpacked, values, lengths, np.empty(n_rows))
            _begin(rows, chosen, leaders)
            for panel in panels.get():
                _filter(rows, chosen, panel, leaders)
            chosen = chosen[: _keep_open(rows, chosen, panels.lengths, leaders)]
            if len(chosen) <= _MOST_OPEN * n_rows + 16 and not np.isinf(rows.errors[chosen]).any():
                break
        for panel in panels.get():
            _settle(rows, chosen, panel, self.centroids, leaders, np.empty_like(panel.lengths))
        return SparseLabelled(self.exact, leaders.labels, lengths, levels, bool(lengths.max(initial=0) < 1e100))
