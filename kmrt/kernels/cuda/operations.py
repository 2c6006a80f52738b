"""These give labels, distances and sums on a GPU, in the form that the CPU's have. Labels live on the host."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from kmrt.kernels.assign import choose_frame, scale_centroids
from kmrt.kernels.cuda import device
from kmrt.kernels.cuda.device import TILE
from kmrt.kernels.cuda.gpu import FULL_GRID, Gpu
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import aligned_zeros, readonly, round_up
from kmrt.kernels.sums import Grid
from kmrt.rows import Array


class GpuPoints:
    def __init__(self, gpu: Gpu, points: Points) -> None:
        self.n_rows, self.columns = points.values.shape
        self.weighs = points.weights > 0  # empty when all do
        self.nbytes = self.weighs.nbytes  # of the host's memory
        values = points.values.view(np.float16) if points.values.dtype == np.uint16 else points.values
        with gpu.channel() as channel:
            self.on_gpu = Points(*map(channel.upload, (values, points.weights, points.norms)))


@dataclass
class GpuLabelled:
    centroids: Array  # the `exact` of the labeller
    labels: Array

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes


class GpuLabeller:
    """Labels blocks of points under one set of centroids. Threads may share it."""

    def __init__(self, gpu: Gpu, centroids: Array, row_type: DTypeLike, cosine: bool) -> None:
        self._gpu, self.exact = gpu, readonly(np.ascontiguousarray(centroids, np.float64))
        k, columns = centroids.shape
        frame = choose_frame(self.exact, np.dtype(row_type), cosine, None)
        scaled = aligned_zeros((k, len(frame.offset)), np.float32)
        scale_centroids(self.exact, frame, scaled)
        by_column = np.full((columns, round_up(k, TILE)), np.inf, np.float32)
        by_column[:, :k] = scaled[:, :columns].T
        with gpu.channel() as channel:
            self._on_gpu = channel.upload(self.exact), channel.upload(by_column)
            self._frame = frame._replace(offset=channel.upload(frame.offset))

    def label(self, points: GpuPoints, known: GpuLabelled | None = None) -> GpuLabelled:
        if known is not None and known.centroids is self.exact:
            return known
        if not points.n_rows:
            return GpuLabelled(self.exact, np.empty(0, np.int32))
        rows, (exact, scaled_centroids), frame = points.on_gpu, self._on_gpu, self._frame
        padded, k = round_up(points.n_rows, TILE), len(self.exact)
        tiles = padded // TILE
        slice_size = round_up(-(-k // max(FULL_GRID // tiles, 1)), TILE)
        shape = (-(-k // slice_size), padded)
        with self._gpu.channel() as channel:
            scaled = channel.scratch("scaled", (points.columns, padded), np.float32)
            abs_errors = channel.scratch("abs errors", (padded,), np.float32)
            labels = channel.scratch("labels", (padded,), np.int32)
            scores = device.TopTwo(
                channel.scratch("best", shape, np.float32),
                channel.scratch("second", shape, np.float32),
                channel.scratch("best labels", shape, np.int32),
            )
            channel.launch(device.scale_rows, tiles, rows, frame, scaled, abs_errors)
            channel.launch(device.score, (tiles, shape[0]), scaled, scaled_centroids, slice_size, scores)
            channel.launch(
                device.decide,
                tiles,
                rows,
                exact,
                frame,
                scaled,
                abs_errors,
                scaled_centroids,
                slice_size,
                scores,
                labels,
            )
            return GpuLabelled(self.exact, channel.download(labels, points.n_rows))


class GpuDistances:
    """Measures by the definition, from the `centroids`."""

    def __init__(self, gpu: Gpu, centroids: Array) -> None:
        self._gpu, self.centroids = gpu, centroids
        with gpu.channel() as channel:
            self._on_gpu = channel.upload(np.ascontiguousarray(centroids, np.float64))

    def squared_distances(self, points: GpuPoints, labels: Array) -> Array:
        if not points.n_rows:
            return np.empty(0)
        with self._gpu.channel() as channel:
            sent = channel.send("labels", np.asarray(labels, np.int32))
            distances = channel.scratch("distances", (points.n_rows,), np.float64)
            channel.launch_over(device.measure, points.n_rows, points.on_gpu, self._on_gpu, sent, distances)
            return channel.download(distances, points.n_rows)


class GpuSums:
    """Holds the clusters' sums, which are zero at first. Threads may share them."""

    def __init__(self, gpu: Gpu, shape: tuple[int, int, int]) -> None:
        self._gpu, self.shape = gpu, shape
        with gpu.channel() as channel:
            self._on_gpu = channel.upload(np.zeros(shape, np.int64))

    def move(self, points: GpuPoints, before: Array, after: Array, grid: Grid, touched: Array) -> int:
        """Move points between the sums, as `move_points` does."""
        rows = np.flatnonzero(before != after) if len(before) else np.arange(len(after))
        if not len(rows):
            return 0
        moves = np.empty((len(rows), 3), np.int32)
        moves[:, 0], moves[:, 1], moves[:, 2] = rows, before[rows] if len(before) else -1, after[rows]
        touched[moves[:, 1:] if len(before) else after] = True
        with self._gpu.channel() as channel:
            sent = channel.send("moves", moves), grid._replace(scales=channel.send("scales", grid.scales))
            cells = len(rows) * (points.columns + 1)
            channel.launch_over(device.move, cells, points.on_gpu, *sent, self._on_gpu)
        return int(np.count_nonzero(points.weighs[rows])) if len(points.weighs) else len(rows)

    def take(self, clusters: Array) -> Array:
        """Return the sums of `clusters`, and set them to zero."""
        shape = (len(clusters), *self.shape[1:])
        if not (cells := shape[0] * shape[1] * shape[2]):
            return np.zeros(shape, np.int64)
        with self._gpu.channel() as channel:
            part = channel.scratch("part", (cells,), np.int64)[:cells]
            channel.launch_over(device.take, cells, self._on_gpu, channel.send("clusters", clusters), part)
            return channel.download(part, cells).reshape(shape)
