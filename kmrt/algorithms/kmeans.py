"""The k-means programs: fit and predict."""

from typing import ClassVar

from kmrt.algorithms.program import Program, Record, State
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


class Fit(Program[Model], frozen=True, kw_only=True):
    """Emits `label` (int32) and, with `distances`, `distance` (float64, not squared; NaN for a skipped row)."""

    state_type: ClassVar[type[State]] = State
    result_type: ClassVar[type] = Model

    k: int
    init: str = "auto"  # auto, k-means++, random, first, density, canopy; ignored when `start` is given
    start: Array | None = None  # (k, columns), or (runs, k, columns)
    seed: int = 0
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    metric: str = "euclidean"
    sample: int | None = None
    skip_invalid: bool = False
    combiner: bool = True
    distances: bool = False
    picture: bool = False  # report a Picture, and sizes and centroids with each Iteration


class Predict(Program[Labelling], frozen=True, kw_only=True):
    """Emits as Fit does."""

    state_type: ClassVar[type[State]] = State
    result_type: ClassVar[type] = Labelling

    centroids: Array
    metric: str = "euclidean"
    skip_invalid: bool = False
    distances: bool = False
