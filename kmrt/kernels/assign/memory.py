"""This estimates from above the memory that labelling takes, apart from the blocks' bounds."""

import math
import sys

from kmrt.kernels.assign import tuning
from kmrt.kernels.assign.strategy import most_groups_with_gaps, prefers_tree
from kmrt.kernels.assign.yinyang.bounds import BOUND_ROWS
from kmrt.kernels.assign.yinyang.subspace import choosing_bytes, may_repay
from kmrt.kernels.simd.arrays import round_up
from kmrt.kernels.simd.cpu import PANEL

_ALIGNMENT_BYTES = 16 << 20  # a large array is padded to start on a huge page
_SMALL_SCRATCH_BYTES = 1 << 20  # lists, tiles, and a chunk of rows that fits the cache
_SORTING_BYTES = 12 << 20  # the tree's keys for a block of up to 2^20 rows
_PROJECTED_BLOCK_BYTES = 12 << 20  # three quarters of a block in float32


def _yinyang_bytes(k: int, columns: int, threads: int) -> int:
    padded = round_up(columns, 16)
    panels = round_up(k, PANEL) * (9 * padded + 96)  # in int8, int16 and float32, as they are widened, and while packed
    with_bounds = math.isqrt(k * (columns + tuning.GROUP_EXTRA_COLUMNS) // tuning.GROUP_UPKEEP_COLUMNS)
    n_groups = min(max(with_bounds, k // tuning.MAX_GROUP) + 16, k // PANEL + 4)
    gaps = 4 * k * min(n_groups, most_groups_with_gaps(k, columns))
    chunk = round_up(min(k // tuning.CHUNK_CENTROIDS_PER_ROW, tuning.CHUNK_ROWS_FOR_LARGE_K), BOUND_ROWS)
    scratch = 6 * tuning.CHUNK_MAX_ROWS * n_groups + 4 * chunk * padded + 2 * k
    if may_repay(sys.maxsize, k, columns):
        panels = max(choosing_bytes(k, columns), panels + 4 * k * padded)
        scratch += _PROJECTED_BLOCK_BYTES + 8 * tuning.CHUNK_MAX_ROWS * padded
    return panels + gaps + 8 * n_groups * padded + threads * scratch


def labeller_bytes(k: int, columns: int, threads: int) -> int:
    """Return the most that one Labeller and its threads' scratch hold, with a float64 copy of the centroids."""
    padded = round_up(columns, 16)
    centroids = k * (8 * columns + 4 * padded)
    tree = k * (10 * columns + 64) + threads * _SORTING_BYTES  # leaves and boxes, and the keys that sort them
    if prefers_tree(k, columns, keeps_bounds=True):
        filtering = tree
    elif k <= tuning.WIDE_MAX_K:
        filtering = centroids + threads * 16 * padded
    else:
        filtering = max(_yinyang_bytes(k, columns, threads), tree * prefers_tree(k, columns, keeps_bounds=False))
    return centroids + filtering + min(4 * centroids, _ALIGNMENT_BYTES) + threads * _SMALL_SCRATCH_BYTES
