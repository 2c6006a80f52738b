"""Labels blocks of points through a filter, and carries each block's bounds from one set of centroids to the next."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.assign.error_bounds import Frame, choose_frame, for_sums_in_lanes, margins_of, measure_drift
from kmrt.kernels.assign.hamerly.bounds import Slack, add_fastest_other
from kmrt.kernels.assign.hamerly.int16 import label_in_shorts, round_centroids
from kmrt.kernels.assign.hamerly.narrow import label_in_lanes
from kmrt.kernels.assign.hamerly.top2 import pair_centroids
from kmrt.kernels.assign.hamerly.wide import label_along_columns
from kmrt.kernels.assign.strategy import ColumnLayout, Filter, LaneLayout, Layout, PanelLayout, choose_layout
from kmrt.kernels.assign.yinyang.bounds import ROW, STRIP, Bounds, Drift
from kmrt.kernels.assign.yinyang.grouping import measure_gaps
from kmrt.kernels.assign.yinyang.kernel import label_in_panels
from kmrt.kernels.assign.yinyang.quantize import BATCH, TERMS, new_staging, stage_centroids
from kmrt.kernels.assign.yinyang.refine import Centroids
from kmrt.kernels.assign.yinyang.scores import Panels, fill_panels, new_scores, panel_lines
from kmrt.kernels.definition import Points, as_centroids
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import PANEL
from kmrt.rows import Array

Made = TypeVar("Made")

_NEAR = 2.0**34  # a staged coordinate below this, in up to 2^20 columns, keeps a centroid within ROW_LIMIT
_NO_DRIFT = Drift(np.empty(0, np.float32), np.empty(0, np.float32))
_NO_GAPS = np.empty((0, 0), np.float32)
_NO_LOWER = np.empty((0, 0, STRIP), np.float32)


@dataclass
class Labelled:
    """A block's labels under some centroids, with the bounds that make the next labelling cheap."""

    centroids: Array  # the `exact` of the Labeller
    layout: Layout
    n_rows: int
    bounds: Bounds  # with lanes, `upper` holds the slack
    finite: bool  # every row that was looked at is known to be: none was out of the filter's range

    @property
    def labels(self) -> Array:
        """Overwritten by the next labelling."""
        labels: Array = self.bounds.labels[: self.n_rows]
        return labels

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.bounds)


class Labeller:
    """Labels blocks of points under one set of centroids. Threads may share it."""

    def __init__(
        self,
        centroids: Array,
        row_type: DTypeLike,
        *,
        cosine: bool = False,
        bytes_per_row: float = 0,
        earlier: "Labeller | None" = None,
        only: Filter | None = None,
    ) -> None:
        """Bounds from `earlier`, and from those before it, carry over. They take up to `bytes_per_row`, or 8."""
        self.centroids = centroids
        self.exact = as_centroids(centroids, row_type)
        self._lock, self._made = threading.RLock(), dict[Hashable, Any]()
        self._rows_labelled, self._rows_before = 0, earlier._rows_labelled if earlier else 0
        self._measuring_gaps, self._gaps = threading.Lock(), _NO_GAPS
        k, columns = centroids.shape
        if earlier and earlier.centroids.shape != centroids.shape:
            earlier = None
        if earlier:
            with earlier._lock:  # only a block that has lost its bounds would need these again
                earlier._made.clear()
                earlier._gaps = _NO_GAPS
        self._staged = aligned_zeros((k, round_up(columns, 16)), np.float32)
        self._generation: int = earlier._generation + 1 if earlier else 0
        # The earlier frame serves while no centroid strays far in it, but is renewed now and then to stay centred.
        renew = self._generation % 16 == 1
        if earlier and not renew and stage_centroids(self.exact, earlier._frame, self._staged) < _NEAR:
            self._frame: Frame = earlier._frame
            self._all_near = True
        else:
            self._frame = choose_frame(
                self.exact, np.dtype(row_type), cosine, earlier._frame.scale if earlier else None
            )
            self._all_near = stage_centroids(self.exact, self._frame, self._staged) < _NEAR
        self._tight_frame = for_sums_in_lanes(self._frame, columns)
        self._layout: Layout
        if earlier is None or earlier._frame.scale != self._frame.scale:
            self._layout = choose_layout(self._staged, columns, self._frame, bytes_per_row, only)
        elif isinstance(earlier._layout, PanelLayout) and not earlier._layout.settled:
            self._layout = earlier._layout.after_first_step(self._staged, (earlier.exact == self.exact).all(axis=1))
        else:
            self._layout = earlier._layout

    def label(self, points: Points, known: Labelled | None = None) -> Labelled:
        """`known`, an earlier labelling of the same points, is used up."""
        if known is not None and known.centroids is self.exact:
            return known
        if isinstance(self._layout, PanelLayout):
            bounds, n_wild = self._label_in_panels(points, known, self._layout)
        else:
            bounds, n_wild = self._label_by_slack(points, known)
        return Labelled(self.exact, self._layout, len(points.values), bounds, finite=not n_wild)

    def _label_by_slack(self, points: Points, known: Labelled | None) -> tuple[Bounds, int]:
        if known is not None and known.layout is self._layout:
            bounds, before = known.bounds, known.centroids
        else:
            bounds, before = _no_bounds(len(points.values), _NO_LOWER), self.exact
        losses = self._once(id(before), lambda: (before, _losses(self._drift_from(before))))[1]
        slack, scratch = Slack(bounds.labels, bounds.upper, losses), self._layout.scratch(len(points.values))
        if isinstance(self._layout, ColumnLayout):
            return bounds, label_along_columns(points, self.exact, self._staged, self._tight_frame, slack, scratch)
        assert isinstance(self._layout, LaneLayout)
        if self._layout.shorts_first:
            shorts = self._once("shorts", lambda: round_centroids(self._staged, self._layout.columns))
            label_in_shorts(points, shorts, self._frame, slack, scratch)
        return bounds, label_in_lanes(points, self.exact, self._once("pairs", self._pairs), self._frame, slack, scratch)

    def _label_in_panels(self, points: Points, known: Labelled | None, layout: PanelLayout) -> tuple[Bounds, int]:
        n_rows, bits = len(points.values), layout.bits
        self._rows_labelled += n_rows
        scratch, passing_lower = layout.scratch(n_rows, bits)
        if known is not None and layout.keeps_bounds and known.layout in (layout, layout.regrouped_from):
            bounds, before = known.bounds, known.centroids
            drift = self._once(id(before), lambda: (before, _by_group(self._drift_from(before), layout)))[1]
            if known.layout is not layout:  # the least of a row's bounds holds for any group
                bounds.lower[:] = bounds.lower.min(axis=1, keepdims=True)
        else:
            bounds, drift = _no_bounds(n_rows, layout.new_lower(n_rows if layout.keeps_bounds else 0)), _NO_DRIFT
        n_wild, *counts = label_in_panels(
            points,
            Centroids(self.exact, self._staged, layout.group, layout.group_size // PANEL),
            self._panels(layout, bits),
            self._frame_for(bits),
            drift,
            layout.tree,
            self._gaps_worth_having(layout, cold=drift is _NO_DRIFT),
            bounds if layout.keeps_bounds else bounds._replace(lower=passing_lower),
            scratch,
        )
        if bits < 32:
            layout.judge(bits, *counts)
        return bounds, n_wild

    def _frame_for(self, bits: int) -> Frame:
        """Only the float32 screen adds a row's columns one after another."""
        return self._frame if bits == 32 else self._tight_frame

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """A value keyed by an id holds that object too, so that the id stays its own."""
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            made: Made = self._made[key]
            return made

    def _drift_from(self, before: Array) -> Array:
        drift = np.empty(len(before), np.float32)
        measure_drift(before, self.exact, self._frame.scale, drift)
        return drift

    def _pairs(self) -> Array:
        pairs = np.empty((-(-len(self.exact) // 2), 2 * self._layout.columns + 2), np.float32)
        pair_centroids(self._staged, self._frame, pairs)
        return pairs

    def _panels(self, layout: PanelLayout, bits: int) -> Panels:
        def make() -> Panels:
            count, lines = len(layout.members) // PANEL, panel_lines(layout.columns, bits)
            panels = Panels(
                bits=bits,
                members=layout.members,
                terms=aligned_zeros((count, len(TERMS), PANEL), np.float32),
                floats=aligned_zeros((count if bits == 32 else 0, lines, PANEL), np.float32),
                words=aligned_zeros((count if bits < 32 else 0, lines, PANEL), np.int32),
            )
            staging = new_staging(self._staged, len(self._staged), bits, are_rows=False)
            fill_panels(staging, layout.order, margins_of(self._frame_for(bits)), panels)
            return panels

        return self._once(("panels", bits), make)

    def _gaps_worth_having(self, layout: PanelLayout, cold: bool) -> Array:
        """They cost as much as k rows with no bounds. Rows that have bounds gain less, and do not wait for them."""
        k = len(self.exact)
        repaid = self._rows_labelled > 2 * k if cold else self._rows_before > 32 * k
        # Unless all are near, a guided row might find no centroid within reach, and have no label to look a gap up by.
        wanted = repaid and layout.guided and layout.n_groups > 2 and self._all_near
        if wanted and self._measuring_gaps.acquire(blocking=cold):
            try:
                self._gaps = self._gaps if len(self._gaps) else self._measure_gaps(layout)
            finally:
                self._measuring_gaps.release()
        return self._gaps

    def _measure_gaps(self, layout: PanelLayout) -> Array:
        k, panels = len(self.exact), self._panels(layout, 32)
        rows, gaps = np.zeros(k, ROW), np.zeros((k, round_up(layout.n_groups, 4)), np.float32)
        rows["norm"][layout.order], rows["label"] = panels.terms[:, 0].ravel()[:k], np.arange(k)
        slots = np.arange(k + BATCH, dtype=np.uint32) % np.uint32(k)
        staging, scores = new_staging(self._staged, k, 32, are_rows=True), new_scores(layout.group_size)
        measure_gaps(staging, rows, slots, panels, margins_of(self._frame), scores, gaps)
        return gaps


def _no_bounds(n_rows: int, lower: Array) -> Bounds:
    labels, upper = aligned_zeros((2, round_up(n_rows, STRIP)), np.int32)
    return Bounds(labels, upper.view(np.float32), lower)


def _losses(drift: Array) -> Array:
    add_fastest_other(drift)
    return drift


def _by_group(drift: Array, layout: PanelLayout) -> Drift:
    return Drift(drift, np.maximum.reduceat(drift[layout.order], np.arange(0, len(drift), layout.group_size)))
