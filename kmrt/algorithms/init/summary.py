"""A summary is a set of weighted rows that stands for the input, and is small enough to find a start on."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from kmrt.algorithms.init.growth import GrowthState
from kmrt.algorithms.kmeans.choosing import Choosing, fetch
from kmrt.algorithms.kmeans.lloyd import Rules
from kmrt.algorithms.program import Record, Shape, Steps
from kmrt.rows import Array


class Summary(NamedTuple):
    rows: Array  # float64
    weights: Array


class Guide(Record, frozen=True):
    """A row's chance of being sampled is its weight times: its cluster's floor, plus `per_square` times its square."""

    centres: Array
    weights: Array  # of the rows that the centres are
    floors: Array
    per_square: float


class StartRequest(NamedTuple):
    """This is what a fit asks of any start: up to k centres, and fewer if the rows are too few or too alike."""

    rules: Rules
    shape: Shape
    k: int
    key: tuple[int, int]  # the seed and the run
    quick: bool
    on_stage: Callable[[int, float], None]  # is told how many centres there are, and what share of the work is done


class SeedingState(msgspec.Struct, forbid_unknown_fields=True):
    guide: Guide | None = None
    sampling_failed: bool = False
    candidates: Array | None = None  # float64
    round: int = 0
    growth: GrowthState | None = None
    choosing: Choosing = msgspec.field(default_factory=Choosing)


def every_row(rules: Rules) -> Steps[Summary]:
    found = yield from fetch(rules.selection, None)
    return Summary(found.rows, found.weights)
