"""Points that fit in memory are laid out in strips: a vector's lanes run across the rows of a strip.

Each lane adds in the definition's order, and a strip has the same width everywhere, so every CPU finds the same bits.
"""

import numpy as np

from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, load, splat, store
from kmrt.rows import Array

LANES = 32


def as_strips(rows: Array) -> Array:
    """Return an array of shape (strips, columns, LANES). The last strip is padded with zeros."""
    (whole, rest), columns = divmod(len(rows), LANES), rows.shape[1]
    strips = aligned_zeros((whole + (rest > 0), columns, LANES), rows.dtype)
    strips[:whole] = rows[: whole * LANES].reshape(whole, LANES, columns).transpose(0, 2, 1)
    strips[whole:, :, :rest] = rows[whole * LANES :].T
    return strips


@inlined
def squares_to(strips: Array, strip: int, targets: Array, target: int) -> Lanes:
    """Return the squared distances from a strip's rows to one target."""
    total = splat(strips.dtype.type(0), LANES)
    for column in range(strips.shape[1]):
        difference = load(strips, (strip, column, 0), LANES) - targets[np.uint64(target), np.uint64(column)]
        total = total + difference * difference
    return total


@kernel
def _measure(strips: Array, targets: Array, squares: Array) -> None:
    for strip in range(len(strips)):
        for target in range(len(targets)):
            store(squares, (target, strip * LANES), squares_to(strips, strip, targets, target))


def table_of_squares(strips: Array, n_rows: int, targets: Array) -> Array:
    """Return the squared distance from each float64 target to each row, with shape (targets, rows)."""
    squares = np.empty((len(targets), len(strips) * LANES))
    _measure(strips, np.array(targets, order="C"), squares)
    return squares[:, :n_rows]
