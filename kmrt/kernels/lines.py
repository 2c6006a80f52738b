"""Operations across the lines of a small table, each line a vector: they turn work on one row into one lane."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from kmrt.kernels.vectors import I32, I64, Vector, address, intrinsic, load_at, store_at


def _runs(builder: Any, vectors: list[Any], length: int, parity: int) -> list[Any]:
    """From each pair of vectors, the even or the odd runs of `length` lanes."""
    count = vectors[0].type.count
    lanes = ir.Constant(ir.VectorType(I32, count), [lane for lane in range(2 * count) if lane // length % 2 == parity])
    return [builder.shuffle_vector(*vectors[first : first + 2], lanes) for first in range(0, len(vectors), 2)]


def _columns_of(builder: Any, start: Any, vector: Any) -> list[Any]:
    """The 8 columns of as many lines as a vector has lanes."""
    level = [load_at(builder, builder.gep(start, [I64(vector.count * number)]), vector) for number in range(8)]
    for _ in range(3):
        level = _runs(builder, level, 1, 0) + _runs(builder, level, 1, 1)
    return level


@intrinsic
def add_in_order(_: Any, totals: Any, lines: Any) -> Any:
    """Lane i is (totals[i] + lines[i, 0]) + lines[i, 1] and so on, for lines that are 8 wide."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = address(context, builder, lines, values[1], [I64(0), I64(0)])
        return functools.reduce(builder.fadd, _columns_of(builder, start, values[0].type), values[0])

    return totals(totals, lines), emit


@intrinsic
def transpose(_: Any, lines: Any, columns: Any, first_column: Any, first_line: Any) -> Any:
    """columns[first_column + j, first_line + i] = lines[i, j], for 16 lines that are 8 wide.

    Returns each line's sum of squares.
    """
    vector = Vector(lines.dtype, 16)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        start = address(context, builder, lines, values[0], [I64(0), I64(0)])
        found = _columns_of(builder, start, context.get_value_type(vector))
        for number, column in enumerate(found):
            indexes = [builder.add(values[2], I64(number)), values[3]]
            store_at(builder, address(context, builder, columns, values[1], indexes), column)
        return functools.reduce(builder.fadd, [builder.fmul(column, column) for column in found])

    return vector(lines, columns, types.intp, types.intp), emit


def _line_reducer(join: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def reduce_lines(_: Any, lines: Any, width: Any) -> Any:
        """Lane i is the reduction of lines[i, :width], for 16 lines: far cheaper than 16 reductions of a vector."""
        if not isinstance(width, types.IntegerLiteral):
            return None
        vector = Vector(lines.dtype, 16)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            def piece(line: int, column: int) -> Any:
                pointer = address(context, builder, lines, values[0], [I64(line), I64(column)])
                return load_at(builder, pointer, context.get_value_type(vector))

            both = functools.partial(join, builder)
            columns = range(0, width.literal_value, 16)
            level = [functools.reduce(both, [piece(line, column) for column in columns]) for line in range(16)]
            for length in 8, 4, 2, 1:  # each line's lanes halve, and two vectors become one
                level = list(map(both, _runs(builder, level, length, 0), _runs(builder, level, length, 1)))
            return level[0]

        return vector(lines, width), emit

    return intrinsic(reduce_lines)


line_sums = _line_reducer(lambda builder, x, y: builder.fadd(x, y))
line_mins = _line_reducer(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
line_maxes = _line_reducer(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
