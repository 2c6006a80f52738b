"""Search among a short list of candidate centres for each row, so that the cost does not grow with their number.

A row's *anchor* picks its list. The search is approximate, since the nearest centre may not be listed, and it works in
the centres' own type. Vectors have the same width and order of addition everywhere, so every CPU finds the same bits.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from kmrt.kernels.definition import Points, rows_ahead
from kmrt.kernels.simd.arrays import aligned_zeros, readonly, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import (
    Lanes,
    Vector,
    bits,
    first_lanes,
    intrinsic,
    lane_min,
    load,
    load_first,
    lowest_bit,
    prefetch,
    splat,
    store,
    to_float64,
    where,
)
from kmrt.rows import Array

BATCH = 16  # candidates that are measured together; a list has a multiple of 4, padded with -1

_CACHED_BYTES = 1 << 18
_NO_MASSES = np.empty(0)
_threads = threading.local()


class Lists(NamedTuple):
    """Point i meets the centres candidates[anchors[i]]."""

    anchors: Array  # int32 (n,)
    candidates: Array  # int32 (any, a multiple of 4)
    order: Array  # uint32 (n,): the order in which to visit the points


class Nearest(NamedTuple):
    labels: Array  # int32 (n,)
    squares: Array  # (n, 2): to the nearest candidate, and to the next


class _Scratch(NamedTuple):
    row: Array  # (d in whole vectors,), in the centres' type
    partials: Array  # (BATCH, 16)


def _scratch_for(centres: Array) -> _Scratch:
    """Return this thread's scratch arrays. A sample's blocks are small, so making them anew would show."""
    if getattr(_threads, "kind", None) != (kind := (centres.shape[1], centres.dtype)):
        shapes = (round_up(centres.shape[1], 16),), (BATCH, 16)
        _threads.kind, _threads.scratch = kind, _Scratch(*(aligned_zeros(shape, centres.dtype) for shape in shapes))
    scratch: _Scratch = _threads.scratch
    return scratch


@intrinsic
def _like(_: Any, array: Any, vector: Any) -> Any:
    """Round a vector of float64 to the array's type."""
    result = Vector(array.dtype, vector.lanes)
    return result(array, vector), lambda context, builder, _, values: builder.fptrunc(
        values[1], context.get_value_type(result)
    )


@inlined
def _stage(points: Points, row: np.uint32, upcoming: np.uint32, staged: Array) -> None:
    columns = points.values.shape[1]
    factor = 1 / points.norms[row] if len(points.norms) else 1.0
    for column in range(0, columns, 16):
        prefetch(points.values, (upcoming, column))
        values = load_first(points.values, (row, column), columns - column, 16)
        store(
            staged,
            column,
            _like(staged, to_float64(values) * factor) if len(points.norms) else _like(staged, to_float64(values)),
        )


@inlined
def _add_square(total: Lanes, row: Lanes, centre: Lanes) -> Lanes:
    return total + (row - centre) * (row - centre)


@inlined
def _measure_batch(centres: Array, listed: Array, scratch: _Scratch) -> Lanes:
    """Return the squared distances from the staged row to the first BATCH of `listed`, with infinity for padding."""
    columns = centres.shape[1]
    rest = columns % 16
    for first in range(0, min(len(listed), BATCH), 4):
        a, b = max(listed[first], 0), max(listed[first + 1], 0)
        c, d = max(listed[first + 2], 0), max(listed[first + 3], 0)
        to_a = to_b = to_c = to_d = splat(centres.dtype.type(0), 16)
        for column in range(0, columns - rest, 16):
            row = load(scratch.row, column, 16)
            to_a = _add_square(to_a, row, load(centres, (a, column), 16))
            to_b = _add_square(to_b, row, load(centres, (b, column), 16))
            to_c = _add_square(to_c, row, load(centres, (c, column), 16))
            to_d = _add_square(to_d, row, load(centres, (d, column), 16))
        if rest:
            row = load(scratch.row, columns - rest, 16)
            to_a = _add_square(to_a, row, load_first(centres, (a, columns - rest), rest, 16))
            to_b = _add_square(to_b, row, load_first(centres, (b, columns - rest), rest, 16))
            to_c = _add_square(to_c, row, load_first(centres, (c, columns - rest), rest, 16))
            to_d = _add_square(to_d, row, load_first(centres, (d, columns - rest), rest, 16))
        store(scratch.partials, (first, 0), to_a)
        store(scratch.partials, (first + 1, 0), to_b)
        store(scratch.partials, (first + 2, 0), to_c)
        store(scratch.partials, (first + 3, 0), to_d)
    is_real = first_lanes(len(listed), BATCH) & (load_first(listed, 0, len(listed), BATCH) > -1)
    return where(is_real, horizontal_sums(scratch.partials, 16), np.inf)


@kernel
def _search(
    points: Points,
    lists: Lists,
    centres: Array,
    masses: Array,
    found: Nearest,
    table: Array,
    scratch: _Scratch,
) -> None:
    (anchors, candidates, order), ahead = lists, min(rows_ahead(points), 8)
    for place in range(len(order)):
        row = order[place]
        _stage(points, row, order[np.uint64(min(place + ahead, len(order) - 1))], scratch.row)
        listed = candidates[np.uint32(anchors[row])]
        label = runner_up = listed[0]
        least = second = centres.dtype.type(np.inf)
        for first in range(0, len(listed), BATCH):
            squares = _measure_batch(centres, listed[first:], scratch)
            if len(table):
                store(table, (row, first), squares)
            for _ in range(2):
                square = lane_min(squares)
                lane = lowest_bit(bits(squares == square))
                centre = listed[np.uint64(first + lane)]
                if square < least:
                    runner_up, second, label, least = label, least, centre, square
                elif square < second:
                    runner_up, second = centre, square
                squares = where(first_lanes(lane, BATCH) == first_lanes(lane + 1, BATCH), squares, np.inf)
        if len(masses):
            weight = points.weights[row] if len(points.weights) else 1.0
            own, other = masses[np.uint32(label)], masses[np.uint32(runner_up)]
            if min(own, other) > 2 * weight and second * other * (own - weight) < least * own * (other + weight):
                label = runner_up
        found.labels[row], found.squares[row, 0], found.squares[row, 1] = label, least, second


def as_lists(anchors: Array, candidates: Array, order: Array | None = None) -> Lists:
    order = np.arange(len(anchors), dtype=np.uint32) if order is None else order
    return Lists(readonly(anchors), readonly(candidates), readonly(order))


def lists_by(anchors: Array, candidates: Array, centres: Array) -> Lists:
    """Points with near anchors are visited in turn, so that they find their centres in the CPU's cache."""
    if centres.nbytes < _CACHED_BYTES:
        return as_lists(anchors, candidates)
    coarse = anchors >> max(0, len(candidates).bit_length() - 16)  # numpy sorts 16 bits by radix
    return as_lists(anchors, candidates, np.argsort(coarse.astype(np.uint16), kind="stable").astype(np.uint32))


def _run(points: Points, lists: Lists, centres: Array, masses: Array, table: Array) -> Nearest:
    found = Nearest(np.empty(len(lists.order), np.int32), np.empty((len(lists.order), 2), centres.dtype))
    _search(points, lists, readonly(centres), readonly(masses), found, table, _scratch_for(centres))
    return found


def search(points: Points, lists: Lists, centres: Array, masses: Array | None = None) -> Nearest:
    """Find each point's nearest candidate.

    Given each cluster's mass, a point goes to its second nearest if that lowers the error once both centres have moved
    (Hartigan's rule).
    """
    return _run(points, lists, centres, _NO_MASSES if masses is None else masses, np.empty((0, 0), centres.dtype))


def shortlists(points: Points, lists: Lists, centres: Array, count: int) -> Array:
    """Return up to `count` of each point's candidates, nearest first."""
    width = lists.candidates.shape[1]
    squares = np.empty((len(lists.order), round_up(width, BATCH)), centres.dtype)
    _run(points, lists, centres, _NO_MASSES, squares)
    # With its place in the low bits no two keys are equal, so every kind of sort gives one order.
    keys, mask = squares[:, :width].view(f"i{centres.itemsize}"), (1 << (width - 1).bit_length()) - 1
    keys &= ~mask
    keys |= np.arange(width, dtype=keys.dtype)
    keys.sort(axis=1)
    nearest: Array = lists.candidates[lists.anchors[:, None], keys[:, :count] & mask]
    return nearest


@kernel
def _expand(neighbours: Array, firsts: Array, start: int, lists: Array, last_met_by: Array) -> None:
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
                        if count < lists.shape[1]:
                            lists[place, count] = child
                            count += 1
        for rest in range(max(count, 1), lists.shape[1]):
            lists[place, rest] = -1


def children_near(neighbours: Array, firsts: Array, parents: range, most: int) -> Array:
    """List for each of `parents` the children of its neighbours, nearest first, and then those of their neighbours.

    The children of centre c are numbered from firsts[c] to firsts[c + 1].
    """
    lists = np.empty((len(parents), round_up(min(most, int(firsts[-1])), 4)), np.int32)
    _expand(readonly(neighbours), readonly(firsts), parents.start, lists, np.full(len(neighbours), -1, np.int32))
    return lists
