"""Greedy k-means++ on sparse rows that fit in memory. A vector's lanes are the trials for one centre."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import as_points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import load, maximum, minimum, splat, store
from kmrt.kernels.sparse.definition import SparsePoints, entries, squared_lengths, unpack
from kmrt.rows import Array, Csr

TRIALS = 8
_GREEDY_KEY = 1 << 33


class _Trials(NamedTuple):
    lines: Array  # (d, TRIALS): the rows on trial, transposed
    closest: Array  # (n, TRIALS): each row's squared distance to its nearest centre, if that trial is taken
    costs: Array  # (TRIALS,)


@kernel
def _try_rows(points: SparsePoints, squares: Array, closest: Array, tried: Array, trials: _Trials) -> None:
    for trial in range(TRIALS):
        trials.costs[trial] = squares[tried[trial]]
        for entry in entries(points, tried[trial]):
            trials.lines[points.indices[entry], trial] = points.data[entry]
    own, costs = load(trials.costs, 0, TRIALS), splat(0.0, TRIALS)
    for row in range(len(squares)):
        dots = splat(0.0, TRIALS)
        for entry in entries(points, row):
            dots = dots + load(trials.lines, (points.indices[entry], 0), TRIALS) * points.data[entry]
        nearest = minimum(maximum((own - dots) + (squares[row] - dots), 0.0), closest[row])
        store(trials.closest, (row, 0), nearest)
        costs = costs + nearest * points.weights[row]
    store(trials.costs, 0, costs)
    for trial in range(TRIALS):
        for entry in entries(points, tried[trial]):
            trials.lines[points.indices[entry], trial] = 0


def greedy_rows(rows: Csr, weights: Array, k: int, key: tuple[int, ...]) -> tuple[Array, float]:
    """Return indexes of up to k of the float64 rows, and the error that they leave."""
    points, n_rows = as_points(rows, weights), len(rows)
    trials = _Trials(aligned_zeros((rows.n_columns, TRIALS), float), np.empty((n_rows, TRIALS)), np.empty(TRIALS))
    unpacked, squares, closest = unpack(points), squared_lengths(points), np.full(n_rows, np.inf)
    chosen, below = list[int](), np.cumsum(weights)
    for shares in uniform((*key, _GREEDY_KEY), np.arange(k * TRIALS)).reshape(k, TRIALS):
        if not below[-1] > 0:
            break
        tried = np.searchsorted(below, np.maximum(shares * below[-1], 5e-324))
        _try_rows(unpacked, squares, closest, tried, trials)
        best = int(trials.costs.argmin()) if chosen else 0  # the first centre is drawn by weight alone
        chosen.append(int(tried[best]))
        closest = trials.closest[:, best].copy()
        below = np.cumsum(closest * weights)
    return np.array(chosen, np.int64), float(below[-1])
