"""A sweep fits each of several k on the same rows, and labels the rows with the one that it chooses."""

import itertools
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from kmrt.algorithms.init.sparse import sketch
from kmrt.algorithms.kmeans.choosing import fetch, fetch_sparse
from kmrt.algorithms.kmeans.labels import Measure, Measures
from kmrt.algorithms.kmeans.programs import Fit, Model
from kmrt.algorithms.kmeans.runs import FinishedRun, FitState
from kmrt.algorithms.program import Block, Pass, Record, Report, Shape, State, Steps, Workspace
from kmrt.algorithms.sweep.choice import Choice, choose_k
from kmrt.algorithms.sweep.scores import SAMPLE_ROWS, SCORING_BYTES, Sample, Score, calinski_harabasz
from kmrt.algorithms.views import Selection, sampled_rows
from kmrt.errors import InputError
from kmrt.events import Event, Iteration, Phase, Picture
from kmrt.kernels.totals import round_total
from kmrt.rows import Array

MOST_KS = 1000
SAMPLE_CELLS = 4_000_000
SKETCH_COLUMNS = SAMPLE_CELLS // SAMPLE_ROWS  # in which a sample of sparse rows is scored


class Scored(Record, frozen=True):
    measures: Measures
    sampled: Array  # (2, rows): which rows, and their labels


class ScoreFit(Pass[Scored], frozen=True):
    """It measures a fit on all rows, and tells the labels of a few."""

    answer_type: ClassVar[type] = Scored

    measure: Measure
    indexes: Array  # rising

    def map(self, block: Block, workspace: Workspace) -> Scored:
        view, labels, squares = self.measure.label(block, workspace)
        rows = self.indexes[slice(*np.searchsorted(self.indexes, [block.start, block.stop]))] - block.start
        places = rows
        if view.kept is not None:
            rows, places, _ = np.intersect1d(view.kept, rows, assume_unique=True, return_indices=True)
        return Scored(self.measure.report(block, view, labels, squares), np.stack([rows + block.start, labels[places]]))

    def combine(self, total: Scored, part: Scored) -> Scored:
        sampled = np.hstack([total.sampled, part.sampled])
        return Scored(self.measure.combine(total.measures, part.measures), sampled[:, sampled[0].argsort()])


class Trial(Record, frozen=True):
    """This is what a sweep keeps of one k."""

    run: FinishedRun  # as the fit's own state holds it
    inertia: float
    smallest: int
    labels: Array  # of the sample


class SweepState(State):
    fit: FitState = msgspec.field(default_factory=FitState)  # of the k under way
    trials: tuple[Trial, ...] = ()  # the first is of one cluster, against which the others are measured
    choice: Choice | None = None


class SweptModel(Model, frozen=True, kw_only=True):
    choice: Choice


class Sweep(Fit, frozen=True, kw_only=True):
    """`k` is the largest of `ks`. Each k gets the very centroids that a Fit of that k alone would give."""

    state_type: ClassVar[type[State]] = SweepState
    result_type: ClassVar[type] = SweptModel

    ks: tuple[int, ...]  # rising

    @staticmethod
    def of(fit: Fit, ks: Iterable[int]) -> "Sweep":
        """Return the sweep that tries each of `ks` with the fit's other options."""
        listed = tuple(sorted(set(itertools.islice(ks, MOST_KS + 1))))
        return Sweep(**asdict(replace(fit, k=max(listed, default=1))), ks=listed)

    def with_k(self, k: int, **changes: Any) -> Fit:
        return replace(Fit(**{name: getattr(self, name) for name in Fit.__struct_fields__}), k=k, **changes)

    def check(self, shape: Shape) -> None:
        if not 2 <= len(self.ks) <= MOST_KS:
            raise InputError(f"to choose k, give 2 to {MOST_KS:,} different values of it")
        if self.start is not None:
            raise InputError("a start of given centroids has one k, so k cannot be chosen; name a method of starting")
        self.with_k(self.ks[0]).check(shape)
        super().check(shape)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        kept_bytes = 3 * sum(8 * k * shape.n_columns + 4 * SAMPLE_ROWS for k in self.ks)  # and their snapshots
        return kept_bytes + max(SCORING_BYTES, *(self.with_k(k).working_bytes(shape, threads) for k in self.ks))

    def upgrade(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        """Fits from two versions cannot be compared, so the sweep begins again."""
        return {}

    def run(self, shape: Shape, state: SweepState, report: Report) -> Steps[SweptModel]:  # type: ignore[override]
        count = min(shape.n_rows, SAMPLE_ROWS, max(64, SAMPLE_CELLS // max(1, shape.row_width)))
        indexes = sampled_rows(0, shape.n_rows, shape.n_rows, count, self.seed)
        plain = {"start": np.ones((1, shape.n_columns)), "max_iter": 1, "sample": None, "effort": "normal"}
        fits = [
            self.with_k(1, balance=False, size_min=None, size_max=None, progress=False, picture=False, **plain),
            *(self.with_k(k) for k in self.ks if k > 1),
        ]
        pictures: list[Event] = []

        def tell(event: Event) -> None:
            """Show the fits as the runs of one job, under one picture."""
            if isinstance(event, Iteration):
                before, state.iteration = event.runs * (len(state.trials) - 1), event.iteration
                report(replace(event, k=fit.k, run=before + event.run, runs=event.runs * (len(fits) - 1)))
            elif not (isinstance(event, Picture) and pictures):
                pictures.extend([event] * isinstance(event, Picture))
                report(event)

        for fit in fits[len(state.trials) :]:
            everything, run = yield from fit.train(shape, state.fit, tell)
            found: Scored = yield ScoreFit(Measure(everything, run.centroids, pricing=run.pricing), indexes)
            inertia, sizes = round_total(found.measures.inertia), found.measures.sizes
            assert state.fit.best is not None
            trial = Trial(state.fit.best, inertia, int(sizes.min()), found.sampled[1].astype(np.int32))
            state.trials = (*state.trials, trial)
            state.fit = FitState(profile=state.fit.profile, plane=state.fit.plane)
            self._require_rows(state.trials[0].smallest)
        if state.choice is None:
            report(Phase("scoring"))
            everything = Selection(self.metric == "cosine", skip_invalid=state.trials[0].smallest < shape.n_rows)
            sampled = yield from (fetch_sparse if shape.sparse else fetch)(everything, indexes)
            rows = sampled.rows if sampled.sparse is None else sketch(sampled.sparse, SKETCH_COLUMNS, (self.seed,))
            state.choice = self._choose(state.trials, Sample(rows, sampled.weights))
        fit, trial = next(pair for pair in zip(fits, state.trials, strict=True) if pair[0].k == state.choice.k)
        model = yield from fit.run(shape, replace(state.fit, run=self.n_init, best=trial.run), tell)
        return SweptModel(**asdict(model), choice=state.choice)

    def _require_rows(self, n_valid: int) -> None:
        if self.k > n_valid:
            raise InputError(f"k goes up to {self.k:,}, but the input has only {n_valid:,} valid rows")

    def _choose(self, trials: tuple[Trial, ...], sample: Sample) -> Choice:
        total, n_rows = trials[0].inertia, trials[0].smallest
        trials = trials[self.ks[0] > 1 :]
        scores = [
            Score(k, trial.inertia, calinski_harabasz(trial.inertia, total, k, n_rows), silhouette, trial.smallest)
            for k, trial, silhouette in zip(
                self.ks, trials, sample.silhouettes([trial.labels for trial in trials]), strict=True
            )
        ]
        return choose_k(scores, total, n_rows, sample)
