"""The master finds prices by solving a flow problem on the rows near the borders, while all the others stay put."""

import numpy as np

from kmrt.algorithms.limits.passes import (
    EXPONENTS,
    ChoiceParts,
    Choices,
    DrawBorder,
    FindStrays,
    Loads,
    Strays,
    WeighStrata,
    sum_by,
)
from kmrt.algorithms.limits.pricing import Pricing
from kmrt.algorithms.program import Steps
from kmrt.algorithms.views import Selection
from kmrt.kernels.limits.flow import Arcs, Limits, Placed, read_placed, solve
from kmrt.rows import Array

ITERATING_ROWS = 16  # of each stratum, in an iteration's border

_MOST_STRAYS = 1 << 16  # that one pass adds to the border
_MOST_CHOICES = 1 << 21  # in one answer, past which the rows' lists stop doubling
_DOUBTFUL = 0.25  # of the border's rows, past which an estimate checks for clusters that they do not list
_FORBIDDEN = 1e300  # a price above any cost


def final_rows(k: int) -> int:
    """Return how many rows of each stratum the exact solution begins with."""
    return max(ITERATING_ROWS, min(64, 8192 // k))


def border_rows(n_rows: int, k: int) -> int:
    """Return about how many rows a border may hold. A cluster has a full stratum for each doubling of its rows."""
    rows = final_rows(k)
    return min(n_rows, k * rows * ((n_rows // (k * rows)).bit_length() + 3) + _MOST_STRAYS)


class Border:
    """It holds a sample of the rows under the base prices, which has all those of the least margins."""

    def __init__(self, work: DrawBorder, strata: Array, drawn: Choices, low: int, high: int) -> None:
        self._work, self._strata, self._drawn, self.k = work, strata, drawn, len(work.base)
        self._base_loads = strata.reshape(self.k, EXPONENTS).sum(axis=1)
        self.low, self.high = np.full(self.k, low), np.full(self.k, high)
        self.indexes, self.loads, self.prices = drawn.indexes, drawn.loads, work.base.copy()
        self._count = count = drawn.clusters.shape[1]
        firsts, flows = np.arange(0, drawn.costs.size + 1, count), np.zeros(drawn.costs.size, np.int64)
        self.arcs = Arcs(firsts, drawn.clusters.flatten(), drawn.costs.flatten(), flows)
        self.fixed = self._base_loads - sum_by(drawn.clusters[:, 0], self.loads, self.k)  # of the rows that stay put

    @property
    def misplaced(self) -> float:
        """Return about how many rows must move for the limits to hold, in units of the border's mean load."""
        base, loads = self._work.base, self._base_loads
        quotas = np.where(base > 0, self.high, np.where(base < 0, self.low, loads.clip(self.low, self.high)))
        return int(np.abs(loads - quotas).sum()) * len(self.loads) / max(int(self.loads.sum()), 1) / 2

    def placed(self) -> Placed:
        return read_placed(self.arcs, self.prices)

    def estimate(self) -> Steps[Pricing]:
        """Let each row stand for its share of its stratum. Return prices under which the limits about hold."""
        drawn, units = self._drawn, self._work.units
        standing = np.flatnonzero(drawn.loads < units[drawn.strata])  # the others were sure to be drawn
        strata, self.loads = drawn.strata[standing], drawn.loads.copy()
        self.loads[standing] = 0
        rests, counts = self._strata - sum_by(drawn.strata, self.loads, len(units)), np.bincount(strata)
        self.loads[standing] = (rests[strata] + _ranks(strata)) // counts[strata]
        self.fixed = self._base_loads - sum_by(drawn.clusters[:, 0], self.loads, self.k)
        yield from self.solve(most_strays=0)
        placed = self.placed()
        # No cluster that a row does not list can be cheaper than its last was, less the largest fall in price.
        base = self._work.base
        unlisted = drawn.costs[:, -1] + base[drawn.clusters[:, -1]] + (self.prices - base).min()
        n_doubtful = np.count_nonzero(placed.costs + self.prices[placed.labels] > unlisted)
        if drawn.costs.shape[1] < self.k and n_doubtful > _DOUBTFUL * len(unlisted):
            while (yield from self._add_strays(self.prices, most=0)) > _DOUBTFUL * len(unlisted) / 8:
                yield from self.solve(most_strays=0)
            yield from self.solve(most_strays=0)
            placed = self.placed()
        return self.pricing(placed.labels, placed.tied)

    def optimise(self) -> Steps[None]:
        """Solve the problem of all rows exactly, by adding those that the prices move until there are none."""
        yield from self.solve(_MOST_STRAYS)
        while (yield from self._add_strays(self.prices, _MOST_STRAYS)):
            yield from self.solve(_MOST_STRAYS)

    def pricing(self, labels: Array, listed: Array) -> Pricing:
        """Return the present prices, with these labels for the rows that the mask `listed` picks."""
        return Pricing(self.prices.copy(), self._work.base, self.indexes[listed], labels[listed])

    def solve(self, most_strays: int) -> Steps[None]:
        """Solve the flow problem. Where some clusters hold too much and no arc leads out of them, ask for more."""
        while True:
            closed = solve(self.arcs, self.loads, Limits(self.low - self.fixed, self.high - self.fixed), self.prices)
            if closed is None or closed.all():
                return
            if not (yield from self._add_strays(np.where(closed, _FORBIDDEN, self.prices), most_strays)):
                return

    def _add_strays(self, prices: Array, most: int) -> Steps[int]:
        """Add arcs that under `prices` are no dearer than a row's own. Return how many rows had such arcs."""
        work, placed = self._work, self.placed()
        asked = prices.copy(), self.indexes, placed.labels, most, self._count
        strays: Strays = yield FindStrays(work.selection, work.scale, work.centroids, work.base, *asked)
        choices, width = strays.choices, self._drawn.clusters.shape[1]
        places = np.searchsorted(self.indexes, choices.indexes).clip(max=len(self.indexes) - 1)
        is_known = self.indexes[places] == choices.indexes
        own_costs = np.where(is_known, placed.costs[places], choices.costs[:, 0])
        own = np.where(is_known, placed.labels[places], choices.clusters[:, 0])
        clusters, costs = choices.clusters[:, width:], choices.costs[:, width:]
        is_wanted = (costs + prices[clusters] <= (own_costs + prices[own])[:, None]) & (prices[clusters] < _FORBIDDEN)
        rows, ranks = np.nonzero(is_wanted & (~is_known | (self.loads[places] > 0))[:, None])
        clusters, costs = clusters[rows, ranks], costs[rows, ranks]
        new = np.flatnonzero(~np.isin(choices.indexes[rows] * self.k + clusters, self._keys(), assume_unique=True))
        if not len(new):
            return 0
        n_rows = len(np.unique(rows[new]))
        extras = (costs + self.prices[clusters]) - (own_costs + self.prices[own])[rows]
        new = new[np.argsort(extras[new], kind="stable")]  # each cluster takes only the rows that suit it best
        new = new[_ranks(clusters[new]) <= 2 * max(len(self.indexes), n_rows) // len(np.unique(clusters[new]))]
        leaving = places[rows[new]][is_known[rows[new]] & (extras[new] < 0)]
        joining = choices.take(np.unique(rows[new][~is_known[rows[new]]]))
        self._extend(leaving, joining, choices.indexes[rows[new]] * self.k + clusters[new], costs[new])
        if 2 * choices.costs.size <= _MOST_CHOICES:  # equal rows may have to spread over many clusters
            self._count = min(2 * self._count, self.k)
        return n_rows

    def _keys(self) -> Array:
        """Return a number for each arc, which sorts by row and then by cluster."""
        keys: Array = self.indexes.repeat(np.diff(self.arcs.firsts)) * self.k + self.arcs.clusters
        return keys

    def _extend(self, leaving: Array, joining: Choices, keys: Array, costs: Array) -> None:
        """Add rows with their choices under the base prices, and other arcs. The rows at `leaving` are placed anew."""
        width, stays = self._drawn.clusters.shape[1], np.ones(len(self.indexes), np.bool_)
        stays[leaving] = False
        keys = np.concatenate(
            [self._keys(), keys, (joining.indexes[:, None] * self.k + joining.clusters[:, :width]).ravel()]
        )
        costs = np.concatenate([self.arcs.costs, costs, joining.costs[:, :width].ravel()])
        flows = np.zeros(len(keys), np.int64)
        flows[: len(self.arcs.flows)] = self.arcs.flows * stays.repeat(np.diff(self.arcs.firsts))
        self.fixed = self.fixed - sum_by(joining.clusters[:, 0], joining.loads, self.k)
        self.indexes, order = np.unique(np.concatenate([self.indexes, joining.indexes]), return_index=True)
        self.loads = np.concatenate([self.loads, joining.loads])[order]
        keys, order = np.unique(keys, return_index=True)
        firsts = np.append(np.searchsorted(keys, self.indexes * self.k), len(keys))
        self.arcs = Arcs(firsts, (keys % self.k).astype(np.int32), costs[order], flows[order])


def _ranks(groups: Array) -> Array:
    """Return for each member how many of its group come before it."""
    order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - (np.cumsum(counts) - counts).repeat(counts)
    return ranks


def draw_border(
    selection: Selection, scale: float, centroids: Array, base: Array, shares: tuple[int, int, int], per_stratum: int
) -> Steps[Border]:
    """`shares` is the least and the most load for a cluster, and the total of which they are shares."""
    weighed: Loads = yield WeighStrata(selection, scale, centroids, base)
    (low, high, whole), total, k = shares, int(weighed.loads.sum()), len(base)
    units = np.maximum(-(-np.minimum(weighed.loads, -(-total // k)) // per_stratum), 1)
    work = DrawBorder(selection, scale, centroids, base, units)
    drawn: ChoiceParts = yield work
    # Rounding, of weights or to a sample's size, must leave the limits within reach.
    low, high = min(low * total // whole, total // k), max(-(-high * total // whole), -(-total // k))
    return Border(work, weighed.loads, drawn.joined(), low, high)
