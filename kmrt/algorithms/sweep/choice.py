"""Which k the scores favour, and whether the rows have more structure at that k than noise would."""

import math

import numpy as np

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.kmeans.runs import FitState
from kmrt.algorithms.program import HeldBlock, Record, Shape, Workspace, run_here
from kmrt.algorithms.sweep.scores import Sample, Score
from kmrt.kernels.keyed import uniform
from kmrt.rows import Rows

# On uniform and normal noise of 1 to 50 columns and 60 to 3,000 rows, bends reached 1.33 and gaps 0.06, never together.
LEAST_BEND, SHARP_BEND = 1.15, 2
LEAST_GAP, GAP_BY_CHANCE = 0.04, 1.5  # the second over the root of the rows
NOISE_ROWS, NOISE_ROWS_PER_CLUSTER, NOISE_CELLS = 2000, 100, 2_000_000
_NOISE_KEY = 1 << 41


class Choice(Record, frozen=True):
    scores: list[Score]
    k: int
    is_clear: bool  # if not, `k` merely has the best silhouette


def choose_k(scores: list[Score], total: float, n_rows: int, sample: Sample) -> Choice:
    """The candidates have the best Calinski-Harabasz score, the best silhouette, or a sharp elbow. The sharpest wins.

    `total` is the inertia of one cluster.
    """
    several = [score for score in scores if score.k > 1]
    if exact := [score.k for score in several if score.inertia <= 1e-20 * total]:
        return Choice(scores, exact[0], total > 0 and 2 * exact[0] <= n_rows)
    curve = {1: total} | {score.k: score.inertia for score in several}
    bends = {score.k: _bend(curve, score.k) for score in several}
    by_variance = max(several, key=lambda score: score.calinski_harabasz or 0).k
    by_silhouette = max(several, key=lambda score: -1 if score.silhouette is None else score.silhouette).k
    if by_variance == several[-1].k:  # no later k can show its elbow
        bends[by_variance] = max(bends[by_variance], LEAST_BEND)
    sharp = [k for k, bend in bends.items() if bend >= SHARP_BEND]
    best = max([by_variance, by_silhouette, *sharp], key=bends.__getitem__)
    least_gap = LEAST_GAP + GAP_BY_CHANCE / math.sqrt(n_rows)
    is_clear = bends[best] >= LEAST_BEND and _gap(curve[best] / total, best, n_rows, sample) > least_gap
    return Choice(scores, best if is_clear else by_silhouette, is_clear)


def _log_ratio(high: float, low: float) -> float:
    """Return a fixed multiple of log(high / low), to three digits, from square roots alone."""
    root = high / low
    for _ in range(16):
        root = math.sqrt(root)
    return root - 1


def _bend(curve: dict[int, float], k: int) -> float:
    """Return how many times more steeply the inertia falls before k than after it, on logarithmic axes.

    Noise gives about 1, since its inertia is a power of k. The last k has no after, so its own step is compared with
    all that came before, and it never counts as sharp.
    """

    def slope(one: int, other: int) -> float:
        return _log_ratio(curve[one], curve[other]) / _log_ratio(other, one)

    earlier, later = [other for other in curve if other < k], [other for other in curve if other > k]
    if not later:
        last_step = slope(earlier[-1], k) / max(slope(1, earlier[-1]), 1e-9) if earlier[1:] else math.inf
        return min(last_step, 0.99 * SHARP_BEND)
    return min(slope(other, k) for other in earlier) / max(*(slope(k, other) for other in later), 1e-9)


def _gap(left: float, k: int, n_rows: int, sample: Sample) -> float:
    """Return how much more of the inertia the fit explains than one does in noise of the same variances.

    `left` is the share that the fit leaves. Noise in a box is the reference of Tibshirani's gap statistic.
    """
    if not (shares := sample.variance_shares()):
        return 0.0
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
    return (1 - left - by_chance) / max(1e-9, min(by_chance, 1 - by_chance))
