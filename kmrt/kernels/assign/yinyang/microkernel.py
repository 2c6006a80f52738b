"""This is the inner loop of the scores: the dot products of a few rows with a panel of centroids, held in registers."""

from typing import Any

from numba import types
from numba.core import cgutils

from kmrt.kernels.simd.cpu import BYTE_RUN, PANEL, REGISTER_LANES, TILE_ROWS
from kmrt.kernels.simd.products import (
    FLOATS,
    INT16S,
    INT32S,
    emit_float_products,
    emit_int8_products,
    emit_int16_products,
)
from kmrt.kernels.simd.vectors import (
    I64,
    Vector,
    address,
    call,
    emit_step_end,
    intrinsic,
    joined,
    load_at,
    prefetch_at,
    spread,
)

_ONES = INT16S([1] * INT16S.count)


@intrinsic
def dot_tile(_: Any, rows: Any, listed: Any, first: Any, panels: Any, panel: Any, stream: Any, bits: Any) -> Any:
    """Float32 vector r is panels[panel, 0] + the sum over t of rows[listed[first + r], t] * panels[panel, 1 + t].

    Rows and panels are float32, or int32 words that hold numbers of `bits` each. The memory is idle meanwhile, so each
    t prefetches the address stream[0], and adds stream[1] to it.

    With BYTE_RUN, a panel of bytes is a series of runs, each with a first vector of its own. A run is summed in int16,
    which wraps, so each total must fit.
    """
    if not isinstance(bits, types.IntegerLiteral):
        return None
    add_products = {32: emit_float_products, 16: emit_int16_products, 8: emit_int8_products}[bits.literal_value]
    in_runs = bits.literal_value == 8 and BYTE_RUN > 0
    register = FLOATS if rows.dtype == types.float32 else INT16S if in_runs else INT32S
    tile = types.UniTuple(Vector(types.float32, PANEL), TILE_ROWS)
    lanes = [I64(lane) for lane in range(0, PANEL, REGISTER_LANES)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def at(argument: int, *indexes: Any) -> Any:
            return address(context, builder, signature.args[argument], values[argument], list(indexes))

        def panel_row(depth: Any) -> list[Any]:
            start = builder.gep(panel_start, [builder.mul(depth, I64(PANEL))])
            return [load_at(builder, builder.gep(start, [lane]), register) for lane in lanes]

        def add_up(first_depth: Any, first_word: Any, count: Any) -> list[Any]:
            totals = [[cgutils.alloca_once_value(builder, part) for part in panel_row(first_depth)] for _ in row_starts]
            cursor, step = builder.load(at(5, I64(0))), builder.load(at(5, I64(1)))
            builder.store(builder.add(cursor, builder.mul(count, step)), at(5, I64(0)))
            with cgutils.for_range(builder, count) as loop:
                upcoming = builder.inttoptr(builder.add(cursor, builder.mul(loop.index, step)), cgutils.voidptr_t)
                prefetch_at(builder, upcoming, level=2)
                centroids = panel_row(builder.add(builder.add(first_depth, loop.index), I64(1)))
                for row_start, row_totals in zip(row_starts, totals, strict=True):
                    word = builder.load(builder.gep(row_start, [builder.add(first_word, loop.index)]))
                    row = spread(builder, word, REGISTER_LANES)
                    for part, total in zip(centroids, row_totals, strict=True):
                        builder.store(add_products(builder, row, part, builder.load(total)), total)
                emit_step_end(builder)
            return [builder.load(total) for row_totals in totals for total in row_totals]

        def add_up_runs(run: int) -> list[Any]:
            totals = [cgutils.alloca_once_value(builder, INT32S(None)) for _ in range(TILE_ROWS * len(lanes))]
            with cgutils.for_range_slice(builder, I64(0), last_depth, I64(run + 1)) as (first_depth, number):
                count = call(builder, "llvm.smin.i64", I64, builder.sub(last_depth, first_depth), I64(run))
                for sums, total in zip(add_up(first_depth, builder.mul(number, I64(run)), count), totals, strict=True):
                    builder.store(emit_int16_products(builder, sums, _ONES, builder.load(total)), total)
            return [builder.load(total) for total in totals]

        panel_start = at(3, values[4], I64(0), I64(0))
        slots = [builder.load(at(1, builder.add(values[2], I64(row)))) for row in range(TILE_ROWS)]
        row_starts = [at(0, builder.zext(slot, I64), I64(0)) for slot in slots]
        depth = builder.extract_value(context.make_array(panels)(context, builder, values[3]).shape, 1)
        last_depth = builder.sub(depth, I64(1))
        dots = add_up_runs(BYTE_RUN // 4) if in_runs else add_up(I64(0), I64(0), last_depth)
        dots = [dot if register == FLOATS else builder.sitofp(dot, FLOATS) for dot in dots]
        by_row = [dots[first : first + len(lanes)] for first in range(0, len(dots), len(lanes))]
        return context.make_tuple(builder, tile, [joined(builder, row) for row in by_row])

    return tile(rows, listed, types.intp, panels, types.intp, stream, bits), emit


@intrinsic
def for_each_row(typing: Any, tile: Any, function: Any, arguments: Any) -> Any:
    """Call function(r, tile[r], *arguments) for each r. It is no loop, so that the tile stays in registers."""
    called = typing.resolve_function_type(function, (types.intp, tile.dtype, *arguments), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        rest = cgutils.unpack_tuple(builder, values[2])
        for number, row in enumerate(cgutils.unpack_tuple(builder, values[0])):
            implementation = context.get_function(function, called)
            implementation(builder, [I64(number), row, *rest])
            context.add_linking_libs(getattr(implementation, "libs", ()))

    return types.void(tile, function, arguments), emit
