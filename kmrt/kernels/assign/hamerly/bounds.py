"""Hamerly's upper and lower bound ("Making k-means even faster", 2010) are kept here as one number, their difference.

A row's *margin* is a lower bound on how much farther every other centroid is than its own. The centroids' drift shrinks
it, and only the rows that have none left are ranked again.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import ROUND_DOWN, ROUND_UP, ZERO, Rounding, lower_bound, upper_bound
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, bits, load, prefetch, splat, sqrt, store
from kmrt.rows import Array

_CHUNK = 4096
_AHEAD = 512  # rows whose bounds are on their way from memory


class MarginBounds(NamedTuple):
    """These are a block's labels and margins, padded to 64 rows."""

    labels: Array  # int32 (n,)
    margins: Array  # float32 (n,)


class MarginDrift(NamedTuple):
    """This is how much the margins must shrink, now that the centroids have moved."""

    of_label: Array  # float32 (k,): the most that a row with each label can have lost
    first_row: int  # the margins before it have shrunk already


def new_margin_bounds(n_rows: int) -> MarginBounds:
    labels, margins = aligned_zeros((2, round_up(n_rows, 64)), np.int32)
    return MarginBounds(labels, margins.view(np.float32))


def new_list() -> Array:
    """Return room for a chunk of rows' indexes, with the spare places that `append_rows` and `pad_list` write."""
    return np.empty(_CHUNK + 128, np.uint32)


@kernel
def _add_fastest_other(drift: Array) -> None:
    """A row loses most when its own centroid moves away and the fastest other comes closer."""
    fastest = runner_up = ZERO
    for moved in drift:
        fastest, runner_up = max(fastest, moved), max(runner_up, min(fastest, moved))
    for centroid in range(len(drift)):
        drift[centroid] = (drift[centroid] + (runner_up if drift[centroid] == fastest else fastest)) * ROUND_UP


def margin_drift(drift: Array) -> MarginDrift:
    """Turn the centroids' drift (k,), which is used up, into that of the margins."""
    _add_fastest_other(drift)
    return MarginDrift(drift, 0)


@inlined
def margin_between(own: Lanes, others: Lanes, abs_error: Lanes, rounding: Rounding) -> Lanes:
    """Return the margin, given the squared estimates to a row's own centroid and to the nearest other."""
    return (lower_bound(sqrt(others), abs_error, rounding) - upper_bound(sqrt(own), abs_error, rounding)) * ROUND_DOWN


@inlined
def pad_list(listed: Array, count: int) -> int:
    """Fill the list's last vector with row 0, which is the safest to read beyond, and return `count`."""
    store(listed, count, splat(np.uint32(0), 16))
    return count


@inlined
def list_undecided(bounds: MarginBounds, drift: MarginDrift, start: int, n_rows: int, listed: Array) -> tuple[int, int]:
    """Shrink the margins from `start` on, until a chunk of rows with none is listed. Return where, and how many."""
    count = 0
    while count < _CHUNK and start < n_rows:
        for row in range(start + _AHEAD, start + _AHEAD + 64, 16):
            prefetch(bounds.margins, row)
            prefetch(bounds.labels, row)
        if start >= drift.first_row:
            for row in range(start, start + 64):
                bounds.margins[np.uint64(row)] -= drift.of_label[np.uint32(bounds.labels[np.uint64(row)])]
            margins = load(bounds.margins, start, 64) * ROUND_DOWN
            store(bounds.margins, start, margins)
        else:
            margins = load(bounds.margins, start, 64)
        count = append_rows(listed, count, start, ~bits(margins > ZERO) & rows_before(n_rows, start))
        start += 64
    return start, pad_list(listed, count)
