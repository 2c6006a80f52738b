"""Greedy k-means++ runs here on points that fit in memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import lengths
from kmrt.kernels.ranges import column_ranges
from kmrt.kernels.seeding.strips import LANES, as_strips, squares_to
from kmrt.kernels.simd.arrays import aligned_zeros, readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import load, minimum, splat, store, to_float64
from kmrt.rows import Array

_OPERATIONS_PER_REPORT = 2_000_000_000
_RESOLVED = 2.0**-28  # of the rows' squared lengths: an error above this is a million times what rounding them adds


class _Trials(NamedTuple):
    """There is a line for each trial and one, called `held`, for the centres chosen so far."""

    closest: Array  # (lines, rows): the squared distance to the nearest centre
    costs: Array  # (lines, LANES): their weighted sums
    tried: Array  # (lines,): the row that is on trial


@inlined
def _sample(weights: Array, closest: Array, lane_costs: Array, share: float) -> int:
    """Return the row at `share` of the way through all weight * closest, lane by lane, or -1 if all are 0."""
    total = 0.0
    for cost in lane_costs:
        total += cost
    remaining, chosen_lane, chosen = share * total, -1, -1
    for lane in range(LANES):
        if lane_costs[lane] > 0:
            chosen_lane = lane
            if remaining < lane_costs[lane]:
                break
            remaining -= lane_costs[lane]
    if chosen_lane >= 0:
        for row in range(chosen_lane, len(closest), LANES):
            if weights[row] * closest[row] > 0:
                chosen = row
                remaining -= weights[row] * closest[row]
                if remaining < 0:
                    break
    return chosen


@kernel
def _choose(
    rows: Array, strips: Array, weights: Array, draws: Array, start: int, held: int, trials: _Trials, chosen: Array
) -> tuple[int, int, float]:
    """Choose the centres from `start` to the last of `draws`. Return how many there are, `held` and the error."""
    (closest, costs, tried), least = trials, 0.0
    for centre in range(start, len(draws)):
        lines = len(tried) if centre else 2
        for line in range(lines):
            if line != held:
                tried[line] = _sample(weights, closest[held], costs[held], draws[centre, line - (line > held)])
                if tried[line] < 0:
                    return centre, held, 0.0
        for line in range(lines):
            store(costs, (line, 0), splat(0.0, LANES))
        for strip in range(len(strips)):
            first = strip * LANES
            for line in range(lines):
                if line == held:
                    continue
                total = squares_to(strips, strip, rows, tried[line])
                if centre:
                    total = minimum(total, load(closest, (held, first), LANES))
                store(closest, (line, first), total)
                store(costs, (line, 0), load(costs, (line, 0), LANES) + to_float64(total) * load(weights, first, LANES))
        # Ties go to the earliest trial, and the lines other than `held` are the trials in order.
        best, least = -1, np.inf
        for line in range(lines):
            cost = 0.0
            for lane in range(LANES):
                cost += costs[line, lane]
            if line != held and (best < 0 or cost < least):
                best, least = line, cost
        held, chosen[centre] = best, tried[best]
    return len(draws), held, least


def _greedy(rows: Array, weights: Array, draws: Array, on_progress: Callable[[int], None]) -> tuple[Array, float]:
    """Return the chosen rows' indexes, and the error that they leave."""
    (k, trials), strips = draws.shape, as_strips(rows)
    padded_weights = np.zeros(len(strips) * LANES)
    padded_weights[: len(rows)] = weights
    closest, costs = aligned_zeros((trials + 1, len(padded_weights)), rows.dtype), np.zeros((trials + 1, LANES))
    closest[0], costs[0] = 1, np.cumsum(padded_weights.reshape(-1, LANES), axis=0)[-1]  # the first centre: by weight
    tried, chosen = np.empty(trials + 1, np.int64), np.empty(k, np.int64)
    count, held, error, step = 0, 0, 0.0, 1 + _OPERATIONS_PER_REPORT // (1 + rows.size * trials)
    for stop in range(step, k + step, step):
        arrays = readonly(rows), strips, padded_weights, draws[:stop]
        count, held, error = _choose(*arrays, count, held, _Trials(closest, costs, tried), chosen)
        if count < stop or count == k:
            break
        on_progress(count)
    return chosen[:count], error


def greedy_centres(
    rows: Array, weights: Array, draws: Array, on_progress: Callable[[int], None] = lambda count: None
) -> tuple[Array, Array]:
    """Return indexes of up to k of the float64 rows: fewer if fewer are distinct. `draws` is uniform (k, trials).

    The rows are returned too, in float32 if that served: it is twice as fast, but must keep the clusters apart.
    """
    largest, smallest = column_ranges(rows)
    if largest.max() <= 2.0**50 and smallest.min() >= 2.0**-40:  # so squares stay in range
        narrow = rows.astype(np.float32)
        chosen, error = _greedy(narrow, weights, draws, on_progress)
        if error > _RESOLVED * math.fsum((np.square(lengths(rows)) * weights).tolist()) or (narrow == rows).all():
            return chosen, narrow
    return _greedy(rows, weights, draws, on_progress)[0], rows
