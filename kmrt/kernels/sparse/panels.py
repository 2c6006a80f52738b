"""A panel is a few dozen centroids, transposed, so that one of a row's columns meets them all in a few vectors.

It has a line only for each column in which one of its centroids is not zero, and so stays in the cache.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import lowest_bit
from kmrt.kernels.sparse.definition import Centroids, nonzero_lanes
from kmrt.rows import Array

LINE_BYTES = 256  # eight of AVX2's sixteen registers
WIDTHS = (16, 32, 64)


class Panel(NamedTuple):
    first: int  # centroid
    n_centroids: int
    line_of: Array  # uint32 (d,)
    lines: Array  # (lines, width): minus twice the centroids. Line 0 is all zeros.
    squares: Array  # (width,): their squared lengths, and infinity for padding


@kernel
def _number_lines(values: Array, line_of: Array) -> int:
    count = 1
    for first in range(0, values.shape[1], 32):
        left = 0
        for centroid in range(len(values)):
            left |= nonzero_lanes(values, centroid, first)
        while left:
            line_of[np.uint64(first + lowest_bit(left))] = count
            count, left = count + 1, left & (left - 1)
    return count


@kernel
def _transpose(values: Array, line_of: Array, lines: Array, tiny: float) -> None:
    """Nothing is rounded to zero, so that a zero in the lines is one in the centroids."""
    for tile in range(0, values.shape[1], 256):
        for centroid in range(len(values)):
            for first in range(tile, min(tile + 256, values.shape[1]), 32):
                left = nonzero_lanes(values, centroid, first)
                while left:
                    column, left = np.uint64(first + lowest_bit(left)), left & (left - 1)
                    value = -2.0 * values[centroid, column]
                    lines[line_of[column], centroid] = value if abs(value) > tiny else tiny


def panel_starts(k: int, dtype: np.dtype) -> range:
    return range(0, k, LINE_BYTES // dtype.itemsize)


def make_panel(centroids: Centroids, first: int, dtype: np.dtype) -> Panel:
    values = centroids.values[first : first + LINE_BYTES // dtype.itemsize]
    count, line_of = len(values), np.zeros(values.shape[1], np.uint32)
    width = next(width for width in WIDTHS if width >= count)
    lines = aligned_zeros((_number_lines(values, line_of), width), dtype)
    _transpose(values, line_of, lines, float(np.finfo(dtype).tiny))
    squares = np.full(width, np.inf, dtype)
    squares[:count] = centroids.squares[first : first + count, 0]
    return Panel(first, count, line_of, lines, squares)
