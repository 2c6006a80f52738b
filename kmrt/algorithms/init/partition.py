"""The default start on sparse rows partitions a sample by Hartigan's method, from the seeds of k-means++."""

import math
from collections.abc import Callable

import numpy as np

from kmrt.kernels.keyed import uniform
from kmrt.kernels.sparse.greedy import greedy_rows
from kmrt.kernels.sparse.hartigan import NOWHERE, Hartigan
from kmrt.rows import Array, Csr

_ORDER_KEY = 1 << 43


def best_partition(
    rows: Csr,
    weights: Array,
    k: int,
    key: tuple[int, int],
    cosine: bool,
    quick: bool,
    on_stage: Callable[[int, float], None],
) -> Array:
    """Return a label below k for each of the float64 rows."""
    weights = weights / weights.max()
    order = np.argsort(uniform((*key, _ORDER_KEY), np.arange(len(rows))), kind="stable")
    seeds, _ = greedy_rows(rows, weights, k, key)
    search = Hartigan(rows, weights, cosine, np.dtype(np.float64))
    labels = np.full(len(rows), NOWHERE)
    labels[seeds] = np.arange(len(seeds))
    search.begin(labels, k)
    search.sweep(order)
    for _ in range(20):
        if search.sweep(order) <= 1e-4 * math.fsum(search.errors().tolist()):
            break
    return search.labels
