"""Under prices, a row takes the cluster with the least cost plus price. Its cost is the definition's squared distance.

No price could part equal rows, so in a fit each cost also has a *jitter* of about 1e-11 of it, which depends on the
row's index and the cluster alone. Eight rows are measured at a time, one in each lane, in the definition's own order.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import Points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.simd.arrays import readonly, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, absolute, bits, load, maximum, minimum, splat, store, to_float64, where
from kmrt.rows import Array

_LANES, _AT_ONCE = 8, 4  # rows, and centroids: their totals fill half of AVX2's registers
_JITTER = 2.0**-36  # of a cost and its price, which leaves 16 bits to order equal rows by
_LEAST_JITTER = 2.0**-800  # for rows that lie on a centroid with no price
_JITTER_KEY = 1 << 44
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDER = 1.5 * 2.0**52


class Costs(NamedTuple):
    """This is all that a row's costs depend on. The clusters are padded to a multiple of 4."""

    centroids: Array  # float64
    jitter: float  # as a share of the squared distance
    least_jitters: Array
    frequencies: Array  # a row's jitter for a cluster is the fractional part of this times the row's phase


class Cheapest(NamedTuple):
    labels: Array  # int32 (n,)
    margins: Array  # to the next cheapest; at least this if positive, and exactly minus this if the jitter decided


class Ranked(NamedTuple):
    """Each row's cheapest clusters come first."""

    clusters: Array  # int32 (n, count)
    costs: Array  # (n, count), without the prices


def costs_of(centroids: Array, usual_prices: Array | None) -> Costs:
    """The jitter must show beside the prices, so it follows `usual_prices`. Without them there is none."""
    k, columns = centroids.shape
    padded, least = np.zeros((round_up(k, _AT_ONCE), columns)), np.zeros(k)
    padded[:k] = centroids
    if usual_prices is not None:
        least = _JITTER * np.abs(usual_prices) + _LEAST_JITTER
    frequencies = (1 + 255 * uniform((_JITTER_KEY,), np.arange(k))) * 4096
    return Costs(padded, 0.0 if usual_prices is None else _JITTER, least, frequencies)


@inlined
def _measure(staged: Array, centroids: Array, table: Array) -> None:
    for first in range(0, len(centroids), _AT_ONCE):
        a = b = c = d = splat(0.0, _LANES)
        four = centroids[first:]
        for column in range(np.uint64(len(staged))):
            rows = load(staged, (column, 0), _LANES)
            to_a, to_b = rows - four[0, column], rows - four[1, column]
            to_c, to_d = rows - four[2, column], rows - four[3, column]
            a, b, c, d = a + to_a * to_a, b + to_b * to_b, c + to_c * to_c, d + to_d * to_d
        store(table, (first, 0), a)
        store(table, (first + 1, 0), b)
        store(table, (first + 2, 0), c)
        store(table, (first + 3, 0), d)


@inlined
def _two_cheapest(table: Array, prices: Array) -> tuple[Lanes, Lanes, Lanes]:
    """Return the label, the lowest of any that tie, with its priced cost and the next."""
    least = second = splat(np.inf, _LANES)
    label = number = splat(0.0, _LANES)
    for cluster in range(np.uint64(len(prices))):
        priced = load(table, (cluster, 0), _LANES) + prices[cluster]
        label = maximum(label, where(priced < least, number, 0.0))
        second, least, number = minimum(second, maximum(least, priced)), minimum(least, priced), number + 1.0
    return label, least, second


@inlined
def _add_jitter(table: Array, costs: Costs, phases: Lanes) -> None:
    for cluster in range(np.uint64(len(costs.frequencies))):
        turns, squares = phases * costs.frequencies[cluster], load(table, (cluster, 0), _LANES)
        share = (turns - ((turns + _ROUNDER) - _ROUNDER)) + 0.5
        store(table, (cluster, 0), squares + share * (squares * costs.jitter + costs.least_jitters[cluster]))


@kernel
def _rank(
    points: Points,
    rows: Array,
    indexes: Array,
    costs: Costs,
    prices: Array,
    cheapest: Cheapest,
    ranked: Ranked,
    staged: Array,
    table: Array,
    lanes: Array,
) -> None:
    """Fill `cheapest` or, if it has any columns, `ranked`."""
    for first in range(0, len(indexes), _LANES):
        count = min(_LANES, len(indexes) - first)
        for lane in range(np.uint64(count)):
            row = np.uint64(rows[np.uint64(first) + lane]) if len(rows) else np.uint64(first) + lane
            for column in range(np.uint64(len(staged))):
                staged[column, lane] = to_float64(points.values[row, column])
            if len(points.norms):
                for column in range(np.uint64(len(staged))):
                    staged[column, lane] /= points.norms[row]
        _measure(staged, costs.centroids, table)

        margins = splat(0.0, _LANES)
        if not ranked.costs.shape[1]:
            label, least, second = _two_cheapest(table, prices)
            store(lanes, (0, 0), label)
            for lane in range(np.uint64(_LANES)):
                own = np.uint64(lanes[0, lane])
                lanes[1, lane] = table[own, lane] * costs.jitter + costs.least_jitters[own]
            margins = (second - least) - (load(lanes, (1, 0), _LANES) + absolute(least) * costs.jitter) * 2.0
        if costs.jitter and bits(margins > 0.0) != 2**_LANES - 1:
            for lane in range(count):
                lanes[1, lane] = np.int64(np.uint64(indexes[first + lane]) * _GOLDEN >> np.uint64(12)) * 2.0**-52
            _add_jitter(table, costs, load(lanes, (1, 0), _LANES))
            if not ranked.costs.shape[1]:
                label, least, second = _two_cheapest(table, prices)
                store(lanes, (0, 0), label)
                margins = where(margins > 0.0, margins, least - second)

        if not ranked.costs.shape[1]:
            store(lanes, (1, 0), margins)
            for lane in range(np.uint64(count)):
                place = np.uint64(first) + lane
                cheapest.labels[place], cheapest.margins[place] = lanes[0, lane], lanes[1, lane]
        for rank in range(ranked.costs.shape[1]):
            store(lanes, (0, 0), _two_cheapest(table, prices)[0])
            for lane in range(np.uint64(count)):
                place, own = np.uint64(first) + lane, np.uint64(lanes[0, lane])
                ranked.clusters[place, rank], ranked.costs[place, rank] = own, table[own, lane]
                table[own, lane] = np.inf


def _run(
    points: Points, rows: Array, indexes: Array, costs: Costs, prices: Array, count: int
) -> tuple[Cheapest, Ranked]:
    alone = 0 if count else len(indexes)
    one = Cheapest(np.empty(alone, np.int32), np.empty(alone))
    several = Ranked(np.empty((len(indexes), count), np.int32), np.empty((len(indexes), count)))
    scratch = (np.zeros((length, _LANES)) for length in (costs.centroids.shape[1], len(costs.centroids), 2))
    _rank(points, rows, indexes, costs, readonly(prices), one, several, *scratch)
    return one, several


def cheapest(points: Points, rows: Array, indexes: Array, costs: Costs, prices: Array) -> Cheapest:
    """Label the points at `rows`, or all if that is empty. `indexes` has their places in the whole input."""
    return _run(points, rows, indexes, costs, prices, 0)[0]


def rank(points: Points, rows: Array, indexes: Array, costs: Costs, prices: Array, count: int) -> Ranked:
    """Return the `count` cheapest clusters of the same points, or all if there are fewer."""
    return _run(points, rows, indexes, costs, prices, min(count, len(prices)))[1]
