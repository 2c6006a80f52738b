"""The centroids are halved along their widest column, again and again, into *leaves* of LEAF neighbours.

The first half always takes a power of two of full leaves, so the tree needs no pointers: FAN leaves in a row are the
children of a *node*, FAN such nodes in a row are those of a node on the next level, and so on. A node holds the *box*
of each child, which is the range of each column among its centroids.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, float_bits, lane_min, load, where
from kmrt.rows import Array

LEAF, FAN = 16, 16
LOW, HIGH = 0, 1
INDEX_MASK = (1 << 32) - 1  # a *key* has what to sort by in its high half, and an index in its low half

_SAMPLE = 32  # centroids that show which column is the widest


class KdTree(NamedTuple):
    """Lanes with no centroid or child are at infinity."""

    leaves: Array  # float64 (leaves, d, LEAF)
    members: Array  # int32 (leaves * LEAF,): the centroid in each lane
    boxes: Array  # float64 (nodes, d, 2, FAN), level by level from the leaves' parents to the root
    level_starts: Array  # int64 (levels + 1,): each level's first node, and then their number
    axes: Array  # uint32 (a power of two,): for each leaf, the column that was halved just before it
    cuts: Array  # float64, likewise: the value at which it was
    leaf_of: Array  # uint32 (k,)


@inlined
def _widest_column(centroids: Array, keys: Array) -> int:
    widest, most = 0, 0.0
    for column in range(centroids.shape[1]):
        low, high = np.inf, -np.inf
        for place in range(0, len(keys), (len(keys) + _SAMPLE - 1) // _SAMPLE):
            value = np.float64(centroids[np.uint32(keys[np.uint64(place)]), column])
            low, high = min(low, value), max(high, value)
        if high - low > most:
            widest, most = column, high - low
    return widest


@kernel
def _key_by_widest(centroids: Array, keys: Array, half: int, axes: Array) -> None:
    """Key each run of twice `half` centroids by its widest column. Rounding a key can only make the boxes overlap."""
    for middle in range(half, len(keys), 2 * half):
        run = keys[middle - half : middle + half]
        axes[middle // LEAF] = axis = np.uint32(_widest_column(centroids, run))
        origin = centroids[np.uint32(run[0]), axis]
        for place in range(len(run)):
            centroid = np.uint32(run[place])
            word = np.int64(float_bits(centroids[centroid, axis] - np.float64(origin)))
            run[place] = (word ^ (word >> 63 & (1 << 63) - 1)) & ~INDEX_MASK | centroid  # in the order of the floats


@inlined
def _set_box(boxes: Array, start: int, child: int, column: int, lows: Lanes, highs: Lanes) -> None:
    node, lane = start + child // FAN, child % FAN
    boxes[node, column, LOW, lane] = lane_min(lows)
    boxes[node, column, HIGH, lane] = -lane_min(where(highs < np.inf, -highs, np.inf))


@kernel
def _fill_tree(centroids: Array, keys: Array, tree: KdTree) -> None:
    leaves, boxes, starts = tree.leaves, tree.boxes, tree.level_starts
    for place in range(len(tree.members)):
        centroid = np.uint32(keys[min(place, len(keys) - 1)])
        tree.members[place], tree.leaf_of[centroid] = centroid, place // LEAF
        for column in range(centroids.shape[1]):
            leaves[place // LEAF, column, place % LEAF] = centroids[centroid, column] if place < len(keys) else np.inf
    for leaf in range(len(leaves)):
        for column in range(centroids.shape[1]):
            values = load(leaves, (leaf, column, 0), LEAF)
            _set_box(boxes, 0, leaf, column, values, values)
    for level in range(1, len(starts) - 1):
        for node in range(starts[level - 1], starts[level]):
            for column in range(centroids.shape[1]):
                lows, highs = load(boxes, (node, column, LOW, 0), FAN), load(boxes, (node, column, HIGH, 0), FAN)
                _set_box(boxes, starts[level], node - starts[level - 1], column, lows, highs)


def _new_tree(k: int, n_leaves: int, columns: int) -> KdTree:
    starts, count = [0], n_leaves
    while count > 1 or len(starts) == 1:
        count = -(-count // FAN)
        starts.append(starts[-1] + count)
    boxes, n_cuts = aligned_zeros((starts[-1], columns, 2, FAN), np.float64), 1 << (n_leaves - 1).bit_length()
    boxes[:] = np.inf
    return KdTree(
        leaves=aligned_zeros((n_leaves, columns, LEAF), np.float64),
        members=np.empty(n_leaves * LEAF, np.int32),
        boxes=boxes,
        level_starts=np.array(starts, np.int64),
        axes=np.zeros(n_cuts, np.uint32),
        cuts=np.full(n_cuts, np.inf),
        leaf_of=np.zeros(k, np.uint32),
    )


def build_tree(centroids: Array, chosen: Array) -> KdTree:
    """Build the tree of the `chosen` indexes of the centroids (k, d), in time k log k."""
    keys = chosen.astype(np.int64)
    tree = _new_tree(len(centroids), -(-len(keys) // LEAF), centroids.shape[1])
    half = len(tree.cuts) * LEAF // 2
    while half >= LEAF:
        _key_by_widest(centroids, keys, half, tree.axes)
        whole = len(keys) - len(keys) % (2 * half)
        keys[:whole].reshape(-1, 2 * half).partition(half)
        if len(keys) - whole > half:
            keys[whole:].partition(half)
        middles = np.arange(half, len(keys), 2 * half)
        tree.cuts[middles // LEAF] = centroids[keys[middles] & INDEX_MASK, tree.axes[middles // LEAF]]
        half //= 2
    _fill_tree(centroids, keys, tree)
    return tree
