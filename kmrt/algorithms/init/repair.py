"""A start is repaired on a summary, after Fritzke's breathing k-means.

A *breath* adds centres to the clusters with the largest error, lets all settle, removes as many of the least useful,
and lets them settle again. It is kept if it lowered the error; if not, later breaths are shallower.
"""

import math

import numpy as np

from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.settling import Grouped, Settled, group_rows, nearest_centres, settle, ungrouped
from kmrt.kernels.seeding.strips import LANES
from kmrt.rows import Array

_PRIORITY_KEY = 1 << 34
_LEAST_GAIN = 5e-3  # of an average cluster's error, for an iteration to be followed by another
_WORTHWHILE = 0.01  # of the same, for a breath to count as a success
_PATIENCE = 5  # breaths of one centre that may fail
_CALL_OPERATIONS = 1_000_000  # what the Python around a settling is worth


def _group(rows: Array, weights: Array, centres: Array) -> Grouped:
    """Group the rows by their nearest anchor. The first centres of k-means++ are well spread, so they come first."""
    n_anchors = min(len(rows) // (3 * LANES // 2), 8 * len(centres), 1 << 16)
    if n_anchors < 4 or rows.shape[1] > 2 * len(centres):  # too little to rule out, for the cost of grouping
        return ungrouped(rows, weights)
    others = np.linspace(0, len(rows) - 1, max(0, min(n_anchors, len(rows) // (4 * LANES)) - len(centres)), dtype=int)
    anchors = np.concatenate([centres[:n_anchors], rows[others]])
    return group_rows(rows, weights, nearest_centres(rows, anchors))


def _error(settled: Settled) -> float:
    return math.fsum(settled.clusters["error"].tolist())


def _is_clear(settled: Settled) -> bool:
    """Return whether every centre is worth well over what another could gain anywhere."""
    return bool(settled.clusters["utility"].min() >= 4 * settled.clusters["error"].max())


def _with_more(settled: Settled, rows: Array, count: int, random_priority: Array | float) -> Array:
    """Each new centre stands part of the way to a row. With many columns, one on the row would win that row alone."""
    worst = np.argsort(-settled.clusters["error"] * random_priority, kind="stable")[:count]
    centres, drawn = settled.centres[worst], rows[settled.clusters["drawn"][worst]]
    return np.concatenate([settled.centres, centres + (drawn - centres) / math.sqrt(rows.shape[1])])


def _with_fewer(settled: Settled, k: int) -> Array:
    """A centre may be of little use only because its neighbour is there, so that neighbour stays."""
    kept, neighbours = np.ones(len(settled.centres), np.bool_), settled.clusters["neighbour"]
    surplus, needed = len(kept) - k, set()
    for centre in np.argsort(settled.clusters["utility"], kind="stable").tolist():
        if centre not in needed:
            kept[centre], surplus = False, surplus - 1
            needed.add(int(neighbours[centre]))
            if not surplus:
                break
    centres: Array = settled.centres[kept]
    return centres


def repair(rows: Array, weights: Array, centres: Array, key: tuple[int, int], budget: int, finish: int) -> Array:
    """Return as many centres, with a lower error on these rows, for about `budget` operations at most.

    `finish` more may go on iterating until no row moves.
    """
    k, points = len(centres), _group(rows, weights, centres)
    priorities = 1 / uniform((*key, _PRIORITY_KEY), np.arange(2 * len(points.order)))

    def fresh_priorities() -> Array:
        return priorities[budget % len(points.order) :]

    def settled(centres: Array, error: float, allowed: int) -> Settled:
        nonlocal budget
        found = settle(points, centres, _LEAST_GAIN * error / k, allowed, fresh_priorities())
        budget -= found.operations + _CALL_OPERATIONS
        return found

    best = settled(centres, math.inf, budget)  # one iteration
    if not _is_clear(best):
        best = settled(best.centres, _error(best), budget // 6)
    depth, failures, breath_cost = min(max(4, k // 8), k), 0, 0
    while failures < _PATIENCE and budget > breath_cost // 2 and not _is_clear(best):
        before, error = budget, _error(best)
        # Once the worst cluster has been tried alone, others get their turn.
        random_priority = np.sqrt(np.sqrt(fresh_priorities()[:k])) if failures else 1.0
        grown = settled(_with_more(best, rows, depth, random_priority), error, budget // 8)
        shrunk = settled(_with_fewer(grown, k), error, budget // 8)
        best, breath_cost = min(best, shrunk, key=_error), before - budget
        if _error(best) >= error * (1 - _WORTHWHILE / k):
            depth, failures = max(1, depth * 2 // 3), failures + (depth == 1)
    if finish:
        best = settled(best.centres, 0.0, finish)
    within: Array = np.clip(best.centres, rows.min(), rows.max())  # whatever rounding has done to the sums
    return within
