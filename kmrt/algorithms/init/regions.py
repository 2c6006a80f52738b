"""These starts come from the dense regions of a summary, and from its canopies.

Both take their scale from rough centres: the typical squared distance from a row to the nearest of them.
"""

from collections.abc import Iterator

import numpy as np

from kmrt.algorithms.init.summary import Summary
from kmrt.kernels.definition import as_points, squared_distances
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.settling import nearest_centres
from kmrt.kernels.seeding.strips import as_strips, table_of_squares
from kmrt.rows import Array

_CANOPY_KEY = 1 << 36
_TABLE_ROWS = 64


def _typical_square(summary: Summary, rough: Array) -> float:
    """Return the weighted median over rows that are not on a centre, or 0 if there are none."""
    squares = squared_distances(as_points(summary.rows), rough, nearest_centres(summary.rows, rough))
    order = np.argsort(squares, kind="stable")
    below = np.cumsum((summary.weights * (squares > 0))[order])
    return float(squares[order[np.searchsorted(below, below[-1] / 2)]]) if below[-1] > 0 else 0.0


def _all_pairs(rows: Array) -> Iterator[tuple[int, Array]]:
    """Yield the squared distances to all rows from a few rows at a time, with the number of the first of those."""
    strips = as_strips(rows)
    for first in range(0, len(rows), _TABLE_ROWS):
        yield first, table_of_squares(strips, len(rows), rows[first : first + _TABLE_ROWS])


def density_peaks(summary: Summary, rough: Array) -> Array:
    """Return the rows with the highest density times squared distance to a denser row (Rodriguez and Laio)."""
    if not (reach := 1.5 * _typical_square(summary, rough)):
        return rough
    rows, weights = (part[summary.weights > 0] for part in summary)
    densities = np.empty(len(rows))
    for first, squares in _all_pairs(rows):
        nearness = 1 - np.minimum(squares, reach) / reach
        densities[first : first + len(squares)] = np.cumsum(nearness * weights, axis=1)[:, -1]
    order = np.argsort(-densities, kind="stable")
    rows, places = rows[order], np.arange(len(rows))
    gaps = np.concatenate(
        [
            squares.min(axis=1, where=places < places[first : first + len(squares), None], initial=np.inf)
            for first, squares in _all_pairs(rows)
        ]
    )
    peaks: Array = rows[np.argsort(-densities[order] * gaps, kind="stable")[: len(rough)]]
    return peaks


def canopies(summary: Summary, rough: Array, key: tuple[int, int]) -> Summary:
    """Return at least as many canopies as `rough` has centres (McCallum, Nigam and Ungar).

    Each is the mean of the rows within the loose threshold, and weighs as much as those that the tight one took.
    """
    rows, weights = (part[summary.weights > 0] for part in summary)
    strips, tight = as_strips(rows), 2 * _typical_square(summary, rough)
    order = np.argsort(-weights / uniform((*key, _CANOPY_KEY), np.arange(len(rows))), kind="stable")
    while True:
        free, means, shares = np.ones(len(rows), np.bool_), [], []
        for row in (row for row in order.tolist() if free[row]):
            squares = table_of_squares(strips, len(rows), rows[row : row + 1])[0]
            within = squares <= tight * (1 + 2 / rows.shape[1])  # two to three times the volume, in any dimension
            means.append(np.cumsum(rows[within] * weights[within, None], axis=0)[-1] / np.cumsum(weights[within])[-1])
            shares.append(np.cumsum(weights[free & (squares <= tight)])[-1])
            free &= squares > tight
        if len(np.unique(means, axis=0)) >= len(rough) or not tight:
            return Summary(np.array(means), np.array(shares))
        tight /= 2
