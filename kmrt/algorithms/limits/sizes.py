"""These are the size limits that a user asks for, and the arithmetic by which some are refused."""

import math
from typing import NamedTuple

import numpy as np

from kmrt.algorithms.program import Shape
from kmrt.errors import InputError
from kmrt.rows import Array


def shown(size: float) -> str:
    """Return a size or a load as a user would write it."""
    return f"{size:,.12g}"


class SizeLimits(NamedTuple):
    """They bound each cluster's number of rows or, with weights, their total weight."""

    low: float | None
    high: float | None

    def check(self, k: int, shape: Shape, skips_invalid: bool) -> None:
        """Refuse what can be refused before the rows are read."""
        if shape.sparse:
            raise InputError("size limits are for dense rows, and these are sparse; reduce them to dense ones first")
        for name, size in ("minimum", self.low), ("maximum", self.high):
            if size is not None and not 0 <= size < math.inf:
                raise InputError(f"the {name} size must be a finite number of zero or more, not {size}")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise InputError(f"the minimum size, {shown(self.low)}, is above the maximum, {shown(self.high)}")
        if not shape.weighted:
            self.check_rows(k, 0 if skips_invalid else shape.n_rows, shape.n_rows)

    def check_rows(self, k: int, fewest: int, most: int, kind: str = "") -> None:
        """Refuse limits that no number of rows from `fewest` to `most` can meet."""
        if self.low is not None and k * (low := math.ceil(self.low)) > most:
            raise InputError(
                f"{k:,} clusters of at least {low:,} need {k * low:,} rows, but the input has {most:,} {kind}rows. "
                + _advice(f"a minimum size of at most {most // k:,}", "at most", most // low)
            )
        if self.high is not None and k * (high := math.floor(self.high)) < fewest:
            raise InputError(
                f"{k:,} clusters of at most {high:,} hold {k * high:,} rows, but the input has {fewest:,} {kind}rows. "
                + _advice(f"a maximum size of at least {-(-fewest // k):,}", "at least", high and -(-fewest // high))
            )

    def check_weight(self, k: int, total: float, heaviest: float, rounding: float) -> None:
        """Refuse limits that rows of this total weight cannot meet. The total may be off by `rounding`."""
        low, high, rows = self.low or 0, self.high, f"but the rows weigh {shown(total)} in all"
        if k * low > total + rounding:
            raise InputError(
                f"{k:,} clusters of at least {shown(low)} need a weight of {shown(k * low)}, {rows}. "
                + _advice(f"a minimum size of at most {shown(total / k)}", "at most", int(total / low))
            )
        if high is not None and heaviest > high:
            raise InputError(f"one row weighs {shown(heaviest)}, which is above the maximum size of {shown(high)}")
        if high is not None and k * high < total - rounding:
            raise InputError(
                f"{k:,} clusters of at most {shown(high)} hold a weight of {shown(k * high)}, {rows}. "
                + _advice(f"a maximum size of at least {shown(total / k)}", "at least", math.ceil(total / high))
            )
        if (k - 1) * low > total - heaviest + rounding:
            raise InputError(
                f"one row weighs {shown(heaviest)}, which leaves {shown(total - heaviest)} for the other clusters, but "
                f"{k - 1:,} of at least {shown(low)} need {shown((k - 1) * low)}"
            )

    def describe_miss(self, loads: Array) -> str:
        """Return the warning for loads that break these limits."""
        misses = np.maximum((self.low or 0) - loads, loads - (math.inf if self.high is None else self.high))
        worst = int(misses.argmax())
        return (
            f"The size limits are NOT met by {np.count_nonzero(misses > 0):,} of the {len(loads):,} clusters, because "
            f"a row's weight cannot be split. Cluster {worst:,} weighs {shown(loads[worst])}, which misses by "
            f"{shown(misses[worst])}. Widen the limits, or split heavy rows into lighter ones."
        )


def _advice(size: str, bound: str, k: int) -> str:
    return f"Give {size}, or a k of {bound} {k:,}" if k else f"Give {size}"
