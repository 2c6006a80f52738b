"""Each of some leaves is split by 2-means, on ever larger samples of its rows.

A leaf's split depends on its own rows and the seed alone, and not on which other leaves are split beside it. That is
why the tree of a smaller k is the beginning of the tree of a larger one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.bisecting.passes import AssignSides, GatherSample, Leaves, PickRows, Picks, Stage
from kmrt.algorithms.kmeans.choosing import fetch
from kmrt.algorithms.kmeans.lloyd import Means, Rules, directions
from kmrt.algorithms.program import Shape, Steps, Workspace, run_here
from kmrt.kernels.definition import as_points, squared_distances
from kmrt.kernels.momentum import extrapolate
from kmrt.rows import Array

_FIRST_SAMPLE, _SAMPLE_GROWTH = 512, 8
# Centres that are found on a sample of s rows raise the inertia by a share of about 2 / s. So a stage stops on a gain
# of a quarter of that, and a sample of 0.4 / tol rows is the last, as the centroids are the means of all rows anyway.
_SAMPLING_NOISE, _ENOUGH = 0.5, 0.4
# A large leaf takes the best of some first stages: on pixels5 at k = 80, three lower the inertia by 1%.
_TOSSES, _LARGE_LEAF = 3, 32 * _FIRST_SAMPLE
# A smaller sample is brought to the master, where its steps give the same sums sooner than passes over all blocks do.
GATHERED_BYTES = 6 << 20


class Splits(NamedTuple):
    pairs: Array  # (leaves, 2, d)
    gains: Array  # by how much each lowers the error of the rows that it was found on

    def keep_better(self, other: "Splits | None") -> "Splits":
        """Return the better split of each leaf, which on a tie is the other's."""
        if other is None:
            return self
        is_better = self.gains > other.gains
        return Splits(np.where(is_better[:, None, None], self.pairs, other.pairs), np.maximum(self.gains, other.gains))


@dataclass
class Splitter:
    """It splits the leaves in hand. `counts`, `errors` and `depths` have a value for each."""

    rules: Rules
    leaves: Leaves
    counts: Array
    errors: Array
    depths: Array
    shape: Shape
    most_steps: int = 0  # that any stage has taken

    def split(self, init: str, seed: int, n_init: int) -> Steps[Array]:
        """Return the best of `n_init` pairs of centres for each leaf."""
        best = None
        for run in range(n_init):
            best = (yield from self._one_run(init, (seed, run))).keep_better(best)
        assert best is not None
        return best.pairs

    def pick_pairs(self, key: tuple[int, int], by_square: bool) -> Steps[Array]:
        """Return two rows of each leaf, which differ unless all its rows are equal."""
        pick = PickRows(self.leaves, key, self.depths * self.shape.n_rows)
        first = yield from self._fetch(pick, self.leaves.centres[self.leaves.nodes])
        second = yield from self._fetch(replace(pick, first=first, by_square=by_square), first)
        return np.stack([first, second], axis=1)

    def _fetch(self, pick: PickRows, otherwise: Array) -> Steps[Array]:
        picks: Picks = yield pick
        rows, indexes = otherwise.copy(), picks.indexes[picks.priorities > 0]
        if len(indexes):
            found = yield from fetch(self.rules.selection, np.sort(indexes))
            rows[picks.priorities > 0] = found.rows[np.searchsorted(found.indexes, indexes)]
        return rows

    def _one_run(self, init: str, key: tuple[int, int]) -> Steps[Splits]:
        size, waiting = _FIRST_SAMPLE, np.arange(len(self.counts))
        if init == "auto":
            # The means of two random halves lie beside the leaf's own, and Lloyd's steps turn them towards the widest
            # direction. With many columns, a centre that started on a row might win that row alone.
            start = self.leaves.centres[self.leaves.nodes, None].repeat(2, axis=1)
            best = yield from self._stage(waiting, start, size, key, toss=0)
            large = np.flatnonzero(self.counts >= _LARGE_LEAF)
            for toss in range(1, _TOSSES if len(large) else 0):
                again = yield from self._stage(large, start[large], size, key, toss)
                best.pairs[large], best.gains[large] = again.keep_better(Splits(best.pairs[large], best.gains[large]))
        else:
            start = yield from self.pick_pairs(key, by_square=init == "k-means++")
            best = yield from self._stage(waiting, start, size, key)
        while len(waiting := waiting[self._chances(waiting, size) < 1]) and size * self.rules.tol < _ENOUGH:
            size *= _SAMPLE_GROWTH
            best.pairs[waiting], best.gains[waiting] = yield from self._stage(waiting, best.pairs[waiting], size, key)
        return best

    def _chances(self, slots: Array, size: int) -> Array:
        """A sample that would hold half of a leaf is not worth a stage of its own."""
        return np.where(self.counts[slots] > 2 * size, size / self.counts[slots], 1.0)

    def _stage(
        self, slots: Array, pairs: Array, size: int, key: tuple[int, int], toss: int | None = None
    ) -> Steps[Splits]:
        """Iterate on a sample of some of the leaves: from `pairs` or, with a `toss`, from random halves."""
        rules, chances = self.rules, self._chances(slots, size)
        leaves = replace(self.leaves, nodes=self.leaves.nodes[slots])
        name = (len(leaves.centres), leaves.n_undone, int(self.leaves.nodes[0]), key[1], size, toss or 0)
        stage = Stage(name, leaves, key, chances)
        shares = np.where(chances < 1, max(rules.tol, _SAMPLING_NOISE / size), rules.tol)
        steps = self._iterate(stage, pairs, shares * self.errors[slots] * chances, toss)
        if self.shape.sparse or (self.counts[slots] * chances).sum() * (self.shape.row_bytes + 48) > GATHERED_BYTES:
            return (yield from steps)
        return run_here(steps, [(yield GatherSample(stage)).as_block(stage)], Workspace(self.shape))

    def _iterate(self, stage: Stage, pairs: Array, least_gains: Array, toss: int | None) -> Steps[Splits]:
        rules, (count, _, columns) = self.rules, pairs.shape
        running, splits = Means(2 * count + 1, columns, rules.grid), Splits(pairs.copy(), np.zeros(count))
        centres, previous = np.concatenate([pairs.reshape(-1, columns), pairs[0, :1]]), None
        moving, tosses = np.ones(count, np.bool_), toss is not None
        for step in range(rules.max_iter + tosses):
            self.most_steps = max(self.most_steps, step + 1 - tosses)
            running.add((yield AssignSides(rules.selection, centres, *rules.grid, stage, step, moving, previous, toss)))
            sides = np.flatnonzero(moving.repeat(2))
            means, weights = running.means[sides], running.weights[sides]
            if rules.selection.cosine:
                means, has_direction = directions(means)
                weights = weights * has_direction
            has_both, stepped = (weights.reshape(-1, 2) > 0).all(axis=1), np.flatnonzero(moving)
            splits.pairs[stepped[has_both]] = means.reshape(-1, 2, columns)[has_both]
            splits.gains[stepped[has_both]] = _gains(running, 2 * stepped[has_both])
            moved, gains = extrapolate(means, weights, centres[sides], None if previous is None else previous[sides])
            is_still = (splits.pairs[stepped] == centres[sides].reshape(-1, 2, columns)).all(axis=(1, 2))
            is_still |= gains[::2] + gains[1::2] <= least_gains[stepped]
            was_tossed, moving = tosses and not step, moving.copy()
            moving[stepped] = has_both & (was_tossed | ~is_still)
            if not moving.any():
                break
            previous, centres = None if was_tossed else centres, centres.copy()
            centres[sides] = directions(moved.astype(np.float64))[0] if rules.selection.cosine else moved
        return splits


def _gains(running: Means, firsts: Array) -> Array:
    """Return by how much splitting lowers the error, for the pairs of sides that begin at `firsts`."""
    one, other = running.weights[firsts], running.weights[firsts + 1]
    apart = squared_distances(as_points(running.means[firsts]), running.means, (firsts + 1).astype(np.int32))
    gains: Array = one * (other / (one + other)) * apart
    return gains
