"""A fit within size limits is Lloyd's iteration with prices, on ever larger samples, and then one exact solution."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import msgspec
import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.kmeans.balance import BalanceState, even_out, imbalance, on_sample
from kmrt.algorithms.kmeans.effort import DEFAULT_TOL, QUICK_ROWS
from kmrt.algorithms.kmeans.lloyd import LloydState, Progress, Rules, lloyd
from kmrt.algorithms.kmeans.tally import Tally
from kmrt.algorithms.limits.border import ITERATING_ROWS, Border, draw_border, final_rows
from kmrt.algorithms.limits.passes import AssignAtPrices, AssignAtPricesWithoutCombiner, Loads, Weigh, load_scale
from kmrt.algorithms.limits.pricing import Pricing
from kmrt.algorithms.limits.rounding import whole_rows
from kmrt.algorithms.limits.sizes import SizeLimits
from kmrt.algorithms.profile import Profile
from kmrt.algorithms.program import Record, Shape, Steps
from kmrt.algorithms.views import Selection
from kmrt.kernels.definition import lengths
from kmrt.rows import Array

_MOST_ESTIMATES = 8  # before the exact solution
_FEWEST_ROWS = 128  # for each cluster, in the first sample
_SPELL = 40  # iterations; most fits need one spell on each sample
_MANY_ROWS = 4096  # for each cluster; with more, an iteration must gain more to be worth its time
_UNEVEN = 1.3  # an imbalance from which the first flow problems would take longer than all the others
_BALANCING_ROUNDS = 8


class Outcome(Record, frozen=True):
    """It tells how the labels of a fit keep to its limits."""

    pricing: Pricing | None  # None if the nearest centroids do
    loads: Array  # float64: each cluster's rows, or their total weight
    met: bool  # only indivisible weights can prevent it


class LimitedState(msgspec.Struct, forbid_unknown_fields=True):
    """It holds the progress of one run."""

    quick: bool
    given: bool  # the start is the user's own
    plain: bool = False  # the start keeps to the limits, so plain iterations come first
    balancing: BalanceState | None = None  # while a very uneven start is evened out
    samples: list[int | None] | None = None  # the sizes that are still to be iterated on; None is every row
    spells: int = 0  # that have been taken on the first of them
    last_iteration: int | None = None  # of the present spell
    pricing: Pricing | None = None  # of the last iteration or estimate
    priced: Array | None = None  # the centroids that it was found for
    estimates: int = 0


@dataclass(frozen=True)
class Limited:
    """These are a job's limits in units of load, with the steps that keep to them."""

    everything: Selection
    k: int
    scale: float  # units of load to a unit of weight
    low: int
    high: int
    total: int
    dust: int  # a miss of no more than this is rounding: of decimal weights and limits, or of weights to units

    @staticmethod
    def of(limits: SizeLimits, k: int, everything: Selection, profile: Profile, shape: Shape) -> Steps["Limited"]:
        """Weigh the rows if they have weights, and refuse limits that they cannot meet."""
        scale, total, dust, heaviest = load_scale(profile, shape), profile.n_valid, 0, float(profile.largest[-2])
        if shape.weighted:
            weighed: Loads = yield Weigh(everything, scale)
            total = int(weighed.loads[0])
            dust = total // k >> 40
            limits.check_weight(k, total / scale, heaviest, k * dust / scale)
        else:
            limits.check_rows(k, total, total, "valid " * (total < shape.n_rows))
        low = math.ceil(Fraction(limits.low or 0) * Fraction(scale))
        high = total if limits.high is None else min(math.floor(Fraction(limits.high) * Fraction(scale)), total)
        return Limited(everything, k, scale, low, high, total, dust)

    def run(
        self,
        rules: Rules,
        current: LloydState,
        state: LimitedState,
        plainly: Steps[None],
        seed: int,
        on_iteration: Callable[[Progress | None], None],
    ) -> Steps[Outcome]:
        """Move the centroids, and return the cheapest labels for them. `plainly` is the fit without limits."""
        if not state.plain and state.samples is None:
            loads = yield from self._weigh(current.centroids)
            state.plain = self._are_met(loads)
            if not state.plain:
                state.samples = self._samples(rules, loads, state.quick, state.given)
                is_tight = 2 * self.low * self.k >= self.total and imbalance(loads) > _UNEVEN
                state.balancing = BalanceState(quick=True) if is_tight and not state.given else None
        if state.balancing is not None:
            few = dataclasses.replace(rules, max_iter=min(_BALANCING_ROUNDS, rules.max_iter // 2))
            yield from even_out(on_sample(few, _FEWEST_ROWS * self.k, seed), current, state.balancing, on_iteration)
            state.balancing = None
        if state.samples is None:
            yield from plainly
            if self._are_met(loads := (yield from self._weigh(current.centroids))):
                return Outcome(None, loads / self.scale, met=True)
            state.samples = self._samples(rules, loads, state.quick, given=True)
        while state.samples:
            yield from self._iterate(rules, current, state, seed, on_iteration)
            if current.converged or current.iteration >= rules.max_iter or state.samples[1:]:
                state.samples, state.spells = state.samples[1:], 0
            else:
                state.spells += 1
            state.last_iteration = None
        return (yield from self._solve(current.centroids, state))

    def _weigh(self, centroids: Array) -> Steps[Array]:
        weighed: Loads = yield Weigh(self.everything, self.scale, centroids)
        return weighed.loads

    def _are_met(self, loads: Array) -> bool:
        return bool(self.low - self.dust <= loads.min() and loads.max() <= self.high + self.dust)

    def _samples(self, rules: Rules, loads: Array, quick: bool, given: bool) -> list[int | None]:
        """The fewer rows must move, the better the centroids are already, and the more a small sample would spoil."""
        if not rules.tol or (given and not quick):
            return [None]
        misplaced = int(np.abs(loads - loads.clip(self.low, self.high)).sum()) / self.total
        size = self.k * max(_FEWEST_ROWS, int(min(16 / misplaced, 1e6)))
        if quick:
            size = QUICK_ROWS * self.k
            return [size if 2 * size <= rules.n_points else None]
        sizes: list[int | None] = []
        while (3 if size <= _MANY_ROWS * self.k else 8) * size <= rules.n_points:
            sizes.append(size)
            size *= 4
        return [*sizes, None]

    def _border(self, selection: Selection, centroids: Array, state: LimitedState, rows: int) -> Steps[Border]:
        """A step to the mean saves a cluster's rows its square on average, so the price rises by as much."""
        base = np.zeros(self.k)
        if state.pricing is not None and state.priced is not None:
            prices, rises = state.pricing.prices, np.square(lengths(centroids.astype(np.float64) - state.priced))
            base = np.where(prices > 0, prices + rises, np.minimum(prices + rises, 0))
        return draw_border(selection, self.scale, centroids, base, (self.low, self.high, self.total), rows)

    def _iterate(
        self,
        rules: Rules,
        current: LloydState,
        state: LimitedState,
        seed: int,
        on_iteration: Callable[[Progress | None], None],
    ) -> Steps[None]:
        """Take a spell of iterations on the first of the samples. A sample leaves half of the remaining iterations.

        The noise of estimated prices may keep the centroids moving, so each further spell has larger borders.
        """
        assert state.samples
        if state.last_iteration is None:
            done = current.iteration
            most = (done + rules.max_iter + 1) // 2 if state.samples[1:] else rules.max_iter
            state.last_iteration = min(done + _SPELL, most)
            current.restart()
            current.iteration = done
        rules = on_sample(rules, state.samples[0] or rules.n_points, seed)
        is_late = rules.n_points > _MANY_ROWS * self.k and not state.given
        # With few rows to a cluster, a small gain only fits the centroids to the rows' noise.
        factor = 10 if state.quick else 4 if is_late else min(max(1, 1000 * self.k / rules.n_points), 4)
        least_gain = factor * (1 + state.spells) * (rules.tol or DEFAULT_TOL)
        rules = dataclasses.replace(
            rules, max_iter=state.last_iteration, least_gain=least_gain, accelerated=not is_late
        )
        per_stratum = min(ITERATING_ROWS << state.spells, final_rows(self.k))

        def assign(rules: Rules, current: LloydState, whole: bool, inertia: bool) -> Steps[Tally]:
            centroids, previous = current.centroids, current.previous
            border = yield from self._border(rules.selection, centroids, state, per_stratum)
            pricing = yield from border.estimate()
            work = AssignAtPrices if rules.combiner else AssignAtPricesWithoutCombiner
            tally: Tally = yield work(
                rules.selection, centroids, *rules.grid, previous, whole, inertia, pricing, state.pricing
            )
            state.pricing, state.priced = pricing, centroids
            # Equal rows may go on trading places between centroids that no longer move.
            return replace(tally, changed=0) if previous is not None and np.array_equal(centroids, previous) else tally

        yield from lloyd(rules, current, on_iteration, assign)

    def _solve(self, centroids: Array, state: LimitedState) -> Steps[Outcome]:
        """Estimate the prices on all rows until few rows are left to move, and then place those exactly."""
        rows = final_rows(self.k)
        while True:
            border = yield from self._border(self.everything, centroids, state, rows)
            if border.misplaced <= rows * self.k or state.estimates == _MOST_ESTIMATES:
                break
            state.pricing = yield from border.estimate()
            state.priced, state.estimates = centroids, state.estimates + 1
        yield from border.optimise()
        pricing, loads = yield from whole_rows(border, self.dust)
        return Outcome(pricing, loads / self.scale, self._are_met(loads))
