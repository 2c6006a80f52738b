"""Hartigan's method moves one sparse row at a time to the cluster where it adds the least error.

Unlike Lloyd's, it allows for a row's pull on its own centroid. With many columns that pull is what holds most rows in
place, so Lloyd stops far too early. Each lane is a cluster and nothing is fused, so every CPU makes the same moves.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from kmrt.kernels.definition import as_points
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    bits,
    keep_branch,
    lane_min,
    load,
    lowest_bit,
    maximum,
    splat,
    sqrt,
    store,
)
from kmrt.kernels.sparse.definition import SparsePoints, entries, squared_lengths, unpack
from kmrt.rows import Array, Csr

_LANES = 32
NOWHERE = -1


class Partition(NamedTuple):
    labels: Array
    costs: Array  # the error that each row adds to its cluster, for each unit of its weight
    seconds: Array  # each row's next best cluster
    errors: Array  # of each cluster
    utilities: Array  # by how much the error would rise without each cluster
    error: float


class _Members(NamedTuple):
    labels: Array  # int32, or NOWHERE
    squares: Array  # the rows' squared lengths
    private: Array  # the part of those in columns that no other row has, which are left out of the table
    # As of the last sweep: what each row costs in its cluster, the next best cluster, and what it would cost there.
    costs: Array
    seconds: Array
    second_costs: Array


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
def _sweep(points: SparsePoints, members: _Members, clusters: _Clusters, cosine: bool, scratch: Array) -> float:
    """Place or move each row in turn, and return the error that the moves saved."""
    saved = 0.0
    for row in range(len(members.labels)):
        own, weight, square = members.labels[row], points.weights[row], members.squares[row]
        best, least, own_dot = NOWHERE, np.inf, 0.0
        if own != NOWHERE:
            clusters.barriers[own] = np.inf
        for first in range(0, clusters.sums.shape[1], _LANES):
            dots = splat(clusters.sums.dtype.type(0), _LANES)
            for entry in entries(points, row):
                keep_branch()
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
            members.costs[row], members.seconds[row], members.second_costs[row] = 0, max(best, 0), least
            if clusters.counts[own] == 1 or clusters.weights[own] - weight < 1e-6 * weight:
                continue
            term = math.sqrt(clusters.squares[own]) if cosine else clusters.squares[own] / clusters.weights[own]
            staying = _costs(own_dot, clusters.weights[own], term, square, -weight, cosine)
            members.costs[row] = min(least, staying)
            if not least < staying - 1e-6 * abs(staying):
                continue
            members.seconds[row], members.second_costs[row] = own, staying
            saved += weight * (staying - least)
            _shift(points, row, members, clusters, own, -1, cosine)
        _shift(points, row, members, clusters, max(best, 0), 1, cosine)
    return saved


@kernel
def _fill(points: SparsePoints, labels: Array, members: _Members, clusters: _Clusters, cosine: bool) -> None:
    for row in range(len(labels)):
        if labels[row] != NOWHERE:
            _shift(points, row, members, clusters, labels[row], 1, cosine)


class Hartigan:
    """It holds float64 rows, whose weights are above zero, and a partition of them."""

    def __init__(self, rows: Csr, weights: Array, cosine: bool) -> None:
        is_common = np.bincount(rows.indices, minlength=rows.n_columns) > 1
        shared = is_common[rows.indices]
        private = np.flatnonzero(~shared)
        self.squares = squared_lengths(as_points(rows))
        self._private = np.bincount(rows.rows_of(private), np.square(rows.data[private]), len(rows)).astype(float)
        indices = (np.cumsum(is_common, dtype=np.int32) - 1)[rows.indices[shared]]
        self._rows = Csr(rows.data[shared], indices, rows.indptr - np.searchsorted(private, rows.indptr), 0)
        self._n_columns, self._weights, self._cosine = int(is_common.sum()), weights, cosine
        self._clusters: _Clusters | None = None

    def use(self, dtype: np.dtype) -> None:
        """Choose the type of the table, before anything else."""
        self._rows = msgspec.structs.replace(self._rows, data=self._rows.data.astype(dtype, copy=False))
        self._points = unpack(as_points(self._rows, self._weights))

    def begin(self, labels: Array, k: int) -> None:
        """Start from these labels, which leave no cluster empty. A row that is NOWHERE is placed by the next sweep."""
        width, dtype, n_rows = round_up(k, _LANES), self._rows.dtype, len(labels)
        notes = np.zeros(n_rows), np.zeros(n_rows, np.int32), np.zeros(n_rows)
        self._members, self._clusters = _Members(labels.astype(np.int32), self.squares, self._private, *notes), None
        lanes = np.ones(width, dtype), np.ones(width, dtype), np.full(width, np.inf, dtype)
        sums = aligned_zeros((self._n_columns, width), dtype)
        self._clusters = _Clusters(sums, np.zeros(k, np.int64), np.zeros(k), np.zeros(k), *lanes)
        _fill(self._points, self._members.labels, self._members, self._clusters, self._cosine)

    def sweep(self) -> float | None:
        """Return by how much the moves lowered the error, or None if there were rows to place."""
        assert self._clusters is not None
        places, scratch = (self._members.labels == NOWHERE).any(), np.empty(_LANES, self._rows.dtype)
        saved = _sweep(self._points, self._members, self._clusters, self._cosine, scratch)
        return None if places else (1 + self._cosine) * saved

    def error(self) -> float:
        return math.fsum(self._errors().tolist())

    def _errors(self) -> Array:
        assert self._clusters is not None
        own, weights = self._clusters.squares, np.maximum(self._clusters.weights, 1e-300)
        squares = np.bincount(self._members.labels, self._weights * self.squares, len(own))
        errors: Array = np.maximum(2 * (squares - np.sqrt(own)) if self._cosine else squares - own / weights, 0)
        return errors

    def partition(self) -> Partition:
        members, errors = self._members, self._errors()
        regrets = (1 + self._cosine) * self._weights * (members.second_costs - members.costs)
        utilities = np.bincount(members.labels, regrets, len(errors))
        return Partition(members.labels, members.costs, members.seconds, errors, utilities, self.error())
