"""The best flow may split a few weighted rows between clusters, and each must then go to one of them whole."""

from collections import defaultdict, deque

import numpy as np

from kmrt.algorithms.limits.border import Border
from kmrt.algorithms.limits.passes import sum_by
from kmrt.algorithms.limits.pricing import Pricing
from kmrt.algorithms.program import Steps
from kmrt.rows import Array

# Each repair moves only the rows up to this quantile of weight. Light ones leave little to round, but go further.
# The first repairs tighten only the limits that were missed, which costs least, and the others tighten them all.
_REPAIRS = [(0.8, False)] * 6 + [(quantile, True) for quantile in (0.5, 0.9, 1.0, 0.2, 0.05, 0.0)]


def whole_rows(border: Border, dust: int) -> Steps[tuple[Pricing, Array]]:
    """Return a pricing for the solved border, and the clusters' loads under it. A miss of up to `dust` is none."""
    low, high, loads, fixed = int(border.low[0]), int(border.high[0]), border.loads, border.fixed
    placed, k = border.placed(), border.k
    optimal = border.pricing(placed.labels, placed.tied)

    def totals(labels: Array) -> Array:
        found: Array = fixed + sum_by(labels, loads, k)
        return found

    def miss(labels: Array) -> tuple[int, int]:
        misses = np.maximum(np.maximum(low - totals(labels), totals(labels) - high) - dust, 0)
        return int(misses.max()), int(misses.sum())

    best = last = _round(border, placed.labels, low - dust, high + dust)
    total = int(totals(best).sum())
    for quantile, everywhere in _REPAIRS:
        if not miss(best)[0]:
            break
        heaviest = int(np.sort(loads)[int(quantile * (len(loads) - 1))])
        border.loads = np.where(loads <= heaviest, loads, 0)
        border.fixed = fixed + sum_by(best, loads - border.loads, k)
        if everywhere:  # limits that are tighter by a row's load still hold after rounding
            border.low[:], border.high[:] = low + heaviest * (low > 0), high - heaviest
        else:
            border.low += np.maximum(low - totals(last), 0)
            border.high -= np.maximum(totals(last) - high, 0)
        border.low, border.high = np.minimum(border.low, total // k), np.maximum(border.high, -(-total // k))
        border.prices = optimal.prices.copy()
        border.arcs.flows[:] = 0
        yield from border.solve(most_strays=0)
        last = _round(border, np.where(border.loads > 0, border.placed().labels, best), low - dust, high + dust)
        best = min(best, last, key=miss)
    border.prices = optimal.prices
    return border.pricing(best, placed.tied | (best != placed.labels)), totals(best)


def _round(border: Border, labels: Array, low: int, high: int) -> Array:
    """Return the labels, with those of the split rows chosen so that no cluster misses by a whole row's load.

    Split rows join clusters in a forest. From its roots down, a cluster takes a row or leaves it to one below,
    whichever brings it nearer to its limits (after Lenstra, Shmoys and Tardos).
    """
    arcs, labels = border.arcs, labels.copy()
    owners = np.arange(len(labels)).repeat(np.diff(arcs.firsts))
    totals = (border.fixed + sum_by(arcs.clusters, arcs.flows, border.k)).tolist()
    parts: dict[int, dict[int, int]] = defaultdict(dict)
    rows_of: dict[int, list[int]] = defaultdict(list)
    for arc in np.flatnonzero((arcs.flows > 0) & (arcs.flows < border.loads[owners])).tolist():
        row, cluster = int(owners[arc]), int(arcs.clusters[arc])
        parts[row][cluster] = int(arcs.flows[arc])
        rows_of[cluster].append(row)

    waiting = deque(rows_of)
    while waiting:
        cluster = waiting.popleft()
        for row in rows_of.pop(cluster, ()):
            if (shares := parts.pop(row, None)) is None:
                continue
            load = sum(shares.values())
            for other, share in shares.items():
                totals[other] -= share
            own = shares.pop(cluster)
            leaving, taking = (max(low - total, total - high, 0) for total in (totals[cluster], totals[cluster] + load))
            takes = (taking, load - own) < (leaving, own)
            labels[row] = chosen = cluster if takes else max(shares, key=shares.__getitem__)
            totals[chosen] += load
            waiting.extendleft(shares)
    return labels
