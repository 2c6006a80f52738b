"""In many dimensions, a wide cluster's mean lies near that of all rows. It is then a *hub*: near to every query.

A query's mean square to a cluster's rows is its square to their mean, plus their variance. An index probes by the first
term alone, so it scans hubs early and finds little there. Moving them outwards adds some of the second term.
"""

import math

import numpy as np

from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.lloyd import Means
from kmrt.algorithms.limits.passes import Loads, Weighing, sum_by
from kmrt.algorithms.program import Block, Steps, Workspace
from kmrt.algorithms.views import Selection, view_of
from kmrt.kernels.definition import lengths
from kmrt.rows import Array

_SHARE = 0.4  # of a variance; the best was 0.25 to 0.5 on three sets of text embeddings
# Variances that differ by more, on average, follow the density of rows with few real dimensions, where the move does
# harm. It is 0.14 to 0.18 on text embeddings and SIFT, and 0.7 or more on DAISY descriptors and image patches.
_MOST_DEVIATION = 0.3


class WeighErrors(Weighing, frozen=True):
    """It finds each cluster's weighted squares. `scale` is the units to one of those."""

    centroids: Array

    def map(self, block: Block, workspace: Workspace) -> Loads:
        view, labellers = view_of(block, self.selection, workspace.shape), Labellers.of(workspace, self.selection)
        labeller = labellers.get(self.centroids)
        labels = labellers.label(block, view, labeller)
        errors = labellers.distances(block, view, labeller.exact, labels) * view.weights
        return Loads(sum_by(labels, np.rint(errors * self.scale).astype(np.int64), len(self.centroids)))


def without_hubs(selection: Selection, centroids: Array, running: Means, inertia: float) -> Steps[Array]:
    """Return the means, with those of wide clusters moved out and those of tight ones in.

    `running` and `inertia` are those of the rows under `centroids`.
    """
    means, weights = running.means, running.weights
    if inertia < 1e-280:
        return means
    scale = 2.0**61 / inertia
    weighed: Loads = yield WeighErrors(selection, scale, centroids)
    errors = weighed.loads / scale - weights * np.square(lengths(means - centroids))
    total = math.fsum(errors.tolist())
    excesses = errors - total * (weights / math.fsum(weights.tolist()))
    if math.fsum(np.abs(excesses).tolist()) >= _MOST_DEVIATION * total:
        return means
    centre = running.overall()
    moved: Array = means - centre
    between = weights * np.square(lengths(moved))
    stretches = 1 + (_SHARE * excesses).clip(-0.75 * between, 3 * between) / np.where(between > 0, between, 1)
    moved *= np.sqrt(stretches)[:, None]
    moved += centre
    return moved
