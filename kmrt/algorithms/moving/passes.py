"""A moving point's row is a position and then a velocity. These passes see where it stands at `time`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec
import numpy as np

from kmrt.algorithms.kmeans.labels import Labellers
from kmrt.algorithms.kmeans.tally import Assign, Tally
from kmrt.algorithms.program import Answer, Block, HeldBlock, Mapper, Pass, Record, Workspace
from kmrt.algorithms.views import Selection, view_of
from kmrt.rows import Array, Rows

EVERY_ROW = Selection()


def positions(rows: Array, time: float) -> Array:
    start, velocity = np.hsplit(rows, 2)
    moved = np.empty(start.shape)
    for column in range(rows.shape[1] // 2):  # numpy is slow along a short last axis
        np.add(start[:, column], np.multiply(velocity[:, column], time, dtype=np.float64), out=moved[:, column])
    return moved


@dataclass
class _MovedBlock(HeldBlock):
    time: float = 0.0

    @property
    def nbytes(self) -> int:
        return int(self.rows.values.nbytes + sum(entry.nbytes for entry in self.cache.values()))


class _MovedMapper:
    """It gives another mapper fresh blocks and a fresh workspace for each time, so no cache outlives its points."""

    def __init__(self, make: Callable[[Workspace], Mapper[Any]], workspace: Workspace, time: float) -> None:
        known_time, moved = workspace.cache.get("moved", (None, None))
        if known_time != time:
            shape = msgspec.structs.replace(workspace.shape, n_columns=workspace.shape.n_columns // 2, dtype="float64")
            moved = replace(workspace, shape=shape, cache={})
            workspace.cache["moved"] = time, moved
        self._inner, self._time = make(moved), time

    def add(self, block: Block) -> None:
        moved = block.cache.pop("moved", None)
        if not (isinstance(moved, _MovedBlock) and moved.time == self._time):
            moved = _MovedBlock(Rows(positions(block.load().values, self._time)), block.start, time=self._time)
        self._inner.add(moved)
        block.cache["moved"] = moved

    def answer(self) -> Any:
        return self._inner.answer()


class AssignMoved(Assign, frozen=True):
    time: float

    def mapper(self, workspace: Workspace) -> Mapper[Tally]:
        return _MovedMapper(super().mapper, workspace, self.time)


class _Measuring(Pass[Answer], frozen=True):
    """It measures from each point to the target of its cluster."""

    time: float
    labelled_by: Array
    targets: Array

    def mapper(self, workspace: Workspace) -> Mapper[Answer]:
        return _MovedMapper(super().mapper, workspace, self.time)

    def measure(self, block: Block, workspace: Workspace) -> tuple[Array, Array]:
        """Return the labels and the squared distances."""
        view, labellers = view_of(block, EVERY_ROW, workspace.shape), Labellers.of(workspace, EVERY_ROW)
        labels = labellers.label(block, view, labellers.get(self.labelled_by))
        return labels, labellers.distances(block, view, self.targets, labels)


class Extremes(Record, frozen=True):
    """Each cluster has the earliest of its points that are farthest from its target, or zeros if it has none."""

    squares: Array
    indexes: Array
    points: Array


class FindExtremes(_Measuring[Extremes], frozen=True):
    answer_type: ClassVar[type] = Extremes

    def map(self, block: Block, workspace: Workspace) -> Extremes:
        (labels, squares), k = self.measure(block, workspace), len(self.targets)
        found = Extremes(np.zeros(k), np.zeros(k, np.int64), np.zeros(self.targets.shape))
        np.maximum.at(found.squares, labels, squares)
        rows = np.flatnonzero((squares == found.squares.take(labels)) & (squares > 0))
        clusters, firsts = np.unique(labels[rows], return_index=True)
        found.indexes[clusters], found.points[clusters] = block.start + rows[firsts], block.load().values[rows[firsts]]
        return found

    def combine(self, total: Extremes, part: Extremes) -> Extremes:
        wins = (part.squares > total.squares) | ((part.squares == total.squares) & (part.indexes < total.indexes))
        return Extremes(
            np.maximum(part.squares, total.squares),
            np.where(wins, part.indexes, total.indexes),
            np.where(wins[:, None], part.points, total.points),
        )


class Rims(Record, frozen=True):
    """The points come in pieces, whose order does not matter."""

    labels: list[Array]
    points: list[Array]


class FindRims(_Measuring[Rims], frozen=True):
    """It finds the points whose squared distance is at least their cluster's `inner`."""

    answer_type: ClassVar[type] = Rims

    inner: Array

    def map(self, block: Block, workspace: Workspace) -> Rims:
        labels, squares = self.measure(block, workspace)
        rows = np.flatnonzero(squares >= self.inner.take(labels))
        return Rims([labels.take(rows)], [block.load().values.take(rows, axis=0)])

    def combine(self, total: Rims, part: Rims) -> Rims:
        return Rims(total.labels + part.labels, total.points + part.points)
