"""Moving points from Python."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from kmrt.algorithms.moving.program import Moving, Occurrence
from kmrt.data.arrays import ArraySource
from kmrt.errors import BadRowError, InputError
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job


def moving_points(
    positions: ArrayLike,
    velocities: ArrayLike,
    k: int,
    *,
    end: float,
    step: float,
    quality: float,
    max_iter: int = 300,
    placement: Placement | None = None,
) -> Occurrence:
    """The first of the moments 0, `step`, ... `end` at which the points form k clusters whose q is below `quality`.

    `positions` and `velocities` are both (points, dimensions). The result has `found`, `t`, `q` and `centres`; if no
    moment qualifies, they are those of the best. `placement` chooses threads, workers, a cluster or a journal.
    """
    starts, speeds = np.asarray(positions), np.asarray(velocities)
    if starts.ndim != 2 or starts.shape != speeds.shape:
        raise InputError(f"positions and velocities must be tables of one shape, not {starts.shape} and {speeds.shape}")
    program = Moving(
        k=operator.index(k), end=float(end), step=float(step), limit=operator.index(max_iter), quality=float(quality)
    )
    try:
        return run_job(program, ArraySource(np.hstack([starts, speeds], dtype=np.float64)), placement or Placement())
    except BadRowError as error:
        table, column = divmod(error.column or 0, starts.shape[1])
        raise InputError(f"{('positions', 'velocities')[table]}[{error.row}, {column}]: {error.reason}") from None
