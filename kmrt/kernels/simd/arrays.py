"""Kernels take arrays that are aligned, padded, and read-only where they may be."""

import ctypes
import math

import numpy as np
from numpy.typing import DTypeLike

from kmrt.rows import HUGE_PAGE_BYTES, Array

_PAGE_BYTES = 4096


def readonly(array: Array) -> Array:
    """Return a read-only view. Numba compiles anew for a read-only array, so inputs that may be one always are."""
    view = array.view()
    view.setflags(write=False)
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line. A large array starts on a huge page, which faults 512 times less."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    alignment = HUGE_PAGE_BYTES if size >= HUGE_PAGE_BYTES else 64
    memory = np.zeros(size + alignment, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % alignment
    if size > 16 * _PAGE_BYTES:  # a page that is read first faults twice, and interrupts the other threads
        memory[start : start + size : _PAGE_BYTES] = 0
    return np.ndarray(shape, dtype, memory, start)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
