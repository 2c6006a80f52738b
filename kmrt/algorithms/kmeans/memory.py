"""These estimate the memory that a fit or a labelling needs in one process, beside the rows and the blocks' caches.

The figures count the copies that exist at once, on the master and on a worker together, and a snapshot on its way to
the journal. scripts/benchmarks/memory.py compares them with measured peaks.
"""

from kmrt.algorithms.backends.processors import ACCUMULATOR_BYTES
from kmrt.algorithms.profile import centroid_type
from kmrt.algorithms.program import Shape
from kmrt.kernels.assign import labeller_bytes

_GROWING_BYTES = 1200  # for each centre: its candidates and neighbours along the route, and its appraisal
_ONE_TASK_CELLS = 1 << 27  # a larger input is summed in several tasks, whose total is one more copy of the sums


def labelling_bytes(shape: Shape, k: int, threads: int) -> int:
    return 2 * k * shape.n_columns * centroid_type(shape).itemsize + labeller_bytes(k, shape.n_columns, threads)


def iterating_bytes(shape: Shape, k: int, threads: int) -> int:
    itemsize, cells = centroid_type(shape).itemsize, k * (shape.n_columns + 8)
    sums = 8 * cells * (2 if itemsize == 4 else 3)  # the usual numbers of limbs
    copies = 2 + (shape.n_rows * shape.n_columns > _ONE_TASK_CELLS)  # the running sums, and a task's answer
    all_sums = copies * sums + max(sums, min(threads * sums, ACCUMULATOR_BYTES))
    # There are the means, three sets of centroids and two labellers, which share their scratch and are built in turn.
    return all_sums + cells * (8 + 3 * itemsize) + 3 * labeller_bytes(k, shape.n_columns, threads) // 2


def growing_bytes(shape: Shape, k: int, threads: int) -> int:
    cells = k * (shape.n_columns + 8)
    all_sums = max(10 * cells, min(10 * threads * cells, ACCUMULATOR_BYTES))
    return all_sums + 110 * cells + k * (_GROWING_BYTES + 100 * threads) + labeller_bytes(k, shape.n_columns, threads)


def summary_bytes(shape: Shape, n_rows: int) -> int:
    """A summary is held as its parts, whole, in float32 and in strips, or else as cells with their sums."""
    return 80 * n_rows * (shape.n_columns + 8)
