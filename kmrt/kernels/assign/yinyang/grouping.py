"""Groups of neighbouring centroids, and two guides that spare a row with no bounds from visiting every group."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import INFINITY, ZERO, Frame, at_least, blur_of, products
from kmrt.kernels.assign.yinyang.quantize import BATCH, Staging
from kmrt.kernels.assign.yinyang.scores import Panels, Scores, find_leasts, screen_floats
from kmrt.kernels.simd.arrays import aligned_zeros
from kmrt.kernels.simd.cpu import PANEL
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import line_sums
from kmrt.kernels.simd.vectors import lane_sum, load, maximum, multiply_add, splat, sqrt, store
from kmrt.rows import Array

_SMALL = np.float32(2.0**-50)  # keeps squares inside float32


class Tree(NamedTuple):
    """The halvings that made the groups. Node g is group g's leaf, and its own child; the last is the root."""

    directions: Array  # float32 (nodes, d padded to 16)
    cuts: Array  # float32 (nodes,)
    children: Array  # uint32 (nodes, 2)
    depth: int


@kernel
def _project(staged: Array, members: Array, direction: Array, along: Array) -> None:
    """Find the widest direction through the members, by power iteration on a sample, and their places along it."""
    width, stride = staged.shape[1], (len(members) + 63) // 64
    sample = members[::stride]
    for number in range(len(sample)):
        along[number] = number == 0
    for step in range(4):
        mean = ZERO
        for number in range(len(sample)):
            mean += along[number] / np.float32(len(sample))
        squares = splat(ZERO, 16)
        for column in range(0, width, 16):
            total = splat(ZERO, 16)
            for number in range(len(sample)):
                total = multiply_add(load(staged, (sample[number], column), 16), along[number] - mean, total)
            store(direction, column, total * _SMALL)
            squares = multiply_add(total * _SMALL, total * _SMALL, squares)
        length = maximum(sqrt(lane_sum(squares)), _SMALL)
        for column in range(0, width, 16):
            store(direction, column, load(direction, column, 16) / length)
        for number in range(len(members) if step == 3 else len(sample)):
            along[number] = lane_sum(products(staged, members[number] if step == 3 else sample[number], direction))


def group_neighbours(staged: Array, order: Array, size: int) -> Tree:
    """Rearrange `order` into runs of `size` neighbours, by halving along the widest direction again and again."""
    groups = -(-len(order) // size)
    nodes = 2 * groups - 1
    children = np.arange(nodes, dtype=np.uint32).repeat(2).reshape(nodes, 2)
    directions, cuts = aligned_zeros((nodes, staged.shape[1]), np.float32), np.zeros(nodes, np.float32)
    unused, waiting = nodes - 1, [(nodes - 1, 0, groups)] * (groups > 1)
    for node, first, stop in waiting:
        members, middle = order[first * size : stop * size], (first + stop) // 2
        along, half = np.empty(len(members), np.float32), (middle - first) * size
        _project(staged, members, directions[node], along)
        ranks = along.argpartition(half)
        members[:], cuts[node] = members[ranks], along[ranks[half]]
        for side, (low, high) in enumerate([(first, middle), (middle, stop)]):
            children[node, side] = low
            if high - low > 1:
                children[node, side] = unused = unused - 1
                waiting.append((unused, low, high))
    return Tree(directions, cuts, children, (groups - 1).bit_length())


@inlined
def guess_groups(tree: Tree, staging: Staging, lines: Array, nodes: Array) -> None:
    """Walk a batch of the staged `lines` down the tree, leaving their groups in `nodes`."""
    count = len(lines)
    for number in range(count):
        nodes[number] = len(tree.cuts) - 1
    for _ in range(tree.depth):
        for number in range(count):
            store(
                staging.partials, (number, 0), products(staging.floats, lines[number], tree.directions[nodes[number]])
            )
        store(staging.terms, (0, 0), line_sums(staging.partials, 16))
        for number in range(count):
            nodes[number] = tree.children[nodes[number], np.uint8(staging.terms[0, number] > tree.cuts[nodes[number]])]


@kernel
def measure_gaps(
    staging: Staging, rows: Array, slots: Array, panels: Panels, frame: Frame, table: Scores, gaps: Array
) -> None:
    """gaps[j, g] becomes a lower bound on D from centroid j to any other in group g.

    `staging` holds the centroids, `slots` their order, and `rows` their terms, which must be for float32.
    """
    per_group = table.scores.shape[1] // PANEL
    for first in range(0, len(gaps), table.span):
        batch = slots[first : min(first + table.span, len(gaps))]
        for group in range(-(-len(panels.terms) // per_group)):
            n_panels = min(per_group, len(panels.terms) - group * per_group)
            screen_floats(staging, rows, batch, panels, range(group * per_group, group * per_group + n_panels), table)
            find_leasts(table, len(batch), n_panels, staging.partials)
            for number in range(len(batch)):
                root = sqrt(maximum(table.leasts[number], ZERO))
                gaps[batch[number], group] = at_least(root, blur_of(rows[batch[number]].norm, frame), frame)


@kernel
def _nearest_squares(staged: Array, sample: Array, squares: Array) -> None:
    for centroid in range(len(staged)):
        for number in range(len(sample)):
            total = splat(ZERO, 16)
            for column in range(0, staged.shape[1], 16):
                difference = load(staged, (sample[number], column), 16) - load(staged, (centroid, column), 16)
                total = multiply_add(difference, difference, total)
            square = lane_sum(total)
            squares[number] = min(squares[number], square if square > 0 else INFINITY)


def crowding(staged: Array) -> float:
    """How many times a typical centroid's squared length exceeds the squared distance to its nearest neighbour."""
    sample = np.arange(0, len(staged), -(-len(staged) // BATCH))
    squares = np.full(len(sample), np.inf, np.float32)
    _nearest_squares(staged, sample, squares)
    return float(np.sort(np.square(staged[sample], dtype=np.float64).sum(axis=1) / squares)[len(sample) // 2])
