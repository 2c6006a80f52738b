"""A weighted sample of the rows makes a summary in which far rows and small clusters have their share."""

import math
from typing import ClassVar

import numpy as np

from kmrt.algorithms.init.summary import Guide, SeedingState, Summary
from kmrt.algorithms.kmeans.choosing import Found, in_order
from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.program import Block, Pass, Record, Steps, Workspace
from kmrt.algorithms.views import Selection, view_of
from kmrt.kernels.definition import as_points, coordinates, squared_distances
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.greedy import greedy_centres
from kmrt.kernels.seeding.settling import nearest_centres

_PILOT_KEY, _GUIDE_KEY, _SAMPLE_KEY = 1 << 37, 1 << 38, 1 << 39


class Sampled(Record, frozen=True):
    count: int
    parts: list[Found]  # none if the count is over the limit


class Sample(Pass[Sampled], frozen=True):
    """It takes each row by its own chance, and divides its weight by that chance. Sparse rows are only named."""

    answer_type: ClassVar[type] = Sampled

    selection: Selection
    key: tuple[int, int, int]
    limit: int
    chance: float = 0.0  # for every row, when there is no guide
    guide: Guide | None = None

    def map(self, block: Block, workspace: Workspace) -> Sampled:
        view = view_of(block, self.selection, workspace.shape)
        indexes, weights = view.indexes, view.points.weights
        if self.guide is None:
            chances = np.broadcast_to(self.chance, len(view))
        else:
            labellers = Labellers.of(workspace, self.selection)
            labeller = labellers.get(self.guide.centres, afresh=True, again=False)
            labels = labellers.label(block, view, labeller, keep=False)
            chances = labellers.distances(block, view, labeller.exact, labels)
            with np.errstate(over="ignore", invalid="ignore"):  # infinity is certainty, and NaN has no weight
                chances *= self.guide.per_square
                chances += self.guide.floors[labels]
                if len(weights):
                    chances *= weights
        rows = np.flatnonzero(uniform(self.key, indexes) < chances)
        if len(rows) > self.limit:
            return Sampled(len(rows), [])
        stands_for = (weights[rows] if len(weights) else 1) / np.minimum(chances[rows], 1)
        values = np.empty((len(rows), 0)) if workspace.shape.sparse else coordinates(view.points, rows)
        return Sampled(len(rows), [Found(indexes[rows], values, stands_for)])

    def combine(self, total: Sampled, part: Sampled) -> Sampled:
        count = total.count + part.count
        return Sampled(count, total.parts + part.parts if count <= self.limit else [])


def take_sample(work: Sample) -> Steps[Found | None]:
    sampled: Sampled = yield work
    return in_order(sampled.parts) if sampled.parts and sampled.count else None


def uniform_sample(rules: Rules, size: int, key: tuple[int, int]) -> Steps[Found | None]:
    """Take about `size` rows, all with the same chance."""
    return (
        yield from take_sample(Sample(rules.selection, (*key, _PILOT_KEY), 4 * size, min(1.0, size / rules.n_points)))
    )


def _make_guide(pilot: Found, chance: float, k: int, size: int, key: tuple[int, int]) -> Guide | None:
    """Half the sample is shared out equally among rough clusters, and half goes by the error under them.

    The centres come from one half of the pilot and the error from the other, since centres fit their own rows too well.
    """
    draws = uniform((*key, _GUIDE_KEY), np.arange(2 * k)).reshape(k, 2)
    halves, searched = greedy_centres(pilot.rows[::2].copy(), pilot.weights[::2], draws)
    chosen = 2 * halves
    if not len(chosen):
        return None
    centres = pilot.rows[chosen]
    limit = math.sqrt(np.finfo(searched.dtype).max) / 2**14  # any centre will do for a row that is farther out
    labels = nearest_centres(pilot.rows.clip(-limit, limit).astype(searched.dtype), searched[halves])
    errors = (squared_distances(as_points(pilot.rows), centres, labels) * pilot.weights)[1::2]
    # A far row in the pilot would claim the whole error, though it can be taken only once.
    error = 2 * math.fsum(np.sort(errors)[: len(errors) - 1 - len(errors) // 200].tolist())
    weights = np.bincount(labels, pilot.weights, len(centres))
    if not (error > 1e-290 and weights.min() > 1e-290):
        return None
    return Guide(centres, pilot.weights[chosen] * chance, size / 2 / len(centres) / weights, size / 2 / error)


def weighted_sample(
    rules: Rules, k: int, size: int, key: tuple[int, int], state: SeedingState
) -> Steps[Summary | None]:
    """Return about `size` rows, with the far ones and those of small clusters among them (sensitivity sampling).

    Return None if a uniform pilot sample is too unlike the rest to guide it.
    """
    if state.guide is None and not state.sampling_failed:
        chance = min(1.0, size / 4 / rules.n_points)
        pilot = yield from take_sample(Sample(rules.selection, (*key, _PILOT_KEY), size, chance))
        state.guide = None if pilot is None else _make_guide(pilot, chance, k, size, key)
    if (guide := state.guide) is not None:
        sample = yield from take_sample(Sample(rules.selection, (*key, _SAMPLE_KEY), 3 * size, guide=guide))
        if sample is not None:
            # A far row that the guide made a centre looks ordinary to the sample.
            return Summary(
                np.concatenate([sample.rows, guide.centres]), np.concatenate([sample.weights, guide.weights])
            )
    state.guide, state.sampling_failed = None, True
    return None
