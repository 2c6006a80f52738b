"""How far a fit has come, and what is likely to be left."""

import math
from itertools import pairwise
from statistics import linear_regression, median
from typing import NamedTuple

from kmrt.events import Iteration
from kmrt.tui.view import JobState

TREND_POINTS = 8  # fewer iterations than this say nothing about the end
GAIN_TREND_POINTS = 4  # a fit that may stop on its gain begins near its end, and is short
FLAT = 1e-9  # a slope that is only rounding


class Forecast(NamedTuple):
    """Both hold at the present pace."""

    range_s: tuple[float, float] | None  # None while the fit shows no trend towards its goals
    limit_s: float  # until `max_iter` ends it

    @property
    def likely_s(self) -> float | None:
        return math.sqrt(math.prod(self.range_s)) if self.range_s else None


def gap(point: Iteration) -> float:
    """Return the logarithm of how far the fit is from the nearer of its two ways to stop, or 0 once it is there."""
    return min(movement_gap(point), gain_gap(point))


def gain_gap(point: Iteration) -> float:
    if not (0 < point.gain_goal < math.inf and point.gain < math.inf):
        return math.inf
    return math.log(max(point.gain, point.gain_goal)) - math.log(point.gain_goal)


def movement_gap(point: Iteration) -> float:
    """The shift and the rows that changed must both meet their goals."""
    gaps = [0.0, math.log((point.changed + 1) / (point.changed_goal + 1))]
    if point.shift_goal > 0 and 0 < point.shift < math.inf:
        gaps.append(math.log(point.shift) - math.log(point.shift_goal))
    return max(gaps)


def pace_s(job: JobState) -> float | None:
    """Seconds an iteration. A median, so that a failover's pause does not count."""
    paces = [
        (after.time - before.time) / (after.iteration - before.iteration)
        for before, after in pairwise(job.recent)
        if after.iteration > before.iteration and after.time > before.time
    ]
    return median(paces) if paces else None


def iterations_left(curve: tuple[Iteration, ...]) -> tuple[float, float] | None:
    """Until the goals are met, if the gap goes on closing exponentially, and if only as a power of the iteration.

    Real fits mostly fall between the two: the first is hopeful, and the second is gloomy.
    """
    if len(curve) < (GAIN_TREND_POINTS if curve and curve[-1].gain_goal else TREND_POINTS):
        return None
    steps, gaps = [point.iteration for point in curve], [gap(point) for point in curve]
    rate = -linear_regression(steps, gaps).slope
    power = -linear_regression([math.log(step) for step in steps], gaps).slope
    if min(rate, power) < FLAT:
        return None
    soon = gaps[-1] / rate
    return soon, max(soon, steps[-1] * math.expm1(min(gaps[-1] / power, 50)))


def forecast(job: JobState) -> Forecast | None:
    latest, pace = job.latest, pace_s(job)
    if latest is None or pace is None:
        return None

    def time_s(iterations: float) -> float:
        left = min(iterations, latest.max_iter - latest.iteration)
        return pace * (left + (latest.runs - latest.run) * (latest.iteration + left))

    guess = iterations_left(job.curve)
    return Forecast(guess and (time_s(guess[0]), time_s(guess[1])), time_s(math.inf))


def progress(job: JobState) -> float:
    """From 0 to 1: the way to the goals on a log scale, or to `max_iter` if that is further along."""
    latest = job.curve[-1]
    gaps = [gap(point) for point in job.curve]
    closed = 1 - min(gaps) / gaps[0] if gaps[0] else 1.0
    return (latest.run - 1 + max(closed, latest.iteration / latest.max_iter)) / latest.runs
