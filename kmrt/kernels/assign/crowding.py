"""Crowding says how close the centroids lie to each other, which decides what can prune them."""

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO
from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import lane_sum, load, multiply_add, splat
from kmrt.rows import Array

_SAMPLE = 16


@kernel
def _nearest_squares(scaled: Array, sample: Array, squares: Array) -> None:
    """Lower each sampled centroid's square to that of the distance to its nearest distinct neighbour."""
    for centroid in range(len(scaled)):
        for number in range(len(sample)):
            total = splat(ZERO, 16)
            for column in range(0, scaled.shape[1], 16):
                difference = load(scaled, (sample[number], column), 16) - load(scaled, (centroid, column), 16)
                total = multiply_add(difference, difference, total)
            square = lane_sum(total)
            squares[number] = min(squares[number], square if square > 0 else INFINITY)


def crowding(scaled: Array) -> float:
    """Return how many times a typical centroid's squared length exceeds its squared distance to the nearest other."""
    sample = np.arange(0, len(scaled), -(-len(scaled) // _SAMPLE))
    squares = np.full(len(sample), np.inf, np.float32)
    _nearest_squares(scaled, sample, squares)
    return float(np.sort(np.square(scaled[sample], dtype=np.float64).sum(axis=1) / squares)[len(sample) // 2])
