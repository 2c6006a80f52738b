"""A bit mask of rows is compressed into a list of their indexes."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmrt.kernels.simd.jit import inlined
from kmrt.kernels.simd.vectors import I64, address, intrinsic, load_at, spread, store_at

_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_PLACES = np.argsort(1 - _BYTE_BITS, axis=1, kind="stable").astype(np.uint8)  # of each byte's set bits, then the rest
_EIGHT_BYTES = ir.VectorType(ir.IntType(8), 8)


@inlined
def rows_before(stop: int, first: int) -> int:
    """Return the mask of those of the 64 rows from `first` that come before `stop`."""
    return -1 if stop - first >= 64 else (1 << (stop - first)) - 1


@intrinsic
def append_rows(_: Any, listed: Any, end: Any, first: Any, mask: Any) -> Any:
    """Add first + i to listed[:end] for each set bit i, and return the new end. There is no branch to mispredict.

    Up to 64 places after `end` are overwritten, all with rows from `first` to first + 63.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array, end, first, mask = values
        row = context.get_value_type(listed.dtype)
        table = context.insert_unique_const(builder.module, ".places", cgutils.make_bytearray(_PLACES.tobytes()))
        for shift in range(0, 64, 8):
            byte = builder.and_(builder.lshr(mask, I64(shift)), I64(255))
            places = load_at(builder, builder.gep(table, [I64(0), builder.mul(byte, I64(8))]), _EIGHT_BYTES)
            base = spread(builder, builder.trunc(builder.add(first, I64(shift)), row), 8)
            rows = builder.add(builder.zext(places, base.type), base)
            store_at(builder, address(context, builder, listed, array, [end]), rows)
            end = builder.add(end, builder.ctpop(byte))
        return end

    return types.int64(listed, types.int64, types.int64, types.int64), emit
