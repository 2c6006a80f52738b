"""Growing a few centres into k by splitting clusters, on nested samples, with searches among neighbours only.

Each stage adds or removes centres, iterates, and appraises the clusters. Their number doubles until it is past k. Then
come *breaths*, as in Fritzke's breathing k-means: the least useful centres go, and other clusters are split.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.init.routing import (
    Appraisal,
    Appraise,
    AssignNearby,
    Coreset,
    FindNeighbours,
    Hop,
    NeighbourLists,
    Route,
    Step,
)
from kmrt.algorithms.init.stages import CANDIDATES, NARROW, Stage
from kmrt.algorithms.kmeans.choosing import fetch
from kmrt.algorithms.kmeans.lloyd import Means
from kmrt.algorithms.kmeans.tally import Tally
from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Record, Shape, Steps
from kmrt.algorithms.views import Selection
from kmrt.kernels.definition import as_points, lengths
from kmrt.kernels.momentum import extrapolate
from kmrt.kernels.seeding.appraisal import CEILING
from kmrt.kernels.seeding.neighbours import children_near
from kmrt.kernels.seeding.squares import most_levels, quantize
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.sums import Grid
from kmrt.rows import Array

_NEIGHBOURS = 2 * CANDIDATES  # that are kept for each centre
_WORTHWHILE = 0.004  # of the error, for a breath to be followed by a spare one
_DRAWS, _MOST_DRAWS = 4, 60  # rows from each cluster, and so its new centres; more where a few clusters hold the error
_LEVELS_PER_STAGE = 4  # on average, after which a stage that falls short of its centres is not repeated
_DEAR = 4  # times the utility of the last centre that ought to go, beyond which none goes in its place
_FAR = 6  # times its cluster's mean square, from which a row is worth a centre of its own
_FEWEST_LEVELS = 20  # of int16, between a row and its centre in an average column
_FEW_EMPTY = 0.02  # of the clusters; up to here, splits at the very end replace those that were left empty
_LEAST_GAIN = 0.002  # of an average cluster's error; after a step that gains less, a stage takes only one more
_NUDGE = 0.02  # of the way to a row; with many columns, a centre on the row would win that row alone


class Level(Record, frozen=True):
    """The clusters after a stage."""

    route: Route
    centres: Array
    neighbours: Array  # int32 (centres, any): the nearest centres to each, itself first
    masses: Array
    errors: Array  # each cluster's weighted squares
    utilities: Array  # how much the error would grow without its centre
    drawn: Array  # int64 (centres, any): rows of each cluster, drawn by their error, or -1

    @property
    def error(self) -> float:
        return math.fsum(self.errors.tolist())


class GrowthState(msgspec.Struct, forbid_unknown_fields=True):
    """It changes only between stages, so a resumed fit does its stage again."""

    level: Level
    stage: int = 0
    levels: int = 0  # so far; a stage may take several
    gained_much: bool = False  # the last breath did, so the next may fail without ending the breathing
    before_breath: Level | None = None  # while one is under way


def first_level(coreset: Coreset) -> Level:
    """Return the coreset's own centres as a level. Only its total error means anything."""
    k = len(coreset.centres)
    route = Route(coreset, None, [Hop(coreset.name, coreset.centres)])
    everyone, ones = np.tile(np.arange(k, dtype=np.int32), (k, 1)), np.ones(k)
    return Level(
        route, coreset.centres, everyone, ones, ones * (0.5 / k / coreset.per_square), ones, np.full((k, 1), -1)
    )


@dataclass(frozen=True)
class Growth:
    selection: Selection
    profile: Profile
    shape: Shape
    stages: list[Stage]
    pool: int  # of centres, among which each looks for its neighbours
    hartigan: bool = True  # whether rows move by his rule

    def run(self, state: GrowthState, on_stage: Callable[[int, float], None]) -> Steps[Array]:
        """Return the centres: fewer than were asked for if the rows are too alike.

        `on_stage` is told how many centres there are, and about what share of the work is done.
        """
        while state.stage < len(self.stages):
            level, stage = state.level, self.stages[state.stage]
            on_stage(len(level.centres), self._share_done(state.stage))
            name = (*level.route.coreset.name, state.levels)
            hops = [Hop((*name, 0), level.centres)] if stage.exact else level.route.hops
            route = Route(level.route.coreset, stage.size, hops, self._scale)
            centres, firsts = yield from self._resize(level, stage.n_centres)
            most = max(stage.candidates, int(np.diff(firsts).max()) + 3)
            candidates = children_near(level.neighbours, firsts, range(len(level.centres)), most)
            search_type = self._search_type(level)
            centres = centres.astype(np.result_type(search_type, np.float32))
            hop = Hop((*name, 1), self._as_searched(centres, search_type), candidates)
            centres, masses = yield from self._iterate(route, hop, centres, stage, level.error)
            is_last = state.stage == len(self.stages) - 1 and not stage.breath
            if is_last and len(centres) == stage.n_centres and masses.all():
                return centres
            hop = replace(hop, centres=self._as_searched(centres, search_type))
            appraisal = yield from self._appraise(route, hop, level.error)
            neighbours = yield from self._neighbours(hop.centres, _in_use(masses, appraisal[2]), level, firsts)
            self._advance(state, Level(replace(route, hops=[*hops, hop]), centres, neighbours, masses, *appraisal))
        level, k = state.level, self.stages[-1].n_centres
        if (1 - _FEW_EMPTY) * k <= np.count_nonzero(level.masses) < k:
            return (yield from self._resize(level, k))[0]
        return level.centres.compress(level.masses > 0, axis=0) if level.masses.any() else level.centres[:1]

    def _advance(self, state: GrowthState, level: Level) -> None:
        """Go on to the next stage. A breath that did harm is taken back."""
        stage, last, before = self.stages[state.stage], state.level, state.before_breath
        state.level, state.levels = level, state.levels + 1
        if len(level.centres) > stage.n_centres:  # not all of the surplus could safely go at once
            return
        is_short = np.count_nonzero(last.masses) < np.count_nonzero(level.masses) < 0.9 * stage.n_centres
        if is_short and level.error and not stage.breath and state.levels < _LEVELS_PER_STAGE * len(self.stages):
            return
        state.stage, state.before_breath = state.stage + 1, None
        if stage.breath and before is None:
            exact = Hop((*level.route.hops[-1].name, -1), last.centres)  # so that the state need not hold two routes
            state.before_breath = replace(last, route=replace(last.route, hops=[exact]))
        elif before is not None:
            later = [stage for stage in self.stages[state.stage :] if stage.breath]
            if before.error < level.error and len(before.centres) >= len(level.centres):
                state.level = before
            pays = level.error < before.error * (1 - _WORTHWHILE)
            if later and later[0].spare and not (pays or state.gained_much):
                state.stage += len(later)
            state.gained_much = level.error < before.error * (1 - 4 * _WORTHWHILE)

    def _share_done(self, done: int) -> float:
        costs = [0 if stage.spare else (stage.size or self.profile.n_valid) * stage.iterations for stage in self.stages]
        return sum(costs[:done]) / sum(costs)

    @property
    def _scale(self) -> float:
        """Return what the rows are multiplied by to fill int16."""
        largest = 1.0 if self.selection.cosine else float(self.profile.largest[:-2].max())
        return most_levels(self.shape.n_columns) / max(largest, 2.0**-100)

    def _search_type(self, level: Level) -> np.dtype:
        """Choose the narrowest, and so the fastest, type that holds the squares and keeps the clusters apart."""
        columns = self.shape.n_columns
        reach = 1.0 if self.selection.cosine else float(lengths(self.profile.largest[None, :-2])[0])
        mean_square = level.error * 2 * level.route.coreset.per_weight
        if not (2.0**-30 < reach < 2.0**50 and mean_square > 2.0**-30 * reach * reach):
            return np.dtype(np.float64)
        is_coarse = mean_square * self._scale * self._scale < columns * _FEWEST_LEVELS**2
        return np.dtype(np.float32 if is_coarse or columns <= NARROW else np.int16)

    def _as_searched(self, centres: Array, search_type: np.dtype) -> Array:
        return quantize(as_points(centres), self._scale) if search_type == np.int16 else centres

    def _grid(self, route: Route, search_type: np.dtype) -> Grid:
        """Return the grid of the sums of the rows as they are searched."""
        largest, smallest = self.profile.largest.copy(), self.profile.smallest.copy()
        if route.size is not None:  # a sampled row stands for others too
            largest[-2] = max(largest[-2], 1.001 / route.size / route.coreset.per_weight)
        if search_type == np.int16:
            largest[:-2], smallest[:-2], largest[-1] = most_levels(self.shape.n_columns), 1, 1
        profile = replace(self.profile, largest=largest, smallest=smallest)
        grid = profile.grid(replace(self.shape, weighted=True), self.selection.cosine and search_type != np.int16)
        return grid._replace(limbs=1) if search_type != np.float64 and not self.shape.weighted else grid

    def _iterate(
        self, route: Route, hop: Hop, centres: Array, stage: Stage, error: float
    ) -> Steps[tuple[Array, Array]]:
        """Return the hop's centres moved, and their clusters' masses. The first and last steps are plain."""
        search_type, columns = hop.centres.dtype, centres.shape[1]
        grid = self._grid(route, search_type)
        scales = grid.scales.copy()
        scales[:columns] *= self._scale if search_type == np.int16 else 1
        running = Means(len(centres), columns, grid._replace(scales=readonly(scales)))
        step, previous, before = Step((*hop.name, 0), hop.centres, None), None, None
        gain, least_gain, falls = math.inf, _LEAST_GAIN * error / len(centres), _Falls()
        for iteration in range(1, stage.iterations + 1):
            work = AssignNearby(self.selection, step.centres, *grid, route, hop, step, previous)
            tally: Tally = yield work
            running.add(tally)
            is_last = not tally.changed or iteration == stage.iterations or gain < least_gain
            is_last |= stage.least_fall > 0 and falls.next(running) < stage.least_fall * error
            del tally  # it may be large, and the next is about to be built
            means, masses = running.targets(self.selection.cosine)
            moved, gains = extrapolate(means, masses, centres, None if is_last else before)
            before, centres, gain = centres, moved, math.fsum(gains.tolist()) if previous else math.inf
            if is_last:
                break
            searched = self._as_searched(centres, search_type)
            previous, step = (
                step,
                Step((*hop.name, iteration), searched, running.weights.copy() if self.hartigan else None),
            )
        return centres, masses

    def _appraise(self, route: Route, hop: Hop, expected_error: float) -> Steps[tuple[Array, Array, Array]]:
        """Return the errors, the utilities and the drawn rows. Scaling the totals may take two tries."""
        unit = self._scale * self._scale if hop.centres.dtype == np.int16 else 1.0  # of the searched squares
        scale = 2.0**48 / max(expected_error * unit, 1e-250)
        found: Appraisal = yield Appraise(self.selection, route, hop, scale, _DRAWS)
        if (highest := float(found.priorities.max())) and not 2**20 < found.totals[:, 0].max() < CEILING:
            scale = 2.0 ** (60 - self.shape.n_rows.bit_length()) / min(max(highest, 1e-250), 1e280)
            found = yield Appraise(self.selection, route, hop, scale, _DRAWS)
        errors = found.totals[:, 0] / scale / unit
        if errors.max() * min(len(errors) / 8, 16) > math.fsum(errors.tolist()) and len(errors) <= 1 << 16:
            found = yield Appraise(self.selection, route, hop, scale, _MOST_DRAWS)
        order = np.argsort(-found.priorities, axis=1, kind="stable")
        drawn = np.take_along_axis(np.where(found.priorities > 0, found.winners, -1), order, axis=1)
        return errors, found.totals[:, 1] / scale / unit, drawn

    def _neighbours(self, centres: Array, in_use: Array, parents: Level, firsts: Array) -> Steps[Array]:
        work = FindNeighbours(centres, in_use, parents.neighbours, firsts, self.pool, _NEIGHBOURS)
        lists: NeighbourLists = yield work
        return np.concatenate([part for _, part in sorted(lists.parts, key=lambda pair: pair[0])])

    def _resize(self, level: Level, count: int) -> Steps[tuple[Array, Array]]:
        """Return up to `count` centres, and `firsts`: old centre c has become those from firsts[c] to firsts[c + 1]."""
        children = _in_use(level.masses, level.drawn).astype(np.int64)
        children[0] |= not children.any()
        if (lacking := count - int(children.sum())) <= 0:
            _remove_least_useful(level, children, -lacking)
            return level.centres[children > 0], np.append(0, np.cumsum(children))
        parents, ranks = _best_splits(level, lacking)
        children += np.bincount(parents, minlength=len(children))
        firsts, centres = np.append(0, np.cumsum(children)), level.centres.repeat(children, axis=0)
        if len(parents):
            wanted = level.drawn[parents, ranks]
            found = yield from fetch(self.selection, np.sort(wanted))
            steps = found.rows[np.searchsorted(found.indexes, wanted)] - level.centres[parents]
            is_far = np.square(lengths(steps)) * level.masses[parents] > _FAR * level.errors[parents]
            steps *= np.where(is_far, 1, _NUDGE)[:, None]
            centres[firsts[parents] + 1 + ranks] += steps
        return centres, firsts


class _Falls:
    """The error about the means falls by as much as their squares about any one point rise.

    This sees through the swings that long steps and Hartigan's rule give the centres.
    """

    def __init__(self) -> None:
        self._last: tuple[Array, Array] | None = None  # the point, and each cluster's squares

    def next(self, running: Means) -> float:
        """Return by how much the error has fallen since the last call."""
        point, before = self._last or (running.means[[running.weights.argmax()]], -math.inf)
        self._last = point, running.costs(point)
        return math.fsum((self._last[1] - before).tolist())


def _in_use(masses: Array, drawn: Array) -> Array:
    """Return which centres had rows in their last step, or in their appraisal."""
    in_use: Array = (masses > 0) | (drawn[:, 0] >= 0)
    return in_use


def _remove_least_useful(level: Level, children: Array, count: int) -> None:
    """Set up to `count` of `children` to zero, and at least one.

    A centre may be of little use only thanks to its nearest neighbour, which then stays. Rather than remove a far more
    useful centre in that one's place, this leaves the rest for another stage.
    """
    order = np.flatnonzero(children)[np.argsort(level.utilities[children > 0], kind="stable")]
    order = order[level.utilities[order] <= _DEAR * level.utilities[order[count - 1]]]
    needed: set[int] = set()
    for centre in order.tolist():
        if not count:
            return
        if centre not in needed:
            children[centre], count = 0, count - 1
            needed.add(next((other for other in level.neighbours[centre].tolist() if children[other]), -1))


def _best_splits(level: Level, count: int) -> tuple[Array, Array]:
    """Return the clusters that get a new centre, each with the rank of the drawn row that gives its direction.

    A split gains most of the error where the rows lie along a line, and little where they fill many dimensions. The
    utility is high in the first case and low in the second, so a claim follows the smaller of the two.
    """
    with np.errstate(divide="ignore", over="ignore"):
        gains = np.maximum(1 / (1 / level.errors + 6 / level.utilities), level.errors / 50)  # far rows have no utility
    draws = level.drawn.shape[1]
    claims = np.where(level.drawn >= 0, gains[:, None] / (1 + 1.5 * np.arange(draws)), -1).ravel()
    won = np.sort(np.argsort(-claims, kind="stable")[:count])
    parents, ranks = np.divmod(won[claims[won] >= 0], draws)
    return parents, ranks
