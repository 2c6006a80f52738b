"""This program takes new rows into a model. Each centroid stands for the rows that it has had, by their weight."""

import math
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.init.parallel import Draw
from kmrt.algorithms.kmeans.choosing import Choosing, choose
from kmrt.algorithms.kmeans.labels import Emit
from kmrt.algorithms.kmeans.lloyd import Means, directions
from kmrt.algorithms.kmeans.memory import iterating_bytes
from kmrt.algorithms.kmeans.merging import Cells, merge_cheapest, pool
from kmrt.algorithms.kmeans.narrowing import narrow, narrowed, widen
from kmrt.algorithms.kmeans.programs import Labelling, Predict, labelling_of
from kmrt.algorithms.kmeans.tally import Assign, Tally
from kmrt.algorithms.profile import Profile, Survey
from kmrt.algorithms.program import Record, Report, Shape, State, Steps
from kmrt.algorithms.views import Selection
from kmrt.errors import InputError
from kmrt.events import Phase
from kmrt.kernels.assign import MAX_COLUMNS
from kmrt.kernels.definition import as_points, squared_distances
from kmrt.kernels.sums import Grid
from kmrt.kernels.totals import round_total
from kmrt.rows import Array

_UNLIKE = 1.5  # new rows whose mean error is this many times the earlier rows' may deserve centroids of their own
_MOST_CANDIDATES = 256


class Updated(Record, frozen=True):
    centroids: Array
    weights: Array  # of each cluster's earlier and new rows
    sizes: Array
    inertia: float  # of the earlier and the new rows, of which the earlier keep their clusters
    labelling: Labelling  # of the new rows


class UpdateState(State):
    profile: Profile | None = None


class Update(Predict, frozen=True, kw_only=True):
    """It emits the new rows' labels under the new centroids."""

    state_type: ClassVar[type[State]] = UpdateState
    result_type: ClassVar[type] = Updated

    weights: Array  # float64 (k,)
    sizes: Array  # int64 (k,)
    earlier_inertia: float
    key: tuple[int, int]
    relocate: bool = False  # merge clusters to free centroids for rows unlike the earlier ones

    def working_bytes(self, shape: Shape, threads: int) -> int:
        return iterating_bytes(shape, 2 * len(self.centroids), threads)

    def run(self, shape: Shape, state: UpdateState, report: Report) -> Steps[Updated]:  # type: ignore[override]
        selection = Selection(self.metric == "cosine", self.skip_invalid)
        report(Phase("profiling"))
        state.profile = state.profile or (yield Survey(selection))
        assert state.profile is not None
        selection, shape = narrowed(selection, shape, state.profile, self.centroids)
        in_used_columns = replace(self, centroids=narrow(self.centroids, selection))
        updated = yield from in_used_columns._update(selection, shape, state.profile, report)
        return replace(updated, centroids=widen(updated.centroids, selection))

    def _update(self, selection: Selection, shape: Shape, profile: Profile, report: Report) -> Steps[Updated]:
        k = len(self.centroids)
        earlier, homes = self._earlier_cells(selection.cosine), np.arange(k)
        cells, centroids = earlier, self.centroids
        if profile.n_valid and profile.largest[-2] > 0:
            profile.check_scale()
            if profile.largest[:-2].max() > float(np.finfo(centroids.dtype).max) and not selection.cosine:
                raise InputError(f"the rows hold values beyond the range of the model's {centroids.dtype} centroids")
            report(Phase("iterating"))
            cells, homes = yield from self._take_in(earlier, selection, profile.grid(shape, selection.cosine))
            means, has_mean = directions(cells.means) if selection.cosine else (cells.means, True)
            has_changed = has_mean & (cells.means != earlier.means).any(axis=1)
            centroids = np.where(has_changed[:, None], means, centroids).astype(centroids.dtype)
        report(Phase("labelling"))
        labelling = labelling_of((yield Emit(selection, centroids, distances=self.distances)), shape)
        is_weighted = shape.weighted or not np.array_equal(self.sizes, self.weights)
        sizes = np.bincount(homes, self.sizes, k) + labelling.sizes if is_weighted else cells.weights
        moves = self._squares(earlier, centroids, homes) - self._squares(earlier, self.centroids, np.arange(k))
        inertia = max(0.0, math.fsum([self.earlier_inertia, labelling.inertia, *(moves * self.weights).tolist()]))
        return Updated(centroids, cells.weights, sizes.astype(np.int64), inertia, labelling)

    @property
    def _mean_error(self) -> float:
        return self.earlier_inertia / (math.fsum(self.weights.tolist()) or math.inf)

    def _earlier_cells(self, cosine: bool) -> Cells:
        """The mean of unit rows is shorter than their centroid, by half their mean error."""
        length = max(0.0, 1 - self._mean_error / 2) if cosine else 1.0
        return Cells(self.centroids.astype(np.float64) * length, self.weights)

    @staticmethod
    def _squares(cells: Cells, centroids: Array, labels: Array) -> Array:
        return squared_distances(as_points(cells.means), centroids.astype(np.float64), labels.astype(np.int32))

    def _take_in(self, earlier: Cells, selection: Selection, grid: Grid) -> Steps[tuple[Cells, Array]]:
        """Return the k clusters with the new rows in them, and which of them each earlier cluster is now part of."""
        k, columns = self.centroids.shape
        new, error = yield from _assign(
            selection, self.centroids, grid, measure=self.relocate and columns <= MAX_COLUMNS
        )
        cells = pool(earlier, new)
        count = int(np.count_nonzero(cells.weights == 0))
        is_unlike = error > _UNLIKE * self._mean_error * math.fsum(new.weights.tolist())
        count = max(count, min(k, _MOST_CANDIDATES)) if is_unlike else count
        draw = Draw(selection, count, self.key, candidates=self.centroids)
        if not count or (candidates := (yield from choose(draw, Choosing()))) is None:
            return cells, np.arange(k)
        centres = np.concatenate([self.centroids, candidates.astype(self.centroids.dtype)])
        if not is_unlike:  # the candidates only take the places of the empty clusters
            centres[np.flatnonzero(cells.weights == 0)[: len(candidates)]] = candidates
            return pool(earlier, (yield from _assign(selection, centres[:k], grid))[0]), np.arange(k)
        more = Cells(np.concatenate([earlier.means, candidates]), np.append(earlier.weights, np.zeros(len(candidates))))
        cells, homes = merge_cheapest(pool(more, (yield from _assign(selection, centres, grid))[0]), k)
        return cells, homes[:k]


def _assign(selection: Selection, centres: Array, grid: Grid, measure: bool = False) -> Steps[tuple[Cells, float]]:
    """Return the mean and weight of the rows nearest to each centre and, if asked to measure it, their inertia."""
    tally: Tally = yield Assign(selection, centres, *grid, previous=None, whole=True, inertia=measure)
    running = Means(len(centres), centres.shape[1], grid)
    running.add(tally)
    return Cells(running.means, running.weights), 0.0 if tally.inertia is None else round_total(tally.inertia)
