"""Before a GPU is trusted with a job, it must give the CPU's bytes on rows chosen to be hard."""

import numpy as np

from kmrt.kernels.assign import Labeller
from kmrt.kernels.cuda.gpu import DeviceError, Gpu
from kmrt.kernels.cuda.operations import GpuDistances, GpuLabeller, GpuPoints, GpuSums
from kmrt.kernels.cuda.shared import SIMULATED
from kmrt.kernels.definition import Points, as_points, lengths, squared_distances
from kmrt.kernels.ranges import column_ranges
from kmrt.kernels.simd.arrays import aligned_zeros, readonly
from kmrt.kernels.sums import choose_grid, move_points
from kmrt.rows import Array

# Rows, columns, centroids, and whether under cosine with weights. Every tile at an edge is partial. On a GPU the first
# case fills each pinned buffer more than once and gives a slice several tiles; the second has many slices.
_CASES = [(6, 3, 5, True)] if SIMULATED else [(140_001, 37, 70, False), (3_001, 19, 1_001, True)]


def differences(gpu: Gpu, points: Points, centroids: Array) -> list[str]:
    """Return which of the GPU's labels, distances and sums are not the CPU's."""
    row_type = np.float16 if points.values.dtype == np.uint16 else points.values.dtype
    cosine, placed = len(points.norms) > 0, GpuPoints(gpu, points)
    labeller = Labeller(centroids, row_type, cosine=cosine)
    labels = readonly(labeller.label(points).labels)
    same = {"labels": np.array_equal(GpuLabeller(gpu, centroids, row_type, cosine).label(placed).labels, labels)}

    others = readonly(np.roll(labels, 1))
    distances = GpuDistances(gpu, labeller.exact).squared_distances(placed, others)
    same["distances"] = np.array_equal(distances, squared_distances(points, labeller.exact, others))

    largest = (np.append(column_ranges(points.values)[0], 0) + 1) * points.weights.max(initial=1)
    grid = choose_grid(largest, largest * 2.0**-40, 53, len(labels))
    k, shape = len(centroids), (len(centroids), grid.limbs, len(grid.scales))
    expected, sums, touched = aligned_zeros(shape, np.int64), GpuSums(gpu, shape), np.zeros(k, np.bool_)
    for before, after in (others[:0], others), (others, labels):
        move_points(points, before, after, grid, expected, touched)
        sums.move(placed, before, after, grid, touched)
    same["sums"] = np.array_equal(sums.take(np.arange(k)), expected)
    return [name for name, equal in same.items() if not equal]


def hard_case(n_rows: int, columns: int, k: int, row_type: str, cosine: bool) -> tuple[Points, Array]:
    """Make equal centroids, centroids closer than float32 can tell, and a row too far out for the filter."""
    generator = np.random.default_rng(0)
    values = (generator.random((n_rows, columns)) * 100 + 1).astype(row_type)
    centroids = generator.random((k, columns)) * 100 + 1
    if cosine:
        centroids /= lengths(centroids)[:, None]
    centroids[-1] = centroids[0]
    twins = k // 3
    centroids[twins : 2 * twins] = centroids[:twins] * (1 + 1e-9 * generator.standard_normal((twins, columns)))
    if values.itemsize >= 4:
        values[-1] *= 1e9
    weights = generator.random(n_rows) if cosine else None
    return as_points(values, weights, lengths(values) if cosine else None), centroids


def open_checked(index: int, row_type: str) -> Gpu:
    """Raise DeviceError on any difference. This also compiles every kernel that a job on such rows will launch."""
    gpu = Gpu(index)
    for n_rows, columns, k, cosine in _CASES:
        if wrong := differences(gpu, *hard_case(n_rows, columns, k, row_type, cosine)):
            raise DeviceError(f"in the self-check its {' and '.join(wrong)} were not the CPU's")
    return gpu
