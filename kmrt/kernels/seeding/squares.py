"""Squared distances from one row to four centres, in int16, float32 or float64, with the same bits on every CPU.

The vectors have the same width and order of addition everywhere. Rows in int16 are whole multiples of one step, so
they take half the memory of float32 and a third of the instructions.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    I32,
    I64,
    Lanes,
    Vector,
    float_bits,
    intrinsic,
    load,
    load_first,
    low_int16s,
    maximum,
    minimum,
    prefetch,
    store,
    to_float64,
)
from kmrt.rows import Array

LANES, INT16_LANES = 16, 32

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which is then in the low bits


def most_levels(columns: int) -> int:
    """Return the largest magnitude in int16. One of eight int32 adds the squared differences of two columns in 16."""
    return math.isqrt((2**31 - 1) // (2 * -(-columns // LANES))) // 2


@kernel
def _quantize(points: Points, rows: Array, scale: float, limit: float, words: Array) -> None:
    columns, ahead = points.values.shape[1], min(rows_ahead(points), 8)
    for place in range(len(rows)):
        row, upcoming = rows[place], rows[np.uint64(min(place + ahead, len(rows) - 1))]
        factor = scale / points.norms[row] if len(points.norms) else scale
        for column in range(0, columns, LANES):
            prefetch(points.values, (upcoming, column))
            values = to_float64(load_first(points.values, (row, column), columns - column, LANES)) * factor
            rounded = minimum(maximum(values, -limit), limit) + _ROUNDER
            store(words, place * columns + column, low_int16s(float_bits(rounded)))


def quantize(points: Points, scale: float, rows: Array | None = None) -> Array:
    """Return the points, or some `rows` of them, times `scale` in int16."""
    rows = np.arange(len(points.values)) if rows is None else rows
    count, columns = len(rows), points.values.shape[1]
    words = np.empty(count * columns + LANES, np.int16)  # a row's last vector runs on into the next row
    _quantize(points, readonly(rows), scale, float(most_levels(columns)), words)
    return words[: count * columns].reshape(count, columns)


@intrinsic
def _lanes_of(_: Any, array: Any) -> Any:
    """Return as a constant how many of the array's columns are taken at once."""
    lanes = INT16_LANES if array.dtype == types.int16 else LANES
    return types.IntegerLiteral(lanes)(array), lambda *_: I64(lanes)


@intrinsic
def _converted(_: Any, array: Any, vector: Any, wide: Any) -> Any:
    """Return a vector of int16 as it is, and otherwise round its float64 form `wide` to the array's type."""
    result = Vector(array.dtype, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return values[1] if array.dtype == types.int16 else builder.fptrunc(values[2], context.get_value_type(result))

    return result(array, vector, wide), emit


@inlined
def stage_row(points: Points, row: np.uint32, upcoming: np.uint32, staged: Array) -> None:
    """Copy a point into `staged`, which has the centres' type and is padded to whole vectors."""
    columns, lanes = points.values.shape[1], _lanes_of(staged)
    factor = 1 / points.norms[row] if len(points.norms) else 1.0
    for column in range(0, columns, lanes):
        prefetch(points.values, (upcoming, column))
        values = load_first(points.values, (row, column), columns - column, lanes)
        if len(points.norms):
            store(staged, column, _converted(staged, values, to_float64(values) * factor))
        else:
            store(staged, column, _converted(staged, values, to_float64(values)))


def _pick(builder: Any, left: Any, right: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(lanes))(lanes))


@intrinsic
def _squared_differences(_: Any, row: Any, centre: Any) -> Any:
    """Those of int16 are added in pairs, into half as many lanes of int32. LLVM finds the instruction for that."""
    is_whole = row.dtype == types.int16

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if not is_whole:
            differences = builder.fsub(*values)
            return builder.fmul(differences, differences)
        differences = builder.sext(builder.sub(*values), ir.VectorType(I32, INT16_LANES))
        squares = builder.mul(differences, differences)
        return builder.add(*(_pick(builder, squares, squares, list(range(side, INT16_LANES, 2))) for side in (0, 1)))

    return (Vector(types.int32, LANES) if is_whole else row)(row, centre), emit


@intrinsic
def _four_totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Lane i is the total of vector i, in floats."""
    result = Vector(types.float32 if a.dtype == types.int32 else a.dtype, 4)

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        def halves(vector: Any) -> Any:
            half, add = vector.type.count // 2, builder.add if vector.type.element == I32 else builder.fadd
            return add(*(_pick(builder, vector, vector, list(range(at, at + half))) for at in (0, half)))

        def pairs(left: Any, right: Any) -> Any:
            evens = [0, 2, 8, 10, 4, 6, 12, 14]
            return builder.fadd(*(_pick(builder, left, right, [lane + side for lane in evens]) for side in (0, 1)))

        floats = ir.VectorType(ir.FloatType(), 8)
        eights = [
            builder.sitofp(halves(value), floats) if a.dtype == types.int32 else halves(value) for value in values
        ]
        return halves(pairs(pairs(*eights[:2]), pairs(*eights[2:])))

    return result(a, b, c, d), emit


@inlined
def four_squares(staged: Array, centres: Array, listed: Array, first: int, upcoming: Array) -> Lanes:
    """Return the squared distances to the four centres from listed[first] on. Centre 0 stands in for -1.

    Meanwhile the first four of `upcoming` are fetched, unless it is empty.
    """
    a, b = max(listed[np.uint64(first)], 0), max(listed[np.uint64(first + 1)], 0)
    c, d = max(listed[np.uint64(first + 2)], 0), max(listed[np.uint64(first + 3)], 0)
    lanes = _lanes_of(centres)
    rest = centres.shape[1] % lanes
    last = centres.shape[1] - rest
    row = load(staged, last if rest else 0, lanes)
    to_a = to_b = to_c = to_d = _squared_differences(row, row)
    if rest:
        to_a = _squared_differences(row, load_first(centres, (a, last), rest, lanes))
        to_b = _squared_differences(row, load_first(centres, (b, last), rest, lanes))
        to_c = _squared_differences(row, load_first(centres, (c, last), rest, lanes))
        to_d = _squared_differences(row, load_first(centres, (d, last), rest, lanes))
    ahead = upcoming if len(upcoming) else listed
    e, f, g, h = ahead[0], ahead[1], ahead[2], ahead[3]
    for column in range(0, last, lanes):
        if len(upcoming):
            prefetch(centres, (e, column))
            prefetch(centres, (f, column))
            prefetch(centres, (g, column))
            prefetch(centres, (h, column))
        row = load(staged, column, lanes)
        to_a = to_a + _squared_differences(row, load(centres, (a, column), lanes))
        to_b = to_b + _squared_differences(row, load(centres, (b, column), lanes))
        to_c = to_c + _squared_differences(row, load(centres, (c, column), lanes))
        to_d = to_d + _squared_differences(row, load(centres, (d, column), lanes))
    return _four_totals(to_a, to_b, to_c, to_d)
