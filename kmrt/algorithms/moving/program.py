"""This program finds the first moment at which the clusters of moving points are compact and far apart."""

import math
from collections.abc import Iterator
from typing import ClassVar

import msgspec
import numpy as np

from kmrt.algorithms.kmeans.choosing import fetch
from kmrt.algorithms.kmeans.lloyd import LloydState, Rules, lloyd
from kmrt.algorithms.moving.passes import EVERY_ROW, AssignMoved, Extremes, FindExtremes, FindRims, Rims, positions
from kmrt.algorithms.profile import Profile, Survey
from kmrt.algorithms.program import (
    BLOCKS_WANTED,
    Block,
    HeldBlock,
    Pass,
    Program,
    Record,
    Report,
    Shape,
    State,
    Steps,
    Workspace,
    run_here,
)
from kmrt.algorithms.views import LARGEST_VALUE
from kmrt.errors import InputError
from kmrt.events import Moment, Phase
from kmrt.kernels.assign import MAX_COLUMNS
from kmrt.kernels.definition import lengths
from kmrt.kernels.diameter import squared_diameter
from kmrt.rows import Array, Rows

MAX_MOMENTS = 100_000_000
SHARED_CELLS = 1 << 20  # up to this many numbers, every worker gets all the points and solves moments of its own


class Clustering(Record, frozen=True):
    """These are the clusters at one moment."""

    t: float
    q: float  # infinite where two centres coincide
    centres: Array


class Occurrence(Clustering, frozen=True):
    """This is the first moment that qualifies or, if none is `found`, the first with the lowest q."""

    found: bool


class Solving(msgspec.Struct, forbid_unknown_fields=True):
    """This is the state within one moment."""

    lloyd: LloydState | None = None
    outermost: Extremes | None = None  # from each centre
    opposite: Extremes | None = None  # from each outermost point


class Problem(Record, frozen=True):
    """It holds all that it takes to solve a moment, but the points."""

    first_rows: Array
    profile: Profile
    limit: int

    def solve(self, time: float, state: Solving) -> Steps[Clustering]:
        state.lloyd = current = state.lloyd or LloydState(positions(self.first_rows, time))
        yield from _at_time(lloyd(self._rules(time), current), time)
        assert current.previous is not None
        squares = yield from _squared_diameters(time, current.previous, current.centroids, state)
        return Clustering(time, _quality(np.sqrt(squares), current.centroids), current.centroids)

    def _rules(self, time: float) -> Rules:
        largest, smallest, n_points = self.profile.largest, self.profile.smallest, self.profile.n_valid
        start, speed = np.split(smallest[:-2], 2)
        moved = Profile(
            n_points,
            np.append(positions(largest[None, :-2], time), largest[-2:]),
            np.append(np.minimum(start, speed * time) if time else start, smallest[-2:]),
        )
        moved.check_scale()
        return Rules(
            EVERY_ROW, moved.grid(Shape(n_points, len(start), "float64"), False), n_points, self.limit, refill=False
        )


def _at_time(steps: Steps[None], time: float) -> Steps[None]:
    total = None
    while True:
        try:
            work = steps.send(total)
        except StopIteration:
            return
        total = yield AssignMoved(*msgspec.structs.astuple(work), time=time)  # type: ignore[misc]


def _squared_diameters(time: float, labelled_by: Array, centres: Array, state: Solving) -> Steps[list[float]]:
    """Two sweeps find a long chord. By the triangle inequality, a longer one has both ends on the cluster's rim."""
    outermost = state.outermost = state.outermost or (yield FindExtremes(time, labelled_by, centres))
    opposite = state.opposite = state.opposite or (yield FindExtremes(time, labelled_by, outermost.points))
    chords = np.where(outermost.squares > 0, opposite.squares, 0)
    # The margins are far above the rounding and the underflow of MAX_COLUMNS squares.
    inner = np.maximum(np.sqrt(chords) * (1 - 1e-8) - np.sqrt(outermost.squares) - 1e-150, 0)
    rims: Rims = yield FindRims(time, labelled_by, centres, np.where(chords > 0, inner * inner, np.inf))
    labels = np.concatenate(rims.labels)
    points = np.concatenate(rims.points).take(np.argsort(labels, kind="stable"), axis=0)
    clusters = np.split(points, np.cumsum(np.bincount(labels, minlength=len(centres)))[:-1])
    return list(map(squared_diameter, clusters, chords.tolist()))


def _quality(diameters: Array, centres: Array) -> float:
    """Return the mean, over ordered pairs of clusters, of the first's diameter over their centres' distance."""
    totals = []
    for cluster, centre in enumerate(centres):
        apart = lengths(centres - centre)
        apart[cluster] = np.inf
        if not apart.all():
            return math.inf
        totals.append(np.cumsum(diameters[cluster] / apart)[-1])
    return math.fsum(totals) / (len(centres) * (len(centres) - 1))


class Solved(Record, frozen=True):
    moments: list[Clustering]


class SolveMoments(Pass[Solved], frozen=True):
    """Blocks stand only for shares of the work: the times are spread evenly over them, and the points come along."""

    answer_type: ClassVar[type] = Solved

    problem: Problem
    points: Array
    times: list[float]

    def map(self, block: Block, workspace: Workspace) -> Solved:
        return Solved(list(self._solve(range(block.start, block.stop), workspace)))

    def _solve(self, share: range, workspace: Workspace) -> Iterator[Clustering]:
        for number, time in enumerate(self.times):
            if (2 * number + 1) * len(self.points) // (2 * len(self.times)) in share:
                own = Workspace(workspace.shape, workspace.device)
                yield run_here(self.problem.solve(time, Solving()), [HeldBlock(Rows(self.points))], own)

    def combine(self, total: Solved, part: Solved) -> Solved:
        return Solved(sorted(total.moments + part.moments, key=lambda moment: moment.t))


class MovingState(State):
    """`iteration` counts the moments that are done."""

    profile: Profile | None = None
    first_rows: Array | None = None
    solving: Solving = msgspec.field(default_factory=Solving)
    best: Clustering | None = None


class Moving(Program[Occurrence], frozen=True, kw_only=True):
    """Each row is a position and then a velocity. The moments are 0, `step`, 2 `step`, ... up to `end` itself."""

    state_type: ClassVar[type[State]] = MovingState
    result_type: ClassVar[type] = Occurrence

    k: int
    end: float
    step: float
    limit: int  # of iterations at one moment
    quality: float  # a moment qualifies if its q is below this

    @property
    def n_moments(self) -> int:
        return math.floor(self.end / self.step * (1 + 1e-15) + 1e-9) + 1  # 0.3 / 0.1 is just under 3

    def check(self, shape: Shape) -> None:
        for holds, rule in (
            (shape.n_columns % 2 == 0 and shape.n_columns > 0, "each row must be a position and then a velocity"),
            (shape.n_columns <= MAX_COLUMNS, f"points may have at most {MAX_COLUMNS // 2:,} dimensions"),
            (not shape.weighted, "moving points have no weights"),
            (2 <= self.k <= shape.n_rows, f"K must be from 2 to N = {shape.n_rows}, not {self.k}"),
            (0 <= self.end < math.inf, f"T must be at least 0, not {self.end:g}"),
            (0 < self.step < math.inf, f"dT must be above 0, not {self.step:g}"),
            (self.end < MAX_MOMENTS * self.step, f"T / dT must be below {MAX_MOMENTS:,} moments"),
            (self.limit >= 1, f"LIMIT must be at least 1, not {self.limit}"),
            (not math.isnan(self.quality), "QM must be a number"),
        ):
            if not holds:
                raise InputError(rule)

    def operations_per_row(self, shape: Shape) -> int:
        return (self.k + 8) * (shape.n_columns + 4) // 2

    def block_rows(self, shape: Shape) -> int:
        return (
            64 * -(-shape.n_rows // (64 * BLOCKS_WANTED)) if self._shares_points(shape) else super().block_rows(shape)
        )

    def _shares_points(self, shape: Shape) -> bool:
        return shape.n_rows * shape.n_columns <= SHARED_CELLS

    def run(self, shape: Shape, state: MovingState, report: Report) -> Steps[Occurrence]:
        if state.profile is None:
            report(Phase("profiling"))
            state.profile = yield Survey(EVERY_ROW)
        assert state.profile is not None
        with np.errstate(over="ignore"):
            if not positions(state.profile.largest[None, :-2], self.end).max() <= LARGEST_VALUE:
                raise InputError(f"by t = {self.end:g} the points may be beyond the limit of {LARGEST_VALUE:g}")
        report(Phase("searching"))
        points = (yield from fetch(EVERY_ROW, None)).rows if self._shares_points(shape) else None
        if state.first_rows is None:
            state.first_rows = (yield from fetch(EVERY_ROW, np.arange(self.k))).rows
        problem = Problem(state.first_rows, state.profile, self.limit)
        while state.iteration < self.n_moments:
            for moment in (yield from self._next_moments(problem, points, state)):
                if state.best is None or moment.q < state.best.q:
                    state.best = moment
                state.iteration += 1
                report(Moment(state.iteration, self.n_moments, moment.t, moment.q if moment.q < math.inf else None))
                if moment.q < self.quality:
                    return Occurrence(moment.t, moment.q, moment.centres, found=True)
        assert state.best is not None
        return Occurrence(state.best.t, state.best.q, state.best.centres, found=False)

    def _next_moments(self, problem: Problem, points: Array | None, state: MovingState) -> Steps[list[Clustering]]:
        if points is None:
            moment = yield from problem.solve(state.iteration * self.step, state.solving)
            state.solving = Solving()
            return [moment]
        # Rounds grow, so that the work past the answer is a small share of the whole.
        count = min(2 * (1 + state.iteration // 8), BLOCKS_WANTED, self.n_moments - state.iteration)
        solved: Solved = yield SolveMoments(problem, points, [(state.iteration + n) * self.step for n in range(count)])
        return solved.moments
