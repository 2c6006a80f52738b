"""The starts for sparse rows are found in one thread, on a weighted sample that stays sparse."""

import math
from typing import NamedTuple

import numpy as np

from kmrt.algorithms.init.parallel import Draw
from kmrt.algorithms.init.partition import Effort, best_partition
from kmrt.algorithms.init.regions import canopies, density_peaks
from kmrt.algorithms.init.sampling import Sample, take_sample
from kmrt.algorithms.init.starts import MAX_K, greedy, seed
from kmrt.algorithms.init.summary import Guide, SeedingState, StartRequest, Summary
from kmrt.algorithms.kmeans.choosing import choose, fetch_sparse
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.program import Shape, Steps
from kmrt.kernels.definition import as_points
from kmrt.kernels.keyed import uniform
from kmrt.kernels.seeding.settling import nearest_centres
from kmrt.kernels.sparse.definition import squared_distances, with_squares
from kmrt.kernels.sparse.greedy import greedy_rows
from kmrt.rows import Array, Csr

_PILOT_KEY, _SAMPLE_KEY, _SKETCH_KEY = 1 << 40, 1 << 41, 1 << 42
_PILOT_ROWS = 2048
_MOST_NONZEROS = 4_000_000  # in a sample, unless that leaves too few rows for each cluster
_SKETCH_COLUMNS = 256
# An operation is one of a row's values against one cluster: about a tenth of a nanosecond.
_CALL_OPERATIONS, _LEAST_OPERATIONS, _MOST_OPERATIONS = 3_000_000, 200_000_000, 100_000_000_000


class SparseSummary(NamedTuple):
    rows: Csr  # float64
    weights: Array  # above zero

    def means(self, labels: Array, k: int) -> Array:
        """Return the dense means of those of the k clusters that have rows."""
        totals, counts = np.bincount(labels, self.weights, k), np.diff(self.rows.indptr)
        cells = np.repeat((np.cumsum(totals > 0) - 1)[labels], counts) * self.rows.n_columns + self.rows.indices
        shape = int(np.count_nonzero(totals)), self.rows.n_columns
        terms = np.repeat(self.weights / totals[labels], counts) * self.rows.data
        return np.bincount(cells, terms, math.prod(shape)).astype(float, copy=False).reshape(shape)


def sample_size(init: str, shape: Shape, k: int, quick: bool) -> int:
    """Return about how many rows a start holds, if the input has more than twice as many."""
    if init in MAX_K:
        return max(_PILOT_ROWS, 2 * k)
    wanted = max(8192, 16 * k)
    if init == "auto":
        wanted = max(wanted, 64 * k, shape.n_rows // 16) if quick else max(wanted, 192 * k, shape.n_rows // 8)
    return min(wanted, max(8 * k, _MOST_NONZEROS // (shape.row_width + 1)))


def sparse_start(init: str, request: StartRequest, state: SeedingState) -> Steps[Array | None]:
    """Return the centres of any start, the default included."""
    rules, shape, k, key, quick, on_stage = request
    if init in ("first", "random"):
        return (yield from seed(init, request, state))
    summary = yield from _summarise(rules, sample_size(init, shape, k, quick), key)
    if summary is None:  # so few rows have any weight that the sample missed them
        return (yield from choose(Draw(rules.selection, k, key), state.choosing))
    if init == "auto":
        effort, cosine = _effort(summary.rows, rules.n_points, k, quick), rules.selection.cosine
        return summary.means(best_partition(*summary, k, key, cosine, effort, lambda done: on_stage(k, done)), k)
    if init == "k-means++":
        return summary.rows[greedy_rows(*summary, k, key)[0]].toarray()
    return summary.means(_regions(init, summary, k, key), k)


def _effort(sample: Csr, n_points: int, k: int, quick: bool) -> Effort:
    if quick:
        return Effort(5, breathes=False)
    sweep = (len(sample.data) + 16 * len(sample)) * (k + 48) + _CALL_OPERATIONS
    wanted = 24 + 8 * n_points // len(sample) + _LEAST_OPERATIONS // sweep
    return Effort(max(12, min(wanted, _MOST_OPERATIONS // sweep)), breathes=True)


def _summarise(rules: Rules, size: int, key: tuple[int, int]) -> Steps[SparseSummary | None]:
    """Half the sample goes by weight, and half by the error about the mean (Bachem's lightweight coreset)."""
    selection, n_points = rules.selection, rules.n_points
    if n_points <= 2 * size:
        return (yield from _sampled(Sample(selection, (*key, _SAMPLE_KEY), 2 * n_points, 1.0)))
    pilot = yield from _sampled(Sample(selection, (*key, _PILOT_KEY), n_points, min(size, _PILOT_ROWS) / n_points))
    if pilot is None:
        return None
    together = np.zeros(len(pilot.rows), np.int32)
    mean = pilot.means(together, 1)
    errors = np.sort(squared_distances(as_points(pilot.rows), with_squares(mean), together) * pilot.weights)
    # A far row in the pilot would claim the whole error, though it can be taken only once.
    error, weight = math.fsum(errors[: len(errors) - len(errors) // 200].tolist()), math.fsum(pilot.weights.tolist())
    guide = Guide(mean, np.empty(0), np.array([size / 2 / max(weight, 1e-250)]), size / 2 / max(error, 1e-250))
    guided = yield from _sampled(Sample(selection, (*key, _SAMPLE_KEY), 3 * size, guide=guide))
    return guided or (yield from _sampled(Sample(selection, (*key, _SAMPLE_KEY), n_points, size / n_points)))


def _sampled(work: Sample) -> Steps[SparseSummary | None]:
    found = yield from take_sample(work)
    if found is None or not (kept := found.weights > 0).any():
        return None
    rows = (yield from fetch_sparse(work.selection, found.indexes[kept])).sparse
    assert rows is not None
    return SparseSummary(rows, found.weights[kept])


def _regions(init: str, summary: SparseSummary, k: int, key: tuple[int, int]) -> Array:
    """Label the summary by its peaks of density, or its canopies. These are found in a dense sketch of it."""
    sketched = Summary(sketch(summary.rows, _SKETCH_COLUMNS, key), summary.weights)
    centres = sketched.rows[greedy(sketched, k, key)[0]]
    if len(centres) == k and init == "density":
        centres = density_peaks(sketched, centres)
    elif len(centres) == k:
        covering = canopies(sketched, centres, key)
        centres = covering.rows[greedy(covering, k, key)[0]]
    return nearest_centres(sketched.rows, centres)


def sketch(rows: Csr, most_columns: int, key: tuple[int, ...]) -> Array:
    """Return dense rows with about the same distances (a CountSketch), or the same if few columns are used."""
    used, places = np.unique(rows.indices, return_inverse=True)
    width, data = max(1, min(len(used), most_columns)), rows.data
    if len(used) > width:
        drawn = (uniform((*key, _SKETCH_KEY), used.astype(np.int64)) * 2 * width).astype(np.int64)[places]
        places, data = drawn // 2, np.where(drawn % 2, data, -data)
    cells = np.repeat(np.arange(len(rows)), np.diff(rows.indptr)) * width + places
    return np.bincount(cells, data, len(rows) * width).astype(float).reshape(len(rows), width)
