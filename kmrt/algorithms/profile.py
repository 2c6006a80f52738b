"""The first pass checks every row, and finds the range that the integer sums must cover."""

from typing import ClassVar

import numpy as np

from kmrt.algorithms.program import Block, Pass, Record, Shape, Workspace
from kmrt.algorithms.views import LARGEST_VALUE, LARGEST_WEIGHT, Selection, value_ranges, view_of
from kmrt.errors import InputError
from kmrt.kernels.ranges import column_ranges
from kmrt.kernels.simd.arrays import readonly
from kmrt.kernels.sparse.definition import mark_columns
from kmrt.kernels.sums import Grid, choose_grid
from kmrt.rows import Array, Csr


def centroid_type(shape: Shape) -> np.dtype:
    return np.dtype(np.float32 if shape.dtype in ("float32", "float16") else np.float64)


class Profile(Record, frozen=True):
    """It holds magnitudes for each column, then for the weights, then for the norms. `smallest` ignores zeros.

    The columns of sparse rows count as one.
    """

    n_valid: int
    largest: Array
    smallest: Array
    used: Array | None = None  # for sparse rows: a bit for each column that is not all zeros

    def check_scale(self) -> None:
        value, weight = self.largest[:-2].max(), self.largest[-2]
        if 0 < value < 1 / LARGEST_VALUE:
            raise InputError(f"every value is below {1 / LARGEST_VALUE:g}, too small to square; scale the data up")
        if weight < 1 / LARGEST_WEIGHT:
            raise InputError(f"every weight is zero, or below {1 / LARGEST_WEIGHT:g}")

    def grid(self, shape: Shape, cosine: bool) -> Grid:
        weight = self.largest[-2], self.smallest[-2]
        largest = np.full(len(self.largest) - 2, 1.001) if cosine else self.largest[:-2]
        smallest = self.smallest[:-2] / self.largest[-1]
        # Plain terms are kept whole. Products and quotients are kept to the centroids' precision, and two bits more.
        row_type = np.dtype(shape.dtype)
        precision_bits = np.finfo(row_type).nmant + 1 if row_type.kind == "f" else 1
        if cosine or shape.weighted:
            precision_bits = np.finfo(centroid_type(shape)).nmant + 3
        return choose_grid(
            np.append(largest, 1.0) * weight[0], np.append(smallest, 1.0) * weight[1], precision_bits, shape.n_rows
        )


class Survey(Pass[Profile], frozen=True):
    answer_type: ClassVar[type] = Profile

    selection: Selection

    def map(self, block: Block, workspace: Workspace) -> Profile:
        view = view_of(block, self.selection, workspace.shape, check=True)
        ranges = [view.ranges or value_ranges(view.points.values)]
        for present, column in (
            (workspace.shape.weighted, view.points.weights),
            (self.selection.cosine, view.points.norms),
        ):
            ranges.append(column_ranges(column[:, None]) if present else (np.ones(1), np.ones(1)))
        largest, smallest = map(np.concatenate, zip(*ranges, strict=True))
        return Profile(len(view), largest, smallest, _used(view.points.values) if workspace.shape.sparse else None)

    def combine(self, total: Profile, part: Profile) -> Profile:
        largest, smallest = np.maximum(total.largest, part.largest), np.minimum(total.smallest, part.smallest)
        used = None if total.used is None else total.used | part.used
        return Profile(total.n_valid + part.n_valid, largest, smallest, used)


def _used(rows: Csr) -> Array:
    used = np.zeros(rows.n_columns, np.bool_)
    mark_columns(readonly(rows.indices), used)
    return np.packbits(used)
