"""Lloyd's iteration runs here whole inside one kernel, on points that fit in memory, to try many starts quickly.

Neighbouring rows share a strip, and a ball around the strip rules most centres out. The sums are plain float64 and the
balls have no margin, so this is not the definition's Lloyd. It finds starts, and every CPU finds the same ones.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import as_centroids, as_points, squared_distances
from kmrt.kernels.seeding.strips import LANES, as_strips, squares_to
from kmrt.kernels.simd.arrays import aligned_zeros, readonly, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    bits,
    keep_branch,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    sqrt,
    store,
    where,
)
from kmrt.rows import Array

# An operation is one column of one distance. A distance, and a row's turn at the sums, cost this much more.
_SCORING_OVERHEAD, _ROW_OVERHEAD = 6, 40
_ALL_LANES = (1 << LANES) - 1

CLUSTER = np.dtype(
    [
        ("error", "f8"),  # the weighted squares of its rows
        ("utility", "f8"),  # how much the total error would grow without its centre
        ("drawn", "i8"),  # one of its rows, drawn in proportion to weight times square
        ("neighbour", "i8"),  # the next nearest centre to its innermost row
        # The kernel's own:
        ("highest", "f8"),
        ("innermost", "f8"),
        ("weight", "f8"),
        ("size", "i8"),
        ("version", "i8"),  # new whenever the centre moves
        ("touched", "i8"),
    ]
)


class Grouped(NamedTuple):
    """Neighbouring rows share a strip. A *place* is a lane of a strip."""

    rows: Array  # float32 or float64 (n, d), in their first order
    order: Array  # (places,): the row in each
    weights: Array  # (places,): zero where a row is there only to fill its strip
    strips: Array
    middles: Array  # (strips, d)
    radii: Array  # (strips,)


def ungrouped(rows: Array, weights: Array) -> Grouped:
    """Return the rows in strips whose balls rule nothing out."""
    strips = as_strips(rows)
    padded_weights, radii = np.zeros(len(strips) * LANES), np.full(len(strips), np.inf)
    padded_weights[: len(rows)] = weights
    return Grouped(readonly(rows), np.arange(len(padded_weights)), padded_weights, strips, rows[::LANES].copy(), radii)


def group_rows(rows: Array, weights: Array, groups: Array) -> Grouped:
    """Rows share a strip only if they are in the same one of `groups`, which are numbered from 0."""
    by_group, sizes = np.argsort(groups.astype(np.uint16), kind="stable"), np.bincount(groups)
    room, starts = -(-sizes // LANES) * LANES, np.cumsum(sizes) - sizes
    places = np.arange(len(rows)) + np.repeat(np.cumsum(room) - room - starts, sizes)
    order = by_group[np.repeat(starts + sizes - 1, room)]
    placed_weights = np.zeros(len(order))
    order[places], placed_weights[places] = by_group, weights[by_group]
    placed = rows.take(order, axis=0)
    strips = total = as_strips(placed)
    while (half := total.shape[2] // 2) > 0:  # a sum in one fixed order
        total = total[:, :, :half] + total[:, :, half:]
    middles = total[:, :, 0] / LANES
    homes = np.arange(len(order), dtype=np.int32) // LANES
    squares = squared_distances(as_points(placed), as_centroids(middles, rows.dtype), homes)
    radii = np.sqrt(squares.reshape(-1, LANES).max(axis=1))
    return Grouped(readonly(rows), order, placed_weights, strips, middles, radii)


class _Scratch(NamedTuple):
    centre_strips: Array
    apart: Array  # (k in whole strips,): squares from the middle of a strip
    listed: Array  # (k,): centres that the strip's ball cannot rule out
    signatures: Array  # (strips,): the sum of their versions when the strip was last scored
    sums: Array  # (k, d)
    squares: Array  # (2, LANES): to the nearest centre and the next
    nearest: Array  # int32 (2, LANES): those centres


@inlined
def _list_centres(points: Grouped, strip: int, runners_up: bool, scratch: _Scratch) -> int:
    """A row's nearest centre is no farther from the middle than the middle's nearest is, plus two radii."""
    apart = scratch.apart
    lows = infinite = splat(apart.dtype.type(np.inf), LANES)
    for first in range(0, len(apart), LANES):
        squares = squares_to(scratch.centre_strips, first // LANES, points.middles, strip)
        store(apart, first, squares)
        lows = minimum(squares, lows)
    least = lane_min(lows)
    if runners_up:
        lows = infinite
        for first in range(0, len(apart), LANES):
            squares = load(apart, first, LANES)
            lows = minimum(where(squares > least, squares, np.inf), lows)
        least = lane_min(lows)
    reach, count = (sqrt(least) + 2 * points.radii[strip]) * 1.000001, 0
    for first in range(0, len(apart), LANES):
        within = bits(load(apart, first, LANES) < reach * reach + np.finfo(apart.dtype).tiny)
        while within:
            scratch.listed[np.uint64(count)] = first + lowest_bit(within)
            count += 1
            within &= within - 1
    return count


@inlined
def _score(points: Grouped, strip: int, centres: Array, count: int, runners_up: bool, scratch: _Scratch) -> None:
    best = second = splat(centres.dtype.type(np.inf), LANES)
    label = runner_up = splat(np.int32(0), LANES)
    for position in range(count):
        centre = scratch.listed[np.uint64(position)]
        squares = squares_to(points.strips, strip, centres, centre)
        if runners_up:
            keep_branch()
            runner_up = where(squares < best, label, where(squares < second, centre, runner_up))
            second = minimum(second, maximum(best, squares))
        label, best = where(squares < best, centre, label), minimum(best, squares)
    store(scratch.squares, (0, 0), best)
    store(scratch.squares, (1, 0), second)
    store(scratch.nearest, (0, 0), label)
    store(scratch.nearest, (1, 0), runner_up)


@inlined
def _add(points: Grouped, place: np.uint64, label: np.uint32, sign: np.int64, clusters: Array, sums: Array) -> None:
    cluster, weight, row = clusters[label], sign * points.weights[place], np.uint64(points.order[place])
    cluster.weight += weight
    cluster.size += sign
    cluster.touched = 1
    for column in range(sums.shape[1]):
        sums[label, np.uint64(column)] += weight * points.rows[row, np.uint64(column)]


@inlined
def _appraise(points: Grouped, strip: int, random_priority: Array, clusters: Array, scratch: _Scratch) -> None:
    for lane in range(LANES):
        place, square = np.uint64(strip * LANES + lane), scratch.squares[0, lane]
        cluster, weight = clusters[np.uint32(scratch.nearest[0, lane])], points.weights[place]
        if weight > 0:
            cluster.error += weight * square
            cluster.utility += weight * (scratch.squares[1, lane] - square)
            if weight * square * random_priority[place] > cluster.highest:
                cluster.highest, cluster.drawn = weight * square * random_priority[place], points.order[place]
            if square < cluster.innermost:
                cluster.innermost, cluster.neighbour = square, scratch.nearest[1, lane]


@inlined
def _move_centres(centres: Array, clusters: Array, iteration: int, scratch: _Scratch) -> float:
    """Return by how much the move lowered the error."""
    gain = 0.0
    for centre in range(len(centres)):
        cluster = clusters[centre]
        if cluster.touched and cluster.size > 0 and cluster.weight > 0:
            cluster.version += (iteration + centre + 1) * len(centres)
            for column in range(centres.shape[1]):
                mean = scratch.sums[centre, column] / cluster.weight
                gain += cluster.weight * (mean - centres[centre, column]) * (mean - centres[centre, column])
                centres[centre, column] = scratch.centre_strips[centre // LANES, column, centre % LANES] = mean
        cluster.touched = 0
    return gain


@kernel
def _settle(
    points: Grouped,
    centres: Array,
    least_gain: float,
    budget: int,
    random_priority: Array,
    labels: Array,
    clusters: Array,
    scratch: _Scratch,
) -> int:
    columns, spent, iteration, last = centres.shape[1], 0, 0, budget <= 0
    scoring_cost = LANES * (columns + _SCORING_OVERHEAD)
    while True:
        for strip in range(len(points.strips)):
            count, signature = _list_centres(points, strip, last, scratch), 0
            spent += (1 + len(scratch.centre_strips)) * scoring_cost
            for position in range(count):
                signature += clusters[scratch.listed[np.uint64(position)]].version
            if signature == scratch.signatures[strip] and not last:
                continue
            scratch.signatures[strip] = signature
            _score(points, strip, centres, count, last, scratch)
            spent += count * scoring_cost
            found = load(scratch.nearest, (0, 0), LANES)
            if last:
                _appraise(points, strip, random_priority, clusters, scratch)
                spent += LANES * _ROW_OVERHEAD
            else:
                changed = ~bits(found == load(labels, strip * LANES, LANES))
                changed &= bits(load(points.weights, strip * LANES, LANES) > 0.0) & _ALL_LANES
                while changed:
                    lane = lowest_bit(changed)
                    place = np.uint64(strip * LANES + lane)
                    if labels[place] >= 0:
                        _add(points, place, np.uint32(labels[place]), np.int64(-1), clusters, scratch.sums)
                    _add(points, place, np.uint32(scratch.nearest[0, lane]), np.int64(1), clusters, scratch.sums)
                    spent += 4 * columns + _ROW_OVERHEAD
                    changed &= changed - 1
            store(labels, strip * LANES, found)
        if last:
            return spent
        iteration += 1
        last = not _move_centres(centres, clusters, iteration, scratch) > least_gain or spent >= budget


class Settled(NamedTuple):
    centres: Array
    labels: Array  # for each place
    clusters: Array  # CLUSTER (k,)
    operations: int


def settle(points: Grouped, centres: Array, least_gain: float, budget: int, random_priority: Array) -> Settled:
    """Iterate until the error falls by `least_gain` or less, or `budget` operations are spent; then appraise.

    `random_priority` is one over a uniform number for each place.
    """
    k, centres = len(centres), centres.copy()
    labels, clusters = np.full(len(points.order), -1, np.int32), np.zeros(k, CLUSTER)
    clusters["innermost"], clusters["version"] = np.inf, np.arange(1, k + 1)
    centre_strips = as_strips(centres)
    centre_strips[k // LANES :, :, k % LANES :] = np.inf
    scratch = _Scratch(
        centre_strips=centre_strips,
        apart=aligned_zeros((round_up(k, LANES),), centres.dtype),
        listed=np.empty(k, np.uint32),
        signatures=np.zeros(len(points.strips), np.int64),
        sums=np.zeros(centres.shape),
        squares=np.empty((2, LANES), centres.dtype),
        nearest=np.empty((2, LANES), np.int32),
    )
    return Settled(
        centres,
        labels,
        clusters,
        _settle(points, centres, least_gain, budget, random_priority, labels, clusters, scratch),
    )


def nearest_centres(rows: Array, centres: Array) -> Array:
    """Return the index of each row's nearest centre. It reuses `settle`, so no other kernel is compiled."""
    points = ungrouped(rows, np.zeros(len(rows)))
    return settle(points, centres, 0.0, 0, points.weights).labels[: len(rows)]
