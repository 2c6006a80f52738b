"""The subspace in which wide rows are scored is that of the centroids' principal components. A trial sets its width.

Fewer columns make each score cheaper, and leave more candidates. No choice here can change a label.
"""

import threading

import numpy as np

from kmrt.kernels.assign import tuning
from kmrt.kernels.assign.frame import Frame
from kmrt.kernels.assign.yinyang.projection import Basis, new_basis, projection_error
from kmrt.kernels.definition import Points, coordinates
from kmrt.kernels.simd.cpu import PANEL, REGISTER_LANES
from kmrt.rows import Array

_TRIAL_ROWS, _TRIAL_CENTROIDS = 32, 4096
_limiting = threading.Lock()  # so that each job restores the limit that the user had


def may_repay(n_rows: int, k: int, columns: int) -> bool:
    """Return whether labelling so many rows takes long beside finding the subspace."""
    return (
        tuning.PROJECTED_MIN_COLUMNS <= columns <= tuning.PROJECTED_MAX_COLUMNS
        and k >= tuning.PROJECTED_CENTROIDS_PER_COLUMN * columns
        and n_rows >= tuning.PROJECTED_ROWS_PER_COLUMN * columns
        and n_rows * k >= max(tuning.PROJECTED_PAIRS_PER_SQUARE * columns**2, tuning.PROJECTED_MIN_WORK // columns)
    )


def choosing_bytes(k: int, columns: int) -> int:
    """Return the most that `choose_basis` holds."""
    return 8 * (3 * _TRIAL_CENTROIDS * (columns + 2 * _TRIAL_ROWS) + 5 * columns**2) + 12 * _TRIAL_ROWS * k


def product_cycles(columns: int, bits: int) -> float:
    """Return about how long a dot product takes in a tile."""
    return columns * bits / 32 / (2 * REGISTER_LANES)


def candidate_cycles(columns: int) -> float:
    return tuning.CANDIDATE_CYCLES + columns * tuning.CANDIDATE_CYCLES_PER_COLUMN


def choose_basis(points: Points, scaled: Array, frame: Frame, bits: int, share: float) -> Basis | None:
    """Return the basis that suits these rows, or None if it gains little. A row meets `share` of the centroids."""
    from threadpoolctl import threadpool_limits

    # BLAS's own threads would exceed the job's, and on a busy machine they spin for seconds.
    with _limiting, threadpool_limits(1, "blas"):
        return _best_basis(points, scaled, frame, bits, share)


def _best_basis(points: Points, scaled: Array, frame: Frame, bits: int, share: float) -> Basis | None:
    k, columns = len(scaled), points.values.shape[1]
    centroids = scaled[:, :columns]
    sample = centroids[:: -(-k // _TRIAL_CENTROIDS)].astype(np.float64)
    directions = np.linalg.eigh(sample.T @ sample)[1][:, ::-1]
    widths = range(PANEL, 3 * columns // 4, PANEL)
    with np.errstate(all="ignore"):  # a row may be far out of range, or not finite
        rows = coordinates(points, slice(0, None, -(-len(points.values) // _TRIAL_ROWS))) * frame.scale
        rows += frame.offset[:columns]
        products = centroids @ rows.T.astype(np.float32)
        nearest = (np.einsum("ij,ij->i", centroids, centroids)[:, None] - 2 * products).min(axis=0)
        shares = _candidate_shares(rows @ directions, sample @ directions, nearest, widths)
    cycles = [
        k * share * (product_cycles(width, bits) + tuning.SCORE_CYCLES)
        + k * candidates * tuning.CANDIDATES_PER_TRIAL_CANDIDATE * candidate_cycles(columns)
        + width * product_cycles(columns, 32)
        for width, candidates in zip(widths, shares, strict=True)
    ]
    if min(cycles) > tuning.PROJECTED_MAX_SHARE * k * share * (product_cycles(columns, bits) + tuning.SCORE_CYCLES):
        return None
    return new_basis(directions.T, widths[int(np.argmin(cycles))])


def _candidate_shares(rows: Array, centroids: Array, nearest: Array, widths: range) -> list[float]:
    """Return for each width the share of scores that would not rule their centroid out.

    The points are in principal components. `nearest` is each row's least squared distance, less its squared length.
    """
    shares, dots = [], np.zeros((len(rows), len(centroids)))
    row_rest, rest = row_squares, squares = np.square(rows).sum(axis=1), np.square(centroids).sum(axis=1)
    for width in widths:
        row_part, part = (points[:, max(0, width - PANEL - 1) : width - 1] for points in (rows, centroids))
        row_rest, rest = row_rest - np.square(row_part).sum(axis=1), rest - np.square(part).sum(axis=1)
        dots += row_part @ part.T
        error = 14 * projection_error(width, rows.shape[1]) * (row_squares[:, None] + squares)
        scores = squares - 2 * (dots + np.outer(np.sqrt(abs(row_rest)), np.sqrt(abs(rest)))) - error
        shares.append(1 - float(np.mean(scores > nearest[:, None])))
    return shares
