"""Neighbouring centroids are grouped by a principal-direction tree, which can also guess the group nearest to a row."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import ZERO
from kmrt.kernels.assign.frame import partial_dot
from kmrt.kernels.assign.yinyang.quantize import Operand
from kmrt.kernels.simd.arrays import aligned_zeros, round_up
from kmrt.kernels.simd.cpu import PANEL
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.transpose import horizontal_sums
from kmrt.kernels.simd.vectors import lane_sum, load, maximum, multiply_add, splat, sqrt, store
from kmrt.rows import Array

_SMALL = np.float32(2.0**-50)  # keeps squares inside float32


class Tree(NamedTuple):
    """These halvings made the groups. Node g is group g's leaf, and its own child; the last is the root."""

    directions: Array  # float32 (nodes, d padded to 16)
    cuts: Array  # float32 (nodes,)
    children: Array  # uint32 (nodes, 2)
    depth: int


class Groups(NamedTuple):
    """The centroids are taken in `order`, `size` to a group."""

    size: int  # a multiple of PANEL
    n_groups: int
    order: Array  # uint32 (k,)
    members: Array  # int32 (k padded to PANEL,): the same, and then -1
    of_centroid: Array  # uint32 (k,)
    tree: Tree


@kernel
def _project(scaled: Array, members: Array, direction: Array, along: Array) -> None:
    """Find the widest direction through the members, by power iteration on a sample, and their places along it."""
    width, stride = scaled.shape[1], (len(members) + 63) // 64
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
                total = multiply_add(load(scaled, (sample[number], column), 16), along[number] - mean, total)
            store(direction, column, total * _SMALL)
            squares = multiply_add(total * _SMALL, total * _SMALL, squares)
        length = maximum(sqrt(lane_sum(squares)), _SMALL)
        for column in range(0, width, 16):
            store(direction, column, load(direction, column, 16) / length)
        for number in range(len(members) if step == 3 else len(sample)):
            along[number] = lane_sum(partial_dot(scaled, members[number] if step == 3 else sample[number], direction))


def _sort_neighbours(scaled: Array, order: Array, size: int) -> Tree:
    """Rearrange `order` into runs of `size` neighbours, by halving along the widest direction again and again."""
    groups = -(-len(order) // size)
    nodes = 2 * groups - 1
    children = np.arange(nodes, dtype=np.uint32).repeat(2).reshape(nodes, 2)
    directions, cuts = aligned_zeros((nodes, scaled.shape[1]), np.float32), np.zeros(nodes, np.float32)
    unused, waiting = nodes - 1, [(nodes - 1, 0, groups)] * (groups > 1)
    for node, first, stop in waiting:
        members, middle = order[first * size : stop * size], (first + stop) // 2
        along, half = np.empty(len(members), np.float32), (middle - first) * size
        _project(scaled, members, directions[node], along)
        ranks = along.argpartition(half)
        members[:], cuts[node] = members[ranks], along[ranks[half]]
        for side, (low, high) in enumerate([(first, middle), (middle, stop)]):
            children[node, side] = low
            if high - low > 1:
                children[node, side] = unused = unused - 1
                waiting.append((unused, low, high))
    return Tree(directions, cuts, children, (groups - 1).bit_length())


def _as_groups(order: Array, size: int, tree: Tree) -> Groups:
    k = len(order)
    members, of_centroid = aligned_zeros((round_up(k, PANEL),), np.int32), np.empty(k, np.uint32)
    members[:k], members[k:], of_centroid[order] = order, -1, np.arange(k) // size
    return Groups(size, -(-k // size), order, members, of_centroid, tree)


def group_centroids(scaled: Array, size: int, by_position: bool) -> Groups:
    """Group neighbours if `by_position`, and otherwise take the centroids as they come."""
    order = np.arange(len(scaled), dtype=np.uint32)
    return _as_groups(order, size, _sort_neighbours(scaled, order, size if by_position else len(scaled)))


def regroup_by_drift(scaled: Array, groups: Groups, drift: Array, n_tiers: int) -> Groups:
    """Group neighbours within tiers: the centroids that stand still, and `n_tiers` of the rest by their drift."""
    order = np.argsort(drift, kind="stable").astype(np.uint32)
    n_still = int(np.count_nonzero(drift == drift.min())) // groups.size
    edges = np.linspace(n_still, groups.n_groups, n_tiers + 1).astype(int) * groups.size
    for tier in np.split(order, edges[:-1]):
        if len(tier):
            _sort_neighbours(scaled, tier, groups.size)
    return _as_groups(order, groups.size, groups.tree)


@inlined
def guess_groups(tree: Tree, scaled: Array, operand: Operand, sources: Array, nodes: Array) -> None:
    """Walk a batch of scaled rows, the `sources`, down the tree, and leave their groups in `nodes`."""
    count = len(sources)
    for number in range(count):
        nodes[number] = len(tree.cuts) - 1
    for _ in range(tree.depth):
        for number in range(count):
            store(operand.partials, (number, 0), partial_dot(scaled, sources[number], tree.directions[nodes[number]]))
        store(operand.terms, (0, 0), horizontal_sums(operand.partials, 16))
        for number in range(count):
            nodes[number] = tree.children[nodes[number], np.uint8(operand.terms[0, number] > tree.cuts[nodes[number]])]
