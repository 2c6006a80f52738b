"""A centroid's drift is how far it has moved. By the triangle inequality, no distance to it has changed by more."""

import math

import numpy as np

from kmrt.kernels.simd.jit import kernel
from kmrt.kernels.simd.vectors import lane_sum, load_first, multiply_add, splat, to_float64
from kmrt.rows import Array


@kernel
def _fill_drift(before: Array, after: Array, scale: float, drift: Array) -> None:
    columns = before.shape[1]
    for centroid in range(len(before)):
        total = splat(0.0, 8)
        for column in range(0, columns, 8):
            at, left = (centroid, column), columns - column
            step = (to_float64(load_first(after, at, left, 8)) - to_float64(load_first(before, at, left, 8))) * scale
            total = multiply_add(step, step, total)
        # 2^-20 covers this sum's rounding and the definition's; the constant covers underflow.
        drift[centroid] = math.sqrt(lane_sum(total)) * (1 + 2.0**-20) + 2.0**-100


def measure_drift(before: Array, after: Array, scale: float) -> Array:
    """Return each centroid's drift in the frame, rounded up, as float32 (k,)."""
    drift = np.empty(len(before), np.float32)
    _fill_drift(before, after, scale, drift)
    return drift
