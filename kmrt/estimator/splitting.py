"""No worker can call a function of the user's, so a bisecting fit that starts from one splits its clusters here."""

import heapq
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from kmrt.algorithms.bisecting.program import Bisect, GivenSplits
from kmrt.estimator import KMeans
from kmrt.estimator.parameters import as_chance
from kmrt.sources import is_dask


def split_in_turn(
    program: Bisect, init: Callable[..., Any], rows: Any, sample_weight: ArrayLike | None, threads: int | None
) -> GivenSplits:
    """Fit two clusters to the leaf of the highest score, until there are k leaves or none can be split."""
    rows = np.asarray(rows) if is_dask(rows) else rows
    model = KMeans(1, effort="quick", metric=program.metric, skip_invalid=program.skip_invalid, threads=threads)
    valid = np.flatnonzero(model.fit_predict(rows, sample_weight=sample_weight) >= 0)  # it names a bad row
    weights = np.broadcast_to(np.asarray(1.0 if sample_weight is None else sample_weight, float), rows.shape[0])
    model.set_params(n_clusters=2, init=init, effort="normal", random_state=as_chance(program.seed))
    model.set_params(n_init=program.n_init, max_iter=program.max_iter, tol=program.tol)
    waiting, parents, pairs, most_steps = [(0.0, 0, valid)], list[int](), [], 1
    while waiting and len(parents) < program.k - 1:
        _, node, members = heapq.heappop(waiting)
        if np.count_nonzero(weights[members]) < 2:
            continue
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of a leaf of equal rows
            labels = model.fit_predict(rows[members], sample_weight=weights[members])
        sides = members[labels == 0], members[labels == 1]
        if not all(weights[side].any() for side in sides):
            continue
        for child, side in enumerate(sides, 2 * len(parents) + 1):
            by_size = program.strategy == "largest_cluster"
            minus_score = -len(side) if by_size else model.score(rows[side], sample_weight=weights[side])
            heapq.heappush(waiting, (minus_score, child, side))
        parents.append(node)
        pairs.append(model.cluster_centers_)
        most_steps = max(most_steps, model.n_iter_)
    centres = np.array(pairs, model.cluster_centers_.dtype).reshape(-1, 2, rows.shape[1])
    return GivenSplits(np.array(parents, np.int64), centres, most_steps)
