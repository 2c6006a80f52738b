"""What sets each cluster of a saved result apart from the whole."""

import math
from collections.abc import Callable
from functools import cached_property, reduce
from operator import add

import msgspec
import numpy as np

from kmrt.data.model import FitDistances, SavedModel
from kmrt.data.results.description import read_description
from kmrt.rows import Array

MOST_TRAITS = 5
PIECE_CELLS = 1 << 18
LEAST_DEVIATION = 0.2  # in standard deviations; a smaller difference is named only if there is no other


class Trait(msgspec.Struct, frozen=True):
    """A cluster's centre in one column, beside that of all rows. Both are in the input's units, or are shares."""

    column: str
    value: float
    overall: float
    deviation: float  # their difference, in standard deviations of the column as it was clustered
    is_share: bool  # the column stands for one category


class Clusters:
    """It explains a result from its folder alone, at a cost of k times the columns."""

    def __init__(self, model: SavedModel) -> None:
        info = self.info = model.info
        self.centroids, self.description = model.centroids, read_description(model.folder, info)
        weights = np.multiply(info.sizes, (self.description and self.description.mean_weights) or 1.0)
        self._shares = weights / weights.sum() if weights.any() else np.full(info.k, 1 / info.k)

    def _average(self, of: Callable[[Array], Array]) -> Array:
        """Average a function of the centroids over the rows, a few centroids at a time."""
        step = max(1, PIECE_CELLS // self.centroids.shape[1])
        pieces = (slice(start, start + step) for start in range(0, self.info.k, step))
        total: Array = reduce(add, ((of(self.centroids[at]) * self._shares[at, None]).sum(axis=0) for at in pieces))
        return total

    @cached_property
    def mean(self) -> Array:
        return self._average(lambda centroids: centroids)

    def fit_distances(self) -> FitDistances:
        """Where the fit recorded none, its rows may have had weights, so the centroids' own spread is the floor."""
        info = self.info
        return info.fit_distances or FitDistances(
            math.sqrt(max(info.inertia / max(1, sum(info.sizes)), self.between.sum()))
        )

    @property
    def knows_variances(self) -> bool:
        return bool(self.description and self.description.within)

    @cached_property
    def between(self) -> Array:
        """Return the variance of each column that the centroids account for."""
        return self._average(lambda centroids: np.square(centroids - self.mean))

    @cached_property
    def variances(self) -> Array:
        """Return each column's. With no sample, all columns get the same, so the largest differences come first."""
        if self.description and self.description.within:
            return self.between + self.description.within
        within = self.info.inertia / max(1, sum(self.info.sizes))
        return np.full(len(self.mean), (self.between.sum() + within) / len(self.mean))

    @cached_property
    def _units(self) -> Array:
        is_constant = self.variances <= np.square(1e-12 * self.mean)
        return np.where(is_constant, np.inf, np.sqrt(self.variances))

    def deviations(self, cluster: int) -> Array:
        found: Array = (self.centroids[cluster] - self.mean) / self._units
        return found

    def name(self, column: int) -> str:
        return self.info.column_name(column)

    def restored(self, points: Array) -> Array:
        return self.info.preparation.restore_centroids(points) if self.info.preparation else points

    def traits(self, cluster: int, most: int = MOST_TRAITS) -> list[Trait]:
        """Return the strongest first. A category that the cluster lacks counts for less than one that it has."""
        deviations, n_numbers = self.deviations(cluster), self.info.layout.count
        strengths = np.abs(deviations)
        strengths[n_numbers:] *= np.where(deviations[n_numbers:] < 0, 0.5, 1)
        strongest = np.argpartition(-strengths, most)[:most] if len(strengths) > most else np.arange(len(strengths))
        strongest = strongest[np.lexsort((strongest, -strengths[strongest]))]
        named = [at for at in strongest.tolist() if strengths[at] >= LEAST_DEVIATION]
        values, overall = self.restored(np.stack([self.centroids[cluster], self.mean]))
        return [
            Trait(self.name(at), float(values[at]), float(overall[at]), float(deviations[at]), at >= n_numbers)
            for at in named or [at for at in strongest[:1].tolist() if strengths[at] > 1e-6]
        ]
