"""Balancing moves the centroids until the rows that are nearest to each are about as many.

A round is Lloyd's step with two more moves, for as long as the clusters are uneven. The centroids of the smallest go to
split the largest, and each centroid shifts towards its heavier neighbours and away from its lighter ones.
Wide rows then get *polishing* rounds, usually one, whose step also moves hubs (see hubs.py).
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.kmeans.hubs import without_hubs
from kmrt.algorithms.kmeans.lloyd import LloydState, Means, Progress, Rules, assign_nearest, directions
from kmrt.algorithms.limits.passes import Loads, Weigh, load_scale
from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Record, Shape, Steps
from kmrt.kernels.assign import TopSearcher
from kmrt.kernels.definition import as_points, lengths
from kmrt.kernels.totals import round_total
from kmrt.rows import Array

MOST_IMBALANCE = 1.2

_GOALS = {False: 1.08, True: 1.13}  # quick or not; to these is added what chance alone gives clusters of few rows
_HIGHEST_GOAL = MOST_IMBALANCE - 0.02
_FEWEST_TO_POLISH = 32  # columns; narrow rows have no hubs
_POLISH_SLACK = 0.04  # more imbalance, which costs an index far less than its hubs do
_SAMPLE_ROWS = 96  # for each cluster, at least
_SPARE_OPERATIONS = {False: 3_000_000_000, True: 300_000_000}  # for rounds that only lower the inertia
_SPARE_ROUNDS = 40
_PATIENCE = 8  # rounds without a better result
_LEAST_GAIN = 0.005  # in imbalance, for an uneven result to count as better
_STEEP_FALL = 0.01  # of the inertia; after a round on all rows that gains more, the normal effort takes another
_NEIGHBOURS = 8
_ADJACENT = 3  # times the least squared distance, beyond which a neighbour counts for less
_SHIFT = 0.5  # of the way to a neighbour with all the rows; 0.5 to 1 do as well on image descriptors
_NUDGE = 0.02  # of the way to the nearest centroid, for the two halves of a split


def imbalance(sizes: Array) -> float:
    """Return k times the sum of the squared sizes over the squared total: 1 if all are equal, and k at worst."""
    shares = sizes / (math.fsum(sizes.tolist()) or 1.0)
    return len(sizes) * math.fsum(np.square(shares).tolist())


class Candidate(Record, frozen=True):
    centroids: Array
    score: tuple[int, float, float]  # empty clusters, the imbalance or the goal if that is higher, and the inertia
    iteration: int

    def beats(self, other: "Candidate", is_even: bool) -> bool:
        empty, uneven, inertia = self.score
        return (empty, uneven + _LEAST_GAIN * (not is_even), inertia) < other.score


class Rounds(msgspec.Struct, forbid_unknown_fields=True):
    """It holds the progress on one selection of the rows."""

    shifts: Array  # each centroid's, as a share of _SHIFT; it halves when the cluster goes from heavy to light or back
    sizes: Array  # in the last round, as shares of the mean
    splits: Array  # (2, any): the clusters that the last round split, and the centroids that it moved to them
    pull: float = 1.0  # the share of Lloyd's step that is taken; it falls while that step undoes the others
    best: Candidate | None = None
    inertia: float = 0.0  # in the last round


class BalanceState(msgspec.Struct, forbid_unknown_fields=True):
    quick: bool
    stage: int = 0
    phase: Literal["evening", "polishing", "checking"] = "evening"
    imbalance: float | None = None  # of all rows, after the last stage
    is_whole: Array | None = None  # splitting the cluster has failed, as its rows are equal; it counts as even
    rounds: Rounds | None = None


def balancing_bytes(shape: Shape, k: int) -> int:
    """Return what a round adds to an iteration's memory: the best centroids, and the float64 copies of a step."""
    return 64 * k * (shape.n_columns + 16)


def on_sample(rules: Rules, size: int, seed: int) -> Rules:
    """Return the rules for a sample of this size, or the same rules if it would have over half of their rows."""
    if 2 * size > rules.n_points:
        return rules
    return dataclasses.replace(rules, selection=replace(rules.selection, sample=size, seed=seed), n_points=size)


def balance(
    rules: Rules,
    profile: Profile,
    shape: Shape,
    current: LloydState,
    state: BalanceState,
    seed: int,
    on_iteration: Callable[[Progress | None], None],
) -> Steps[None]:
    """Even out the clusters on a sample, and then on all the fitted rows if that was not enough."""
    k, columns = current.centroids.shape
    size = max(_SAMPLE_ROWS * k, _SPARE_OPERATIONS[state.quick] // (_SPARE_ROUNDS * k * (columns + 24)))
    everything = replace(rules.selection, sample=None, seed=0)
    stages = [rules] if (sampled := on_sample(rules, size, seed)) is rules else [sampled, rules]
    weigh = Weigh(everything, load_scale(profile, shape), current.centroids)
    if state.quick and state.imbalance is None and len(stages) == 1 and not _spare_rounds(rules, current, True):
        # A grown start is usually even, and labels alone show that sooner than a round does.
        weighed: Loads = yield weigh
        state.imbalance = imbalance(weighed.loads)
        if state.imbalance <= _HIGHEST_GOAL and weighed.loads.all():
            state.stage, current.converged = len(stages), True
    while state.stage < len(stages):
        stage = stages[state.stage]
        # Without a sample, one more round would take as long as the final labels.
        polishes = columns >= _FEWEST_TO_POLISH and not (state.quick and stage.selection.sample is None)
        if state.phase == "evening":
            yield from even_out(stage, current, state, on_iteration, settles=not polishes)
            state.phase = "polishing" if polishes else "checking"
        if state.phase == "polishing":
            yield from even_out(stage, current, state, on_iteration)
            state.phase = "checking"
        # The workers keep these labels, so the final labelling costs no more for it.
        weighed = yield replace(weigh, centroids=current.centroids)
        is_even = (
            imbalance(weighed.loads if state.is_whole is None else weighed.loads[~state.is_whole]) <= MOST_IMBALANCE
        )
        state.imbalance, state.phase = imbalance(weighed.loads), "evening"
        state.stage = len(stages) if is_even else state.stage + 1


def _spare_rounds(rules: Rules, current: LloydState, quick: bool) -> int:
    k, columns = current.centroids.shape
    return int(min(_SPARE_OPERATIONS[quick] // (rules.n_points * k * (columns + 24)), _SPARE_ROUNDS))


def even_out(
    rules: Rules,
    current: LloydState,
    state: BalanceState,
    on_iteration: Callable[[Progress | None], None],
    settles: bool = True,
) -> Steps[None]:
    """Take rounds until the clusters are even or get no better, and end on the best centroids.

    With `settles`, a split is followed by one more round, which parts its halves, and so is a steep fall in inertia.
    """
    (k, columns), is_polishing = current.centroids.shape, state.phase == "polishing"
    goal = min(_GOALS[state.quick] + 2 * k / rules.n_points + _POLISH_SLACK * is_polishing, _HIGHEST_GOAL)
    spare = _spare_rounds(rules, current, state.quick)
    if state.rounds is None:
        state.rounds = Rounds(np.ones(k), np.ones(k), np.empty((2, 0), np.int64))
    rounds, running, is_done = state.rounds, None, current.iteration >= rules.max_iter
    while not is_done:
        whole = running is None or not rules.combiner
        tally = yield from assign_nearest(rules, current, whole, True)
        if whole or running is None:
            running = Means(k, columns, rules.grid)
        running.add(tally)
        assert tally.inertia is not None
        changed, inertia, centroids = tally.changed, round_total(tally.inertia), current.centroids
        del tally  # it may be large, and the next is about to be built
        means, weights = running.targets(rules.selection.cosine)
        targets = means
        if is_polishing and not rules.selection.cosine:  # unit length already keeps a centroid from being a hub
            targets = yield from without_hubs(rules.selection, centroids, running, inertia)
        current.iteration += 1
        is_rough = is_polishing and rounds.best is None  # any other round that is as even beats this one
        state.is_whole = is_whole = _still_whole(state.is_whole, rounds.splits, weights)
        n_empty, uneven = int(np.count_nonzero(weights == 0)), max(imbalance(weights[~is_whole]), goal)
        is_even = uneven == goal and not n_empty
        found = Candidate(centroids, (n_empty, uneven, math.inf if is_rough else inertia), current.iteration)
        if rounds.best is None or found.beats(rounds.best, uneven == goal):
            rounds.best = found
        is_falling = not state.quick and rules.selection.sample is None and inertia < (1 - _STEEP_FALL) * rounds.inertia
        may_end = is_even and not is_rough and not (settles and (rounds.splits.size or is_falling))
        rounds.inertia = inertia
        current.converged = current.iteration >= rounds.best.iteration + max(_PATIENCE, spare // 2) or (
            may_end and (current.iteration > spare or not changed)
        )
        if not (is_done := current.converged or current.iteration >= rules.max_iter):
            moved = _step(centroids.astype(np.float64), means, targets, weights, rounds, is_whole, is_even)
            moved = directions(moved)[0] if rules.selection.cosine else moved
            current.previous, current.centroids = centroids, moved.astype(centroids.dtype)
        shift = math.fsum(np.square(lengths(current.centroids - centroids)).tolist())
        on_iteration(Progress(inertia, shift, changed, 0.0, 0, running.weights, 0.0, 0.0) if rules.progress else None)
    if rounds.best is not None:
        current.centroids = rounds.best.centroids
    current.previous = state.rounds = None


def _still_whole(known: Array | None, splits: Array, weights: Array) -> Array:
    """Return which clusters kept all their rows when they were last split."""
    is_whole, (parents, children) = np.zeros(len(weights), np.bool_) if known is None else known.copy(), splits
    is_whole[parents], is_whole[children] = weights[children] == 0, weights[parents] == 0
    return is_whole


def _step(
    centroids: Array, means: Array, targets: Array, weights: Array, rounds: Rounds, is_whole: Array, is_even: bool
) -> Array:
    """Return the next centroids, and bring `rounds` up to date. Lloyd's step goes to `targets`."""
    k = len(centroids)
    sizes = weights * (k / (math.fsum(weights.tolist()) or 1.0))
    if not is_even and imbalance(sizes) >= imbalance(rounds.sizes) > 1:
        rounds.pull *= 0.6
    has_flipped = (sizes - 1) * (rounds.sizes - 1) < -0.01
    rounds.shifts = np.where(has_flipped, rounds.shifts / 2, np.minimum(rounds.shifts * 1.25, 1))
    rounds.sizes, rounds.splits = sizes, np.empty((2, 0), np.int64)
    moved: Array = centroids + (targets - centroids) * (np.where(is_whole, 1, rounds.pull) * (weights > 0))[:, None]
    if is_even or k == 1:
        return moved

    squares, neighbours = TopSearcher(centroids, "float64", False).nearest(
        as_points(centroids), min(_NEIGHBOURS + 1, k)
    )
    smallest, largest = np.argsort(sizes, kind="stable"), np.argsort(-sizes * ~is_whole, kind="stable")
    pays = (sizes[smallest] < np.minimum(sizes[largest] / 3, 0.65)) & ~is_whole[largest]
    pays &= (sizes[largest] > 1.2) | ((sizes[smallest] == 0) & (sizes[largest] > 0))
    pays &= ~np.isin(smallest, largest[pays])
    parents, children = rounds.splits = np.stack([largest[pays], smallest[pays]])
    # The border between two halves passes through the mean, though their centroids may lie to one side of it.
    away = _across(centroids[children] - moved[parents], means[parents] - moved[parents])
    nearest = np.where(squares > 0, squares, np.inf).min(axis=1)
    away *= (_NUDGE * np.minimum(np.sqrt(nearest[parents]) / np.maximum(lengths(away), 1e-150), 1))[:, None]
    halves = moved[parents] - away, moved[parents] + away

    is_settled = np.isin(np.arange(k), rounds.splits) | is_whole  # about to be even, or never to be
    shares = (sizes[neighbours] - sizes[:, None]) / np.maximum(sizes[neighbours] + sizes[:, None], 1e-9)
    shares *= ~(is_settled[:, None] | is_settled[neighbours])
    shares *= np.minimum(_ADJACENT * nearest[:, None] / np.maximum(squares, nearest.clip(max=1e200)[:, None]), 1)
    shares *= (rounds.shifts * (_SHIFT / (neighbours.shape[1] - 1)))[:, None]
    for others, share in zip(neighbours.T, shares.T, strict=True):
        moved += (centroids[others] - centroids) * share[:, None]
    moved[parents], moved[children] = halves
    return moved


def _across(vectors: Array, others: Array) -> Array:
    """Return the part of each vector that is at right angles to its other."""
    squares = np.square(lengths(others))
    products = (np.square(lengths(vectors + others)) - np.square(lengths(vectors - others))) / 4
    across: Array = vectors - others * (products / np.maximum(squares, 1e-300))[:, None]
    return across
