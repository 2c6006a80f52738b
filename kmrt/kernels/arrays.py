"""Arrays in the form that kernels like."""

import math

import numpy as np
from numpy.typing import DTypeLike

from kmrt.rows import Array


def readonly(array: Array) -> Array:
    """Numba compiles anew for a read-only array, so inputs that may be one always are."""
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """On a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % 64)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
