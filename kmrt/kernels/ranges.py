"""This finds the range of magnitudes in each column, at the speed of memory."""

import math

import numpy as np

from kmrt.kernels.definition import as_points
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import absolute, load, load_first, maximum, minimum, prefetch, store, to_float, where
from kmrt.rows import Array


@kernel
def _scan(cells: Array, largest: Array, smallest: Array) -> None:
    """Cell i falls in place i % len(largest), which is a whole number of rows and of vectors."""
    place = 0
    for cell in range(0, len(cells), 16):
        prefetch(cells, cell + 1024)
        size = absolute(to_float(load_first(cells, cell, len(cells) - cell, 16)))
        size = where(size == size, size, np.inf)
        store(largest, place, maximum(size, load(largest, place, 16)))
        store(smallest, place, minimum(where(size > 0, size, np.inf), load(smallest, place, 16)))
        place = place + 16 if place + 16 < len(largest) else 0


def column_ranges(values: Array) -> tuple[Array, Array]:
    """Return each column's largest magnitude (infinite with NaN) and its smallest above zero (infinite if none)."""
    columns = values.shape[1]
    largest = np.zeros(math.lcm(columns, 16), np.float64 if values.dtype == np.float64 else np.float32)
    smallest = np.full_like(largest, np.inf)
    _scan(as_points(values).values.reshape(-1), largest, smallest)
    largest, smallest = largest.reshape(-1, columns).max(axis=0), smallest.reshape(-1, columns).min(axis=0)
    return largest.astype(np.float64), smallest.astype(np.float64)
