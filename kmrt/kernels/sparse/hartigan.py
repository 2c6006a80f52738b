"""Hartigan's method moves one sparse row at a time to the cluster where it adds the least error.

Unlike Lloyd's, it allows for a row's pull on its own centroid. With many columns that pull is what holds most rows in
place, so Lloyd stops far too early. Each lane is a cluster and nothing is fused, so every CPU makes the same moves.
"""

import math
from typing import NamedTuple

import numpy as np

from kmrt.kernels.definition import as_points
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Index, Lanes, bits, lane_min, load, lowest_bit, maximum, splat, sqrt, store
from kmrt.kernels.sparse.definition import SparsePoints, entries, squared_lengths, unpack
from kmrt.rows import Array, Csr

_LANES = 32
NOWHERE = -1


class _Members(NamedTuple):
    labels: Array  # int32, or NOWHERE
    squares: Array  # the rows' squared lengths
    private: Array  # the part of those in columns that no other row has, which are left out of the table
    regrets: Array  # how much more each row would add to the next best cluster than to its own


class _Clusters(NamedTuple):
    sums: Array  # (columns, k rounded up), in the table's type
    counts: Array
    weights: Array
    squares: Array  # of the sums
    # These three are in the table's type.
    lane_weights: Array
    lane_terms: Array  # squares over weights or, under cosine, the sums' lengths
    barriers: Array  # infinity for a cluster that is closed, else 0


@inlined
def _shift(
    points: SparsePoints, row: Index, members: _Members, clusters: _Clusters, at: int, sign: int, cosine: bool
) -> None:
    """Add the row to a cluster, or take it out."""
    weight, cluster = sign * points.weights[row], np.uint64(at)
    dot = points.weights[row] * members.private[row] if sign < 0 else 0.0
    for entry in entries(points, row):
        dot += np.float64(points.data[entry]) * clusters.sums[points.indices[entry], cluster]
        clusters.sums[points.indices[entry], cluster] += weight * points.data[entry]
    square = max(0.0, clusters.squares[cluster] + weight * (2 * dot + weight * members.squares[row]))
    clusters.counts[cluster] += sign
    clusters.weights[cluster] += weight
    clusters.squares[cluster], clusters.lane_weights[cluster] = square, clusters.weights[cluster]
    clusters.lane_terms[cluster] = math.sqrt(square) if cosine else square / clusters.weights[cluster]
    clusters.barriers[cluster] = 0
    members.labels[row] = at


@inlined
def _costs(dots: Lanes, weights: Lanes, terms: Lanes, square: float, weight: float, cosine: bool) -> Lanes:
    """Return the error that a row adds to clusters, for each unit of its weight. A negative weight leaves them."""
    if cosine:
        growth = dots + dots + weight
        return 1.0 - growth / (sqrt(maximum(terms * terms + growth * weight, 1e-30)) + terms)
    return (weights * square - (dots + dots) + terms) / (weights + weight)


@kernel
def _sweep(
    points: SparsePoints, rows: Array, members: _Members, clusters: _Clusters, cosine: bool, scratch: Array
) -> float:
    """Place or move each of the rows in turn, and return the error that the moves saved."""
    saved = 0.0
    for row in rows:
        own, weight, square = members.labels[row], points.weights[row], members.squares[row]
        best, least, own_dot = NOWHERE, np.inf, 0.0
        if own != NOWHERE:
            clusters.barriers[own] = np.inf
        for first in range(0, clusters.sums.shape[1], _LANES):
            dots = splat(clusters.sums.dtype.type(0), _LANES)
            for entry in entries(points, row):
                dots = dots + load(clusters.sums, (points.indices[entry], first), _LANES) * points.data[entry]
            if first <= own < first + _LANES:
                store(scratch, 0, dots)
                own_dot = scratch[own - first] + weight * members.private[row]
            weights, terms = load(clusters.lane_weights, first, _LANES), load(clusters.lane_terms, first, _LANES)
            costs = _costs(dots, weights, terms, square, weight, cosine) + load(clusters.barriers, first, _LANES)
            if bits(costs < least):
                least = lane_min(costs)
                best = first + lowest_bit(bits(costs == least))
        if own != NOWHERE:
            clusters.barriers[own] = 0
            rest, members.regrets[row] = clusters.weights[own] - weight, least
            if clusters.counts[own] == 1 or rest < 1e-6 * weight:
                continue
            term = math.sqrt(clusters.squares[own]) if cosine else clusters.squares[own] / clusters.weights[own]
            staying = _costs(own_dot, clusters.weights[own], term, square, -weight, cosine)
            members.regrets[row] = abs(least - staying)
            if not least < staying - 1e-6 * abs(staying):
                continue
            saved += weight * (staying - least)
            _shift(points, row, members, clusters, own, -1, cosine)
        if best != NOWHERE:
            _shift(points, row, members, clusters, best, 1, cosine)
    return saved


@kernel
def _fill(points: SparsePoints, labels: Array, members: _Members, clusters: _Clusters, cosine: bool) -> None:
    for row in range(len(labels)):
        if labels[row] != NOWHERE:
            _shift(points, row, members, clusters, labels[row], 1, cosine)


class Hartigan:
    """It holds float64 rows, whose weights are above zero, and a partition of them."""

    def __init__(self, rows: Csr, weights: Array, cosine: bool, dtype: np.dtype) -> None:
        counts = np.bincount(rows.indices, minlength=rows.n_columns) > 1
        shared, owners = counts[rows.indices], np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
        self.squares = squared_lengths(as_points(rows))
        self._private = np.bincount(owners[~shared], np.square(rows.data[~shared]), len(rows)).astype(float)
        indptr = np.concatenate([[0], np.cumsum(shared)])[rows.indptr]
        indices = (np.cumsum(counts, dtype=np.int32) - 1)[rows.indices[shared]]
        self._points = unpack(as_points(Csr(rows.data[shared].astype(dtype), indices, indptr, 0), weights))
        self.n_columns, self._cosine, self._dtype = int(counts.sum()), cosine, dtype
        self._total = math.fsum((weights * self.squares).tolist())

    def begin(self, labels: Array, k: int) -> None:
        """Start from these labels. A row that is NOWHERE is placed when it is first swept."""
        width, dtype = round_up(k, _LANES), self._dtype
        self._members = _Members(labels.astype(np.int32), self.squares, self._private, np.zeros(len(labels)))
        lanes = np.ones(width, dtype), np.ones(width, dtype), np.full(width, np.inf, dtype)
        sums = aligned_zeros((self.n_columns, width), dtype)
        self._clusters = _Clusters(sums, np.zeros(k, np.int64), np.zeros(k), np.zeros(k), *lanes)
        _fill(self._points, self.labels, self._members, self._clusters, self._cosine)

    @property
    def labels(self) -> Array:
        return self._members.labels

    @property
    def regrets(self) -> Array:
        return self._members.regrets

    def sweep(self, rows: Array) -> float:
        """Return by how much the moves of these rows lowered the error."""
        scratch = np.empty(_LANES, self._dtype)
        return (1 + self._cosine) * _sweep(self._points, rows, self._members, self._clusters, self._cosine, scratch)

    def errors(self) -> Array:
        """Return the error of each cluster."""
        clusters, placed = self._clusters, self.labels != NOWHERE
        terms = (self._points.weights * self.squares)[placed]
        squares = np.bincount(self.labels[placed], terms, len(clusters.counts))
        between = clusters.squares / np.maximum(clusters.weights, 1e-300)
        errors: Array = 2 * (squares - np.sqrt(clusters.squares)) if self._cosine else squares - between
        return errors
