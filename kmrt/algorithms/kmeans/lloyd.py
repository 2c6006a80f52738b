"""Lloyd's iteration: the means, the stopping rule, and refilling empty clusters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from kmrt.algorithms.kmeans.choosing import Choose, Choosing, choose
from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.tally import Assign, AssignWithoutCombiner, Tally, add_tally, is_dense, new_sums
from kmrt.algorithms.program import Block, Steps, Workspace
from kmrt.algorithms.views import SHORTEST_ROW, Selection, View
from kmrt.kernels.definition import as_centroids, as_points, lengths, squared_distances
from kmrt.kernels.momentum import extrapolate
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.sparse.sums import RunningSums
from kmrt.kernels.sums import Grid, divide_sums
from kmrt.kernels.totals import round_total
from kmrt.rows import Array


@dataclass(frozen=True)
class Rules:
    selection: Selection
    grid: Grid
    n_points: int
    max_iter: int
    tol: float = 0.0
    combiner: bool = True
    refill: bool = True  # or leave an empty cluster where it is
    progress: bool = False  # work out each iteration's Progress
    least_gain: float = 0.0  # stop once a step gains less than this share of the inertia; 0 for plain Lloyd
    accelerated: bool = False  # take longer steps for as long as they gain that much


class LloydState(msgspec.Struct, forbid_unknown_fields=True):
    centroids: Array
    previous: Array | None = None  # the centroids under which the rows were last labelled
    iteration: int = 0
    converged: bool = False
    spread: float | None = None  # weighted squared distances to the mean of all rows
    empty: Array | None = None  # clusters waiting to be refilled
    refilling: Choosing = msgspec.field(default_factory=Choosing)
    n_distinct: int | None = None
    slowed: bool = False  # longer steps have stopped paying
    first_inertia: float = 0.0
    inertia: float | None = None  # as estimated after the last iteration

    def restart(self) -> None:
        """Forget all but the centroids."""
        fresh = LloydState(self.centroids)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(fresh, name))


class Progress(NamedTuple):
    inertia: float  # an estimate
    shift: float
    changed: int
    shift_goal: float
    changed_goal: int
    weights: Array
    gain: float  # by how much the step lowers the inertia
    gain_goal: float


class Means:
    """The running sums, and what follows from them. Never journalled: a `whole` Tally rebuilds it."""

    def __init__(self, k: int, columns: int, grid: Grid) -> None:
        self._grid, self._scratch = grid, np.empty(len(grid.scales))
        self._sums: Array | None = None
        self._sparse: RunningSums | None = None
        self.means, self.weights = np.zeros((k, columns)), np.zeros(k)

    def add(self, tally: Tally) -> None:
        if tally.sparse:
            self._sparse = self._sparse or RunningSums(self._grid, self.means, self.weights)
            self._sparse.add(tally.sparse)
            return
        k = len(self.means)
        if self._sums is None and is_dense(tally, k):
            self._sums = tally.sums
        else:
            self._sums = new_sums(k, self._grid) if self._sums is None else self._sums
            add_tally(self._sums, tally, self._grid)
        clusters = np.arange(k) if tally.pairs else tally.clusters
        divide_sums(self._sums, readonly(clusters), self._grid, self.means, self.weights, self._scratch)

    def targets(self, cosine: bool) -> tuple[Array, Array]:
        """Return where a plain step puts the centroids, and their weights, which are zero for those that must stay."""
        if not cosine:
            return self.means, self.weights.copy()
        means, has_direction = directions(self.means)
        return means, self.weights * has_direction

    def overall(self) -> Array:
        """The mean of all rows, (1, d)."""
        if self._sparse:
            return self._sparse.overall()
        assert self._sums is not None
        total = Means(1, self.means.shape[1], self._grid)
        total.add(Tally(np.zeros(1, np.int64), self._sums.sum(axis=0, keepdims=True)))
        return total.means

    def costs(self, targets: Array) -> Array:
        """Return the weighted squared distances from the means to a target each, or to one for all."""
        costs: Array = _apart(self.means, targets) * self.weights
        return costs

    def cost(self, targets: Array) -> float:
        return math.fsum(self.costs(targets).tolist())


def _apart(rows: Array, targets: Array) -> Array:
    labels = np.arange(len(rows), dtype=np.int32) if len(targets) > 1 else np.zeros(len(rows), np.int32)
    return squared_distances(as_points(rows), as_centroids(targets, rows.dtype), labels)


def directions(rows: Array) -> tuple[Array, Array]:
    """The float64 rows at unit length, and which of them have a direction."""
    norms = lengths(rows)
    return rows / np.maximum(norms, SHORTEST_ROW)[:, None], norms >= SHORTEST_ROW


class Farthest(Choose, frozen=True):
    """Rows far from the new centroid of the cluster that they were last put in."""

    labelled_by: Array
    centroids: Array  # float64
    rounding: Array  # for each cluster: a squared distance up to this may be the centroid's rounding alone

    def priorities(self, block: Block, view: View, workspace: Workspace) -> Array:
        labellers = Labellers.of(workspace, self.selection)
        labels = labellers.label(block, view, labellers.get(self.labelled_by))
        squares = labellers.distances(block, view, self.centroids, labels)
        if self.selection.cosine or workspace.shape.weighted:  # else the mean of equal rows is exactly that row
            squares[(squares <= self.rounding[labels]) | (view.weights == 0)] = 0
        return squares


def _refill(rules: Rules, state: LloydState) -> Steps[None]:
    assert state.empty is not None and state.previous is not None
    centroids = state.centroids.astype(np.float64)
    precision = 2 * float(np.finfo(state.centroids.dtype).eps) if rules.selection.cosine else 2.0**-50
    rounding = np.square(lengths(centroids) * precision)
    rows = yield from choose(
        Farthest(rules.selection, len(state.empty), state.previous, centroids, rounding), state.refilling
    )
    if rows is None:  # every row lies on its centroid
        state.n_distinct = len(centroids) - len(state.empty)
    else:
        centroids[state.empty[: len(rows)]] = rows
        state.centroids, state.converged = centroids.astype(state.centroids.dtype), False
    state.empty = None


def assign_nearest(rules: Rules, state: LloydState, whole: bool, inertia: bool) -> Steps[Tally]:
    work = Assign if rules.combiner else AssignWithoutCombiner
    tally: Tally = yield work(rules.selection, state.centroids, *rules.grid, state.previous, whole, inertia)
    return tally


def lloyd(
    rules: Rules,
    state: LloydState,
    on_iteration: Callable[[Progress | None], None] = lambda _: None,
    assign: Callable[[Rules, LloydState, bool, bool], Steps[Tally]] = assign_nearest,
) -> Steps[None]:
    """Iterate until `state` has converged or reached `max_iter`."""
    k, columns = state.centroids.shape
    needs_spread = rules.tol > 0 or rules.progress or rules.least_gain > 0
    running, overall = None, None
    while True:
        if state.empty is not None:
            yield from _refill(rules, state)
        if state.converged or state.iteration >= rules.max_iter:
            return
        whole, first = running is None or not rules.combiner, state.spread is None and needs_spread
        tally = yield from assign(rules, state, whole, first)
        if whole or running is None:
            running = Means(k, columns, rules.grid)
        running.add(tally)
        changed, first_inertia = tally.changed, tally.inertia
        del tally  # it may be large, and the next is about to be built
        if overall is None:
            overall, total_weight = running.overall(), math.fsum(running.weights.tolist())
        if first_inertia is not None:
            # Squares about a cluster's mean are those about its centroid, less the mean's own; likewise for all rows.
            state.first_inertia = round_total(first_inertia)
            state.spread = max(0.0, state.first_inertia - running.cost(state.centroids)) + running.cost(overall)

        means, weights = running.targets(rules.selection.cosine)
        inertia = 0.0
        if rules.progress or rules.least_gain:
            inertia = (state.spread or 0.0) - running.cost(overall)
            inertia = max(0.0, inertia + (running.cost(means) if rules.selection.cosine else 0.0))
        gain_goal = rules.least_gain * min(inertia, state.first_inertia)
        accelerated = rules.accelerated and not state.slowed
        was_plain = not accelerated or state.iteration < 2
        if accelerated:
            pays = state.inertia is None or state.inertia - inertia > gain_goal
            accelerated = pays and changed > 0 and bool(weights.all()) and state.iteration + 2 < rules.max_iter
            state.inertia, state.slowed = inertia, not accelerated
        centroids, gain = _step(rules, state, means, weights, accelerated)
        if rules.refill and not weights.all():
            state.empty = np.flatnonzero(weights == 0)

        shift = math.fsum(_apart(centroids, state.centroids).tolist())
        shift_goal = (
            rules.tol * (state.spread or 0.0) / (total_weight or 1.0) / (rules.selection.all_columns or columns)
        )
        changed_goal = int(min(10 * rules.tol, 1.0) * rules.n_points)
        gain_goal *= rules.tol > 0
        is_still = changed == 0 or (shift <= shift_goal and changed <= changed_goal) or gain < gain_goal
        state.converged = is_still and was_plain and not (accelerated and state.previous is not None)
        state.previous, state.centroids, state.iteration = state.centroids, centroids, state.iteration + 1
        progress = Progress(inertia, shift, changed, shift_goal, changed_goal, running.weights, gain, gain_goal)
        on_iteration(progress if rules.progress else None)


def _step(rules: Rules, state: LloydState, means: Array, weights: Array, accelerated: bool) -> tuple[Array, float]:
    """Return the next centroids and, if the fit may stop on it, the gain of a plain step. Empty clusters stay."""
    if not rules.least_gain:
        centroids = means.astype(state.centroids.dtype)
        centroids[weights == 0] = state.centroids[weights == 0]
        return centroids, 0.0
    previous = state.previous if accelerated else None
    centroids, gains = extrapolate(means, weights, state.centroids, previous)
    if rules.selection.cosine and previous is not None:
        centroids = directions(centroids.astype(np.float64))[0].astype(centroids.dtype)
    return centroids, math.fsum(gains.tolist())
