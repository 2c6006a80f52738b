"""Clusters that are known only by their means and weights are merged, the cheapest first, as in Ward's method."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign import TopSearcher
from kmrt.kernels.definition import as_points
from kmrt.rows import Array

_NEIGHBOURS = 8  # a cell's cheapest partner is looked for among so many of its nearest


class Cells(NamedTuple):
    means: Array  # float64 (cells, d)
    weights: Array


def pool(one: Cells, other: Cells) -> Cells:
    """Join each cell to its counterpart. One whose counterpart has no weight keeps its mean to the bit."""
    weights = one.weights + other.weights
    shares = np.divide(other.weights, weights, out=np.zeros(len(weights)), where=weights > 0)[:, None]
    return Cells(np.where(shares == 1, other.means, one.means + (other.means - one.means) * shares), weights)


def merge_cheapest(cells: Cells, k: int) -> tuple[Cells, Array]:
    """Return k cells, and the one that each given cell is part of. Survivors among the first k keep their place."""
    means, weights = cells.means.copy(), cells.weights.copy()
    homes = alive = np.arange(len(means))
    while len(alive) > k:
        # A merge makes those around it dearer, so a round takes only the cheaper half of what is left to do.
        kept, gone = alive[_cheapest_pairs(Cells(means[alive], weights[alive]), (len(alive) - k + 1) // 2)].T
        means[kept], weights[kept] = pool(Cells(means[kept], weights[kept]), Cells(means[gone], weights[gone]))
        heirs = np.arange(len(means))
        heirs[gone] = kept
        homes, alive = heirs[homes], np.setdiff1d(alive, gone)
    order, places = np.arange(k), np.empty(len(means), np.int64)
    order[np.setdiff1d(order, alive)] = alive[alive >= k]
    places[order] = np.arange(k)
    return Cells(means[order], weights[order]), places[homes]


def _cheapest_pairs(cells: Cells, count: int) -> Array:
    """Return those of the `count` cheapest merges that share no cell with a cheaper one, lower cell first."""
    searcher, own = TopSearcher(cells.means, np.float64, cosine=False), np.arange(len(cells.means))
    squares, near = searcher.nearest(as_points(cells.means), min(_NEIGHBOURS + 1, len(own)))
    one, other = cells.weights[:, None], cells.weights[near]
    costs = np.where(near == own[:, None], np.inf, squares * one * (other / np.maximum(one + other, 1e-300)))
    partners, taken, pairs = near[own, costs.argmin(axis=1)], set[int](), []
    for cell in np.argsort(costs.min(axis=1), kind="stable")[:count].tolist():
        if taken.isdisjoint(pair := sorted([cell, int(partners[cell])])):
            taken.update(pair)
            pairs.append(pair)
    return np.array(pairs)
