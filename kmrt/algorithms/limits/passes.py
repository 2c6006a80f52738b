"""These passes find the rows near the clusters' borders, with the clusters that each might take instead.

A *load* is a weight in whole units, so that totals are exact. A row's *margin* is what its second choice would cost it.
The rows of one cluster whose margins have the same binary exponent are a *stratum*.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import astuple

from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.tally import NO_LABELS, Assign, AssignWithoutCombiner, TallyMapper
from kmrt.algorithms.limits.pricing import Pricing, indexes_at, locate, priced_labels, under_base
from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Block, Pass, Record, Shape, Workspace
from kmrt.algorithms.views import Selection, View, view_of
from kmrt.kernels.definition import as_centroids
from kmrt.kernels.keyed import uniform
from kmrt.kernels.limits.prices import Cheapest, costs_of, rank
from kmrt.kernels.totals import count_labels, exact_total
from kmrt.rows import Array

EXPONENTS = 64  # for each cluster; margins that are 2^64 apart share a stratum, which only makes its sample coarser

_CHOICES = 4  # clusters that a row lists under the base prices
_DRAW_KEY = 1 << 45


def load_scale(profile: Profile, shape: Shape) -> float:
    """Return the units of load to a unit of weight: as many as the total has room for, or 1 without weights."""
    exponent = 60 - shape.n_rows.bit_length() - math.frexp(profile.largest[-2])[1]
    return math.ldexp(1.0, exponent) if shape.weighted else 1.0


def _loads(view: View, scale: float, rows: Array | slice = slice(None)) -> Array:
    return np.rint(view.points.weights[rows] * scale).astype(np.int64)


def sum_by(groups: Array, loads: Array, count: int) -> Array:
    """Return the exact total of each group's loads."""
    totals = np.zeros(count, np.int64)
    np.add.at(totals, groups, loads)
    return totals


def _totals(view: View, scale: float, groups: Array, count: int) -> Array:
    return sum_by(groups, _loads(view, scale), count) if len(view.points.weights) else count_labels(groups, count)


class Loads(Record, frozen=True):
    loads: Array


class Weighing(Pass[Loads], frozen=True):
    answer_type: ClassVar[type] = Loads

    selection: Selection
    scale: float  # units of load to a unit of weight

    def combine(self, total: Loads, part: Loads) -> Loads:
        return Loads(total.loads + part.loads)


class Weigh(Weighing, frozen=True):
    """It finds the load that is nearest to each centroid or, without any, the total."""

    centroids: Array | None = None

    def map(self, block: Block, workspace: Workspace) -> Loads:
        view = view_of(block, self.selection, workspace.shape)
        if self.centroids is None:
            return Loads(_totals(view, self.scale, np.zeros(len(view), np.int32), 1))
        labellers = Labellers.of(workspace, self.selection)
        labellers.forget_start(block)
        labels = labellers.label(block, view, labellers.get(self.centroids, again=False))
        return Loads(_totals(view, self.scale, labels, len(self.centroids)))


def _strata(found: Cheapest) -> Array:
    strata: Array = found.margins.view(np.int32)[int(np.little_endian) :: 2] >> 20
    strata &= EXPONENTS - 1
    strata += found.labels * EXPONENTS
    return strata


class WeighStrata(Weighing, frozen=True):
    """It finds the load of each stratum under the base prices."""

    centroids: Array
    base: Array

    def map(self, block: Block, workspace: Workspace) -> Loads:
        view = view_of(block, self.selection, workspace.shape)
        strata = _strata(under_base(block, view, self.selection, self.centroids, self.base))
        return Loads(_totals(view, self.scale, strata, EXPONENTS * len(self.base)))


class Choices(Record, frozen=True):
    """These rows come with some of their clusters. The first of those is the row's label under the base prices."""

    indexes: Array
    loads: Array
    strata: Array
    clusters: Array  # (rows, any)
    costs: Array

    def take(self, rows: Array) -> "Choices":
        return Choices(*(field[rows] for field in astuple(self)))


class ChoiceParts(Record, frozen=True):
    parts: list[Choices]

    def joined(self) -> Choices:
        """Return all of them, in the input's order."""
        parts = sorted(self.parts, key=lambda part: part.indexes[:1].tolist())
        return parts[0] if len(parts) == 1 else _concatenate(parts)


def _concatenate(parts: list[Choices]) -> Choices:
    return Choices(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))


class _Choosing(Pass[Any], frozen=True):
    selection: Selection
    scale: float
    centroids: Array
    base: Array

    def _choices(self, view: View, found: Cheapest, rows: Array, *lists: tuple[Array, int]) -> Choices:
        """List so many of each row's cheapest clusters under some prices, then under others."""
        indexes, costs = indexes_at(view, rows), costs_of(self.centroids, self.base)
        ranked = [rank(view.points, rows, indexes, costs, prices, count) for prices, count in lists]
        loads = _loads(view, self.scale, rows) if len(view.points.weights) else np.ones(len(rows), np.int64)
        strata = _strata(Cheapest(found.labels[rows], found.margins[rows]))
        return Choices(indexes, loads, strata, *map(np.hstack, zip(*ranked, strict=True)))


class DrawBorder(_Choosing, frozen=True):
    """It takes about one row for each `units` of a stratum's load, which is every row where the strata are small."""

    answer_type: ClassVar[type] = ChoiceParts

    units: Array

    def map(self, block: Block, workspace: Workspace) -> ChoiceParts:
        view = view_of(block, self.selection, workspace.shape)
        found = under_base(block, view, self.selection, self.centroids, self.base)
        draws = uniform((_DRAW_KEY,), view.indexes)
        draws *= self.units.take(_strata(found))
        rows = np.flatnonzero(draws < (_loads(view, self.scale) if len(view.points.weights) else 1))
        return ChoiceParts([self._choices(view, found, rows, (self.base, _CHOICES))])

    def combine(self, total: ChoiceParts, part: ChoiceParts) -> ChoiceParts:
        return ChoiceParts(total.parts + part.parts)


class Strays(Record, frozen=True):
    """The lowest priority comes first, then the earliest row."""

    choices: Choices
    priorities: Array


class FindStrays(_Choosing, frozen=True):
    """It finds rows to which `prices` give another label than expected, which for those not in `rows` is the base's.

    Of those it keeps `most` that have the least to pay for that label under the base prices. A row's choices end with
    its `count` cheapest under `prices`.
    """

    answer_type: ClassVar[type] = Strays

    prices: Array
    rows: Array  # rising
    labels: Array
    most: int
    count: int

    def map(self, block: Block, workspace: Workspace) -> Strays:
        view = view_of(block, self.selection, workspace.shape)
        found = under_base(block, view, self.selection, self.centroids, self.base)
        inside, listed = locate(view, self.rows)
        if self.most:
            labels = priced_labels(block, view, self.selection, self.centroids, Pricing(self.prices, self.base))
            strays = labels != found.labels
            if len(view.points.weights):
                strays &= _loads(view, self.scale) > 0
            strays[listed] = labels[listed] != self.labels[inside]
            rows = np.flatnonzero(strays)
        else:
            labels = self._choices(view, found, listed, (self.prices, 1)).clusters[:, 0]
            rows = listed[labels != self.labels[inside]]
        choices = self._choices(view, found, rows, (self.base, _CHOICES), (self.prices, self.count))
        priced = choices.costs + self.base[choices.clusters]
        priorities = priced[:, min(_CHOICES, len(self.base))] - priced[:, 0]
        priorities[np.isin(rows, listed, assume_unique=True)] = -np.inf
        return self._first(choices, priorities)

    def combine(self, total: Strays, part: Strays) -> Strays:
        priorities = np.concatenate([total.priorities, part.priorities])
        return self._first(_concatenate([total.choices, part.choices]), priorities)

    def _first(self, choices: Choices, priorities: Array) -> Strays:
        n_listed = np.count_nonzero(priorities == -np.inf)
        order = np.lexsort((choices.indexes, priorities))[: n_listed + self.most]
        return Strays(choices.take(order), priorities[order])


@dataclass
class _LastLabels:
    deciding: tuple[Array, ...]
    labels: Array

    @property
    def nbytes(self) -> int:
        return self.labels.nbytes


class AssignAtPrices(Assign, frozen=True):
    """It is `Assign`, with a pricing for each of the two sets of centroids."""

    pricing: Pricing
    previous_pricing: Pricing | None

    def tally(self, block: Block, workspace: Workspace, mapper: TallyMapper) -> None:
        view, before = view_of(block, self.selection, workspace.shape), NO_LABELS
        if self.previous is not None and self.previous_pricing is not None:
            before = self._labels(block, view, self.previous, self.previous_pricing)
        after = self._labels(block, view, self.centroids, self.pricing)
        if self.inertia:
            exact = as_centroids(self.centroids, workspace.shape.dtype)
            squares = Labellers.of(workspace, self.selection).distances(block, view, exact, after)
            mapper.inertias.append(exact_total(squares, view.points.weights))
        mapper.changed.append(self.add_to_sums(block, view, before, after, mapper))

    def _labels(self, block: Block, view: View, centroids: Array, pricing: Pricing) -> Array:
        key, deciding = f"priced labels of {self.selection.cache_key}", (centroids, *astuple(pricing))
        known = block.cache.get(key)
        if not (isinstance(known, _LastLabels) and all(map(np.array_equal, known.deciding, deciding))):
            known = _LastLabels(deciding, priced_labels(block, view, self.selection, centroids, pricing))
            block.cache[key] = known
        return known.labels


class AssignAtPricesWithoutCombiner(AssignAtPrices, AssignWithoutCombiner, frozen=True):
    """The rows themselves go to the reducer."""
