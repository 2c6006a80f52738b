"""Which k the scores favour, and whether the rows have more structure at that k than noise would."""

import math

import numpy as np

from kmrt.algorithms.kmeans.programs import Fit, FitState
from kmrt.algorithms.program import HeldBlock, Record, Shape, Workspace, run_here
from kmrt.algorithms.sweep.scores import Sample, Score
from kmrt.kernels.keyed import uniform
from kmrt.rows import Rows

# These three were set on noise and on generated clusters of 1 to 200 columns and 50 to 20,000 rows.
LEAST_BEND = 1.2
LEAST_GAP, GAP_BY_CHANCE = 0.05, 2.5  # the second over the root of the rows
NOISE_ROWS, NOISE_ROWS_PER_CLUSTER, NOISE_CELLS = 2000, 100, 2_000_000
_NOISE_KEY = 1 << 41


class Choice(Record, frozen=True):
    scores: list[Score]
    k: int
    is_clear: bool  # if not, `k` merely scores best


def choose_k(scores: list[Score], total: float, n_rows: int, sample: Sample) -> Choice:
    """Take the k with the best Calinski-Harabasz score or the best silhouette, whichever has the sharper elbow.

    `total` is the inertia of one cluster.
    """
    several = [score for score in scores if score.k > 1]
    if exact := [score.k for score in several if score.inertia <= 1e-20 * total]:
        return Choice(scores, exact[0], total > 0 and 2 * exact[0] <= n_rows)
    curve = {1: total} | {score.k: score.inertia for score in several}
    candidates = [
        max(several, key=lambda score: score.calinski_harabasz or 0),
        max(several, key=lambda score: -1 if score.silhouette is None else score.silhouette),
    ]
    best = max(candidates, key=lambda score: _bend(curve, score.k))
    is_clear = _bend(curve, best.k) >= LEAST_BEND and _beats_noise(best.inertia / total, best.k, n_rows, sample)
    return Choice(scores, best.k, is_clear)


def _log_ratio(high: float, low: float) -> float:
    """Return a fixed multiple of log(high / low), to three digits, from square roots alone."""
    root = high / low
    for _ in range(16):
        root = math.sqrt(root)
    return root - 1


def _bend(curve: dict[int, float], k: int) -> float:
    """Return how many times more steeply the inertia falls before k than after it, on logarithmic axes.

    Noise gives about 1, since its inertia is a power of k. Nothing speaks for or against the last k.
    """
    slopes = {other: _log_ratio(curve[k], curve[other]) / _log_ratio(other, k) for other in curve if other != k}
    before = min(slope for other, slope in slopes.items() if other < k)
    after = max((slope for other, slope in slopes.items() if other > k), default=None)
    return LEAST_BEND if after is None else before / max(after, 1e-9)


def _beats_noise(left: float, k: int, n_rows: int, sample: Sample) -> bool:
    """Compare the share of the inertia that is left with that in a box of uniform noise of the same variances.

    This is the reference of Tibshirani, Walther and Hastie's gap statistic.
    """
    if not (shares := sample.variance_shares()):
        return False
    count = min(n_rows, max(NOISE_ROWS, 2 * k, min(NOISE_ROWS_PER_CLUSTER * k, NOISE_CELLS // len(shares))))
    shape, explained = Shape(count, len(shares), "float64"), []
    for repeat in range(min(8, -(-NOISE_ROWS // count))):
        draws = uniform((_NOISE_KEY, repeat), np.arange(count * len(shares))).reshape(count, -1)
        draws -= np.cumsum(draws, axis=0)[-1] / count
        noise = draws * np.sqrt(shares / np.cumsum(draws * draws, axis=0)[-1])  # its inertia is the sum of the shares
        steps = Fit(k=k, progress=False).run(shape, FitState(), lambda _: None)
        explained.append(
            math.fsum(shares) - run_here(steps, [HeldBlock(Rows(noise))], Workspace(shape)).labelling.inertia
        )
    by_chance = math.fsum(explained) / len(explained)
    return 1 - left - by_chance > (LEAST_GAP + GAP_BY_CHANCE / math.sqrt(n_rows)) * min(by_chance, 1 - by_chance)
