"""Which filter suits a set of centroids, and how they are grouped for it. No choice here can change a label."""

import copy
import math
import threading
from typing import Any, Literal

import numpy as np

from kmrt.kernels.assign.error_bounds import Frame
from kmrt.kernels.assign.hamerly import narrow as lanes
from kmrt.kernels.assign.hamerly.bounds import new_list
from kmrt.kernels.assign.hamerly.top2 import MAX_PRODUCT_COLUMNS, Tile
from kmrt.kernels.assign.hamerly.wide import ColumnScratch
from kmrt.kernels.assign.yinyang import kernel as panels
from kmrt.kernels.assign.yinyang.bounds import ROW, STRIP
from kmrt.kernels.assign.yinyang.grouping import crowding, group_neighbours
from kmrt.kernels.assign.yinyang.quantize import BATCH, MAX_INTEGER_COLUMNS, new_staging
from kmrt.kernels.assign.yinyang.refine import CONTEST
from kmrt.kernels.assign.yinyang.scores import new_scores
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import HAS_INT8, HAS_VNNI, PANEL, REGISTER_LANES, ROW_LANES
from kmrt.rows import Array

Filter = Literal["lanes", "shorts", "columns", "float32", "int16", "int8"]

_STAGED_BYTES = 300_000  # a chunk of staged rows stays in the second-level cache
_UNPRUNED_GROUP, _LARGEST_GROUP = 256, 1024
_GUIDED = 3  # from this crowding on, most groups are so far from a row's centroid that the row need not meet them
_CROWDED = 8  # from this on, the int8 margin would hide the differences between neighbours
_WELL_GUIDED = 12  # from this on, guides spare more than lanes would gain
_FEWEST_INTEGER_COLUMNS = 32
_MOST_ALONG_COLUMNS = 20  # centroids: beyond this, an integer screen repays quantising the rows
_WORTH_SHORTS = 5000  # k (d + 2), from which they repay compiling
_LANES_BEAT_SCREENS = 64 if HAS_INT8 else 32  # below so many columns, if every centroid must be met
_MOST_IN_LANES = 8192  # centroids: beyond this, they outgrow the second-level cache
_PATIENCE = 2e6  # cycles that an integer screen may lose, or have in credit


class Layout:
    """What stays the same from one set of centroids to the next. Bounds mean nothing outside their layout."""

    def __init__(self, columns: int, scale: float) -> None:
        self.columns, self.scale = columns, scale
        self._scratch = threading.local()

    def scratch(self, n_rows: int, bits: int = 32) -> Any:
        """This thread's."""
        mine = self._scratch
        if getattr(mine, "n_rows", -1) < n_rows or mine.bits != bits:
            mine.n_rows, mine.bits, mine.arrays = n_rows, bits, self._new_scratch(n_rows, bits)
        return mine.arrays

    def _new_scratch(self, n_rows: int, bits: int) -> Any:
        raise NotImplementedError


class LaneLayout(Layout):
    def __init__(self, k: int, columns: int, frame: Frame, shorts_first: bool) -> None:
        assert columns <= MAX_PRODUCT_COLUMNS
        super().__init__(columns, frame.scale)
        self._k, self._factor_type, self.shorts_first = k, frame.offset.dtype, shorts_first

    def _new_scratch(self, n_rows: int, bits: int) -> lanes.LaneScratch:
        files = round_up(math.isqrt(self._k - 1) + 1, 2)  # no fewer than lines
        tile = Tile(
            columns=self.columns,
            place_mask=(1 << (files - 1).bit_length()) - 1,
            files=aligned_zeros((files * ROW_LANES,), np.int32),
            staged=aligned_zeros((round_up(self.columns, 4) * ROW_LANES,), np.float32),
            labels=np.empty(ROW_LANES, np.int32),
            slack=np.empty(ROW_LANES, np.float32),
            thresholds=np.empty(ROW_LANES, np.float32),
            leasts=np.empty(ROW_LANES),
        )
        return lanes.LaneScratch(new_list(), np.empty(16, self._factor_type), tile)


class ColumnLayout(Layout):
    def __init__(self, k: int, columns: int, scale: float) -> None:
        super().__init__(columns, scale)
        self._k = k

    def _new_scratch(self, n_rows: int, bits: int) -> ColumnScratch:
        return ColumnScratch(
            listed=new_list(),
            staged=aligned_zeros((4, round_up(self.columns, 16)), np.float32),
            partials=aligned_zeros((16, 16), np.float32),
            squares=aligned_zeros((self._k, 16), np.float32),
            results=np.empty((2, 16), np.float32),
            labels=np.empty(16, np.int32),
        )


class PanelLayout(Layout):
    def __init__(self, staged: Array, columns: int, scale: float, bytes_per_row: float, only: Filter | None) -> None:
        super().__init__(columns, scale)
        k = len(staged)
        self._only, self._credit = only, _PATIENCE
        crowd = crowding(staged)
        self.guided = only != "int8" if only else crowd > _GUIDED
        self.bits = 32  # of a coordinate in the screen
        if only:
            self.bits = {"float32": 32, "int16": 16, "int8": 8}[only]
        elif HAS_INT8 and _FEWEST_INTEGER_COLUMNS <= columns <= MAX_INTEGER_COLUMNS:
            self.bits = 16 if crowd > _CROWDED else 8

        # Each group costs every row some upkeep, while a larger one costs more to score, the more so with many columns.
        most_groups = min(int(bytes_per_row) // 4 - 2, math.isqrt(k * (columns + 8) // 16) + 1)
        group_size = round_up(-(-k // max(most_groups, 1)), PANEL)
        self.keeps_bounds = most_groups > 0 and group_size <= _LARGEST_GROUP
        if not self.keeps_bounds:
            group_size = min(round_up(math.isqrt(3 * k), 32), _UNPRUNED_GROUP) if self.guided else _UNPRUNED_GROUP
        self.group_size, self.n_groups = group_size, -(-k // group_size)
        self.regrouped_from: PanelLayout | None = None
        self.settled = crowd > _CROWDED or not self.keeps_bounds
        order = np.arange(k, dtype=np.uint32)
        self.tree = group_neighbours(staged, order, group_size if self.guided or self.keeps_bounds else k)
        self._arrange(order)

    def _arrange(self, order: Array) -> None:
        self.order = order
        self.members = aligned_zeros((round_up(len(order), PANEL),), np.int32)
        self.members[: len(order)], self.members[len(order) :] = order, -1
        self.group = np.empty(len(order), np.uint32)
        self.group[order] = np.arange(len(order)) // self.group_size

    def after_first_step(self, staged: Array, still: Array) -> "PanelLayout":
        """One moving centroid spoils a group's bounds, so those that stand still, such as lone rows, go together."""
        self.settled, n_still = True, int(still.sum()) // self.group_size * self.group_size
        if not len(still) / 10 < n_still < 0.9 * len(still):
            return self
        order = np.argsort(~still).astype(np.uint32)
        group_neighbours(staged, order[:n_still], self.group_size)
        group_neighbours(staged, order[n_still:], self.group_size)
        regrouped = copy.copy(self)
        regrouped.regrouped_from = self
        regrouped._arrange(order)
        return regrouped

    def judge(self, bits: int, n_staged: int, n_scored: int, n_contests: int) -> None:
        """Widen an integer screen when its contests cost more than its products save. The costs are rough cycles."""
        share_saved = 0.25 if bits == 8 else 0.5 if HAS_VNNI else 0.35
        saved = n_scored * self.columns * PANEL / (2 * REGISTER_LANES) * share_saved
        spent = (n_contests - n_staged * self.n_groups.bit_length()) * (80 + self.columns / 4)
        if bits == self.bits and not self._only:
            self._credit = min(self._credit + saved - spent, _PATIENCE)
            if self._credit < 0:
                self.bits, self._credit = 2 * bits, _PATIENCE

    def _new_scratch(self, n_rows: int, bits: int) -> tuple[panels.PanelScratch, Array]:
        """With room for one chunk's lower bounds, if blocks keep none."""
        width = round_up(self.columns, 16)
        fewest = min(len(self.order) // 4, 512)  # many panels are fetched from afar, once for each chunk
        chunk = round_up(max(min(max(_STAGED_BYTES // (4 * width), fewest), 2048, n_rows), 1), STRIP)
        floats = aligned_zeros((chunk if bits == 32 else BATCH, width), np.float32)
        table = new_scores(self.group_size)
        scratch = panels.PanelScratch(
            rows=aligned_zeros((chunk,), ROW),
            staging=new_staging(floats, chunk, bits, are_rows=True),
            doubtful=np.empty(chunk, np.uint32),
            listed=np.zeros(self.n_groups * (chunk + BATCH), np.uint16),
            ends=np.empty(self.n_groups, np.int64),
            table=table,
            contests=np.zeros(table.span, CONTEST),
            lines=aligned_zeros((BATCH, 16), np.float32),
            nodes=np.empty(BATCH, np.uint32),
            counting=np.arange(BATCH, dtype=np.uint32),
        )
        return scratch, self.new_lower(0 if self.keeps_bounds else chunk)

    def new_lower(self, n_rows: int) -> Array:
        return aligned_zeros((-(-n_rows // STRIP), self.n_groups, STRIP), np.float32)


def _suits_lanes(staged: Array, columns: int, keeps_bounds: bool) -> bool:
    """Lanes are the quicker way to meet every centroid. Panels win by bounds, by guides, or by an integer screen."""
    k = len(staged)
    if columns > MAX_PRODUCT_COLUMNS:
        return False
    if k * (columns + 2) <= (3000 if keeps_bounds else 5000):
        return True
    unscreened = k * (columns + 2) <= 7000 or (columns < _LANES_BEAT_SCREENS and k <= _MOST_IN_LANES)
    return unscreened and not keeps_bounds and crowding(staged) < _WELL_GUIDED


def choose_layout(staged: Array, columns: int, frame: Frame, bytes_per_row: float, only: Filter | None) -> Layout:
    k = len(staged)
    if only == "columns" if only else k <= _MOST_ALONG_COLUMNS and columns >= 4 * k + 40:
        return ColumnLayout(k, columns, frame.scale)
    if only in ("lanes", "shorts") if only else _suits_lanes(staged, columns, bytes_per_row > 0):
        # Shorts would leave less slack, which matters only to rows that keep it.
        worth_shorts = HAS_INT8 and not bytes_per_row and k * (columns + 2) > _WORTH_SHORTS
        return LaneLayout(k, columns, frame, only == "shorts" if only else worth_shorts)
    return PanelLayout(staged, columns, frame.scale, bytes_per_row, only)
