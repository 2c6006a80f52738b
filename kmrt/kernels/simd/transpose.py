"""These operations transpose a small table of vectors, so that the work on one row ends up in one SIMD lane."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from kmrt.kernels.simd.vectors import I32, I64, Vector, address, intrinsic, joined, load_at


def _runs(builder: Any, vectors: list[Any], length: int, parity: int) -> list[Any]:
    """Return the even or the odd runs of `length` lanes from each pair of vectors."""
    count = vectors[0].type.count
    lanes = ir.Constant(ir.VectorType(I32, count), [lane for lane in range(2 * count) if lane // length % 2 == parity])
    return [builder.shuffle_vector(*vectors[first : first + 2], lanes) for first in range(0, len(vectors), 2)]


@intrinsic
def add_in_order(_: Any, totals: Any, table: Any) -> Any:
    """Lane i is (totals[i] + table[i, 0]) + table[i, 1] and so on, for a table of (8, 8)."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def pair(row: int, column: int) -> Any:
            start = address(context, builder, table, values[1], [I64(row), I64(column)])
            return load_at(builder, start, ir.VectorType(values[0].type.element, 2))

        total = values[0]
        for column in range(0, 8, 2):
            even, odd = (joined(builder, [pair(row, column) for row in range(first, 8, 2)]) for first in (0, 1))
            for side in 0, 1:
                lanes = [lane + side + half for lane in range(0, 8, 2) for half in (0, 8)]
                total = builder.fadd(total, builder.shuffle_vector(even, odd, ir.VectorType(I32, 8)(lanes)))
        return total

    return totals(totals, table), emit


@intrinsic
def four_columns(_: Any, values: Any, rows: Any, column: Any) -> Any:
    """Lane i of vector j is values[rows[i], column + j], for 16 rows. It may read on into the next row's memory.

    The rows may instead be a tuple of 8, whose addresses then stay in registers through a loop over the columns.
    """
    assert values.layout == "C"
    count = len(rows) if isinstance(rows, types.UniTuple) else 16
    columns = types.UniTuple(Vector(values.dtype, count), 4)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def piece(lane: int) -> Any:
            if isinstance(rows, types.UniTuple):
                row = builder.extract_value(arguments[1], lane)
            else:
                row = builder.load(address(context, builder, rows, arguments[1], [I64(lane)]))
            start = address(context, builder, values, arguments[0], [builder.zext(row, I64), arguments[2]])
            return load_at(builder, start, ir.VectorType(context.get_value_type(values.dtype), 4))

        def pick(left: Any, right: Any, *places: int) -> Any:
            """Shuffle each four lanes alike, which is the cheapest kind of shuffle."""
            lanes = [four + place % 4 + count * (place // 4) for four in range(0, count, 4) for place in places]
            return builder.shuffle_vector(left, right, ir.VectorType(I32, count)(lanes))

        vectors = [joined(builder, [piece(lane) for lane in range(first, count, 4)]) for first in range(4)]
        found = []
        for places in (0, 4, 1, 5), (2, 6, 3, 7):
            upper, lower = pick(*vectors[:2], *places), pick(*vectors[2:], *places)
            found += [pick(upper, lower, 0, 1, 4, 5), pick(upper, lower, 2, 3, 6, 7)]
        return context.make_tuple(builder, columns, found)

    return columns(values, rows, types.intp), emit


def _horizontal(join: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    def reduce_rows(_: Any, table: Any, width: Any) -> Any:
        """Lane i is the reduction of table[i, :width], for 16 rows. That is far cheaper than 16 reductions."""
        if not isinstance(width, types.IntegerLiteral):
            return None
        vector = Vector(table.dtype, 16)

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            def piece(row: int, column: int) -> Any:
                pointer = address(context, builder, table, values[0], [I64(row), I64(column)])
                return load_at(builder, pointer, context.get_value_type(vector))

            both = functools.partial(join, builder)
            columns = range(0, width.literal_value, 16)
            level = [functools.reduce(both, [piece(row, column) for column in columns]) for row in range(16)]
            for length in 8, 4, 2, 1:  # each row's lanes halve, and two vectors become one
                level = list(map(both, _runs(builder, level, length, 0), _runs(builder, level, length, 1)))
            return level[0]

        return vector(table, width), emit

    return intrinsic(reduce_rows)


horizontal_sums = _horizontal(lambda builder, x, y: builder.fadd(x, y))
horizontal_mins = _horizontal(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
horizontal_maxes = _horizontal(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))
