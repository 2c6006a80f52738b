"""`kmrt.choose_k` fits several numbers of clusters in one job, and returns the model of the one that it suggests."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec
from numpy.typing import ArrayLike

from kmrt.algorithms.sweep.program import Sweep
from kmrt.errors import InputError
from kmrt.estimator import KMeans
from kmrt.estimator.parameters import whole_number


def choose_k(X: ArrayLike, ks: Iterable[int], *, sample_weight: ArrayLike | None = None, **parameters: Any) -> KMeans:
    """Return the KMeans of the suggested k, fitted on X. It equals `KMeans(k, **parameters).fit(X)`.

    Parameters
    ----------
    ks : iterable of int
        The numbers of clusters to try, such as `range(2, 11)`.
    **parameters
        Those of KMeans, but for `n_clusters` and an `init` that is no name.

    Returns
    -------
    KMeans, with two more attributes. `scores_` has a dict for each k, with its `k`, `inertia`, `calinski_harabasz`,
    `silhouette` and `smallest` cluster. `suggested_k_` is None, with a warning, if the data favours no k: the model is
    then that of the k with the best silhouette.
    """
    if "n_clusters" in parameters or not isinstance(ks, Iterable):
        raise InputError("give the numbers of clusters to try as `ks`, such as range(2, 11), and no n_clusters")
    model, checked = KMeans(1, **parameters), map(partial(whole_number, name="each of ks"), ks)
    model._fit(X, sample_weight, lambda table: Sweep.of(model._fit_program(table), checked))
    info = model._info
    model.n_clusters, model.scores_, model.suggested_k_ = info.k, msgspec.to_builtins(info.sweep), info.suggested_k
    if info.suggested_k is None:
        warnings.warn(
            f"No clear k: the data favours none of these. k = {info.k} has the best silhouette.", stacklevel=2
        )
    return model
