"""The k-means programs: fit and predict."""

import math
from typing import Any, ClassVar

import msgspec
import numpy as np

from kmrt.algorithms.init import INITS
from kmrt.algorithms.init.auto import auto_start, grows, summary_size
from kmrt.algorithms.init.sparse import sparse_start
from kmrt.algorithms.init.starts import MAX_K, most_summary_rows, seed
from kmrt.algorithms.init.summary import SeedingState, StartRequest
from kmrt.algorithms.kmeans.balance import BalanceState, balance, balancing_bytes
from kmrt.algorithms.kmeans.checks import check_centroids, check_start, check_table, count_rows, require
from kmrt.algorithms.kmeans.effort import DEFAULT_TOL, EFFORTS, IterationPlan, iterate, plan_iterations
from kmrt.algorithms.kmeans.labels import Emit, Measure, Measures
from kmrt.algorithms.kmeans.lloyd import LloydState, Progress, Rules, directions
from kmrt.algorithms.kmeans.memory import growing_bytes, iterating_bytes, labelling_bytes, summary_bytes
from kmrt.algorithms.kmeans.narrowing import narrow, narrowed, widen
from kmrt.algorithms.kmeans.picture import as_pairs, find_plane
from kmrt.algorithms.kmeans.runs import FinishedRun, FitState, iteration_event
from kmrt.algorithms.kmeans.sparse_memory import sparse_fit_bytes, sparse_labelling_bytes
from kmrt.algorithms.limits.fit import Limited, LimitedState, Outcome
from kmrt.algorithms.limits.memory import limited_bytes, pricing_bytes
from kmrt.algorithms.limits.pricing import Pricing
from kmrt.algorithms.limits.sizes import SizeLimits
from kmrt.algorithms.profile import Survey, centroid_type
from kmrt.algorithms.program import Program, Record, Report, Shape, State, Steps
from kmrt.algorithms.views import Selection
from kmrt.errors import InputError
from kmrt.events import Phase, Picture, Seeding
from kmrt.kernels.totals import round_total
from kmrt.rows import Array


class Labelling(Record, frozen=True):
    """How the rows fall under a set of centroids. The labels themselves are emitted."""

    inertia: float
    sizes: Array  # int64 (k,): rows in each cluster
    n_skipped: int  # invalid rows, labelled -1


class Model(Record, frozen=True):
    centroids: Array
    labelling: Labelling
    n_iter: int
    converged: bool
    n_distinct: int | None = None  # set when there are fewer distinct rows than clusters
    limited: Outcome | None = None  # under size limits
    imbalance: float | None = None  # under `balance`


class Fit(Program[Model], frozen=True, kw_only=True):
    """Emits `label` (int32) and, with `distances`, `distance` (float64, not squared; NaN for a skipped row)."""

    state_type: ClassVar[type[State]] = FitState
    result_type: ClassVar[type] = Model
    version: ClassVar[int] = 2
    presentation: ClassVar[frozenset[str]] = frozenset({"combiner", "distances"})
    takes_sparse: ClassVar[bool] = True

    k: int
    init: str = "auto"  # one of INITS; ignored when `start` is given
    start: Array | None = None  # (k, columns), or (runs, k, columns)
    effort: str = "normal"  # one of EFFORTS
    seed: int = 0
    n_init: int = 1
    max_iter: int = 300
    tol: float = DEFAULT_TOL
    metric: str = "euclidean"
    sample: int | None = None
    balance: bool = False
    size_min: float | None = None  # of each cluster: its rows or, with weights, their total
    size_max: float | None = None
    skip_invalid: bool = False
    combiner: bool = True
    distances: bool = False
    progress: bool = True  # report each Iteration; its inertia may cost a pass of distances
    picture: bool = False  # report a Picture, and sizes and centroids with each Iteration

    def check(self, shape: Shape) -> None:
        check_table(shape, self.k, self.metric)
        for name, value in ("n_init", self.n_init), ("max_iter", self.max_iter):
            require(value >= 1, f"{name} must be at least 1, not {value}")
        require(self.k <= shape.n_rows, f"k is {self.k:,}, but the input has only {count_rows(shape.n_rows)}")
        require(self.effort in EFFORTS, f"effort must be {' or '.join(EFFORTS)}, not {self.effort!r}")
        require(0 <= self.tol < math.inf, f"tol must be zero or more, not {self.tol}")
        require(0 <= self.seed < 2**64, f"the seed must be from 0 to 2^64 - 1, not {self.seed}")
        require(self.sample is None or self.sample >= self.k, f"a sample of {self.sample} is fewer rows than k")
        require(self.combiner or not shape.sparse, "--no-combiner is for dense rows, and these are sparse")
        require(not (self.balance and shape.sparse), "balance is for dense rows, and these are sparse")
        if self.limits:
            self.limits.check(self.k, shape, self.skip_invalid)
        if self.start is None:
            require(self.init in INITS, f"init must be one of {', '.join(INITS)}, not {self.init!r}")
            most = MAX_K.get(self.init, self.k)
            require(self.k <= most, f"the {self.init} start serves k up to {most:,}, not {self.k:,}; use auto")
        else:
            check_start(self.start, self.k, shape, self.metric)

    def operations_per_row(self, shape: Shape) -> int:
        return _operations_per_row(self.k, shape)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        if shape.sparse:
            return sparse_fit_bytes(shape, self.k, threads, self.init if self.start is None else None)
        job, starting = (min(self.sample or shape.n_rows, shape.n_rows), shape.n_columns, self.k), 0
        if self._is_auto and grows(*job):
            starting = growing_bytes(shape, self.k, threads)
        elif self._is_auto:
            starting = summary_bytes(shape, summary_size(*job))
        elif self.start is None:
            starting = summary_bytes(shape, most_summary_rows(self.init, *job))
        evening = balancing_bytes(shape, self.k) if self.balance or self.limits else 0
        limited = limited_bytes(shape, self.k, self.block_rows(shape), threads) if self.limits else 0
        return max(starting, iterating_bytes(shape, self.k, threads) + limited + evening)

    def upgrade(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 had another default start, which begins again. A run that was iterating goes on as plain Lloyd."""
        return {**state, "seeding": {}} if self._is_auto else state

    def run(self, shape: Shape, state: FitState, report: Report) -> Steps[Model]:
        everything, best = yield from self.train(shape, state, report)
        report(Phase("labelling"))
        measures = yield Emit(everything, best.centroids, distances=self.distances, pricing=best.pricing)
        labelling = labelling_of(measures, shape)
        return Model(
            best.centroids, labelling, best.n_iter, best.converged, best.n_distinct, best.limited, best.imbalance
        )

    def train(self, shape: Shape, state: FitState, report: Report) -> Steps[tuple[Selection, FinishedRun]]:
        """Do all but the labelling. Return the selection of the valid rows, and the best run."""
        everything = yield from self.survey(shape, state, report)
        assert state.profile is not None
        in_all_columns = everything
        everything, shape = narrowed(everything, shape, state.profile, self.start)
        if self.picture:
            if state.plane is None or state.plane.axes.shape[1] != shape.n_columns:
                state.plane = yield from find_plane(everything, shape)
            report(Picture(as_pairs(state.plane.points), state.plane.rows.tolist()))

        fitted = everything
        if self.sample is not None and self.sample < shape.n_rows:
            fitted = msgspec.structs.replace(everything, sample=self.sample, seed=self.seed)
        grid = state.profile.grid(shape, everything.cosine)
        rules = Rules(
            fitted,
            grid,
            fitted.sample or state.profile.n_valid,
            self.max_iter,
            self.tol,
            self.combiner,
            progress=self.progress,
        )
        limited = self.limits and (yield from Limited.of(self.limits, self.k, everything, state.profile, shape))
        while state.run < self._runs:
            run = yield from self._one_run(rules, limited, shape, state, report)
            if state.best is None or run.rank < state.best.rank:
                state.best = run
            state.run, state.lloyd, state.balancing, state.limited = state.run + 1, None, None, None
        assert state.best is not None
        return in_all_columns, msgspec.structs.replace(state.best, centroids=widen(state.best.centroids, everything))

    def survey(self, shape: Shape, state: FitState, report: Report) -> Steps[Selection]:
        """Check the rows and find their profile. Return the selection of the valid ones."""
        everything = Selection(self.metric == "cosine", self.skip_invalid)
        if state.profile is None:
            report(Phase("profiling"))
            state.profile = yield Survey(everything)
        assert state.profile is not None
        n_valid = state.profile.n_valid
        require(self.k <= n_valid, f"k is {self.k:,}, but the input has only {count_rows(n_valid, 'valid ')}")
        state.profile.check_scale()
        return Selection(everything.cosine, skip_invalid=n_valid < shape.n_rows)

    @property
    def limits(self) -> SizeLimits | None:
        return None if self.size_min is None and self.size_max is None else SizeLimits(self.size_min, self.size_max)

    @property
    def _is_auto(self) -> bool:
        return self.start is None and self.init == "auto"

    @property
    def _runs(self) -> int:
        if self.start is not None:
            return len(self.start) if self.start.ndim == 3 else 1
        return 1 if self.init == "first" else self.n_init

    def _one_run(
        self, rules: Rules, limited: Limited | None, shape: Shape, state: FitState, report: Report
    ) -> Steps[FinishedRun]:
        if state.lloyd is None:
            state.lloyd, state.plan = yield from self._start(rules, shape, state, report)
            state.seeding, state.iteration = SeedingState(), 0
        current = state.lloyd

        def on_iteration(progress: Progress | None) -> None:
            state.iteration = current.iteration
            if progress:
                report(iteration_event(progress, state, self.max_iter, self._runs))

        if state.plan.iterates or limited or self.balance:
            report(Phase("iterating"))
        plainly, outcome = iterate(state.plan, rules, current, self.seed, on_iteration), None
        if self.balance:
            assert state.profile is not None
            state.balancing = state.balancing or BalanceState(quick=self.effort == "quick")
            plainly = balance(rules, state.profile, shape, current, state.balancing, self.seed, on_iteration)
        if limited is None:
            yield from plainly
        else:
            state.limited = state.limited or LimitedState(quick=self.effort == "quick", given=self.start is not None)
            outcome = yield from limited.run(rules, current, state.limited, plainly, self.seed, on_iteration)
        uneven = state.balancing.imbalance if state.balancing and not limited else None
        run = FinishedRun(
            current.centroids, current.iteration, current.converged, current.n_distinct, 0.0, outcome, uneven
        )
        if self._runs == 1:
            return run
        measures = yield Measure(limited.everything if limited else rules.selection, run.centroids, pricing=run.pricing)
        return msgspec.structs.replace(run, inertia=round_total(measures.inertia))

    def _start(
        self, rules: Rules, shape: Shape, state: FitState, report: Report
    ) -> Steps[tuple[LloydState, IterationPlan]]:
        if self.start is None:
            report(Phase("seeding"))
            found = yield from self._seed(rules, shape, state, report)
            if found is None or not len(found):
                raise InputError("the sample holds no valid row with a weight above zero; take a larger one")
        else:
            found = narrow(self.start[state.run] if self.start.ndim == 3 else self.start, rules.selection)
        centres = np.resize(found, (self.k, shape.n_columns))  # repeats start empty, and are refilled
        if rules.selection.cosine:
            centres = directions(centres.astype(np.float64, order="C"))[0]
        plan = plan_iterations(rules, self.k, shape.n_columns, self.effort == "quick", self._is_auto, len(found))
        return LloydState(centres.astype(centroid_type(shape), order="C")), plan

    def _seed(self, rules: Rules, shape: Shape, state: FitState, report: Report) -> Steps[Array | None]:
        def on_stage(count: int, done: float) -> None:
            report(Seeding(min(count, self.k), self.k, done))

        assert state.profile is not None
        request = StartRequest(rules, shape, self.k, (self.seed, state.run), self.effort == "quick", on_stage)
        if shape.sparse:
            return sparse_start(self.init, request, state.seeding)
        if self._is_auto:
            return auto_start(request, state.profile, state.seeding, self.balance)
        return seed(self.init, request, state.seeding)


class Predict(Program[Labelling], frozen=True, kw_only=True):
    """Emits as Fit does."""

    state_type: ClassVar[type[State]] = State
    result_type: ClassVar[type] = Labelling
    presentation: ClassVar[frozenset[str]] = frozenset({"distances"})
    takes_sparse: ClassVar[bool] = True

    centroids: Array
    metric: str = "euclidean"
    skip_invalid: bool = False
    distances: bool = False
    inertia: bool = True  # without it and `distances`, no distance is measured and the inertia is 0
    prices: Array | None = None  # of a fit with size limits

    def check(self, shape: Shape) -> None:
        k, columns = self.centroids.shape
        check_table(shape, k, self.metric)
        require(columns == shape.n_columns, f"the model has {columns} columns, but the input has {shape.n_columns}")
        check_centroids(self.centroids, np.dtype(np.float64), "the model")
        if self.pricing:
            self.pricing.check(k, shape)

    @property
    def pricing(self) -> Pricing | None:
        return None if self.prices is None else Pricing(self.prices)

    def operations_per_row(self, shape: Shape) -> int:
        return _operations_per_row(len(self.centroids), shape)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        priced = pricing_bytes(shape, len(self.centroids), self.block_rows(shape), threads) if self.pricing else 0
        plain = (sparse_labelling_bytes if shape.sparse else labelling_bytes)(shape, len(self.centroids), threads)
        return plain + priced

    def run(self, shape: Shape, state: State, report: Report) -> Steps[Labelling]:
        report(Phase("labelling"))
        selection = Selection(self.metric == "cosine", self.skip_invalid)
        emit = Emit(selection, self.centroids, self.inertia, self.distances, check=True, pricing=self.pricing)
        return labelling_of((yield emit), shape)


def labelling_of(measures: Measures, shape: Shape) -> Labelling:
    return Labelling(round_total(measures.inertia), measures.sizes, shape.n_rows - int(measures.sizes.sum()))


def _operations_per_row(k: int, shape: Shape) -> int:
    k = min(k, 128 + k // 8) if shape.sparse else k  # larger blocks, as each reads every panel from memory
    return (k + 32) * (shape.row_width + 8) // 2  # bounds spare about half
