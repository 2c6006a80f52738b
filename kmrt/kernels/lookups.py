"""These look each row's label up in a small table. NumPy would first copy the int32 labels to a wider type."""

import numpy as np

from kmrt.kernels.simd.jit import kernel
from kmrt.rows import Array


@kernel
def _look_up(table: Array, labels: Array, found: Array) -> None:
    for row in range(len(labels)):
        found[row] = table[np.uint32(labels[row])]


def look_up(table: Array, labels: Array) -> Array:
    """Return table[labels]."""
    found = np.empty(len(labels), np.int32)
    _look_up(np.array(table, np.int32), labels, found)
    return found


@kernel
def _keep(wanted: Array, labels: Array, rows: Array) -> int:
    count = 0
    for row in rows:
        rows[np.uint64(count)] = row
        count += wanted[np.uint32(labels[np.uint64(row)])]
    return count


def rows_where(wanted: Array, labels: Array, rows: Array) -> Array:
    """Return those of the rows whose labels are wanted. `rows` is used up."""
    return rows[: _keep(wanted, labels, rows)]


@kernel
def _draw(chances: Array, labels: Array, draws: Array, rows: Array) -> int:
    count = 0
    for row in range(len(labels)):
        rows[np.uint64(count)] = row
        count += draws[row] <= chances[np.uint32(labels[row])]
    return count


def rows_drawn(chances: Array, labels: Array, draws: Array) -> Array:
    """Return the rows whose draws are at most the chances of their labels."""
    rows = np.empty(len(labels), np.int64)
    return rows[: _draw(chances, labels, draws, rows)].copy()
