"""The *gap* from a centroid to a group is a lower bound on D to any other centroid in that group.

Gaps rule out far groups, as the distances between centroids do in Elkan, "Using the Triangle Inequality to Accelerate
k-Means" (2003). Their table grows as k times the number of groups. Measuring them is like labelling k rows, so
it is done only for many times as many (tuning.py).
"""

from collections import deque

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ROUND_UP, ZERO, Rounding, abs_error_of, lower_bound
from kmrt.kernels.assign.yinyang.bounds import BOUND_ROWS, ROW, GroupBounds
from kmrt.kernels.assign.yinyang.grouping import Groups
from kmrt.kernels.assign.yinyang.packing import Panels, panels_of
from kmrt.kernels.assign.yinyang.quantize import BATCH, NORM_TERM, Operand, new_operand
from kmrt.kernels.assign.yinyang.scores import Scores, find_minima, new_scores, score_floats
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import four_columns
from kmrt.kernels.simd.vectors import absolute, load, maximum, sqrt, store, where
from kmrt.rows import Array

_PIECE = 480  # centroids that a thread takes at a time


@kernel
def _fill_gaps(
    operand: Operand, rows: Array, slots: Array, panels: Panels, rounding: Rounding, table: Scores, gaps: Array
) -> None:
    """Score the centroids as rows: `operand` holds them, `slots` some of them, and `rows` their terms for float32."""
    for first in range(0, len(slots), table.span):
        batch = slots[first : first + table.span]
        for group in range(-(-len(panels.terms) // panels.per_group)):
            chosen = panels_of(panels, group)
            score_floats(operand, rows, batch, panels, chosen, table)
            find_minima(table, len(batch), chosen, operand.partials)
            for number in range(len(batch)):
                root = sqrt(maximum(table.minima[number], ZERO))
                gaps[batch[number], group] = lower_bound(
                    root, abs_error_of(rows[batch[number]].norm, rounding), rounding
                )


class Gaps:
    """Zero is a true gap, so the table may be read while it is filled, and threads share that work with no waiting."""

    def __init__(self, groups: Groups) -> None:
        k = len(groups.order)
        self.table = aligned_zeros((k, round_up(groups.n_groups, 4)), np.float32)
        self._groups, self._unclaimed = groups, deque(range(0, k, _PIECE))

    @property
    def unfinished(self) -> bool:
        return bool(self._unclaimed)

    def measure(self, scaled: Array, panels: Panels, rounding: Rounding) -> None:
        """Fill all that no other thread has begun, from float32 panels of the scaled centroids or their projections."""
        k, groups = len(scaled), self._groups
        rows, slots = np.zeros(k, ROW), np.arange(k + BATCH, dtype=np.uint32) % np.uint32(k)
        rows["norm"][groups.order], rows["label"] = panels.terms[:, NORM_TERM].ravel()[:k], np.arange(k)
        operand, scores = new_operand(scaled, k, 32, are_rows=True), new_scores(groups.size)
        while True:
            try:
                first = self._unclaimed.popleft()
            except IndexError:
                return
            _fill_gaps(operand, rows, slots[first : min(first + _PIECE, k)], panels, rounding, scores, self.table)


@inlined
def bound_by_gaps(gaps: Array, bounds: GroupBounds, n_rows: int) -> None:
    """By the triangle inequality, D to another centroid is at least its gap from the row's own, less D to that.

    An infinite lower bound stands for a group that a row has yet to meet after its guess; no other is ever infinite.
    """
    n_groups = bounds.lower.shape[1]
    for first in range(0, n_rows, 16):
        upper = absolute(load(bounds.upper, first, 16)) * ROUND_UP
        for four in range(0, n_groups, 4):
            between = four_columns(gaps, bounds.labels[first:], four)
            for number in range(4):
                if four + number < n_groups:
                    at = (first // BOUND_ROWS, four + number, first % BOUND_ROWS)
                    lower = load(bounds.lower, at, 16)
                    store(bounds.lower, at, maximum(between[number] - upper, where(lower < INFINITY, lower, ZERO)))
