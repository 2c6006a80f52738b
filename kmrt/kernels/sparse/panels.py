"""A panel is up to 128 centroids, transposed, so that one of a row's columns meets them all in a few vectors.

It holds their directions, in int16 or in float64, with a line for each column. If most columns are zero in all of them,
those share one line.
"""

import threading
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import HAS_INT16, HAS_MASKS
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import I32, Index, call, intrinsic, joined, keep_branch, lowest_bit, spread
from kmrt.kernels.sparse.definition import Centroids, nonzero_lanes
from kmrt.rows import Array

UNIT = 31744  # a length of 1 in int16, which leaves room for rounding in a dot product
_LINE_BYTES = 256  # eight of AVX2's sixteen registers
_MOST_SHARED = 0.6  # of the columns; with fewer unused, sharing is not worth the look-up, which costs a third more
_SHORTEST = 1e-140  # a shorter centroid's squares may have vanished


class Panel(NamedTuple):
    first: int  # centroid
    n_centroids: int
    numbers: Array  # uint32 (d,): each column's line; empty if the line of column c is c + 1
    lines: Array  # (lines, width); line 0 is all zeros
    lengths: Array  # (width,), in float32 beside int16; those of the padding are huge
    lanes: Array  # 0, 1, 2 and so on, as integers of the lengths' size
    sixteens: tuple[int, ...]  # one for each 16 lanes, so that the width is part of the panel's type


@inlined
def line_of(panel: Panel, column: Index) -> Index:
    if len(panel.numbers):
        keep_branch()
        return np.int64(panel.numbers[column])
    return np.int64(column) + 1


@intrinsic
def width_of(_: Any, sixteens: Any) -> Any:
    """Return a panel's width as a constant, which a vector's must be."""
    width = 16 * len(sixteens)
    return types.literal(width)(sixteens), lambda context, *_: context.get_constant(types.intp, width)


@intrinsic
def cache_line_of(_: Any, lines: Any) -> Any:
    """Return how many of the array's values fill a line of the CPU's cache, as a constant."""
    return types.intp(lines), lambda context, *_: context.get_constant(types.intp, 512 // lines.dtype.bitwidth)


@intrinsic
def products(_: Any, line: Any, value: Any) -> Any:
    """Return line * value. In int16 that is divided by 2^15, and rounded to the nearest."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if line.dtype == types.float64:
            return builder.fmul(values[0], spread(builder, values[1], line.lanes))
        if HAS_INT16:
            count, name = (32, "avx512.pmul.hr.sw.512") if HAS_MASKS else (16, "avx2.pmul.hr.sw")
            levels, lanes = spread(builder, values[1], count), ir.VectorType(I32, count)
            masks = [lanes(list(range(at, at + count))) for at in range(0, line.lanes, count)]
            parts = [builder.shuffle_vector(values[0], values[0], mask) for mask in masks]
            return joined(builder, [call(builder, f"llvm.x86.{name}", p.type, p, levels) for p in parts])
        wide = ir.VectorType(I32, line.lanes)
        products = builder.mul(
            builder.sext(values[0], wide), builder.sext(spread(builder, values[1], line.lanes), wide)
        )
        rounded = builder.ashr(builder.add(products, wide([1 << 14] * line.lanes)), wide([15] * line.lanes))
        return builder.trunc(rounded, values[0].type)

    return line(line, line.dtype), emit


@kernel
def _number_lines(values: Array, numbers: Array) -> int:
    for centroid in range(len(values)):  # the first of each 32 places collects their bits
        for first in range(0, values.shape[1], 32):
            numbers[np.uint64(first)] |= nonzero_lanes(values, centroid, first)
    count = 1
    for first in range(0, values.shape[1], 32):
        left, numbers[first] = int(np.int64(numbers[first])), 0
        while left:
            numbers[np.uint64(first + lowest_bit(left))] = count
            count, left = count + 1, left & (left - 1)
    return count


@kernel
def _transpose(values: Array, scales: Array, numbers: Array, lines: Array, least: float) -> None:
    """Nothing is rounded to zero, so that a zero in the lines is one in the centroids."""
    for tile in range(0, values.shape[1], 1024):
        for centroid in range(np.uint64(len(values))):
            for first in range(tile, min(tile + 1024, values.shape[1]), 32):
                left = nonzero_lanes(values, centroid, first)
                while left:
                    column, left = np.uint64(first + lowest_bit(left)), left & (left - 1)
                    value = values[centroid, column] * scales[centroid]
                    value = np.copysign(max(abs(value), least), value)
                    lines[numbers[column], centroid] = np.rint(value) if lines.itemsize == 2 else value


class Panels:
    """These are all the panels of some centroids in one type. They are made when they are first needed."""

    def __init__(self, centroids: Centroids, dtype: type) -> None:
        self._values, self._dtype = centroids.values, np.dtype(dtype)
        self._widest = _LINE_BYTES // self._dtype.itemsize
        self.lengths = np.maximum(np.sqrt(centroids.squares[:, 0]), _SHORTEST)
        self._making = {first: threading.Lock() for first in range(0, len(self._values), self._widest)}
        self._made: dict[int, Panel] = {}

    def drop(self) -> None:
        self._made = {}

    def get(self) -> list[Panel]:
        """Threads that come at once make different panels."""
        made = self._made
        for waits in (False, True):
            for first, lock in self._making.items():
                if first not in made and lock.acquire(waits):
                    try:
                        made[first] = made.get(first) or self._make(first)
                    finally:
                        lock.release()
        return [made[first] for first in self._making]

    def _make(self, first: int) -> Panel:
        values, lengths = (whole[first : first + self._widest] for whole in (self._values, self.lengths))
        narrow, numbers = self._dtype == np.int16, np.zeros(values.shape[1], np.uint32)
        width = max(32 if narrow else 16, 1 << (len(values) - 1).bit_length())
        count = _number_lines(values, numbers)
        if is_full := count > (1 - _MOST_SHARED) * len(numbers):
            count, numbers = len(numbers) + 1, np.arange(1, len(numbers) + 1, dtype=np.uint32)
        lines = aligned_zeros((count, width), self._dtype)
        _transpose(values, (UNIT if narrow else 1) / lengths, numbers, lines, 1.0 if narrow else 1e-300)
        padded = np.full(width, 2.0**60 if narrow else 1e153, np.float32 if narrow else np.float64)
        padded[: len(values)] = lengths
        lanes = np.arange(width, dtype=f"i{padded.itemsize}")
        return Panel(
            first, len(values), numbers[:0] if is_full else numbers, lines, padded, lanes, (0,) * (width // 16)
        )
