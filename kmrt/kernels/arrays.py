"""Arrays in the form that kernels like."""

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike

from kmrt.rows import Array

_HUGE_PAGE = 2 << 20


def readonly(array: Array) -> Array:
    """Numba compiles anew for a read-only array, so inputs that may be one always are."""
    view = array.view()
    view.setflags(write=False)
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """On a cache line, so that no vector straddles two. A large one is on a huge page, which faults 512 times less."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else 64
    memory = np.zeros(size + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % alignment)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
