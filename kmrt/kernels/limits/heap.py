"""Pairing heaps (Fredman, Sedgewick, Sleator and Tarjan) share one pool of entries. A heap is its least entry."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from kmrt.kernels.simd.jit import inlined
from kmrt.rows import Array

# To numba an int32 and each literal are types of their own, for which it would compile each part again.
as_int = cast(Callable[[Any], int], np.int64)
EMPTY = as_int(-1)
_CHILD, _SIBLING = 0, 1


class Pool(NamedTuple):
    keys: Array
    links: Array  # int32 (entries, 2)


def new_pool(size: int) -> Pool:
    return Pool(np.empty(size), np.empty((size, 2), np.int32))


@inlined
def _meld(pool: Pool, one: int, other: int) -> int:
    if pool.keys[np.uint64(other)] < pool.keys[np.uint64(one)]:
        one, other = other, one
    pool.links[np.uint64(other), _SIBLING] = pool.links[np.uint64(one), _CHILD]
    pool.links[np.uint64(one), _CHILD] = other
    return one


@inlined
def push(pool: Pool, heap: int, entry: int, key: float) -> int:
    """Return the heap with an unused entry added."""
    pool.keys[np.uint64(entry)], pool.links[np.uint64(entry), _CHILD] = key, EMPTY
    return entry if heap == EMPTY else _meld(pool, as_int(heap), entry)


@inlined
def pop(pool: Pool, heap: int) -> int:
    """Return the heap without its least entry."""
    links, pairs = pool.links, EMPTY
    child = as_int(links[heap, _CHILD])
    while child != EMPTY:
        pair, child = child, as_int(links[np.uint64(child), _SIBLING])
        if child != EMPTY:
            other, child = child, as_int(links[np.uint64(child), _SIBLING])
            pair = _meld(pool, pair, other)
        links[np.uint64(pair), _SIBLING], pairs = pairs, pair
    rest = EMPTY
    while pairs != EMPTY:
        pair, pairs = pairs, as_int(links[np.uint64(pairs), _SIBLING])
        rest = pair if rest == EMPTY else _meld(pool, rest, pair)
    return rest
