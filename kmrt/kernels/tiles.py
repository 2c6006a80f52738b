"""The inner loop of the screens: dot products of a few rows with a panel of centroids, held in registers."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from kmrt.kernels.machine import HAS_INT8, HAS_VNNI, PANEL, REGISTER_LANES, TILE_ROWS
from kmrt.kernels.vectors import I32, I64, address, call, intrinsic, load_at, overloaded, spread, store_at

_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
_FLOATS = ir.VectorType(ir.FloatType(), REGISTER_LANES)


def _add_float_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    return call(builder, overloaded("llvm.fmuladd", _FLOATS), _FLOATS, row, centroids, total)


def _add_byte_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    """Each lane gains four products of the row's unsigned bytes and a centroid's signed ones."""
    as_bytes = builder.bitcast(row, _BYTES), builder.bitcast(centroids, _BYTES)
    if HAS_VNNI:
        operands = as_bytes if binding.llvm_version_info[0] >= 22 else (row, centroids)
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", total.type, total, *operands)
    if HAS_INT8:
        name = "llvm.x86.avx512.{}.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.{}"
        by_bytes, by_shorts = ("pmaddubs.w", "pmaddw.d") if REGISTER_LANES == 16 else ("pmadd.ub.sw", "pmadd.wd")
        pairs = call(builder, name.format(by_bytes), _SHORTS, *as_bytes)
        return builder.add(
            total, call(builder, name.format(by_shorts), total.type, pairs, _SHORTS([1] * _SHORTS.count))
        )
    # Too slow to be chosen, but it keeps the screen correct on every CPU.
    for shift in range(0, 32, 8):
        left, right = total.type([24 - shift] * REGISTER_LANES), total.type([24] * REGISTER_LANES)
        product = builder.mul(
            builder.lshr(builder.shl(row, left), right), builder.ashr(builder.shl(centroids, left), right)
        )
        total = builder.add(total, product)
    return total


@intrinsic
def dot_tile(_: Any, rows: Any, listed: Any, first: Any, panels: Any, panel: Any, dots: Any, corner: Any) -> Any:
    """Line r of the tile is panels[panel, 0] + the sum over t of rows[listed[first + r], t] * panels[panel, 1 + t].

    Rows and panels are float32, or int32 words of four bytes each. The tile goes into float32 `dots`, at `corner`.
    """
    is_float = rows.dtype == types.float32
    add_products = _add_float_products if is_float else _add_byte_products
    register = _FLOATS if is_float else ir.VectorType(I32, REGISTER_LANES)
    lanes = [I64(lane) for lane in range(0, PANEL, REGISTER_LANES)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def at(argument: int, *indexes: Any) -> Any:
            return address(context, builder, signature.args[argument], values[argument], list(indexes))

        def panel_line(line: Any) -> list[Any]:
            start = builder.gep(panel_start, [builder.mul(line, I64(PANEL))])
            return [load_at(builder, builder.gep(start, [lane]), register) for lane in lanes]

        panel_start = at(3, values[4], I64(0), I64(0))
        slots = [builder.load(at(1, builder.add(values[2], I64(row)))) for row in range(TILE_ROWS)]
        row_starts = [at(0, builder.zext(slot, I64), I64(0)) for slot in slots]
        totals = [[cgutils.alloca_once_value(builder, start) for start in panel_line(I64(0))] for _ in row_starts]
        lines = builder.extract_value(context.make_array(panels)(context, builder, values[3]).shape, 1)
        with cgutils.for_range(builder, builder.sub(lines, I64(1))) as loop:
            centroids = panel_line(builder.add(loop.index, I64(1)))
            for row_start, row_totals in zip(row_starts, totals, strict=True):
                row = spread(builder, builder.load(builder.gep(row_start, [loop.index])), REGISTER_LANES)
                for part, total in zip(centroids, row_totals, strict=True):
                    builder.store(add_products(builder, row, part, builder.load(total)), total)
        top, left = cgutils.unpack_tuple(builder, values[6])
        for number, row_totals in enumerate(totals):
            for lane, total in zip(lanes, row_totals, strict=True):
                value = builder.load(total)
                place = at(5, builder.add(top, I64(number)), builder.add(left, lane))
                store_at(builder, place, value if is_float else builder.sitofp(value, _FLOATS))

    return types.void(rows, listed, types.intp, panels, types.intp, dots, types.UniTuple(types.intp, 2)), emit
