"""A first pass for lanes that must meet many centroids: in 16-bit integers, two columns to an instruction.

Staged points within a ball around the centre are rounded to whole units, which moves each by at most 0.51 sqrt(d)
units, and the distances between them are then exact. A centroid outside the ball is first drawn in to its surface. That
only brings it nearer to rows inside, so lower bounds hold. A row outside, or one that such a centroid wins, is left to
the float32 lanes, as is any close call. Half a squared distance is at most 2 (SHORT_LEVELS + 8)^2, which fits int32.
"""

import math
from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO, Frame, blur_of
from kmrt.kernels.assign.hamerly.bounds import Slack, list_spent, slack_between
from kmrt.kernels.assign.hamerly.narrow import LaneScratch, stage_tile
from kmrt.kernels.assign.hamerly.top2 import Tile, squared_lengths_of, two_least
from kmrt.kernels.assign.yinyang.microkernel import add_short_products
from kmrt.kernels.assign.yinyang.quantize import ROUNDER, SHORT_LEVELS
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.cpu import ROW_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Lanes,
    end_step,
    float_bits,
    load,
    maximum,
    multiply_add,
    splat,
    store,
    to_float32,
    where,
)
from kmrt.rows import Array

_NOWHERE = 0x7000_0000  # the partner of an odd centroid: a sum is at most 1.5 SHORT_LEVELS^2


class Shorts(NamedTuple):
    pairs: Array  # int32: each line interleaves two centroids: half the squared length, then the negated coordinates
    inside: Array  # bool (k,)
    unit: np.float32  # the ball's radius is SHORT_LEVELS of them
    blur: np.float32  # what rounding both points can do to a distance


def round_centroids(staged: Array, columns: int) -> Shorts:
    k, points = len(staged), staged[:, : round_up(columns, 2)].astype(np.float64)
    lengths = np.sqrt(np.square(points).sum(axis=1))
    unit = np.float32(max(1.1 * min(lengths.max(), 4 * np.median(lengths)), 1.0) / SHORT_LEVELS)
    radius = float(unit) * SHORT_LEVELS
    whole = np.rint(points * (SHORT_LEVELS / np.maximum(lengths, radius))[:, None]).astype(np.int16)
    lines = np.zeros((round_up(k, 2), 1 + whole.shape[1] // 2), np.int32)
    lines[:k, 0], lines[k:, 0] = np.square(whole, dtype=np.int64).sum(axis=1) // 2, _NOWHERE
    lines[:k, 1:] = (-whole).view(np.int32)
    pairs = lines.reshape(len(lines) // 2, 2, -1).transpose(0, 2, 1).reshape(len(lines) // 2, -1)
    return Shorts(np.ascontiguousarray(pairs), lengths < radius, unit, np.float32(1.05 * math.sqrt(columns)) * unit)


@inlined
def _round_rows(tile: Tile, unit: np.float32) -> Lanes:
    """In place, two columns to a word. Returns half of each row's squared length, in units."""
    if tile.columns & 1:
        store(tile.staged, tile.columns * ROW_LANES, splat(ZERO, ROW_LANES))
    per_unit, squares = np.float32(1) / unit, splat(np.int32(0), ROW_LANES)
    for word in range((tile.columns + 1) >> 1):
        low = multiply_add(load(tile.staged, 2 * word * ROW_LANES, ROW_LANES), per_unit, ROUNDER)
        high = multiply_add(load(tile.staged, (2 * word + 1) * ROW_LANES, ROW_LANES), per_unit, ROUNDER)
        packed = (float_bits(low) & 0xFFFF) | float_bits(high) * 0x10000
        store(tile.staged, word * ROW_LANES, packed)
        squares = add_short_products(packed, packed, squares)
    return squares >> 1


@inlined
def _two_sums(tile: Tile, pair: Array) -> Lanes:
    """Half the squared distances, less the row's own share."""
    one, other = splat(pair[0], ROW_LANES), splat(pair[1], ROW_LANES)
    for word in range((tile.columns + 1) >> 1):
        packed = float_bits(load(tile.staged, word * ROW_LANES, ROW_LANES))
        one = add_short_products(packed, splat(pair[np.uint64(2 * word + 2)], ROW_LANES), one)
        other = add_short_products(packed, splat(pair[np.uint64(2 * word + 3)], ROW_LANES), other)
        end_step()
    return one, other


@inlined
def _rank(tile: Tile, shorts: Shorts, frame: Frame) -> None:
    squared_lengths, reach = squared_lengths_of(tile), shorts.unit * np.float32(0.999 * SHORT_LEVELS)
    blur = where(squared_lengths < reach * reach, blur_of(squared_lengths, frame) + shorts.blur, INFINITY)
    shares, twice_square = _round_rows(tile, shorts.unit), np.float32(2) * shorts.unit * shorts.unit
    own, others = two_least(tile, shorts.pairs, _two_sums, ())
    own, others = to_float32(own + shares + 1), to_float32(maximum(others + shares, 0))  # both halves were rounded down
    store(tile.slack, 0, slack_between(own * twice_square, others * twice_square, blur, frame))


@kernel
def label_in_shorts(points: Points, shorts: Shorts, frame: Frame, slack: Slack, scratch: LaneScratch) -> None:
    """Gives a label and slack to the rows that it is sure of. It stops if they are under two in three."""
    tile, start, credit = scratch.tile, 0, 4 * ROW_LANES
    while start < len(points.values) and credit > 0:
        start, count = list_spent(slack, start, len(points.values), scratch.listed)
        for first in range(0, count, ROW_LANES):
            stage_tile(points, first, count, frame, scratch)
            _rank(tile, shorts, frame)
            for lane in range(min(ROW_LANES, count - first)):
                row, label = scratch.listed[np.uint64(first + lane)], np.uint32(tile.labels[lane])
                if tile.slack[lane] > ZERO and shorts.inside[label]:
                    slack.left[row], slack.labels[row], credit = tile.slack[lane], label, credit + 1
                else:
                    credit -= 2
            if credit <= 0:
                break
