"""`kmrt.moving_points` is `kmrt moving` for arrays."""

import operator

import numpy as np
from numpy.typing import ArrayLike

from kmrt.algorithms.moving.program import Moving, Occurrence
from kmrt.data.arrays import ArraySource, unmasked
from kmrt.errors import InputError
from kmrt.nodes.deploy.placement import Placement
from kmrt.runner import run_program


class _Points(ArraySource):
    """Each row is a point's position and then its velocity."""

    def locate(self, row: int, column: int | None) -> str:
        table, column = divmod(column or 0, self.n_columns // 2)
        return f"{('positions', 'velocities')[table]}[{row}, {column}]"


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
    """Find the first of the moments 0, `step`, ... `end` at which the points form k clusters with q below `quality`.

    `positions` and `velocities` are both (points, dimensions). The result has `found`, `t`, `q` and `centres`; if no
    moment qualifies, they are those of the best. `placement` chooses threads, workers, a cluster or a journal.
    """
    starts, speeds = np.asarray(unmasked(positions)), np.asarray(unmasked(velocities))
    if starts.ndim != 2 or starts.shape != speeds.shape:
        raise InputError(f"positions and velocities must be tables of one shape, not {starts.shape} and {speeds.shape}")
    program = Moving(
        k=operator.index(k), end=float(end), step=float(step), limit=operator.index(max_iter), quality=float(quality)
    )
    return run_program(program, _Points(np.hstack([starts, speeds], dtype=np.float64)), placement or Placement())
