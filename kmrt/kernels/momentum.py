"""A longer step than Lloyd's: over-relaxation with Polyak's momentum, restarted for each cluster by itself."""

import numpy as np

from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, load_first, splat, store, to_float64
from kmrt.rows import Array

_LANES = 8
_OVERSHOOT, _MOMENTUM = 0.85, 0.68  # anything from (0.8, 0.6) to (0.9, 0.8) ends within the noise between seeds
_LARGEST = 1e38  # a step must not leave the range of float32


@inlined
def _total(lanes: Lanes, scratch: Array) -> float:
    """Add the lanes from the first to the last, which every CPU does alike."""
    store(scratch, 0, lanes)
    total = 0.0
    for lane in range(_LANES):
        total += scratch[lane]
    return total


@kernel
def _extrapolate(
    means: Array,
    weights: Array,
    centroids: Array,
    previous: Array,
    accelerated: bool,
    moved: Array,
    gains: Array,
    scratch: Array,
) -> None:
    columns = means.shape[1]
    for cluster in range(len(means)):
        squares = along = splat(0.0, _LANES)
        for column in range(0, columns, _LANES):
            at, left = (cluster, column), columns - column
            centroid = to_float64(load_first(centroids, at, left, _LANES))
            pull = load_first(means, at, left, _LANES) - centroid
            squares = squares + pull * pull
            along = along + pull * (centroid - to_float64(load_first(previous, at, left, _LANES)))
        gains[cluster] = weights[cluster] * _total(squares, scratch)
        overshoot, momentum = (_OVERSHOOT, _MOMENTUM) if accelerated and _total(along, scratch) > 0 else (0.0, 0.0)
        has_weight = weights[cluster] > 0  # read once, or the loop would not be vectorised
        for place in range(np.uint64(columns)):
            centroid = np.float64(centroids[cluster, place])
            mean = means[cluster, place] if has_weight else centroid
            step = overshoot * (mean - centroid) + momentum * (centroid - previous[cluster, place])
            moved[cluster, place] = mean + step if (abs(mean + step) < _LARGEST) & has_weight else mean


def extrapolate(means: Array, weights: Array, centroids: Array, previous: Array | None) -> tuple[Array, Array]:
    """Return the next centroids, and for each cluster how much a plain step to its mean would lower the error.

    With no `previous` centroids the step is a plain one. So it is for a cluster that is pulled back against its last
    move, as in O'Donoghue and Candes's adaptive restart.
    """
    moved, gains = np.empty_like(centroids), np.empty(len(centroids))
    before = readonly(centroids if previous is None else previous)
    _extrapolate(
        readonly(means),
        readonly(weights),
        readonly(centroids),
        before,
        previous is not None,
        moved,
        gains,
        np.empty(_LANES),
    )
    return moved, gains
