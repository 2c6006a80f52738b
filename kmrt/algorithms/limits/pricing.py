"""A pricing decides every row's label, as centroids alone do in a fit without limits."""

from dataclasses import dataclass

import numpy as np

from kmrt.algorithms.program import Block, Record, Shape
from kmrt.algorithms.views import Selection, View
from kmrt.errors import InputError
from kmrt.kernels.limits.prices import Cheapest, cheapest, costs_of
from kmrt.rows import Array

_NO_ROWS = np.empty(0, np.int64)
_ROUNDING = 2.0**-40  # of the largest change in price


class Pricing(Record, frozen=True):
    """A row takes the cluster with the least squared distance plus price, unless it is one of `rows`."""

    prices: Array
    base: Array | None = None  # in a fit: the prices that these were found from, which set the jitter
    rows: Array | None = None  # rising: those that prices cannot place, as two clusters cost them the same
    labels: Array | None = None

    def check(self, k: int, shape: Shape) -> None:
        """Refuse the prices of a saved model if they cannot label such rows."""
        if shape.sparse:
            raise InputError("the model has size limits, which are for dense rows, and these are sparse")
        if self.prices.shape != (k,) or self.prices.dtype != np.float64 or not np.isfinite(self.prices).all():
            raise InputError(f"the model's prices are not one finite number for each of its {k:,} centroids")


@dataclass
class _Margins:
    centroids: Array
    base: Array
    found: Cheapest

    @property
    def nbytes(self) -> int:
        return self.found.labels.nbytes + self.found.margins.nbytes


def _key(selection: Selection) -> str:
    return f"margins of {selection.cache_key}"


def _recall(block: Block, selection: Selection, centroids: Array, base: Array | None) -> Cheapest | None:
    known = block.cache.get(_key(selection))
    if isinstance(known, _Margins) and base is not None and np.array_equal(known.base, base):
        return known.found if np.array_equal(known.centroids, centroids) else None
    return None


def indexes_at(view: View, rows: Array) -> Array:
    """Return where some of a view's points are in the whole input."""
    indexes: Array = view.start + (rows if view.kept is None else view.kept[rows])
    return indexes


def locate(view: View, indexes: Array) -> tuple[slice, Array]:
    """Return which of some rising indexes of points are in the view, and their places in it."""
    last = len(view) - 1 if view.kept is None or not len(view) else view.kept[-1]
    inside = slice(*np.searchsorted(indexes, [view.start, view.start + last + 1]))
    places = indexes[inside] - view.start
    return inside, places if view.kept is None else np.searchsorted(view.kept, places)


def _label_all(view: View, centroids: Array, base: Array | None, prices: Array) -> Cheapest:
    return cheapest(view.points, _NO_ROWS, view.indexes, costs_of(centroids, base), prices)


def under_base(block: Block, view: View, selection: Selection, centroids: Array, base: Array) -> Cheapest:
    """Return the labels and margins under the base prices. They stay in the block's cache, and must not be changed."""
    if (found := _recall(block, selection, centroids, base)) is None:
        block.cache.pop(_key(selection), None)  # before another takes as much room
        found = _label_all(view, centroids, base, base)
        block.cache[_key(selection)] = _Margins(centroids, base, found)
    return found


def priced_labels(block: Block, view: View, selection: Selection, centroids: Array, pricing: Pricing) -> Array:
    """Return a new array of labels. A row whose known margin is wider than the change in prices is not measured."""
    if (known := _recall(block, selection, centroids, pricing.base)) is None:
        labels = _label_all(view, centroids, pricing.base, pricing.prices).labels
    else:
        rises, labels = pricing.prices - pricing.base, known.labels.copy()
        reaches = (rises - rises.min()) + np.abs(rises).max() * _ROUNDING
        if len(rows := np.flatnonzero(known.margins <= reaches.take(labels))):
            costs = costs_of(centroids, pricing.base)
            labels[rows] = cheapest(view.points, rows, indexes_at(view, rows), costs, pricing.prices).labels
    if pricing.rows is not None and pricing.labels is not None:
        inside, rows = locate(view, pricing.rows)
        labels[rows] = pricing.labels[inside]
    return labels
