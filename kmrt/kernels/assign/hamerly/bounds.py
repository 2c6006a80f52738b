"""The one bound that a row keeps when there are few centroids.

Its *slack* is a lower bound on how much farther every other centroid is than its own. Only rows whose slack has been
used up by the centroids' drift are ranked again.
"""

from typing import NamedTuple

import numpy as np

from kmrt.kernels.assign.error_bounds import GROW, SHRINK, ZERO, Frame, at_least, at_most
from kmrt.kernels.simd.compress import append_rows, rows_before
from kmrt.kernels.simd.jit import inlined, kernel
from kmrt.kernels.simd.vectors import Lanes, bits, load, prefetch, sqrt, store
from kmrt.rows import Array

_CHUNK = 4096
_AHEAD = 512  # rows whose bounds are on their way from memory


class Slack(NamedTuple):
    """`labels` and `left` are padded to 64 rows."""

    labels: Array  # int32 (n,)
    left: Array  # float32 (n,)
    loss: Array  # float32 (k,): the most that a row with each label can have lost


def new_list() -> Array:
    return np.empty(_CHUNK + 128, np.uint32)


@kernel
def add_fastest_other(drift: Array) -> None:
    """Turn drifts into losses: a row loses most when its centroid moves away and the fastest other comes closer."""
    fastest = runner_up = ZERO
    for moved in drift:
        fastest, runner_up = max(fastest, moved), max(runner_up, min(fastest, moved))
    for centroid in range(len(drift)):
        drift[centroid] = (drift[centroid] + (runner_up if drift[centroid] == fastest else fastest)) * GROW


@inlined
def slack_between(own: Lanes, others: Lanes, blur: Lanes, frame: Frame) -> Lanes:
    """From the squared estimates to a row's own centroid and to the nearest other."""
    return (at_least(sqrt(others), blur, frame) - at_most(sqrt(own), blur, frame)) * SHRINK


@inlined
def list_spent(slack: Slack, start: int, n_rows: int, listed: Array) -> tuple[int, int]:
    """Take the losses from `start` on, until a chunk of rows with no slack is listed. Returns where, and how many."""
    count = 0
    while count < _CHUNK and start < n_rows:
        for row in range(start + _AHEAD, start + _AHEAD + 64, 16):
            prefetch(slack.left, row)
            prefetch(slack.labels, row)
        for row in range(start, start + 64):
            slack.left[np.uint64(row)] -= slack.loss[np.uint32(slack.labels[np.uint64(row)])]
        left = load(slack.left, start, 64) * SHRINK
        store(slack.left, start, left)
        count = append_rows(listed, count, start, ~bits(left > ZERO) & rows_before(n_rows, start))
        start += 64
    return start, count
