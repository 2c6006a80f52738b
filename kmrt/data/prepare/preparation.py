"""A preparation is the part of a model that turns a table's rows into the points that were clustered."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from kmrt.data.prepare.logarithm import expm1, log1p
from kmrt.rows import Array

GAP = ""  # the category of a cell that holds nothing
UNSEEN = -1  # the code of a category that the fit did not meet
TILE_CELLS = 1 << 16  # prepared at once, so that every step finds them in the cache


class Categories(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each value becomes a column, which is 1 in the rows that have that value and 0 in the others."""

    name: str | None  # None in a file that names no columns
    position: int  # from 0, among the columns of the fit's input
    values: list[str]

    @property
    def key(self) -> str | int:
        return self.name or self.position + 1

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name or f'x{self.position + 1}'}={value or '(missing)'}" for value in self.values]


class Preparation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The steps are taken in the order of the fields. A list of numbers is empty, or has one for each input column."""

    impute: Literal["median", "mean"] | None = None
    fills: list[float] = []
    logged: list[int] = []  # these columns become log(1 + x)
    scale: Literal["none", "standard", "robust", "range"] = "none"
    centres: list[float] = []  # a column becomes (x - centre) / scale
    scales: list[float] = []
    categories: list[Categories] = []  # their columns follow the numbers
    row_length: float = 1.0  # under cosine, a typical prepared row's, at which a centroid is shown in original units

    @property
    def indicator_names(self) -> list[str]:
        return [name for column in self.categories for name in column.column_names]

    @property
    def n_indicators(self) -> int:
        return sum(len(column.values) for column in self.categories)

    def fits(self, n_numbers: int) -> bool:
        """Tell whether this is a sound preparation of that many columns."""
        return (
            len(self.fills) in (0, n_numbers)
            and len(self.centres) == len(self.scales) in (0, n_numbers)
            and all(0 <= at < n_numbers for at in self.logged)
            and all(scale > 0 for scale in [*self.scales, self.row_length])
        )

    def apply(self, values: Array, codes: Sequence[Array] = (), dtype: DTypeLike = np.float64) -> Array:
        """Return the prepared rows. `codes` has each row's place among the `values` of each of `categories`.

        A cell that cannot be prepared is NaN or infinite.
        """
        n_rows, n_numbers = values.shape
        prepared = np.zeros((n_rows, n_numbers + self.n_indicators), dtype)
        step = max(1, min(n_rows, TILE_CELLS // max(1, n_numbers)))
        # NumPy is slow to broadcast over short rows.
        fills, centres, scales = (np.tile(row, (step, 1)) for row in (self.fills, self.centres, self.scales))
        with np.errstate(all="ignore"):
            for start in range(0, n_rows, step):
                tile = values[start : start + step].astype(np.float64)
                if self.fills:
                    np.putmask(tile, np.isnan(tile), fills)
                if self.logged:
                    tile[:, self.logged] = log1p(tile[:, self.logged])
                if self.scales:
                    tile -= centres[: len(tile)]
                    tile /= scales[: len(tile)]
                prepared[start : start + step, :n_numbers] = tile
        first_cells = np.arange(n_rows) * prepared.shape[1] + n_numbers
        for column, places in zip(self.categories, codes, strict=True):
            prepared.reshape(-1)[(first_cells + places)[places != UNSEEN]] = 1
            first_cells += len(column.values)
        return prepared

    def restore(self, points: Array) -> Array:
        """Return prepared points in the input's units. The columns of categories stay, and a centroid's are shares."""
        restored = points.astype(np.float64)
        if self.scales:
            restored[:, : len(self.scales)] = restored[:, : len(self.scales)] * self.scales + self.centres
        restored[:, self.logged] = expm1(restored[:, self.logged].clip(0, 700))
        return restored

    def restore_centroids(self, centroids: Array) -> Array:
        return self.restore(centroids.astype(np.float64) * self.row_length)

    def prepare_centroids(self, centroids: Array) -> Array:
        """Undo `restore_centroids`, but for the length, which does not matter under cosine."""
        n_numbers = centroids.shape[1] - self.n_indicators
        numbers = msgspec.structs.replace(self, categories=[]).apply(centroids[:, :n_numbers])
        return np.hstack([numbers, centroids[:, n_numbers:]])

    def why_invalid(self, column: int, value: float) -> str | None:
        """Return why a cell of the input could not be prepared, unless that is as plain as without preparation."""
        if column in self.logged and value < 0:
            return f"--log takes log(1 + x), which is for numbers of 0 or more, not {value:g}"
        if self.fills and np.isinf(value):
            return "it is neither a finite number nor a gap, so --impute does not fill it"
        return None
