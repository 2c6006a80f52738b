"""How far a fit has come, and what is likely to be left."""

import math
from itertools import pairwise
from statistics import linear_regression, median
from typing import NamedTuple

from kmrt.events import Iteration
from kmrt.tui.view import Job

TREND_POINTS = 8  # fewer iterations than this say nothing about the end


class Forecast(NamedTuple):
    """Both hold at the present pace."""

    likely_s: float | None  # None while the fit shows no trend towards its goals
    limit_s: float  # until `max_iter` ends it


def gap(point: Iteration) -> float:
    """The logarithm of how far the fit is from meeting both of its goals: 0 once it does."""
    gaps = [0.0, math.log((point.changed + 1) / (point.changed_goal + 1))]
    if point.shift_goal > 0 and 0 < point.shift < math.inf:
        gaps.append(math.log(point.shift) - math.log(point.shift_goal))
    return max(gaps)


def pace_s(job: Job) -> float | None:
    """Seconds an iteration. A median, so that a failover's pause does not count."""
    paces = [
        (after.time - before.time) / (after.iteration - before.iteration)
        for before, after in pairwise(job.recent)
        if after.iteration > before.iteration and after.time > before.time
    ]
    return median(paces) if paces else None


def iterations_left(curve: tuple[Iteration, ...]) -> float | None:
    """Where the trend of the later half of the run meets the goals."""
    if len(curve) < TREND_POINTS:
        return None
    later = curve[len(curve) // 2 :]
    slope, _ = linear_regression([point.iteration for point in later], [gap(point) for point in later])
    return gap(curve[-1]) / -slope if slope < 0 else None


def forecast(job: Job) -> Forecast | None:
    latest, pace = job.latest, pace_s(job)
    if latest is None or pace is None:
        return None
    runs_to_come = latest.runs - latest.run
    allowed = latest.max_iter - latest.iteration
    limit_s = pace * (allowed + runs_to_come * latest.max_iter)
    if (left := iterations_left(job.curve)) is None:
        return Forecast(None, limit_s)
    left = min(left, allowed)
    return Forecast(pace * (left + runs_to_come * (latest.iteration + left)), limit_s)


def progress(job: Job) -> float:
    """From 0 to 1: the way to the goals on a log scale, or to `max_iter` if that is further along."""
    latest = job.curve[-1]
    gaps = [gap(point) for point in job.curve]
    closed = 1 - min(gaps) / gaps[0] if gaps[0] else 1.0
    return (latest.run - 1 + max(closed, latest.iteration / latest.max_iter)) / latest.runs
