"""A view holds the points that a pass sees in a block: valid rows only, perhaps sampled, perhaps normalised."""

from dataclasses import dataclass

import numpy as np

from kmrt.algorithms.program import Block, Record, Shape
from kmrt.errors import BadRowError
from kmrt.kernels.definition import Points, as_points, coordinates, lengths
from kmrt.kernels.keyed import uniform
from kmrt.kernels.ranges import column_ranges
from kmrt.kernels.sparse.definition import squared_lengths
from kmrt.rows import Array, Csr, Rows, Values

# Inside these limits no square, product or total overflows float64.
LARGEST_VALUE, LARGEST_WEIGHT = 1e100, 1e50
SHORTEST_ROW = 1e-150  # under cosine

_SAMPLE_KEY = 1 << 32


class Selection(Record, frozen=True):
    cosine: bool = False
    skip_invalid: bool = False
    sample: int | None = None
    seed: int = 0  # of the sample
    columns: Array | None = None  # for sparse rows: each column's place among those that are in use

    @property
    def all_columns(self) -> int | None:
        """Return the input's number of columns, if some are left out."""
        return None if self.columns is None else len(self.columns)

    @property
    def cache_key(self) -> str:
        """It differs between selections that give other points. Skipping changes nothing where no row is invalid."""
        rows = "all" if self.sample is None else f"sample {self.seed} of {self.sample}"
        rows += "" if self.columns is None else f" in {self.columns[-1] + 1} columns"
        return f"directions of {rows}" if self.cosine else rows


@dataclass
class View:
    points: Points
    start: int
    kept: Array | None = None  # positions in the block, unless every row is there
    ranges: tuple[Array, Array] | None = None  # `value_ranges`, if checking the rows has just found them

    def __len__(self) -> int:
        return len(self.points.values)

    @property
    def indexes(self) -> Array:
        """Return each point's row in the whole input."""
        return np.arange(self.start, self.start + len(self)) if self.kept is None else self.start + self.kept

    @property
    def weights(self) -> Array:
        return self.points.weights if len(self.points.weights) else np.ones(len(self))

    def part(self, rows: Array) -> "View":
        """Return a copy of some of the points."""
        values, *rest = self.points
        taken = values[rows] if isinstance(values, Csr) else values.take(rows, axis=0)  # sooner than an index
        points = as_points(taken, *(array[rows] if len(array) else None for array in rest))
        return View(points, self.start, rows if self.kept is None else self.kept[rows])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.points) + 8 * len(self)


def sampled_rows(start: int, stop: int, n_rows: int, count: int, seed: int) -> Array:
    """Return the sampled rows from `start` to `stop`. The sample has one from each of `count` near-equal runs."""
    length, longer = divmod(n_rows, count)

    def run_of(row: int) -> int:
        return max(row // (length + 1), (row - longer) // length)

    runs = np.arange(run_of(start), run_of(stop - 1) + 1)
    offsets = uniform((seed, _SAMPLE_KEY), runs) * (length + (runs < longer))
    rows: Array = runs * length + np.minimum(runs, longer) + offsets.astype(np.int64)
    return rows[(rows >= start) & (rows < stop)]


def value_ranges(values: Values) -> tuple[Array, Array]:
    """Do as `column_ranges` does. The columns of sparse rows count as one."""
    return column_ranges(values.data[:, None] if isinstance(values, Csr) else values)


def row_lengths(values: Values) -> Array:
    return np.sqrt(squared_lengths(as_points(values))) if isinstance(values, Csr) else lengths(values)


def _rows_beyond(values: Values, limit: float) -> Array:
    """Return which rows hold NaN, or a value beyond the limit."""
    if isinstance(values, Csr):
        return np.bincount(values.rows_of(np.flatnonzero(~(np.abs(values.data) <= limit))), minlength=len(values)) > 0
    beyond: Array = ~(np.abs(values) <= limit).all(axis=1)
    return beyond


def _valid_rows(rows: Rows, norms: Array | None, largest: Array, start: int, skip: bool) -> Array | None:
    """Return None if all are valid. Without `skip`, the first invalid row is an error."""
    values, weights = rows
    faults = []
    if not largest.max() <= LARGEST_VALUE:
        limit = min(LARGEST_VALUE, float(np.finfo(values.dtype).max))
        faults.append((_rows_beyond(values, limit), ""))
    if weights is not None:
        faults.append((~((weights >= 0) & (weights <= LARGEST_WEIGHT)), f"its weight must be 0 to {LARGEST_WEIGHT:g}"))
    if norms is not None:
        faults.append((norms < SHORTEST_ROW, "it is all zeros, so it has no direction for the cosine metric"))
    faults = [(invalid, reason) for invalid, reason in faults if invalid.any()]
    if not faults:
        return None
    if skip:
        valid: Array = ~np.any([invalid for invalid, _ in faults], axis=0)
        return valid
    row, reason = min((int(invalid.argmax()), reason) for invalid, reason in faults)
    if reason:
        raise BadRowError(start + row, None, reason)
    cells = coordinates(as_points(values), slice(row, row + 1))[0]
    column = int((np.abs(cells) <= LARGEST_VALUE).argmin())
    value = float(cells[column])
    too_large = "infinity" if np.isinf(value) else f"{value:g} is beyond the limit of {LARGEST_VALUE:g}"
    raise BadRowError(start + row, column, "not a number (NaN, empty or text)" if np.isnan(value) else too_large)


def view_of(block: Block, selection: Selection, shape: Shape, check: bool = False) -> View:
    """Unless `check` or skipping is asked for, an earlier pass must have checked the rows."""
    key = f"view of {selection.cache_key}"
    if isinstance(copied := block.cache.get(key), View):
        return copied
    rows, kept, ranges = block.load(), None, None
    if selection.sample is not None:
        kept = sampled_rows(block.start, block.stop, shape.n_rows, selection.sample, selection.seed) - block.start
        rows = _take(rows, kept)
    norms = None
    if selection.cosine:
        known = block.cache.get(f"norms in {key}")
        norms = block.cache[f"norms in {key}"] = known if isinstance(known, np.ndarray) else row_lengths(rows.values)
    if (check or selection.skip_invalid) and f"{key} is valid" not in block.cache:
        ranges = value_ranges(rows.values)
        valid = _valid_rows(rows, norms, ranges[0], block.start, selection.skip_invalid)
        if valid is None:
            block.cache[f"{key} is valid"] = np.empty(0)
        else:
            kept = np.flatnonzero(valid) if kept is None else kept[valid]
            rows, norms, ranges = _take(rows, valid), None if norms is None else norms[valid], None
    if selection.columns is not None:
        known = block.cache.get(f"columns in {key}")
        indices = known if isinstance(known, np.ndarray) else selection.columns.take(rows.values.indices)
        if kept is None:
            block.cache[f"columns in {key}"] = indices
        rows = Rows(Csr(rows.values.data, indices, rows.values.indptr, int(selection.columns[-1]) + 1), rows.weights)
    view = View(as_points(rows.values, rows.weights, norms), block.start, kept, ranges)
    if kept is not None:
        block.cache[key] = view
    return view


def _take(rows: Rows, chosen: Array) -> Rows:
    return Rows(rows.values[chosen], None if rows.weights is None else rows.weights[chosen])
