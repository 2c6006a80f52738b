"""These are the multiply-add instructions for float32, int16 and int8, with a slow form where the CPU has none."""

from typing import Any

import numpy as np
from llvmlite import binding, ir

from kmrt.kernels.simd.cpu import BYTE_RUN, HAS_INT16, HAS_SDOT, HAS_VNNI, REGISTER_LANES
from kmrt.kernels.simd.vectors import I32, call, intrinsic, joined, overloaded

INT16_LEVELS = 32_700  # a length for vectors of int16 that leaves room for rounding
ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds to a whole number, which is then in the low bits

_BYTES = ir.VectorType(ir.IntType(8), 4 * REGISTER_LANES)
INT16S = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES)
INT32S = ir.VectorType(I32, REGISTER_LANES)
FLOATS = ir.VectorType(ir.FloatType(), REGISTER_LANES)


def emit_float_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    return call(builder, overloaded("llvm.fmuladd", FLOATS), FLOATS, row, centroids, total)


def _paired_products(builder: Any, left: Any, right: Any) -> Any:
    """Each lane is the sum of two products of int16."""
    name = "llvm.x86.avx512.pmaddw.d.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.wd"
    return call(builder, name, INT32S, builder.bitcast(left, INT16S), builder.bitcast(right, INT16S))


def _add_products_slowly(builder: Any, row: Any, centroids: Any, total: Any, bits: int) -> Any:
    """This is too slow to be chosen, but it keeps integer products correct on every CPU."""
    down, extend_row = INT32S([32 - bits] * REGISTER_LANES), builder.lshr if bits == 8 else builder.ashr
    for shift in range(0, 32, bits):
        up = INT32S([shift] * REGISTER_LANES)
        factors = extend_row(builder.shl(row, up), down), builder.ashr(builder.shl(centroids, up), down)
        total = builder.add(total, builder.mul(*factors))
    return total


def emit_int16_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    if HAS_INT16:  # with VNNI, LLVM makes one instruction of the two
        return builder.add(total, _paired_products(builder, row, centroids))
    return _add_products_slowly(builder, row, centroids, total, 16)


@intrinsic
def add_int16_products(_: Any, left: Any, right: Any, total: Any) -> Any:
    """Each int32 of the total gains the two products of the int16 in that place of the others."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        def register(first: int) -> Any:
            lanes = INT32S(list(range(first, first + REGISTER_LANES)))
            return emit_int16_products(builder, *(builder.shuffle_vector(value, value, lanes) for value in values))

        return joined(builder, [register(first) for first in range(0, total.lanes, REGISTER_LANES)])

    return total(left, right, total), emit


def emit_int8_products(builder: Any, row: Any, centroids: Any, total: Any) -> Any:
    """An int32 gains four products of a row's bytes, with ROW_BIAS, and a centroid's; an int16 gains two."""
    as_bytes = builder.bitcast(row, _BYTES), builder.bitcast(centroids, _BYTES)
    if HAS_SDOT:
        return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INT32S, total, *as_bytes)
    if HAS_VNNI:
        operands = as_bytes if binding.llvm_version_info[0] >= 22 else (row, centroids)
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", INT32S, total, *operands)
    if BYTE_RUN:
        name = "llvm.x86.avx512.pmaddubs.w.512" if REGISTER_LANES == 16 else "llvm.x86.avx2.pmadd.ub.sw"
        return builder.add(total, call(builder, name, INT16S, *as_bytes))
    return _add_products_slowly(builder, row, centroids, total, 8)
