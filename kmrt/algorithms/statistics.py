"""This program finds the exact statistics of each column, by which gaps are filled and columns are scaled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from kmrt.algorithms.program import Block, Pass, Program, Record, Report, Shape, State, Steps, Workspace
from kmrt.algorithms.views import LARGEST_VALUE
from kmrt.kernels.definition import as_points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.totals import exact_total, round_total
from kmrt.rows import Array

QUANTILES = {"median": (0.5,), "robust": (0.5, 0.25, 0.75), "range": (0.0, 1.0)}
MOST_SAMPLED = 1 << 15  # values for one quantile in one pass; a million rows then take two passes
SAMPLED_CELLS = 1 << 21  # for all quantiles together
_TILE_ROWS = 512  # transposed at once, within the cache


class Counted(Record, frozen=True):
    """It says which cells count. None does that is not a finite number."""

    whole_rows: bool = False  # nor do the others in such a cell's row
    nonnegative: tuple[int, ...] = ()  # nor does a negative number in these columns

    def columns(self, block: Block) -> Iterator[Array]:
        """Yield the cells that count, in float64, for one column after another."""
        values = block.load().values
        columns = np.empty(values.shape[::-1])
        for start in range(0, len(values), _TILE_ROWS):
            columns[:, start : start + _TILE_ROWS] = values[start : start + _TILE_ROWS].T
        valid = (columns >= -LARGEST_VALUE) & (columns <= LARGEST_VALUE)
        for at in self.nonnegative:
            valid[at] &= columns[at] >= 0
        if self.whole_rows:
            valid &= valid.all(axis=0)
        return (column if mask.all() else column[mask] for column, mask in zip(columns, valid, strict=True))


class Totals(Record, frozen=True):
    counts: Array
    totals: Array  # an `exact_total` for each column


class SumColumns(Pass[Totals], frozen=True):
    """It adds up the values or, with `means`, their squared deviations."""

    answer_type: ClassVar[type] = Totals

    counted: Counted
    means: Array | None = None

    def map(self, block: Block, workspace: Workspace) -> Totals:
        counts, totals = [], []
        for at, column in enumerate(self.counted.columns(block)):
            if self.means is not None:
                column -= self.means[at]
                column *= column
            counts.append(len(column))
            totals.append(exact_total(column, as_points(column).weights))
        return Totals(np.array(counts), np.array(totals))

    def combine(self, total: Totals, part: Totals) -> Totals:
        return Totals(total.counts + part.counts, total.totals + part.totals)


class Bracketed(Record, frozen=True):
    counts: Array  # (brackets, 4): the values below `low`, up to it, below `high`, and up to it
    sampled: list[Array]  # of each bracket's inside


class CountBrackets(Pass[Bracketed], frozen=True):
    """It counts a column's values on each side of a bracket's ends, and samples those between them."""

    answer_type: ClassVar[type] = Bracketed

    counted: Counted
    columns: Array
    lows: Array
    highs: Array
    shares: Array  # of the values inside that are sampled

    def map(self, block: Block, workspace: Workspace) -> Bracketed:
        columns, counts, sampled = list(self.counted.columns(block)), [], []
        draws = uniform((0,), np.arange(block.start, block.stop))  # the sample decides the passes, never the result
        for at, low, high, share in zip(self.columns.tolist(), self.lows, self.highs, self.shares, strict=True):
            column = columns[at]
            sides = column < low, column <= low, column < high, column <= high
            counts.append([np.count_nonzero(side) for side in sides])
            sampled.append(column.compress((sides[2] > sides[1]) & (draws[: len(column)] < share)))
        return Bracketed(np.array(counts), sampled)

    def combine(self, total: Bracketed, part: Bracketed) -> Bracketed:
        pairs = zip(total.sampled, part.sampled, strict=True)
        return Bracketed(total.counts + part.counts, list(map(np.concatenate, pairs)))


@dataclass
class _Search:
    """It closes in on the two values between which a quantile lies, as Floyd and Rivest's selection does."""

    column: int
    quantile: float
    n_inside: float  # as expected
    low: float = -math.inf
    high: float = math.inf
    count: int | None = None  # of the column's values
    wanted: list[int] = field(default_factory=list)  # ranks
    found: list[float] = field(default_factory=list)

    def narrow(self, counts: list[int], sample: Array) -> None:
        below, up_to_low, below_high, up_to_high = counts
        if self.count is None:
            self.count, position = up_to_high, self.quantile * (up_to_high - 1)
            self.wanted = [math.floor(position), math.ceil(position)] if self.count else []
        sample, n_inside = np.sort(sample), max(0, below_high - up_to_low)
        while self.wanted and below <= (rank := self.wanted[0]) < up_to_high:
            if up_to_low <= rank < below_high and len(sample) < n_inside:
                middle, margin = (rank - up_to_low) / n_inside * len(sample), 2 * math.sqrt(len(sample))  # 4 deviations
                first, last = math.floor(middle - margin), math.ceil(middle + margin)
                self.low = sample[first] if first >= 0 else self.low
                self.high = sample[last] if last < len(sample) else self.high
                self.n_inside = n_inside * min(1.0, (last - first) / max(1, len(sample)))
                return
            self.found.append(
                self.low if rank < up_to_low else self.high if rank >= below_high else sample[rank - up_to_low]
            )
            del self.wanted[0]
        if self.wanted and self.wanted[0] < below:
            self.low, self.high, self.n_inside = -math.inf, self.low, below
        elif self.wanted:
            self.low, self.high, self.n_inside = self.high, math.inf, math.inf

    def value(self) -> float:
        if not self.count:
            return math.nan
        lower, upper = self.found
        share = self.quantile * (self.count - 1) % 1
        return float(lower + (upper - lower) * share + 0.0)  # the sign of a zero depends on the sorting


def _quantiles(shape: Shape, counted: Counted, quantiles: tuple[float, ...]) -> Steps[tuple[Array, Array]]:
    searches = [_Search(column, quantile, shape.n_rows) for quantile in quantiles for column in range(shape.n_columns)]
    most, unfinished = max(256, min(MOST_SAMPLED, SAMPLED_CELLS // len(searches))), searches
    while unfinished:
        brackets = [(each.column, each.low, each.high, most / min(each.n_inside, shape.n_rows)) for each in unfinished]
        found: Bracketed = yield CountBrackets(counted, *map(np.array, zip(*brackets, strict=True)))
        for search, counts, sample in zip(unfinished, found.counts.tolist(), found.sampled, strict=True):
            search.narrow(counts, sample)
        unfinished = [search for search in unfinished if search.wanted]
    values = np.reshape([search.value() for search in searches], (len(quantiles), -1))
    return values, np.array([search.count for search in searches[: shape.n_columns]])


def _averages(counted: Counted, means: Array | None = None) -> Steps[tuple[Array, Array]]:
    found: Totals = yield SumColumns(counted, means)
    return np.array(list(map(round_total, found.totals))) / np.where(found.counts, found.counts, np.nan), found.counts


class Statistics(Record, frozen=True):
    """The centre and the spread are NaN for a column in which no cell counts."""

    counts: Array
    centres: Array
    spreads: Array  # zero for a median or a mean alone


class MeasureColumns(Program[Statistics], frozen=True):
    """It finds a centre and a spread for each column, as scikit-learn's imputer and scalers define them."""

    state_type: ClassVar[type[State]] = State
    result_type: ClassVar[type] = Statistics

    kind: str  # "median" or "mean", or a scale: "standard", "robust" or "range"
    counted: Counted

    def block_rows(self, shape: Shape) -> int:
        """Each column costs some calls in each block, so a block is as long as may be while it stays in the cache."""
        return max(256, (1 << 19) // shape.n_columns // 64 * 64)

    def run(self, shape: Shape, state: State, report: Report) -> Steps[Statistics]:
        if self.kind in QUANTILES:
            found, counts = yield from _quantiles(shape, self.counted, QUANTILES[self.kind])
            return Statistics(counts, found[0], found[-1] - found[-min(2, len(found))])
        means, counts = yield from _averages(self.counted)
        if self.kind == "mean":
            return Statistics(counts, means, 0 * means)
        deviations = np.sqrt((yield from _averages(self.counted, means))[0])
        is_constant = deviations <= 2.0**-51 * np.abs(means)  # the mean is rounded
        return Statistics(counts, means, np.where(is_constant, 0, deviations))
