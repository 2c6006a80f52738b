"""What each cluster costs and what its centre is worth, in totals that any grouping of the rows gives alike."""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.seeding.neighbours import Nearest
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.simd.jit import kernel
from kmrt.rows import Array

CEILING = 1 << 61  # totals saturate here, which keeps their addition associative


class Tallies(NamedTuple):
    """Each cluster has a few lotteries. A row takes part in one, with a chance in proportion to its error."""

    totals: Array  # int64 (k, 2): the error, and how much it would grow without this centre; both scaled
    priorities: Array  # float64 (k, lotteries): those of the winners, or zero
    winners: Array  # int64 (k, lotteries): their rows in the whole input


def new_tallies(k: int, lotteries: int) -> Tallies:
    return Tallies(np.zeros((k, 2), np.int64), np.zeros((k, lotteries)), np.zeros((k, lotteries), np.int64))


@kernel
def _add(
    labels: Array, squares: Array, weights: Array, draws: Array, indexes: Array, scale: float, to: Tallies
) -> None:
    for row in range(len(labels)):
        label, weight = np.uint32(labels[row]), weights[row] if len(weights) else 1.0
        if weight > 0:
            error, utility = weight * squares[row, 0], weight * (squares[row, 1] - squares[row, 0])
            to.totals[label, 0] = min(to.totals[label, 0] + np.int64(min(error * scale, CEILING)), CEILING)
            to.totals[label, 1] = min(to.totals[label, 1] + np.int64(min(utility * scale, CEILING)), CEILING)
            draw = draws[row] * to.winners.shape[1]
            lottery = np.uint32(draw)
            priority, held = error / (lottery + 1 - draw), to.priorities[label, lottery]
            if priority > held or (priority == held and indexes[row] < to.winners[label, lottery]):
                to.priorities[label, lottery], to.winners[label, lottery] = priority, indexes[row]


def add_rows(to: Tallies, found: Nearest, weights: Array, draws: Array, indexes: Array, scale: float) -> None:
    """Count rows in. `draws` is uniform, and `weights` is empty when all are 1."""
    _add(found.labels, found.squares, weights, draws, readonly(indexes), scale, to)


def merge(left: Tallies, right: Tallies) -> Tallies:
    ties = (right.priorities == left.priorities) & (right.winners < left.winners)
    return Tallies(
        np.minimum(left.totals + right.totals, CEILING),
        np.maximum(left.priorities, right.priorities),
        np.where((right.priorities > left.priorities) | ties, right.winners, left.winners),
    )
