"""Greedy k-means++ on points that fit in memory.

Lanes run across rows, and each lane adds in the definition's order, so every CPU makes the same choices.
"""

import numpy as np

from kmrt.kernels.arrays import aligned_zeros, round_up
from kmrt.kernels.compiling import inlined, kernel
from kmrt.kernels.vectors import load, minimum, splat, store
from kmrt.rows import Array

_LANES = 32


@inlined
def _sample(weights: Array, closest: Array, lane_costs: Array, share: float) -> int:
    """The row at `share` of the way through all weight * closest: first its lane, then its strip. -1 if all are 0."""
    total = 0.0
    for cost in lane_costs:
        total += cost
    remaining, chosen_lane, chosen = share * total, -1, -1
    for lane in range(_LANES):
        if lane_costs[lane] > 0:
            chosen_lane = lane
            if remaining < lane_costs[lane]:
                break
            remaining -= lane_costs[lane]
    if chosen_lane >= 0:
        for row in range(chosen_lane, len(closest), _LANES):
            if weights[row] * closest[row] > 0:
                chosen = row
                remaining -= weights[row] * closest[row]
                if remaining < 0:
                    break
    return chosen


@kernel
def _choose(
    rows: Array, strips: Array, weights: Array, draws: Array, closest: Array, costs: Array, tried: Array, chosen: Array
) -> int:
    """`closest` and `costs` have a line for each trial and one, `held`, for the centres chosen so far."""
    k, trials = draws.shape
    held = 0
    for centre in range(k):
        lines = trials + 1 if centre else 2
        for line in range(lines):
            if line != held:
                tried[line] = _sample(weights, closest[held], costs[held], draws[centre, line - (line > held)])
                if tried[line] < 0:
                    return centre
        for line in range(lines):
            store(costs, (line, 0), splat(0.0, _LANES))
        for strip in range(len(strips)):
            first = strip * _LANES
            for line in range(lines):
                if line == held:
                    continue
                row, total = np.uint64(tried[line]), splat(0.0, _LANES)
                for column in range(rows.shape[1]):
                    difference = load(strips, (strip, column, 0), _LANES) - rows[row, column]
                    total = total + difference * difference
                if centre:
                    total = minimum(total, load(closest, (held, first), _LANES))
                store(closest, (line, first), total)
                store(costs, (line, 0), load(costs, (line, 0), _LANES) + total * load(weights, first, _LANES))
        # Ties go to the earliest trial, and the lines other than `held` are the trials in order.
        best, least = -1, np.inf
        for line in range(lines):
            cost = 0.0
            for lane in range(_LANES):
                cost += costs[line, lane]
            if line != held and (best < 0 or cost < least):
                best, least = line, cost
        held, chosen[centre] = best, tried[best]
    return k


def greedy_centres(rows: Array, weights: Array, draws: Array) -> Array:
    """Indexes of up to k of the float64 rows: fewer if fewer are distinct. `draws` is uniform (k, trials)."""
    (n_rows, columns), (k, trials) = rows.shape, draws.shape
    padded_rows, padded_weights = np.zeros((round_up(n_rows, _LANES), columns)), np.zeros(round_up(n_rows, _LANES))
    padded_rows[:n_rows], padded_weights[:n_rows] = rows, weights
    strips = aligned_zeros((len(padded_rows) // _LANES, columns, _LANES), np.float64)
    strips[:] = padded_rows.reshape(-1, _LANES, columns).transpose(0, 2, 1)
    closest, costs = aligned_zeros((trials + 1, len(padded_rows)), np.float64), np.zeros((trials + 1, _LANES))
    closest[0], costs[0] = 1, np.cumsum(padded_weights.reshape(-1, _LANES), axis=0)[-1]  # the first centre: by weight
    tried, chosen = np.empty(trials + 1, np.int64), np.empty(k, np.int64)
    return chosen[: _choose(padded_rows, strips, padded_weights, draws, closest, costs, tried, chosen)]
