"""The default start on sparse rows partitions a sample by Hartigan's method, from the seeds of k-means++.

It then takes breaths, as `repair` does: each adds clusters where the error is largest, and removes as many of the least
useful. A *sweep* offers every row a move, and the effort is counted in sweeps.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmrt.kernels.keyed import uniform
from kmrt.kernels.sparse.greedy import greedy_rows
from kmrt.kernels.sparse.hartigan import NOWHERE, Hartigan, Partition
from kmrt.rows import Array, Csr

_ORDER_KEY, _DRAW_KEY = 1 << 43, 1 << 44
_SEEDING_ROWS = 4096  # or 8 for each cluster; seeds from all rows were no better after the first breaths
_LEAST_GAIN = 3e-4  # of the error, for a sweep to be followed by another
_WORTHWHILE = 0.01  # of an average cluster's error, for a breath to count as a success
_PATIENCE = 4  # breaths of one cluster that may fail
_RESOLVED = 1e-3  # of the rows' squared lengths: an error above this can be searched in float32


class Effort(NamedTuple):
    sweeps: int
    breathes: bool


def best_partition(
    rows: Csr,
    weights: Array,
    k: int,
    key: tuple[int, int],
    cosine: bool,
    effort: Effort,
    on_progress: Callable[[float], None],
) -> Array:
    """Return a label below k for each of the float64 rows, whose weights are above zero."""
    order = np.argsort(uniform((*key, _ORDER_KEY), np.arange(len(rows))), kind="stable")
    rows, weights = rows[order], np.maximum(weights[order] / weights.max(), 1e-100)
    if not cosine:
        np.ldexp(rows.data, -np.frexp(np.abs(rows.data).max(initial=0))[1], out=rows.data)
    seeds, error = _seeds(rows, weights, k, key)
    search = Hartigan(rows, weights, cosine)
    is_resolved = error > _RESOLVED * math.fsum((search.squares * weights).tolist()) and error > 1e-12
    search.use(np.dtype(np.float32 if is_resolved and weights.min() > 1e-6 else np.float64))
    left = effort.sweeps

    def settled(labels: Array, count: int, most: int) -> Partition:
        nonlocal left
        search.begin(labels, count)
        for _ in range(max(2, most)):
            saved, left = search.sweep(), left - 1
            on_progress(min(1.0, 1 - left / effort.sweeps))
            if saved is not None and saved <= _LEAST_GAIN * search.error():
                break
        return search.partition()

    labels = np.full(len(rows), NOWHERE)
    labels[seeds] = np.arange(len(seeds))
    best = settled(labels, len(seeds), left // 3 if effort.breathes else left)
    depth, failures = max(2, k // 6), 0
    while effort.breathes and len(seeds) == k > 1 and left >= 4 and failures < _PATIENCE and not _is_clear(best):
        draws = uniform((*key, _DRAW_KEY, left), np.arange(len(rows) + k))
        labels, count = _with_more(best, weights / draws[k:], depth, np.sqrt(np.sqrt(draws[:k])) if failures else 1.0)
        grown = settled(labels, count, left // 6)
        shrunk = settled(_with_fewer(grown, weights, k), k, left // 5)
        if shrunk.error >= best.error * (1 - _WORTHWHILE / k):
            depth, failures = max(1, depth * 2 // 3), failures + (depth == 1)
        best = shrunk if shrunk.error < best.error else best
    labels[order] = best.labels
    return labels


def _seeds(rows: Csr, weights: Array, k: int, key: tuple[int, int]) -> tuple[Array, float]:
    """Return the rows that k-means++ picks, and the error that they would leave in all rows, roughly."""
    count = max(_SEEDING_ROWS, 8 * k)
    seeds, error = greedy_rows(rows[:count], weights[:count], k, key)
    if len(seeds) < k and count < len(rows):  # the other rows may have more to offer
        return greedy_rows(rows, weights, k, key)
    return seeds, error * max(1.0, len(rows) / count)


def _is_clear(partition: Partition) -> bool:
    """Return whether every cluster is worth well over what another could gain anywhere."""
    return bool(partition.utilities.min() >= 4 * partition.errors.max())


def _with_more(partition: Partition, priorities: Array, count: int, shares: Array | float) -> tuple[Array, int]:
    """Take a row out of each of the worst clusters, by its error, to be a cluster of its own."""
    labels, k = partition.labels.copy(), len(partition.errors)
    worst = np.argsort(-partition.errors * shares, kind="stable")[:count]
    worst = worst[np.bincount(labels, minlength=k)[worst] > 1]
    rows = np.flatnonzero(np.isin(labels, worst))
    rows = rows[np.argsort(-(partition.costs * priorities)[rows], kind="stable")]
    labels[rows[np.unique(labels[rows], return_index=True)[1]]] = k + np.arange(len(worst))
    return labels, k + len(worst)


def _with_fewer(partition: Partition, weights: Array, k: int) -> Array:
    """A cluster may be of little use only because its neighbour is there, so that neighbour stays."""
    labels, kept, needed = partition.labels, np.ones(len(partition.errors), np.bool_), set[int]()
    for cluster in np.argsort(partition.utilities, kind="stable").tolist():
        if cluster not in needed and kept.sum() > k:
            kept[cluster], members = False, labels == cluster
            needed.add(int(np.bincount(partition.seconds[members], weights[members]).argmax()))
    return np.where(kept[labels], (np.cumsum(kept) - 1)[labels], NOWHERE)
