"""A row starts at a likely leaf and climbs to the root, entering each box that is no farther than its best centroid.

This filter's error is zero. A leaf's lanes do the definition's own float64 operations, in its order, and so do a node's
on the point of each box that is nearest to the row. In each column, that point is no farther from the row than any
centroid in the box. Rounding never reverses an order, so no rounded difference, square or partial sum of the box can
exceed the centroid's. A box is entered on a tie too, as it may hold a lower index.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.kdtree.build import FAN, HIGH, INDEX_MASK, LEAF, LOW, KdTree
from kmrt.kernels.definition import Points
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import (
    Index,
    Lanes,
    bits,
    lane_min,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    splat,
    store,
    to_float64,
    where,
)
from kmrt.rows import Array

_GUESS_ROWS = 128  # go down the tree together, so that none waits for its own last step
_ROWS_AHEAD = 8
_LARGEST_ORDINARY = 2.0**300  # a little below the largest valid value
_LARGEST_SEARCHED = 2.0**400  # a row beyond this is invalid, and is about to be refused
_BELOW_PADDING = np.finfo(np.float64).max
_LANE_BITS = 1 << np.arange(FAN)


class TreeBounds(NamedTuple):
    """A row keeps only its label, whose leaf is where its next search starts."""

    labels: Array  # int32 (n,)


class _Path(NamedTuple):
    """These say, for each level, where one row's search stands."""

    squares: Array  # float64 (levels, FAN): the squared distance to each box
    unseen: Array  # int64 (levels,): a bit for each child that has yet to be entered


@kernel
def _guess_leaves(points: Points, tree: KdTree, leaves: Array) -> None:
    """Follow the cuts down from the root. `leaves` arrives zeroed."""
    for first in range(0, len(leaves), _GUESS_ROWS):
        step = len(tree.cuts) // 2
        while step:
            for row in range(np.uint64(first), np.uint64(min(first + _GUESS_ROWS, len(leaves)))):
                middle = np.uint64(leaves[row] + step)
                cut = tree.cuts[middle] * points.norms[row] if len(points.norms) else tree.cuts[middle]
                leaves[row] += step * (to_float64(points.values[row, tree.axes[middle]]) > cut)
            step //= 2


@inlined
def _box_squares(point: Array, boxes: Array, node: Index) -> Lanes:
    total = splat(0.0, FAN)
    for column in range(len(point)):
        value = splat(point[column], FAN)
        low, high = load(boxes, (node, column, LOW, 0), FAN), load(boxes, (node, column, HIGH, 0), FAN)
        difference = value - minimum(maximum(value, low), high)
        total = total + difference * difference
    return total


@inlined
def _try_leaf(point: Array, tree: KdTree, leaf: Index, least: float, label: int) -> tuple[float, int]:
    """Return the least squared distance so far, and the lowest index of a centroid at it."""
    total = splat(0.0, LEAF)
    for column in range(len(point)):
        difference = point[column] - load(tree.leaves, (leaf, column, 0), LEAF)
        total = total + difference * difference
    if ~bits(total > least) & (1 << LEAF) - 1:
        square = lane_min(total)
        tied = bits(total == square)
        label = label if square == least else INDEX_MASK
        least = square
        while tied:
            label = min(label, tree.members[np.uint64(leaf * LEAF + lowest_bit(tied))])
            tied &= tied - 1
    return least, label


@inlined
def _search(point: Array, tree: KdTree, leaf: int, path: _Path) -> int:
    """Return the label of a finite point."""
    least, label = _try_leaf(point, tree, leaf, _BELOW_PADDING, 0)
    ancestor = leaf
    for top in range(len(path.unseen)):
        unseen, ancestor = (1 << FAN) - 1 - (1 << ancestor % FAN), ancestor // FAN
        level, node = top, ancestor
        while level <= top:
            squares = _box_squares(point, tree.boxes, tree.level_starts[np.uint64(level)] + node)
            unseen &= ~bits(squares > least)
            if level == 0:
                while unseen:
                    least, label = _try_leaf(point, tree, node * FAN + lowest_bit(unseen), least, label)
                    unseen &= (unseen - 1) & ~bits(squares > least)
            while not unseen:
                level, node = level + 1, node // FAN
                if level > top:
                    break
                squares = load(path.squares, (level, 0), FAN)
                unseen = path.unseen[np.uint64(level)] & ~bits(squares > least)
            if unseen:  # enter the nearest, which makes up for a poor start
                nearest = lane_min(where((load(_LANE_BITS, 0, FAN) & unseen) > 0, squares, np.inf))
                child = lowest_bit(bits(squares == nearest) & unseen)
                store(path.squares, (level, 0), squares)
                path.unseen[np.uint64(level)] = unseen - (1 << child)
                level, node, unseen = level - 1, node * FAN + child, (1 << FAN) - 1
    return label


@kernel
def _label_in_order(points: Points, keys: Array, tree: KdTree, labels: Array, point: Array, path: _Path) -> int:
    n_out_of_range = 0
    for place in range(len(keys)):
        prefetch(points.values, (keys[min(place + _ROWS_AHEAD, len(keys) - 1)] & INDEX_MASK, 0))
        row, size = np.uint32(keys[place]), 0.0
        for column in range(len(point)):
            value = to_float64(points.values[row, column])
            point[column] = value = value / points.norms[row] if len(points.norms) else value
            size += abs(value)
        n_out_of_range += not size < _LARGEST_ORDINARY
        labels[row] = _search(point, tree, keys[place] >> 32, path) if size < _LARGEST_SEARCHED else 0
    return n_out_of_range


def label_by_tree(points: Points, tree: KdTree, known: TreeBounds | None, sort: bool) -> tuple[TreeBounds, int]:
    """Return the labels, and how many rows may be invalid. If `sort`, rows that start in nearby leaves go together."""
    n_rows, columns = points.values.shape
    if known is None:
        known, keys = TreeBounds(np.empty(n_rows, np.int32)), np.zeros(n_rows, np.int64)
        _guess_leaves(points, tree, keys)
    else:
        keys = tree.leaf_of[known.labels].astype(np.int64)
    keys <<= 32
    keys |= np.arange(n_rows, dtype=np.uint32)
    if sort:
        keys.sort()
    levels = len(tree.level_starts) - 1
    path = _Path(aligned_zeros((levels, FAN), np.float64), np.empty(levels, np.int64))
    return known, _label_in_order(points, keys, tree, known.labels, np.empty(columns), path)
