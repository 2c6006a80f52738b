"""description.json holds what `kmrt describe` and `kmrt plot` need to know of the rows, so that they need no input."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from kmrt.data.files import URL, reading, shown
from kmrt.data.model import ModelInfo, restore_array, store_array
from kmrt.data.outages import without_waiting
from kmrt.data.results.folder import DESCRIPTION
from kmrt.errors import InputError, KmrtError, printable
from kmrt.rows import Array, Rows

if TYPE_CHECKING:
    from kmrt.data.results.tables import Labelled

TYPICAL_ROWS = 3
PIECE_ROWS = 1 << 17
SAMPLE_ROWS, SAMPLE_CELLS = 20_000, 1 << 19
SAMPLE_RUNS, REMOTE_SAMPLE_RUNS = 100, 8  # of consecutive rows, as each is one read
MOST_SAMPLED_COLUMNS = 4096
PLOT_ROWS, PLOT_CELLS = 2000, 100_000
MOST_PLOT_COLUMNS, MOST_COMPLETED_CLUSTERS = 200, 100

Id = str | int


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """Rows and distances are as they were clustered: prepared, and of unit length under cosine."""

    spreads: list[float]  # for each cluster, the root mean square distance from its rows to its centroid
    typical: list[list[Id]]  # for each cluster, its rows that are nearest to the centroid
    largest_distance: float
    farthest: Id | None = None  # the row at that distance
    n_far: int = 0  # rows beyond the model's `FitDistances.limit`
    # The rest comes from a sample of the rows, and is empty if they are very wide.
    farthest_column: int | None = None  # in which that row is farthest from its centroid
    mean_weights: list[float] = []  # for each cluster, if the rows have weights
    within: list[float] = []  # for each column, the mean squared difference between a row and its centroid
    signed: list[int] = []  # the input's columns that have a negative number
    rows: Array | None = None  # float32, for plots; only in a folder that holds the rows in any case
    labels: list[int] = []  # of those


def write_description(folder: Path, description: Description) -> None:
    (folder / DESCRIPTION).write_bytes(msgspec.json.encode(description, enc_hook=store_array) + b"\n")


def read_description(folder: Path, info: ModelInfo) -> Description | None:
    """Return None for a result that has none, or that was moved without it."""
    if DESCRIPTION not in info.files or not (path := folder / DESCRIPTION).exists():
        return None
    with reading(str(path)):
        text = path.read_bytes()
    try:
        found = msgspec.json.decode(text, type=Description, dec_hook=restore_array)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{shown(str(path))} is damaged: {printable(str(error))}") from error
    if not (
        len(found.spreads) == len(found.typical) == info.k
        and len(found.mean_weights) in (0, info.k)
        and len(found.within) in (0, info.n_features)
        and (found.rows is None or found.rows.shape == (len(found.labels), info.n_features))
        and all(0 <= label < info.k for label in found.labels)
    ):
        raise InputError(f"{shown(str(path))} does not belong to the model beside it")
    return found


class _Distances:
    """It gathers what the distances tell, a piece of the rows at a time."""

    def __init__(self, k: int, limit: float) -> None:
        self.squares, self._limit, self.n_far = np.zeros(k + 1), limit, 0  # the first is for skipped rows
        self.largest, self.farthest = 0.0, -1
        # These are rows, with their labels and distances.
        self.typical: tuple[Array, ...] = np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0)
        self._bars = np.append(np.full(k, np.inf), 0)  # a row must be nearer than this to be typical

    def add(self, start: int, labels: Array, distances: Array) -> None:
        distances = np.nan_to_num(distances) if labels.min() < 0 else distances
        self.squares += np.bincount(labels + 1, distances * distances, len(self.squares))
        self.n_far += int(np.count_nonzero(distances > self._limit))
        if distances[at := int(distances.argmax())] > self.largest:
            self.largest, self.farthest = float(distances[at]), start + at
        near = np.flatnonzero(distances < self._bars.take(labels))
        pairs = zip(self.typical, (start + near, labels[near], distances[near]), strict=True)
        rows, labels, distances = (np.concatenate(pair) for pair in pairs)
        order = np.lexsort((distances, labels))
        ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        kept, last = order[ranks < TYPICAL_ROWS], order[ranks == TYPICAL_ROWS - 1]
        self.typical, self._bars[labels[last]] = (rows[kept], labels[kept], distances[kept]), distances[last]


def _ids(labelled: "Labelled", rows: Array) -> dict[int, Id]:
    from kmrt.data.arrow import to_arrow

    found: dict[int, Id] = {row: row for row in rows.tolist()}
    start, rows = 0, np.unique(rows)
    for ids in () if labelled.table.columns.id_position is None else labelled.table.ids():
        inside = rows[slice(*np.searchsorted(rows, [start, start + len(ids)]))]
        values = ids.take(to_arrow(inside - start)).to_pylist() if len(inside) > 100 else [
            ids[at].as_py() for at in (inside - start).tolist()  # `take` has a slow import
        ]  # fmt: skip
        found |= {
            row: value if type(value) is int else str(value) for row, value in zip(inside.tolist(), values, strict=True)
        }
        start += len(ids)
    return found


class _Sampler:
    """It reads runs of rows again, and gives the valid ones as they were clustered."""

    def __init__(self, labelled: "Labelled", prepare: Callable[[int, Rows], Rows] | None, cosine: bool) -> None:
        self._labelled, self._prepare, self._cosine = labelled, prepare, cosine
        self.is_signed = np.zeros(labelled.table.n_columns, bool)

    def read(self, starts: list[int], length: int) -> tuple[Array, Array, Array]:
        """Return the points, their labels and their weights."""
        parts = []
        for start in starts:
            rows, labels = (
                self._labelled.table.peek(start, start + length),
                self._labelled.labels(start, start + length),
            )
            self.is_signed |= (rows.values < 0).any(axis=0)
            values, weights = self._prepare(start, rows) if self._prepare else rows
            parts.append((values, labels, np.ones(length) if weights is None else weights))
        values, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        points = values[labels >= 0].astype(np.float64)
        if self._cosine:
            points /= np.sqrt(np.cumsum(points * points, axis=1)[:, -1:])
        return points, labels[labels >= 0], weights[labels >= 0]

    def spread_out(self, n_columns: int) -> tuple[Array, Array, Array]:
        table = self._labelled.table
        if table.n_rows <= (count := min(SAMPLE_ROWS, SAMPLE_CELLS // n_columns)):
            return self.read([0], table.n_rows)
        n_runs = REMOTE_SAMPLE_RUNS if URL.match(table.files[0].location) else SAMPLE_RUNS
        return self.read([run * table.n_rows // n_runs for run in range(n_runs)], count // n_runs)


def _from_sample(
    sampler: _Sampler, centroids: Array, seen: _Distances, weighted: bool, with_rows: bool
) -> dict[str, object]:
    (k, n_columns), found = centroids.shape, dict[str, object]()
    points, labels, weights = sampler.spread_out(n_columns)
    found["signed"] = np.flatnonzero(sampler.is_signed).tolist()
    if weighted:
        found["mean_weights"] = (
            (np.bincount(labels, weights, k) + 1e-9) / (np.bincount(labels, None, k) + 1e-9)
        ).tolist()
    if total := math.fsum(weights.tolist()):
        squares = np.square(points - centroids[labels]) * (weights / total)[:, None]
        found["within"] = squares.sum(axis=0).tolist()
    if seen.farthest >= 0:
        farthest, (label,), _ = sampler.read([seen.farthest], 1)
        found["farthest_column"] = int(np.abs(farthest[0] - centroids[label]).argmax())
    if with_rows and n_columns <= MOST_PLOT_COLUMNS:
        # Steps of the golden ratio spread evenly, and fall in with no period that the rows may have.
        order = np.argsort(np.arange(len(points)) * 0.6180339887498949 % 1, kind="stable")
        drawn = np.sort(order[: min(PLOT_ROWS, PLOT_CELLS // n_columns)])
        points, labels = points[drawn], labels[drawn]
        unseen = seen.typical[0][~np.isin(seen.typical[1], labels)]
        if 0 < len(unseen) <= TYPICAL_ROWS * MOST_COMPLETED_CLUSTERS:
            more, their_labels, _ = sampler.read(unseen.tolist(), 1)
            points, labels = np.vstack([points, more]), np.append(labels, their_labels)
        found |= {"rows": points.clip(-3e38, 3e38).astype(np.float32), "labels": labels.tolist()}
    return found


def describe_rows(
    labelled: "Labelled",
    centroids: Array,
    info: ModelInfo,
    prepare: Callable[[int, Rows], Rows] | None,
    with_rows: bool,
) -> Description:
    """Read every label and distance, and a sample of the rows."""
    table, start = labelled.table, 0
    seen = _Distances(info.k, info.fit_distances.limit if info.fit_distances else math.inf)
    while start < table.n_rows:  # the first pieces are short, since most of their rows are sorted
        stop = min(table.n_rows, start + min(PIECE_ROWS, max(4096, 4 * start)))
        seen.add(start, labelled.labels(start, stop), labelled.distances(start, stop))
        start = stop
    rows, labels, _ = seen.typical
    ids = _ids(labelled, np.append(rows, [seen.farthest] * (seen.farthest >= 0)).astype(np.int64))
    typical: list[list[Id]] = [[] for _ in centroids]
    for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
        typical[label].append(ids[row])
    sampled = {}
    if centroids.shape[1] <= MOST_SAMPLED_COLUMNS and not info.sparse:
        with suppress(KmrtError), without_waiting():  # an input that has gone since the job is no reason to lose it
            sampled = _from_sample(
                _Sampler(labelled, prepare, info.metric == "cosine"), centroids, seen, table.weighted, with_rows
            )
    return Description(
        spreads=np.sqrt(seen.squares[1:] / np.maximum(info.sizes, 1)).tolist(),
        typical=typical,
        largest_distance=seen.largest,
        farthest=ids.get(seen.farthest),
        n_far=seen.n_far,
        **sampled,  # type: ignore[arg-type]
    )
