"""Search among a short list of candidate centres for each row, so that the cost does not grow with their number.

A row's *anchor* picks its list. The search is approximate, since the nearest centre may not be listed, and it works in
the centres' own type, as squares.py does.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.seeding.squares import INT16_LANES, four_squares, stage_row
from kmrt.kernels.simd.arrays import aligned_zeros, readonly, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Lanes,
    call,
    float_bits,
    intrinsic,
    load,
    maximum,
    minimum,
    overloaded,
    prefetch,
    store,
    where,
)
from kmrt.rows import Array

_FAR_BYTES = 1 << 20  # of centres, from which each row's are fetched ahead
_CACHED_BYTES, _LAST_LEVEL_BYTES = 1 << 18, 1 << 24  # of centres, that the CPU's second and last caches hold
_NO_MASSES, _NO_RANKS = readonly(np.empty(0)), np.empty((0, 0), np.int32)
_EVERY = np.empty(0, np.bool_)
_threads = threading.local()


class Lists(NamedTuple):
    """Point i meets the centres candidates[anchors[i]]."""

    anchors: Array  # int32 (n,)
    candidates: Array  # int32 (any, a multiple of 4), padded with -1
    order: Array  # uint32 (n,): the order in which to visit the points


class Nearest(NamedTuple):
    labels: Array  # int32 (n,)
    squares: Array  # (n, 2): to the nearest candidate, and to the next


class _Scratch(NamedTuple):
    """A *key* is the bits of a square with the candidate's place in the lowest, so no two are equal."""

    row: Array  # (d in whole vectors,), in the centres' type
    places: Array  # integers as wide as the squares: 0, 1, 2 and on, for each candidate
    keys: Array  # likewise
    limits: Array  # likewise (2,): the mask of a place, and the bits of infinity


def _square_type(centres: Array) -> np.dtype:
    return np.result_type(centres.dtype, np.float32)


def _scratch_for(centres: Array, width: int) -> _Scratch:
    """Return this thread's scratch arrays. A sample's blocks are small, so making them anew would show."""
    known: dict[tuple[Any, ...], _Scratch] = _threads.__dict__.setdefault("known", {})
    if (kind := (centres.shape[1], centres.dtype, width)) not in known:
        if len(known) > 16:
            known.clear()
        infinity = np.full(1, np.inf, _square_type(centres))
        places = np.arange(width, dtype=f"i{infinity.itemsize}")
        limits = np.array([(1 << (width - 1).bit_length()) - 1, infinity.view(places.dtype)[0]], places.dtype)
        row = aligned_zeros((round_up(centres.shape[1], INT16_LANES),), centres.dtype)
        known[kind] = _Scratch(row, places, np.empty_like(places), limits)
    return known[kind]


@intrinsic
def _least(_: Any, keys: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return call(builder, overloaded("llvm.vector.reduce.smin", values[0].type), values[0].type.element, *values)

    return keys.dtype(keys), emit


@inlined
def _measure(centres: Array, listed: Array, first: int, next_listed: Array, scratch: _Scratch) -> Lanes:
    """Return and store the keys of four candidates. Padding is infinitely far."""
    upcoming = listed[first + 4 :] if first + 4 < len(listed) and len(next_listed) else next_listed
    squares = where(load(listed, first, 4) > -1, four_squares(scratch.row, centres, listed, first, upcoming), np.inf)
    keys = (float_bits(squares) & ~scratch.limits[0]) | load(scratch.places, first, 4)
    store(scratch.keys, first, keys)
    return keys


@inlined
def _rank(listed: Array, count: int, best: int, ranked: Array, scratch: _Scratch) -> None:
    """List the nearest of the first `count` candidates, given the least key."""
    mask, none = scratch.limits[0], scratch.limits[1]
    for rank in range(len(ranked)):
        ranked[rank] = listed[np.uint64(best & mask)] if best < none else -1
        keys = load(scratch.keys, 0, 4)
        least = where(keys > best, keys, none)
        for first in range(4, count, 4):
            keys = load(scratch.keys, first, 4)
            least = minimum(least, where(keys > best, keys, none))
        best = _least(least)


@kernel
def _search(
    points: Points, lists: Lists, centres: Array, masses: Array, found: Nearest, ranks: Array, scratch: _Scratch
) -> None:
    (anchors, candidates, order), ahead = lists, min(rows_ahead(points), 8)
    mask, none, square_bits = scratch.limits[0], scratch.limits[1], found.squares.view(scratch.keys.dtype)
    n_fetched = 4 * (centres.size * centres.itemsize > _FAR_BYTES)
    for place in range(len(order)):
        row, upcoming = order[place], order[np.uint64(min(place + ahead, len(order) - 1))]
        prefetch(candidates, (anchors[upcoming], 0))
        stage_row(points, row, upcoming, scratch.row)
        listed, count = candidates[np.uint32(anchors[row])], 4
        following = order[np.uint64(min(place + 1, len(order) - 1))]
        next_listed = candidates[np.uint32(anchors[following]), :n_fetched]
        leasts = _measure(centres, listed, 0, next_listed, scratch)
        seconds = maximum(leasts, none)
        while count < len(listed) and listed[np.uint64(count)] >= 0:
            keys = _measure(centres, listed, count, next_listed, scratch)
            leasts, seconds, count = minimum(leasts, keys), minimum(seconds, maximum(leasts, keys)), count + 4
        best = _least(leasts)
        second = _least(where(leasts == best, seconds, leasts))
        label = listed[np.uint64(best & mask)]
        square_bits[row, 0], square_bits[row, 1] = best & ~mask, second & ~mask
        if len(masses) and second < none:
            weight, runner_up = points.weights[row] if len(points.weights) else 1.0, listed[np.uint64(second & mask)]
            own, other = masses[np.uint32(label)], masses[np.uint32(runner_up)]
            gain, loss = found.squares[row, 0] * own * (other + weight), found.squares[row, 1] * other * (own - weight)
            label = runner_up if (min(own, other) > 2 * weight) & (loss < gain) else label
        found.labels[row] = label
        if len(ranks):
            _rank(listed, count, best, ranks[row], scratch)


def as_lists(anchors: Array, candidates: Array, order: Array | None = None) -> Lists:
    order = np.arange(len(anchors), dtype=np.uint32) if order is None else order
    return Lists(readonly(anchors), readonly(candidates), readonly(order))


def lists_by(anchors: Array, candidates: Array, centres: Array) -> Lists:
    """Points with near anchors are visited in turn, so that they find their centres in the CPU's cache."""
    if centres.nbytes < _CACHED_BYTES:
        return as_lists(anchors, candidates)
    coarse = anchors >> max(0, len(candidates).bit_length() - 16)  # numpy sorts 16 bits by radix
    return as_lists(anchors, candidates, np.argsort(coarse.astype(np.uint16), kind="stable").astype(np.uint32))


def own_lists(nearest: Array, order: Array, centres: Array) -> Lists:
    """Give each point its own few candidates. Reading the rows in turn then matters more than `order` does."""
    in_turn = np.arange(len(nearest), dtype=np.uint32)
    return as_lists(in_turn.view(np.int32), nearest, in_turn if centres.nbytes < _LAST_LEVEL_BYTES else order)


def _run(points: Points, lists: Lists, centres: Array, masses: Array, ranks: Array) -> Nearest:
    count, scratch = len(lists.order), _scratch_for(centres, lists.candidates.shape[1])
    found = Nearest(np.empty(count, np.int32), np.empty((count, 2), _square_type(centres)))
    _search(points, lists, readonly(centres), masses, found, ranks, scratch)
    return found


def search(points: Points, lists: Lists, centres: Array, masses: Array | None = None) -> Nearest:
    """Find each point's nearest candidate.

    Given each cluster's mass, a point goes to its second nearest if that lowers the error once both centres have moved
    (Hartigan's rule).
    """
    return _run(points, lists, centres, _NO_MASSES if masses is None else readonly(masses), _NO_RANKS)


def shortlists(points: Points, lists: Lists, centres: Array, count: int) -> Array:
    """Return up to `count` of each point's candidates, nearest first."""
    ranks = np.empty((len(lists.order), min(count, lists.candidates.shape[1])), np.int32)
    _run(points, lists, centres, _NO_MASSES, ranks)
    return ranks


@kernel
def _expand(neighbours: Array, firsts: Array, wanted: Array, start: int, lists: Array, last_met_by: Array) -> None:
    for place in range(len(lists)):
        parent, count = start + place, 0
        lists[place, 0] = 0  # stands in if every neighbour has been removed
        for step in range(-1, neighbours.shape[1]):
            via = parent if step < 0 else neighbours[parent, step]
            if via < 0 or count == lists.shape[1]:
                break
            for neighbour in neighbours[via]:
                if neighbour >= 0 and last_met_by[neighbour] != parent:
                    last_met_by[neighbour] = parent
                    for child in range(firsts[neighbour], firsts[neighbour + 1]):
                        if count < lists.shape[1] and (not len(wanted) or wanted[child]):
                            lists[place, count] = child
                            count += 1
        for rest in range(max(count, 1), lists.shape[1]):
            lists[place, rest] = -1


def children_near(neighbours: Array, firsts: Array, parents: range, most: int, wanted: Array = _EVERY) -> Array:
    """List for each of `parents` the children of its neighbours, nearest first, and then those of their neighbours.

    The children of centre c are numbered from firsts[c] to firsts[c + 1]. A mask may say which are `wanted`.
    """
    lists = np.empty((len(parents), round_up(min(most, int(firsts[-1])), 4)), np.int32)
    last_met_by = np.full(len(neighbours), -1, np.int32)
    _expand(readonly(neighbours), readonly(firsts), readonly(wanted), parents.start, lists, last_met_by)
    return lists
