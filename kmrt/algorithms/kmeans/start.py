"""This program finds a named start, and labels the rows by it with no iteration."""

import numpy as np

from kmrt.algorithms.init.summary import every_row
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.kmeans.runs import FinishedRun, FitState
from kmrt.algorithms.program import Report, Shape, Steps
from kmrt.algorithms.views import Selection
from kmrt.events import Phase
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.greedy import greedy_centres
from kmrt.rows import Array


class FindStart(Fit, frozen=True, kw_only=True):
    """Its model has fewer than k centroids if the rows are too alike."""

    trials: int | None = None  # if set, the start is greedy k-means++ on dense rows, with so many trials for a centre

    def train(self, shape: Shape, state: FitState, report: Report) -> Steps[tuple[Selection, FinishedRun]]:
        selection = yield from self.survey(shape, state, report)
        if state.best is None:
            assert state.profile is not None
            report(Phase("seeding"))
            rules = Rules(selection, state.profile.grid(shape, selection.cosine), state.profile.n_valid, max_iter=0)
            centres = yield from self._centres(rules, shape, state, report)
            assert centres is not None, "the survey has found a row with a weight"
            state.best = FinishedRun(centres, 0, False, None)
        return selection, state.best

    def _centres(self, rules: Rules, shape: Shape, state: FitState, report: Report) -> Steps[Array | None]:
        if self.trials is None or shape.sparse:
            return (yield from self._seed(rules, shape, state, report))
        rows, weights = yield from every_row(rules)
        draws = uniform((self.seed,), np.arange(self.k * self.trials)).reshape(self.k, self.trials)
        centres: Array = rows[greedy_centres(rows, weights, draws)[0]]
        return centres
