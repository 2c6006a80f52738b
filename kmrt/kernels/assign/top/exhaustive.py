"""With few centroids no filter repays itself. The definition then measures them all, for one row in each lane."""

import numpy as np

from kmrt.kernels.assign.plain import load_strip
from kmrt.kernels.assign.top.selection import Nearest
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import REGISTER_LANES
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, load, maximum, minimum, splat, store, where
from kmrt.rows import Array

_ROWS = REGISTER_LANES  # two registers of float64


def is_exhaustive_faster(k: int, columns: int, n: int) -> bool:
    """Compare the time of both ways for a row, in eighths of a cycle with AVX-512."""
    return k * (columns + 2 * n) * 16 // _ROWS <= 5000 + 3 * (n + 8) * (columns + 32)


@inlined
def _insert(squares: Lanes, centroid: int, best: Array, labels: Array) -> None:
    """Put a centroid behind all that are no farther. Place 0 of `best` is zero, which no square is below."""
    last = min(centroid + 1, len(best) - 1)
    here, label = load(best, (last, 0), _ROWS), load(labels, (last, 0), _ROWS)
    for place in range(last, 0, -1):
        ahead, label_ahead = load(best, (place - 1, 0), _ROWS), load(labels, (place - 1, 0), _ROWS)
        store(best, (place, 0), minimum(here, maximum(squares, ahead)))
        store(labels, (place, 0), where(squares < ahead, label_ahead, where(squares < here, np.int32(centroid), label)))
        here, label = ahead, label_ahead


@inlined
def _add_square(total: Lanes, coordinates: Lanes, value: float) -> Lanes:
    differences = coordinates - value
    return total + differences * differences


@kernel
def _search(points: Points, centroids: Array, found: Nearest, strip: Array, best: Array, labels: Array) -> None:
    (k, columns), n_rows = centroids.shape, len(points.values)
    for first in range(0, n_rows, _ROWS):
        count = min(_ROWS, n_rows - first)
        load_strip(points, first, count, strip)
        for place in range(1, len(best)):
            store(best, (place, 0), splat(np.inf, _ROWS))
        for centroid in range(0, k, 2):
            left, right = centroids[centroid], centroids[min(centroid + 1, k - 1)]
            to_left = to_right = splat(0.0, _ROWS)
            for column in range(np.uint64(columns)):
                coordinates = load(strip, (column, 0), _ROWS)
                to_left = _add_square(to_left, coordinates, left[column])
                to_right = _add_square(to_right, coordinates, right[column])
            _insert(to_left, centroid, best, labels)
            if centroid + 1 < k:
                _insert(to_right, centroid + 1, best, labels)
        for lane in range(np.uint64(count)):
            for place in range(np.uint64(len(best) - 1)):
                at, source = (np.uint64(first) + lane, place), (place + np.uint64(1), lane)
                found.squares[at], found.labels[at] = best[source], labels[source]


def search_exhaustively(points: Points, centroids: Array, found: Nearest) -> None:
    """Fill `found` for valid points, from centroids (k, d) in float64."""
    shape = found.labels.shape[1] + 1, _ROWS
    strip = aligned_zeros((centroids.shape[1], _ROWS), np.float64)
    _search(points, centroids, found, strip, aligned_zeros(shape, np.float64), aligned_zeros(shape, np.int32))
