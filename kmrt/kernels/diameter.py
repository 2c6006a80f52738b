"""Branch and bound finds the largest squared distance between two points, exactly as the definition gives it.

The bound needs no error term. Rounding never reverses an order, so differences to the far side of a box, squared and
added in the definition's order, come to no less than the definition gives for any point in that box.
"""

import numpy as np

from kmrt.kernels.seeding.strips import as_strips, table_of_squares
from kmrt.rows import Array

_FEW_PAIRS = 1 << 17


def _able_to_beat(columns: Array, others: Array, best: float) -> Array:
    """Return those of the points that may be more than `best` from one of the others. Both are (d, n)."""
    bounds = np.zeros(columns.shape[1])
    for values, low, high in zip(columns, others.min(axis=1), others.max(axis=1), strict=True):
        bounds += np.square(np.maximum(values - low, high - values))
    return columns.compress(bounds > best, axis=1)


def _halves(columns: Array) -> list[Array]:
    order = np.argpartition(columns[np.ptp(columns, axis=1).argmax()], columns.shape[1] // 2)
    return [columns.take(half, axis=1) for half in np.array_split(order, 2)]


def squared_diameter(points: Array, best: float) -> float:
    """Return that of float64 points (n, d), or `best` if that is more. The nearer `best` is, the less the work."""
    columns = np.ascontiguousarray(points.T)
    pending: list[tuple[Array, Array | None]] = [(columns, None)] if len(points) else []  # None: pairs within one set
    while pending:
        first, second = pending.pop()
        first = _able_to_beat(first, first if second is None else second, best)
        if second is not None and first.size:
            first, second = sorted([first, _able_to_beat(second, first, best)], key=np.size, reverse=True)
        others = first if second is None else second
        if not (first.size and others.size):
            continue
        if first.shape[1] * others.shape[1] <= _FEW_PAIRS:
            best = max(best, float(table_of_squares(as_strips(first.T), first.shape[1], others.T).max()))
            continue
        left, right = _halves(first)
        pending += [(left, None), (right, None), (left, right)] if second is None else [(left, second), (right, second)]
    return best
