"""The geometric median by Weiszfeld's iteration, as a kmrt program."""

import math
from typing import ClassVar

import numpy as np

from kmrt.algorithms.profile import Survey
from kmrt.algorithms.program import Block, Pass, Program, Record, Report, Shape, State, Steps, Workspace
from kmrt.algorithms.views import Selection
from kmrt.events import Phase
from kmrt.kernels.definition import lengths
from kmrt.kernels.totals import exact_total, round_total
from kmrt.rows import Array

UNIT = 2**30  # directions are added as whole multiples of 1 / UNIT


class Pulls(Record, frozen=True):
    directions: Array  # int64: the sum of the unit vectors from the point to the rows
    nearness: Array  # an `exact_total` of 1 / distance


class Pull(Pass[Pulls], frozen=True):
    answer_type: ClassVar[type] = Pulls

    point: Array

    def map(self, block: Block, workspace: Workspace) -> Pulls:
        offsets = block.load().values - self.point
        distances = lengths(offsets)
        nearness = 1 / distances[distances > 0]
        directions = np.rint(offsets[distances > 0] * nearness[:, None] * UNIT).astype(np.int64)
        return Pulls(directions.sum(axis=0), exact_total(nearness, np.empty(0)))

    def combine(self, total: Pulls, part: Pulls) -> Pulls:
        return Pulls(total.directions + part.directions, total.nearness + part.nearness)


class Median(Record, frozen=True):
    point: Array
    n_iter: int


class MedianState(State):
    point: Array | None = None


class GeometricMedian(Program[Median], frozen=True):
    state_type: ClassVar[type[State]] = MedianState
    result_type: ClassVar[type] = Median

    tol: float = 1e-6
    max_iter: int = 100

    def run(self, shape: Shape, state: MedianState, report: Report) -> Steps[Median]:
        if state.point is None:
            yield Survey(Selection())  # refuses NaN and infinity, naming the row
            state.point = np.zeros(shape.n_columns)
        report(Phase("iterating"))
        while state.iteration < self.max_iter:
            pulls = yield Pull(state.point)
            step = pulls.directions / UNIT / (round_total(pulls.nearness) or math.inf)
            state.point, state.iteration = state.point + step, state.iteration + 1
            if np.abs(step).max() <= self.tol:
                break
        return Median(state.point, state.iteration)
