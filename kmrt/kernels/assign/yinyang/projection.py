"""Wide points are scored in fewer columns: their parts in a subspace, and the length of what is left.

In the terms of error_bounds.py, let Q (w, d) map a subspace isometrically onto the vectors whose w columns add up to
zero, and let r be the unit vector with w equal columns. With p^2 at least |x~|^2 - |Q x~|^2, the *projection* of x~ is
e(x~) = Q x~ + p r. By Cauchy-Schwarz on the parts outside the subspace, e(x~) . e(c~) >= x~ . c~.

Let h = 1.1 sqrt(w) (d + 16) u. Each column of Q x~ is a dot product with a vector no longer than 1, so all of it is
computed within h |x~|, with room for the rounding of Q itself. The difference of the squares is then within
3.1 h |x~|^2, and p^2 gets 4 h |x~|^2 more. So |x~|^2 <= |e(x~)|^2 <= (1 + 8 h) |x~|^2, and

    D~^2 >= |e(x~) - e(c~)|^2 - 8 h (|e(x~)|^2 + |e(c~)|^2).

The computed projections are within 1.1 h of their lengths from these, which costs 5 h more. A score takes its relative
error off both squared lengths, so with 14 h added to that error, a score of the projections is a score of the points.
Underflow moves a projection by under 2^-68, which the floor has to spare.
"""

import math
from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import ROUNDOFF, ZERO, Rounding
from kmrt.kernels.assign.frame import Frame, load_scaled, partial_dot, scale_factor
from kmrt.kernels.assign.yinyang.microkernel import dot_tile, for_each_row
from kmrt.kernels.assign.yinyang.quantize import Operand, new_operand
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import PANEL, TILE_ROWS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, lane_sum, load, maximum, sqrt, store
from kmrt.rows import Array

_BATCH = 48  # rows that meet a panel while it is in the cache; a multiple of every TILE_ROWS
_SLOTS = np.arange(_BATCH, dtype=np.uint32)


class Basis(NamedTuple):
    """This is Q, laid out for `dot_tile`."""

    panels: Array  # float32 (w / PANEL, 1 + d, PANEL)
    error: np.float32  # h

    @property
    def width(self) -> int:
        return len(self.panels) * PANEL

    def widened(self, rounding: Rounding) -> Rounding:
        """Return the error bound for scores of the projections."""
        return rounding._replace(relative=rounding.relative + np.float32(14) * self.error)


def projection_error(width: int, columns: int) -> float:
    """Return h."""
    return 1.1 * math.sqrt(width) * (columns + 16) * float(ROUNDOFF)


def new_basis(directions: Array, width: int) -> Basis:
    """Take the first width - 1 of some orthonormal float64 directions (any, d). The width is a multiple of PANEL.

    The cosine transform spreads each of them over all columns, so that one step of int8 suits them all.
    """
    directions, columns = directions[: width - 1], directions.shape[1]
    angles = np.outer(np.arange(width) + 0.5, np.arange(1, len(directions) + 1)) * (math.pi / width)
    matrix = math.sqrt(2 / width) * np.cos(angles) @ directions
    panels = aligned_zeros((width // PANEL, 1 + columns, PANEL), np.float32)
    panels[:, 1:] = matrix.reshape(-1, PANEL, columns).transpose(0, 2, 1)
    return Basis(panels, np.float32(projection_error(width, columns)))


@inlined
def _store_dots(number: int, dots: Lanes, projected: Array, top: int, lane: int) -> None:
    store(projected, (top + number, lane), dots)


@kernel
def _project(points: Points, frame: Frame, basis: Basis, batch: Operand, slots: Array, projected: Array) -> None:
    n_rows, width, scaled = len(points.values), projected.shape[1], batch.floats
    for first in range(0, n_rows, _BATCH):
        count = min(_BATCH, n_rows - first)
        for number in range(count):
            factor = scale_factor(points, first + number, frame)
            for column in range(0, points.values.shape[1], 16):
                store(scaled, (number, column), load_scaled(points, first + number, column, factor, frame))
        for panel in range(len(basis.panels)):
            for top in range(0, count, TILE_ROWS):
                tile = dot_tile(scaled, slots, top, basis.panels, panel, batch.stream, 32)
                for_each_row(tile, _store_dots, (projected, first + top, panel * PANEL))
        for number in range(count):
            row = first + number
            whole = lane_sum(partial_dot(scaled, number, scaled[number]))
            rest = maximum(whole - lane_sum(partial_dot(projected, row, projected[row])), ZERO)
            offset = sqrt((rest + np.float32(4) * basis.error * whole) / np.float32(width))
            for column in range(0, width, 16):
                store(projected, (row, column), load(projected, (row, column), 16) + offset)


def new_projected(n_rows: int, basis: Basis) -> Array:
    """Return room for the projections of up to so many points."""
    return aligned_zeros((round_up(n_rows, TILE_ROWS), basis.width), np.float32)


def project(points: Points, frame: Frame, basis: Basis, room: Array) -> Array:
    """Return the projections of the scaled points, float32 (n, w), in `room`."""
    scaled = aligned_zeros((_BATCH, len(frame.offset)), np.float32)
    _project(points, frame, basis, new_operand(scaled, 0, 32, are_rows=True), _SLOTS, room)
    return room[: len(points.values)]
