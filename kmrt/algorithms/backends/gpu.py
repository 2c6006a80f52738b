"""This is the Processor of a worker that has a GPU. Importing it imports numba-cuda."""

import threading

from kmrt.algorithms.program import Block
from kmrt.algorithms.views import Selection, View
from kmrt.kernels.cuda.gpu import Gpu
from kmrt.kernels.cuda.operations import GpuDistances, GpuLabeller, GpuPoints, GpuSums
from kmrt.rows import Array


class OnGpu:
    name = "gpu"

    def __init__(self, gpu: Gpu, row_type: str, selection: Selection) -> None:
        self._gpu, self._row_type, self._selection = gpu, row_type, selection
        self._streamed = threading.local()
        self._ruler: GpuDistances | None = None

    def points(self, block: Block, view: View) -> GpuPoints:
        """Blocks stay on the GPU while there is room. A later one stays only until this thread streams another."""
        key = f"gpu points of {self._selection.cache_key}"
        if isinstance(resident := block.cache.get(key), GpuPoints):
            return resident
        if getattr(self._streamed, "view", None) is view:
            streamed: GpuPoints = self._streamed.points
            return streamed
        points = GpuPoints(self._gpu, view.points)
        if self._gpu.has_room():
            block.cache[key] = points
        else:
            self._streamed.view, self._streamed.points = view, points
        return points

    def labeller(self, centroids: Array, bytes_per_row: float, earlier: object) -> GpuLabeller:
        return GpuLabeller(self._gpu, centroids, self._row_type, self._selection.cosine)

    def distances(self, points: GpuPoints, centroids: Array, labels: Array) -> Array:
        ruler = self._ruler
        if ruler is None or ruler.centroids is not centroids:
            ruler = self._ruler = GpuDistances(self._gpu, centroids)
        return ruler.squared_distances(points, labels)

    def sums(self, shape: tuple[int, int, int]) -> GpuSums:
        return GpuSums(self._gpu, shape)
