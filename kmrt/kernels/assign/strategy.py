"""A strategy is the filter that suits a set of centroids, with its sizes. No choice here can change a label.

It stays the same from one set of centroids to the next, and bounds mean nothing outside the strategy that made them.
"""

import copy
import math
import threading
from dataclasses import dataclass, field
from typing import Literal

from kmrt.kernels.assign import tuning
from kmrt.kernels.assign.crowding import crowding
from kmrt.kernels.assign.hamerly.top2 import MAX_PRODUCT_COLUMNS
from kmrt.kernels.assign.yinyang.bounds import BOUND_ROWS, group_drift
from kmrt.kernels.assign.yinyang.grouping import group_centroids, regroup_by_drift
from kmrt.kernels.assign.yinyang.quantize import MAX_INTEGER_COLUMNS
from kmrt.kernels.assign.yinyang.subspace import candidate_cycles, may_repay, product_cycles
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.cpu import HAS_INT8, HAS_INT16, PANEL
from kmrt.rows import Array

Filter = Literal["narrow", "narrow_int16", "wide", "kdtree", "float32", "int16", "int8"]  # the last 3 are Yinyang's


@dataclass(eq=False)
class Hamerly:
    """Each row keeps one bound, and meets every centroid when that fails."""

    filter: Filter
    per_thread: threading.local = field(default_factory=threading.local)


class TreeSearch:
    """Each row keeps only its label, and searches a k-d tree of the centroids."""


class Yinyang:
    """Each row keeps a bound for each group of centroids, and meets only the groups whose bounds fail."""

    def __init__(self, scaled: Array, columns: int, bytes_per_row: float, n_rows: int, only: Filter | None) -> None:
        k, crowded = len(scaled), crowding(scaled)
        self._columns, self._only, self._credit = columns, only, tuning.MAX_CREDIT_CYCLES
        self.per_thread = threading.local()
        self.uses_gaps = only != "int8" if only else crowded > tuning.GAPS_MIN_CROWDING
        self.bits = 32  # of a coordinate in the scores
        if only:
            self.bits = {"float32": 32, "int16": 16, "int8": 8}[only]
        elif HAS_INT8 and tuning.INTEGER_MIN_COLUMNS <= columns <= MAX_INTEGER_COLUMNS:
            self.bits = _wider(8) if crowded > tuning.INT8_MAX_CROWDING else 8

        best_groups = math.isqrt(k * (columns + tuning.GROUP_EXTRA_COLUMNS) // tuning.GROUP_UPKEEP_COLUMNS) + 1
        room_for = most_groups_with_gaps(k, columns) if self.uses_gaps else k
        most_groups = min(int(bytes_per_row) // 4 - 2, best_groups, room_for)
        size = round_up(-(-k // max(most_groups, 1)), PANEL)
        self.keeps_bounds = most_groups > 0 and size <= tuning.MAX_GROUP_WITH_BOUNDS
        if not self.keeps_bounds:
            for_gaps = round_up(math.isqrt(tuning.GROUP_SQUARE_PER_CENTROID * k), 32)
            size = min(for_gaps, tuning.MAX_GROUP) if self.uses_gaps else tuning.MAX_GROUP
            size = max(size, round_up(-(-k // room_for), PANEL))
        self.may_project = not self.keeps_bounds and may_repay(n_rows, k, columns)
        self.groups = group_centroids(scaled, size, self.uses_gaps or self.keeps_bounds or self.may_project)
        self._may_regroup = self.keeps_bounds and not crowded > tuning.INT8_MAX_CROWDING
        self.regrouped_from: Yinyang | None = None

    def regroups_at(self, step: int) -> bool:
        """Several tiers would spread each group out, which gaps cannot afford."""
        n_tiers = tuning.REGROUP_TIERS.get(step, 0) * self._may_regroup
        return n_tiers == 1 or (n_tiers > 1 and not self.uses_gaps)

    def regrouped(self, scaled: Array, drift: Array, step: int) -> "Yinyang":
        """One fast centroid spoils a group's bounds, so those of a like drift go together, if they differ enough."""
        groups = regroup_by_drift(scaled, self.groups, drift, tuning.REGROUP_TIERS[step])
        before, after = (group_drift(drift, each).of_group.sum() for each in (self.groups, groups))
        if not after < tuning.REGROUP_MAX_DRIFT * before:
            return self
        regrouped = copy.copy(self)
        regrouped.regrouped_from, regrouped.groups = self, groups
        return regrouped

    def chunk_rows(self, n_rows: int) -> int:
        """Return how many of a block's rows to work on at a time."""
        cached = tuning.CHUNK_BYTES // (4 * round_up(self._columns, 16))
        fewest = min(len(self.groups.order) // tuning.CHUNK_CENTROIDS_PER_ROW, tuning.CHUNK_ROWS_FOR_LARGE_K)
        fewest = tuning.CHUNK_MAX_ROWS if self.may_project else fewest  # many candidates, so each is met again soon
        return round_up(max(min(max(cached, fewest), tuning.CHUNK_MAX_ROWS, n_rows), 1), BOUND_ROWS)

    def widen_if_losing(self, bits: int, width: int | None, n_undecided: int, n_scored: int, n_candidates: int) -> None:
        """Give up projections, and then widen integer scores, if their candidates cost more than they save."""
        if width and self.may_project:
            saved = product_cycles(self._columns - width, bits)
        elif not width and bits == self.bits < 32 and not self._only:
            saved = product_cycles(self._columns, 32) * tuning.SHARE_SAVED_BY_BITS[bits]
        else:
            return
        n_needless = n_candidates - n_undecided * self.groups.n_groups.bit_length()
        gained = n_scored * PANEL * saved - n_needless * candidate_cycles(self._columns)
        self._credit = min(self._credit + gained, tuning.MAX_CREDIT_CYCLES)
        if self._credit < 0:
            self.may_project, self._credit = False, tuning.MAX_CREDIT_CYCLES
            self.bits = bits if width else _wider(bits)


def _wider(bits: int) -> int:
    return 2 * bits if HAS_INT16 else 32


def most_groups_with_gaps(k: int, columns: int) -> int:
    """Return how many groups keep the table of gaps within its cap, which grows no faster than the centroids."""
    return max(tuning.GAPS_BYTES // (16 * k) * 4, tuning.GAPS_PER_COLUMN * round_up(columns, 16))


def prefers_tree(k: int, columns: int, keeps_bounds: bool) -> bool:
    """Return whether the k-d tree beats the other filters, which depends on the shape alone."""
    least_k = tuning.TREE_MIN_K_WITH_BOUNDS if keeps_bounds else tuning.TREE_MIN_K
    return k >= (least_k | tuning.TREE_MIN_K_WIDER).get(columns, math.inf)


def _hamerly_filter(scaled: Array, columns: int, keeps_bounds: bool) -> Filter | None:
    """Return the one of Hamerly's filters that beats Yinyang on these centroids, if any does."""
    k, work = len(scaled), len(scaled) * (columns + 2)
    if k <= tuning.WIDE_MAX_K and columns >= tuning.WIDE_COLUMNS_PER_CENTROID * k + tuning.WIDE_MIN_COLUMNS:
        return "wide"
    if columns > MAX_PRODUCT_COLUMNS:
        return None
    if keeps_bounds:  # the int16 pass would leave them smaller margins
        return "narrow" if work <= tuning.NARROW_MAX_WORK_WITH_BOUNDS else None
    beats_tiles = work <= tuning.NARROW_MAX_WORK_UNCROWDED or (
        columns < tuning.NARROW_BEATS_TILES_COLUMNS and k <= tuning.NARROW_MAX_K
    )
    if work <= tuning.NARROW_MAX_WORK or (beats_tiles and crowding(scaled) < tuning.NARROW_MAX_CROWDING):
        return "narrow_int16" if HAS_INT16 and work > tuning.NARROW_INT16_MIN_WORK else "narrow"
    return None


Strategy = Hamerly | Yinyang | TreeSearch


def choose_strategy(scaled: Array, columns: int, bytes_per_row: float, n_rows: int, only: Filter | None) -> Strategy:
    """Choose for the scaled centroids (k, d padded to 16), unless `only` names a filter."""
    if only == "kdtree" or (not only and prefers_tree(len(scaled), columns, bytes_per_row > 0)):
        return TreeSearch()
    chosen = only or _hamerly_filter(scaled, columns, bytes_per_row > 0)
    if chosen in ("narrow", "narrow_int16", "wide"):
        return Hamerly(chosen)
    return Yinyang(scaled, columns, bytes_per_row, n_rows, only)
