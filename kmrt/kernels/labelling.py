"""Chooses a filter for a set of centroids, and keeps each block's labels and bounds from one set to the next."""

import threading
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels import lanes, panels
from kmrt.kernels.arrays import aligned_zeros, readonly, round_up
from kmrt.kernels.definition import Points
from kmrt.kernels.machine import HAS_INT8, HAS_VNNI, PANEL, REGISTER_LANES, ROW_LANES, TILE_ROWS
from kmrt.kernels.margins import GROW, choose_frame, measure_drift
from kmrt.kernels.screens import MAX_INT8_COLUMNS, STAGED_POINT, TERMS, Panels, fill_panels, stage_centroids
from kmrt.rows import Array

Filter = Literal["lanes", "float32", "int8"]

_STAGED_BYTES = 400_000  # a chunk of staged rows stays in the second-level cache
_GROUP_CENTROIDS = 32


def _neighbours_together(centroids: Array, order: Array, size: int) -> Array:
    """Halve the centroids along their widest direction, again and again, into runs of `size`."""
    if len(order) <= size:
        return order
    sample = centroids[order[:: -(-len(order) // 128)]]
    sample -= sample.mean(axis=0)
    direction = sample[0]
    for _ in range(3):  # einsum, because BLAS would leave threads spinning beside ours
        direction = np.einsum("ij,i->j", sample, np.einsum("ij,j->i", sample, direction / (abs(direction).max() or 1)))
    order = order[np.argsort(np.einsum("ij,j->i", centroids[order], direction / (abs(direction).max() or 1)))]
    half = -(-len(order) // size) // 2 * size
    return np.concatenate([_neighbours_together(centroids, part, size) for part in (order[:half], order[half:])])


class _Layout:
    """What stays the same from one set of centroids to the next. Bounds mean nothing outside their layout."""

    def __init__(self, staged: Array, columns: int, scale: float, bytes_per_row: float, only: Filter | None) -> None:
        k = len(staged)
        self.scale, self.columns, self.only = scale, columns, only
        self.in_lanes = only == "lanes" if only else columns <= 24 and k * (columns + 2) <= 1500
        self.int8_pays = only == "int8" if only else HAS_INT8 and 32 <= columns <= MAX_INT8_COLUMNS and k > PANEL
        self._scratch = threading.local()
        if self.in_lanes:
            return
        n_panels = -(-k // PANEL)
        most_groups = max(1, int(bytes_per_row) // 4 - 2)
        self.panels_per_group = max(_GROUP_CENTROIDS // PANEL, -(-n_panels // most_groups))
        self.n_groups = -(-n_panels // self.panels_per_group)
        group_size = self.panels_per_group * PANEL
        self.order = _neighbours_together(
            np.clip(staged, -(2.0**30), 2.0**30), np.arange(k, dtype=np.int32), group_size
        )
        self.members = aligned_zeros((n_panels, PANEL), np.int32)
        self.members.fill(-1)
        self.members.ravel()[:k] = self.order
        self.group = np.empty(k, np.uint32)
        self.group[self.order] = np.arange(k) // group_size
        self.group_starts = np.arange(0, k, group_size)

    def scratch(self, n_rows: int) -> Any:
        """This thread's."""
        if getattr(self._scratch, "n_rows", -1) < n_rows:
            self._scratch.n_rows = n_rows
            self._scratch.arrays = self._lane_scratch() if self.in_lanes else self._panel_scratch(n_rows)
        return self._scratch.arrays

    def _lane_scratch(self) -> lanes.LaneScratch:
        return lanes.LaneScratch(
            listed=np.empty(lanes.CHUNK + 128, np.uint32),
            staged=aligned_zeros((self.columns, ROW_LANES), np.float32),
            labels=np.empty(ROW_LANES, np.int32),
            slack=np.empty(ROW_LANES, np.float32),
        )

    def _panel_scratch(self, n_rows: int) -> panels.PanelScratch:
        width = round_up(self.columns, 16)
        chunk = round_up(min(max(_STAGED_BYTES // (4 * width), 128), 2048, max(n_rows, 1)), panels.STRIP)
        return panels.PanelScratch(
            rows=aligned_zeros((chunk,), STAGED_POINT),
            staged=aligned_zeros((chunk, width), np.float32),
            quantised=aligned_zeros((chunk, width // 4), np.int32),
            doubtful=np.empty(chunk, np.uint16),
            listed=np.zeros(self.n_groups * (chunk + TILE_ROWS), np.uint16),
            ends=np.empty(self.n_groups, np.int64),
            dots=aligned_zeros((TILE_ROWS, PANEL), np.float32),
        )

    def judge_int8(self, n_staged: int, n_scored: int, n_contests: int) -> None:
        """Give int8 up when its contests cost more than its products save. The costs are rough cycles."""
        saved = n_scored * self.columns * PANEL / (2 * REGISTER_LANES) * (0.75 if HAS_VNNI else 0.4)
        spent = n_staged * (20 + self.columns / 4) + (n_contests - n_staged) * (80 + self.columns / 4)
        if spent > saved and not self.only:
            self.int8_pays = False


@dataclass
class Labelled:
    """A block's labels under some centroids, with the bounds that make the next labelling cheap."""

    centroids: Array  # the `exact` of the Labeller
    layout: _Layout
    n_rows: int
    bounds: panels.Bounds  # with lanes, `upper` holds the slack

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
        """Bounds from `earlier`, and from those before it, carry over. They take up to `bytes_per_row`, or 12."""
        self.centroids = centroids
        self.exact = readonly(np.ascontiguousarray(centroids, np.float64))
        k, columns = centroids.shape
        layout = earlier._layout if earlier and earlier.centroids.shape == centroids.shape else None
        self._frame = choose_frame(self.exact, np.dtype(row_type), cosine, layout.scale if layout else None)
        self._staged = aligned_zeros((k, len(self._frame.offset)), np.float32)
        stage_centroids(self.exact, self._frame, self._staged)
        if layout is None or layout.scale != self._frame.scale:
            layout = _Layout(self._staged, columns, self._frame.scale, bytes_per_row, only)
        self._layout: _Layout = layout
        self._lock = threading.Lock()
        self._panels: dict[bool, Panels] = {}
        self._drifts: dict[int, tuple[Array, Any]] = {}

    def label(self, points: Points, known: Labelled | None = None) -> Labelled:
        """`known`, an earlier labelling of the same points, is used up."""
        layout, n_rows = self._layout, len(points.values)
        if known is not None and known.centroids is self.exact:
            return known
        if known is None or known.layout is not layout:
            known = Labelled(self.exact, layout, n_rows, self._no_bounds(n_rows))
        drift, bounds, scratch = self._drift_from(known.centroids), known.bounds, layout.scratch(n_rows)
        if layout.in_lanes:
            lanes.label_in_lanes(
                points, self.exact, self._staged, self._frame, drift, bounds.labels, bounds.upper, scratch
            )
        else:
            int8 = layout.int8_pays
            centroids = panels.Centroids(self.exact, self._staged, layout.group, layout.panels_per_group)
            counts = panels.label_in_panels(
                points, centroids, self._panels_for(int8), self._frame, drift, bounds, scratch
            )
            self.counts = counts
            if int8:
                layout.judge_int8(*counts)
        return Labelled(self.exact, layout, n_rows, bounds)

    def _no_bounds(self, n_rows: int) -> panels.Bounds:
        strips, in_lanes = -(-n_rows // panels.STRIP), self._layout.in_lanes
        return panels.Bounds(
            labels=np.zeros(strips * panels.STRIP, np.int32),
            upper=np.full(strips * panels.STRIP, 0 if in_lanes else np.inf, np.float32),
            lower=aligned_zeros((strips, 0 if in_lanes else self._layout.n_groups, panels.STRIP), np.float32),
        )

    def _drift_from(self, before: Array) -> Any:
        with self._lock:
            if id(before) not in self._drifts:
                layout, drift = self._layout, np.empty(len(before), np.float32)
                measure_drift(before, self.exact, layout.scale, drift)
                # `before` is held so that its id stays its own.
                self._drifts[id(before)] = before, (_losses(drift) if layout.in_lanes else _by_group(drift, layout))
            return self._drifts[id(before)][1]

    def _panels_for(self, int8: bool) -> Panels:
        with self._lock:
            if int8 not in self._panels:
                members, columns, (k, width) = self._layout.members, self._layout.columns, self._staged.shape
                self._panels[int8] = made = Panels(
                    members=members,
                    terms=aligned_zeros((len(members), len(TERMS), PANEL), np.float32),
                    floats=aligned_zeros((0 if int8 else len(members), 1 + columns, PANEL), np.float32),
                    words=aligned_zeros((len(members) if int8 else 0, 1 + -(-columns // 4), PANEL), np.int32),
                )
                fill_panels(
                    self._staged, self._frame, made, np.empty((k, width // 4), np.int32), np.empty(k, STAGED_POINT)
                )
            return self._panels[int8]


def _losses(drift: Array) -> Array:
    """A row loses the most slack when its centroid moves away and the fastest of the others moves closer."""
    drift = np.where(drift < 2.0**100, drift, np.float32(np.inf))
    fastest = drift.argmax()
    others = np.full_like(drift, drift[fastest])
    others[fastest] = np.partition(drift, len(drift) - 2)[len(drift) - 2]
    losses: Array = (drift + others) * GROW
    return losses


def _by_group(drift: Array, layout: _Layout) -> panels.Drift:
    return panels.Drift(drift, np.maximum.reduceat(drift[layout.order], layout.group_starts))
