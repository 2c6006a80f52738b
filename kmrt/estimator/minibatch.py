"""`kmrt.MiniBatchKMeans` is the quick effort behind scikit-learn's interface of that name."""

import os
from collections.abc import Sequence
from numbers import Real
from typing import Any

from sklearn.utils import check_scalar

from kmrt.algorithms.kmeans.effort import DEFAULT_TOL
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.estimator.parameters import Chance, Init, whole_number
from kmrt.estimator.updating import UpdatableKMeans


class MiniBatchKMeans(UpdatableKMeans):
    """`fit` is that of `KMeans(effort="quick")`, which works on nested samples in place of mini-batches.

    The parameters and attributes are those of `KMeans`, apart from these.

    Parameters
    ----------
    tol : float, default=0.0
        0 stands for the default of `KMeans`.
    reassignment_ratio : float, default=0.01
        Unless it is 0, `partial_fit` may merge clusters to free centroids for rows that are unlike the earlier ones.
    batch_size, compute_labels, max_no_improvement, init_size
        Accepted, with no effect.

    Attributes
    ----------
    n_steps_ : int
        `n_iter_`, and one more for each later `partial_fit`.
    """

    _fewest_iterations = 1  # the start's own work, as scikit-learn promises at least one
    _random_starts = 3

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "auto",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Chance = 0,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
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
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.skip_invalid = skip_invalid
        self.threads = threads
        self.workers = workers
        self.master = master
        self.device = device
        self.checkpoint_dir = checkpoint_dir

    @property
    def n_steps_(self) -> int:
        return self.n_iter_ + int(self._info.options.get("n_updates", 0))

    def _fit_program(self, table: Any) -> Fit:
        whole_number(self.batch_size, "batch_size")
        self._relocates()
        options = self._fit_options(table)
        options["tol"] = options["tol"] or DEFAULT_TOL
        return Fit(effort="quick", **options)

    def _relocates(self) -> bool:
        return bool(check_scalar(self.reassignment_ratio, "reassignment_ratio", Real, min_val=0) > 0)
