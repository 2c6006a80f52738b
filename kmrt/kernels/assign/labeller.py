"""A labeller prepares one set of centroids, and carries each block's bounds from one set to the next."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.assign import tuning
from kmrt.kernels.assign.distinct import first_indexes
from kmrt.kernels.assign.drift import measure_drift
from kmrt.kernels.assign.error_bounds import Rounding, for_sums_in_lanes
from kmrt.kernels.assign.frame import Frame, choose_frame, scale_centroids
from kmrt.kernels.assign.hamerly.bounds import margin_drift, new_margin_bounds
from kmrt.kernels.assign.hamerly.int16 import label_narrow_int16, quantize_centroids
from kmrt.kernels.assign.hamerly.narrow import label_narrow, new_narrow_scratch
from kmrt.kernels.assign.hamerly.top2 import pair_centroids
from kmrt.kernels.assign.hamerly.wide import label_wide, new_wide_scratch
from kmrt.kernels.assign.kdtree.build import build_tree
from kmrt.kernels.assign.kdtree.search import label_by_tree
from kmrt.kernels.assign.strategy import Filter, Hamerly, Strategy, Yinyang, choose_strategy
from kmrt.kernels.assign.yinyang.bounds import GroupDrift, group_drift, new_group_bounds, new_lower
from kmrt.kernels.assign.yinyang.gaps import Gaps
from kmrt.kernels.assign.yinyang.grouping import Groups
from kmrt.kernels.assign.yinyang.kernel import label_yinyang
from kmrt.kernels.assign.yinyang.packing import Panels, pack_panels
from kmrt.kernels.assign.yinyang.projection import Basis, new_projected, project
from kmrt.kernels.assign.yinyang.refine import Centroids
from kmrt.kernels.assign.yinyang.scratch import new_yinyang_scratch
from kmrt.kernels.assign.yinyang.subspace import choose_basis
from kmrt.kernels.definition import Points, as_centroids, as_points
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.rows import Array

Made = TypeVar("Made")

_NEAR = 2.0**34  # a scaled coordinate below this, in up to 2^20 columns, keeps a centroid within ROW_LIMIT
_NO_DRIFT = GroupDrift(np.empty(0, np.float32), np.empty(0, np.float32))
_NO_TABLE = np.empty((0, 0), np.float32)


@dataclass
class Labelled:
    """These are a block's labels under some centroids, with the bounds that make the next labelling cheap."""

    centroids: Array  # the `exact` of the Labeller
    strategy: Strategy | None  # None when no filter was used
    n_rows: int
    bounds: Any  # MarginBounds under Hamerly, GroupBounds under Yinyang, and TreeBounds under TreeSearch
    finite: bool  # every row that was looked at is known to be: none was out of the filter's range

    @property
    def labels(self) -> Array:
        """Return the labels, int32 (n,), which the next labelling overwrites."""
        labels: Array = self.bounds.labels[: self.n_rows]
        return labels

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.bounds)


class Labeller:
    """Labels blocks of points under one set of centroids (k, d). Threads may share it."""

    def __init__(
        self,
        centroids: Array,
        row_type: DTypeLike,
        *,
        cosine: bool = False,
        bytes_per_row: float = 0,
        n_rows: int = 0,
        earlier: "Labeller | None" = None,
        only: Filter | None = None,
    ) -> None:
        """Bounds from `earlier`, and from those before it, carry over. They take up to `bytes_per_row`, or 8.

        About `n_rows` are to be labelled, if that is known. It decides what is worth preparing.
        """
        self.centroids = centroids
        self.exact = as_centroids(centroids, row_type)
        self._lock, self._made = threading.RLock(), dict[Hashable, Any]()
        self._rows_labelled, self._rows_before = 0, earlier._rows_labelled if earlier else 0
        self._rows_expected = n_rows
        k, self._columns = centroids.shape
        if earlier and earlier.centroids.shape != centroids.shape:
            earlier = None
        if earlier:
            with earlier._lock:  # only a block that has lost its bounds would need these again
                earlier._made.clear()
        self._scaled = aligned_zeros((k, round_up(self._columns, 16)), np.float32)
        self._generation: int = earlier._generation + 1 if earlier else 0
        # The earlier frame serves while no centroid strays far in it, but is renewed now and then to stay centred.
        renew = self._generation % 16 == 1
        if earlier and not renew and scale_centroids(self.exact, earlier._frame, self._scaled) < _NEAR:
            self._frame: Frame = earlier._frame
            self._all_near = True
        else:
            kept_scale = earlier._frame.scale if earlier else None
            self._frame = choose_frame(self.exact, np.dtype(row_type), cosine, kept_scale)
            self._all_near = scale_centroids(self.exact, self._frame, self._scaled) < _NEAR
        self._strategy: Strategy
        if earlier is None or earlier._frame.scale != self._frame.scale:
            self._strategy = choose_strategy(self._scaled, self._columns, bytes_per_row, n_rows, only)
        else:
            self._strategy = earlier._strategy
            if isinstance(self._strategy, Yinyang) and self._strategy.regroups_at(self._generation):
                drift = measure_drift(earlier.exact, self.exact, self._frame.scale)
                self._strategy = self._strategy.regrouped(self._scaled, drift, self._generation)

    def label(self, points: Points, known: Labelled | None = None) -> Labelled:
        """Label the points. `known`, an earlier labelling of the same points, is used up."""
        if known is not None and known.centroids is self.exact:
            return known
        if known is not None and known.strategy is None:  # it has no bounds
            known = None
        if isinstance(self._strategy, Yinyang):
            bounds, n_out_of_range = self._by_yinyang(points, known, self._strategy)
        elif isinstance(self._strategy, Hamerly):
            bounds, n_out_of_range = self._by_hamerly(points, known, self._strategy)
        else:
            bounds, n_out_of_range = self._by_tree(points, known)
        return Labelled(self.exact, self._strategy, len(points.values), bounds, finite=not n_out_of_range)

    def _by_tree(self, points: Points, known: Labelled | None) -> tuple[Any, int]:
        tree = self._once("tree", lambda: build_tree(self.exact, first_indexes(self.exact)))
        bounds = known.bounds if known is not None and known.strategy is self._strategy else None
        return label_by_tree(points, tree, bounds, sort=self.exact.size >= tuning.TREE_MIN_CELLS_TO_SORT)

    def _by_hamerly(self, points: Points, known: Labelled | None, strategy: Hamerly) -> tuple[Any, int]:
        if known is not None and known.strategy is strategy:
            bounds, before = known.bounds, known.centroids
        else:
            bounds, before = new_margin_bounds(len(points.values)), self.exact
        drift = self._drift_from(before, margin_drift)
        k, mine, frame, wide = len(self.exact), strategy.per_thread, self._frame, strategy.filter == "wide"
        if not hasattr(mine, "scratch"):
            mine.scratch = new_wide_scratch(k, self._columns) if wide else new_narrow_scratch(k, self._columns, frame)
        if wide:
            return bounds, label_wide(points, self.exact, self._scaled, self._lane_frame(), bounds, drift, mine.scratch)
        if strategy.filter == "narrow_int16":
            quantized = self._once("int16", lambda: quantize_centroids(self._scaled, self._columns))
            drift = drift._replace(first_row=label_narrow_int16(points, quantized, frame, bounds, drift, mine.scratch))
        pairs = self._once("pairs", lambda: pair_centroids(self._scaled, self._columns, frame.rounding))
        return bounds, label_narrow(points, self.exact, pairs, frame, bounds, drift, mine.scratch)

    def _by_yinyang(self, points: Points, known: Labelled | None, strategy: Yinyang) -> tuple[Any, int]:
        n_rows, bits, groups, mine = len(points.values), strategy.bits, strategy.groups, strategy.per_thread
        self._rows_labelled += n_rows
        basis = self._basis(points, strategy) if strategy.may_project and n_rows else None
        width = basis.width if basis else None
        if getattr(mine, "n_rows", -1) < n_rows or mine.scores != (bits, width):
            chunk = strategy.chunk_rows(n_rows)
            mine.scratch = new_yinyang_scratch(chunk, self._columns, groups, bits, width)
            mine.lower = new_lower(0 if strategy.keeps_bounds else chunk, groups.n_groups)
            mine.projected = new_projected(n_rows, basis) if basis else _NO_TABLE
            mine.n_rows, mine.scores = n_rows, (bits, width)
        if known is not None and strategy.keeps_bounds and known.strategy in (strategy, strategy.regrouped_from):
            bounds, drift = known.bounds, self._drift_from(known.centroids, lambda drift: group_drift(drift, groups))
            if known.strategy is not strategy:  # the least of a row's bounds holds for any group
                bounds.lower[:] = bounds.lower.min(axis=1, keepdims=True)
        else:
            lower = new_lower(n_rows if strategy.keeps_bounds else 0, groups.n_groups)
            bounds, drift = new_group_bounds(n_rows, lower), _NO_DRIFT
        frame = self._frame if bits == 32 else self._lane_frame()  # only float32 scores add one column after another
        n_out_of_range, *counts = label_yinyang(
            points,
            project(points, frame, basis, mine.projected) if basis else _NO_TABLE,
            Centroids(self.exact, self._scaled, groups.of_centroid),
            self._panels(groups, bits, frame.rounding, basis),
            frame,
            drift,
            groups.tree,
            self._gaps(strategy, basis, has_bounds=drift is not _NO_DRIFT),
            bounds if strategy.keeps_bounds else bounds._replace(lower=mine.lower),
            mine.scratch,
        )
        strategy.widen_if_losing(bits, width, *counts)
        return bounds, n_out_of_range

    def _lane_frame(self) -> Frame:
        """Return the frame with the smaller error bound of sums that are taken in SIMD lanes."""
        return self._frame._replace(rounding=for_sums_in_lanes(self._frame.rounding, self._columns))

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            made: Made = self._made[key]
            return made

    def _drift_from(self, before: Array, shape: Callable[[Array], Made]) -> Made:
        """Return the drift in a kernel's `shape`. It is kept together with `before`, so that the id stays its own."""
        return self._once(id(before), lambda: (before, shape(measure_drift(before, self.exact, self._frame.scale))))[1]

    def _basis(self, points: Points, strategy: Yinyang) -> Basis | None:
        """Return the basis that the first block's trial chose."""
        share = tuning.SHARE_MET_WITH_GAPS if self._repays_gaps(strategy, has_bounds=False) else 1.0
        return self._once("basis", lambda: choose_basis(points, self._scaled, self._frame, strategy.bits, share))

    def _scored(self, basis: Basis | None) -> Array:
        """Return the centroids as they are scored: scaled, and with a basis also projected."""
        if basis is None:
            return self._scaled
        points, k = as_points(self._scaled), len(self._scaled)
        as_they_are = self._frame._replace(offset=np.zeros(self._scaled.shape[1], np.float32), scale=1.0)
        key = "projected", basis.width  # a thread may still hold a basis from before `_made` was cleared
        return self._once(key, lambda: project(points, as_they_are, basis, new_projected(k, basis)))

    def _panels(self, groups: Groups, bits: int, rounding: Rounding, basis: Basis | None) -> Panels:
        columns, rounding = (basis.width, basis.widened(rounding)) if basis else (self._columns, rounding)
        return self._once((bits, columns), lambda: pack_panels(self._scored(basis), columns, groups, bits, rounding))

    def _repays_gaps(self, strategy: Yinyang, has_bounds: bool) -> bool:
        if has_bounds:
            n_rows, least = self._rows_before, tuning.GAPS_ROWS_PER_CENTROID_WITH_BOUNDS
        else:
            n_rows, least = max(self._rows_expected, self._rows_labelled), tuning.GAPS_ROWS_PER_CENTROID
        return strategy.uses_gaps and n_rows > least * len(self.exact)

    def _gaps(self, strategy: Yinyang, basis: Basis | None, has_bounds: bool) -> Array:
        """Return the gaps if enough rows repay them.

        With any table, rows try their likeliest group first. Projections need that, so they get one of zeros at least.
        """
        groups, rounding, repaid = strategy.groups, self._frame.rounding, self._repays_gaps(strategy, has_bounds)
        # Unless all are near, a row's guessed group might hold no centroid in range, and so no label to find gaps by.
        if not ((repaid or basis or "gaps" in self._made) and groups.n_groups > 2 and self._all_near):
            return _NO_TABLE
        gaps = self._once("gaps", lambda: Gaps(groups))
        if repaid and gaps.unfinished:
            gaps.measure(self._scored(basis), self._panels(groups, 32, rounding, basis), rounding)
        return gaps.table
