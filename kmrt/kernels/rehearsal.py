"""A rehearsal calls the kernels of one part of an iteration on a few made-up rows, so that they are compiled.

Run as a module, this takes a name from REHEARSALS, and the fields of a `Case` as a JSON list.
"""

import json
import sys
from functools import partial
from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign import PLAIN_MAX_WORK, Labeller, measure_all, plain_work
from kmrt.kernels.definition import Points, as_points, squared_distances
from kmrt.kernels.momentum import extrapolate
from kmrt.kernels.simd.arrays import aligned_zeros, readonly
from kmrt.kernels.sums import choose_grid, divide_sums, move_points, take_clusters
from kmrt.kernels.totals import count_labels, exact_total
from kmrt.rows import Array

_MOST_COLUMNS, _MOST_CELLS = 1024, 1 << 20  # larger centroids would get the same filter
_BOUND_BYTES = 1024  # for each row: enough not to decide the filter


class Case(NamedTuple):
    """These facts about a fit decide which kernels it needs."""

    row_type: str
    centroid_type: str
    n_rows: int
    columns: int
    k: int

    @property
    def is_small(self) -> bool:
        return plain_work(self.n_rows, self.k, self.columns) <= PLAIN_MAX_WORK


def _made_up(case: Case) -> tuple[Points, Array]:
    columns, draw = min(case.columns, _MOST_COLUMNS), np.random.default_rng(0)
    plane = draw.uniform(1, 7, (2, columns))  # centroids crowd on it, so their gaps are compiled too
    rows, centroids = (draw.uniform(1, 7, (count, 2)) @ plane for count in (64, min(case.k, _MOST_CELLS // columns)))
    return as_points(rows.astype(case.row_type)), centroids.astype(case.centroid_type)


def rehearse_labels(case: Case) -> None:
    points, centroids = _made_up(case)
    make = partial(Labeller, row_type=case.row_type, bytes_per_row=_BOUND_BYTES, n_rows=case.n_rows)
    first = make(centroids)
    make(centroids + 1, earlier=first).label(points, first.label(points))


def rehearse_sums(case: Case) -> None:
    points, centroid = _made_up(case._replace(columns=1, k=1))
    labels, clusters = readonly(np.zeros(len(points.values), np.int32)), np.zeros(1, np.int64)
    grid = choose_grid(np.full(2, 100.0), np.ones(2), 53, len(labels))
    sums, taken = (aligned_zeros((1, grid.limbs, len(grid.scales)), np.int64) for _ in range(2))
    move_points(points, labels[:0], labels, grid, sums, np.zeros(1, np.bool_))
    take_clusters(sums, clusters, taken)
    means, weights = np.zeros((1, 1)), np.zeros(1)
    divide_sums(taken, readonly(clusters), grid, means, weights, np.empty(len(grid.scales)))
    extrapolate(means, weights, centroid, None)
    exact_total(squared_distances(points, centroid, labels), points.weights)
    count_labels(labels.copy(), 1)
    if case.is_small:  # its labels are not worth a helper of their own
        measure_all(points, centroid)


REHEARSALS = {"labels": rehearse_labels, "sums": rehearse_sums}


def rehearsals_for(case: Case) -> list[str]:
    """Return their names, the longest first. A small fit uses no filter."""
    return ["sums"] if case.is_small else list(REHEARSALS)


if __name__ == "__main__":
    REHEARSALS[sys.argv[1]](Case(*json.loads(sys.argv[2])))
