"""The inner loop of the screens: dot products of a few rows with a panel of centroids, held in registers."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from kmrt.kernels.simd.cpu import BYTE_RUN, HAS_INT8, HAS_VNNI, PANEL, REGISTER_LANES, TILE_ROWS
from kmrt.kernels.simd.vectors import (
    I32,
    I64,
    Vector,
    address,
    call,
    emit_step_end,
    intrinsic,
    joined,
    load_at,
    overloaded,
    prefetch_at,
    spread,
)

_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
_ONES = _SHORTS([1] * _SHORTS.count)
_WORDS = ir.VectorType(I32, REGISTER_LANES)
_FLOATS = ir.VectorType(ir.FloatType(), REGISTER_LANES)


def _add_float_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    return call(builder, overloaded("llvm.fmuladd", _FLOATS), _FLOATS, row, centroids, total)


def _paired_products(builder: Any, left: Any, right: Any) -> Any:
    """Each lane is the sum of two products of signed shorts."""
    name = "llvm.x86.avx512.pmaddw.d.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    return call(builder, name, _WORDS, builder.bitcast(left, _SHORTS), builder.bitcast(right, _SHORTS))


def _add_products_slowly(builder: Any, row: Any, centroids: Any, total: Any, bits: int) -> Any:
    """Too slow to be chosen, but it keeps the screens correct on every CPU."""
    down, extend_row = _WORDS([32 - bits] * REGISTER_LANES), builder.lshr if bits == 8 else builder.ashr
    for shift in range(0, 32, bits):
        up = _WORDS([shift] * REGISTER_LANES)
        factors = extend_row(builder.shl(row, up), down), builder.ashr(builder.shl(centroids, up), down)
        total = builder.add(total, builder.mul(*factors))
    return total


def _add_short_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    if HAS_INT8:  # with VNNI, LLVM makes one instruction of the two
        return builder.add(total, _paired_products(builder, row, centroids))
    return _add_products_slowly(builder, row, centroids, total, 16)


@intrinsic
def add_short_products(_: Any, left: Any, right: Any, total: Any) -> Any:
    """Each word of the total gains the two products of the shorts in that word of the others."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        def register(first: int) -> Any:
            lanes = _WORDS(list(range(first, first + REGISTER_LANES)))
            return _add_short_products(builder, *(builder.shuffle_vector(value, value, lanes) for value in values))

        return joined(builder, [register(first) for first in range(0, total.lanes, REGISTER_LANES)])

    return total(left, right, total), emit


def _add_byte_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    """A word gains four products of the row's unsigned bytes and a centroid's signed ones; a short gains two."""
    as_bytes = builder.bitcast(row, _BYTES), builder.bitcast(centroids, _BYTES)
    if HAS_VNNI:
        operands = as_bytes if binding.llvm_version_info[0] >= 22 else (row, centroids)
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", _WORDS, total, *operands)
    if BYTE_RUN:
        name = "llvm.x86.avx512.pmaddubs.w.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.ub.sw"
        return builder.add(total, call(builder, name, _SHORTS, *as_bytes))
    return _add_products_slowly(builder, row, centroids, total, 8)


@intrinsic
def dot_tile(_: Any, rows: Any, listed: Any, first: Any, panels: Any, panel: Any, stream: Any, bits: Any) -> Any:
    """Float32 vector r is panels[panel, 0] + the sum over t of rows[listed[first + r], t] * panels[panel, 1 + t].

    Rows and panels are float32, or int32 words that hold numbers of `bits` each. The memory is idle meanwhile, so each
    t prefetches the address stream[0], and adds stream[1] to it.

    With BYTE_RUN, a panel of bytes is a series of runs, each with a first line of its own. A run is summed in shorts,
    which wrap, so each short's total must fit.
    """
    if not isinstance(bits, types.IntegerLiteral):
        return None
    add_products = {32: _add_float_products, 16: _add_short_products, 8: _add_byte_products}[bits.literal_value]
    in_runs = bits.literal_value == 8 and BYTE_RUN > 0
    register = _FLOATS if rows.dtype == types.float32 else _SHORTS if in_runs else _WORDS
    tile = types.UniTuple(Vector(types.float32, PANEL), TILE_ROWS)
    lanes = [I64(lane) for lane in range(0, PANEL, REGISTER_LANES)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def at(argument: int, *indexes: Any) -> Any:
            return address(context, builder, signature.args[argument], values[argument], list(indexes))

        def panel_line(line: Any) -> list[Any]:
            start = builder.gep(panel_start, [builder.mul(line, I64(PANEL))])
            return [load_at(builder, builder.gep(start, [lane]), register) for lane in lanes]

        def add_up(first_line: Any, first_word: Any, count: Any) -> list[Any]:
            totals = [[cgutils.alloca_once_value(builder, part) for part in panel_line(first_line)] for _ in row_starts]
            cursor, step = builder.load(at(5, I64(0))), builder.load(at(5, I64(1)))
            builder.store(builder.add(cursor, builder.mul(count, step)), at(5, I64(0)))
            with cgutils.for_range(builder, count) as loop:
                upcoming = builder.inttoptr(builder.add(cursor, builder.mul(loop.index, step)), cgutils.voidptr_t)
                prefetch_at(builder, upcoming, level=2)
                centroids = panel_line(builder.add(builder.add(first_line, loop.index), I64(1)))
                for row_start, row_totals in zip(row_starts, totals, strict=True):
                    word = builder.load(builder.gep(row_start, [builder.add(first_word, loop.index)]))
                    row = spread(builder, word, REGISTER_LANES)
                    for part, total in zip(centroids, row_totals, strict=True):
                        builder.store(add_products(builder, row, part, builder.load(total)), total)
                emit_step_end(builder)
            return [builder.load(total) for row_totals in totals for total in row_totals]

        def add_up_runs(run: int) -> list[Any]:
            totals = [cgutils.alloca_once_value(builder, _WORDS(None)) for _ in range(TILE_ROWS * len(lanes))]
            with cgutils.for_range_slice(builder, I64(0), last_line, I64(run + 1)) as (first_line, number):
                count = call(builder, "llvm.smin.i64", I64, builder.sub(last_line, first_line), I64(run))
                for shorts, total in zip(add_up(first_line, builder.mul(number, I64(run)), count), totals, strict=True):
                    builder.store(_add_short_products(builder, shorts, _ONES, builder.load(total)), total)
            return [builder.load(total) for total in totals]

        panel_start = at(3, values[4], I64(0), I64(0))
        slots = [builder.load(at(1, builder.add(values[2], I64(row)))) for row in range(TILE_ROWS)]
        row_starts = [at(0, builder.zext(slot, I64), I64(0)) for slot in slots]
        lines = builder.extract_value(context.make_array(panels)(context, builder, values[3]).shape, 1)
        last_line = builder.sub(lines, I64(1))
        dots = add_up_runs(BYTE_RUN // 4) if in_runs else add_up(I64(0), I64(0), last_line)
        dots = [dot if register == _FLOATS else builder.sitofp(dot, _FLOATS) for dot in dots]
        by_row = [dots[first : first + len(lanes)] for first in range(0, len(dots), len(lanes))]
        return context.make_tuple(builder, tile, [joined(builder, row) for row in by_row])

    return tile(rows, listed, types.intp, panels, types.intp, stream, bits), emit


@intrinsic
def for_each_line(typing: Any, tile: Any, function: Any, arguments: Any) -> Any:
    """function(r, tile[r], *arguments) for each r. It is no loop, so that the tile stays in registers."""
    called = typing.resolve_function_type(function, (types.intp, tile.dtype, *arguments), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        rest = cgutils.unpack_tuple(builder, values[2])
        for number, line in enumerate(cgutils.unpack_tuple(builder, values[0])):
            implementation = context.get_function(function, called)
            implementation(builder, [I64(number), line, *rest])
            context.add_linking_libs(getattr(implementation, "libs", ()))

    return types.void(tile, function, arguments), emit
