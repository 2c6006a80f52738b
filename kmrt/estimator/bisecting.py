"""`kmrt.BisectingKMeans` puts the bisecting program behind scikit-learn's interface of that name."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Self

from msgspec.structs import replace
from numpy.typing import ArrayLike
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from kmrt.algorithms.bisecting.program import STARTS, Bisect
from kmrt.clustering import tree_of
from kmrt.errors import InputError
from kmrt.estimator.base import BaseKMeans, in_memory
from kmrt.estimator.parameters import Chance, check_algorithm
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.rows import Array
from kmrt.sources import open_source


class BisectingKMeans(BaseKMeans):
    """It splits one cluster after another in two, so the clusters for a smaller k are unions of those for a larger.

    A row's label is the leaf that it reaches in the tree of those splits, which may not be its nearest centroid. The
    parameters and attributes are those of `KMeans`, apart from these.

    Parameters
    ----------
    init : "auto", "k-means++", "random" or callable, default="auto"
        How each split starts. "auto" starts both centres beside the cluster's mean. A function is called as
        `init(rows, 2, random_state)` for each split, and the splits are then made one at a time, in this process.
    n_init, max_iter, tol
        They apply to each split, which ends when a step gains less than `tol` of the cluster's inertia.
    bisecting_strategy : "biggest_inertia" or "largest_cluster", default="biggest_inertia"
        Which cluster is split next.

    Attributes
    ----------
    n_iter_ : int
        The most iterations that any split took on one set of rows.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Callable[..., ArrayLike] = "auto",
        n_init: int = 1,
        random_state: Chance = 0,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        metric: str = "euclidean",
        skip_invalid: bool = False,
        threads: int | None = None,
        workers: int | None = None,
        master: str | Sequence[str] | None = None,
        device: str = "auto",
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.metric = metric
        self.skip_invalid = skip_invalid
        self.threads = threads
        self.workers = workers
        self.master = master
        self.device = device
        self.checkpoint_dir = checkpoint_dir

    def cut_tree(self, n_clusters: int) -> Array:
        """Return, for each cluster, the one that holds it in the same fit with only `n_clusters`.

        So `model.cut_tree(4)[model.labels_]` are the labels of a fit with `n_clusters=4`.
        """
        check_is_fitted(self)
        tree = tree_of(self._arrays())
        if tree is None:
            raise InputError("cluster_centers_ does not come from a fit or from kmrt.load, so it has no tree")
        return tree.cut(check_scalar(n_clusters, "n_clusters", Integral, min_val=1, max_val=len(tree.children) + 1))

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the clusters of X, of shape (n_samples, n_features). `y` is ignored."""
        return self._fit(X, sample_weight, partial(self._fit_program, sample_weight=sample_weight))

    def _fit_program(self, table: Any, sample_weight: ArrayLike | None = None) -> Bisect:
        check_algorithm(self.algorithm)
        if not (isinstance(self.init, str) or callable(self.init)):
            raise InputError(
                f"init must be a function or one of {', '.join(STARTS)}, since each split has its own start"
            )
        program = Bisect(strategy=self.bisecting_strategy, **self._fit_options(table))
        if not callable(self.init):
            return program
        from kmrt.estimator.splitting import split_in_turn

        with open_source(table, sample_weight, None) as (source, _), self._advising_on_bad_rows():
            program.check(shape_of(source))
            splits = split_in_turn(program, self.init, in_memory(table), sample_weight, self.threads)
        return replace(program, splits=splits)

    def _called_start(self, init: Callable[..., Any], table: Any, k: int, n_init: int, seed: int) -> None:
        """The function starts each split, and not the whole fit."""
