"""Running a program on a Dask array."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

import dask.array as da
import numpy as np
from distributed import get_client

from kmrt.algorithms.program import Program
from kmrt.dask.arrays import as_weights
from kmrt.dask.crew import DaskCrew
from kmrt.data.arrays import ArraySource
from kmrt.errors import InputError
from kmrt.events import Listener
from kmrt.nodes.deploy.placement import Crew, Placement
from kmrt.nodes.jobs import run_job

Result = TypeVar("Result")


def run_on_chunks(
    program: Program[Result],
    table: da.Array,
    sample_weight: object,
    place: Callable[[Crew | None], Placement],
    on_event: Listener,
) -> Result:
    """On the active client's workers. With none, Dask computes the chunks in this process, and so the job runs here."""
    weights = None if sample_weight is None else as_weights(sample_weight, table)
    try:
        client = get_client()
    except ValueError:
        source = ArraySource(np.asarray(table), None if weights is None else np.asarray(weights))
        return run_job(program, source, place(None), on_event=on_event)
    if client.asynchronous:
        raise InputError("kmrt waits for its jobs, so it needs a Dask client that is not asynchronous")
    with closing(DaskCrew(client, table, weights)) as crew:
        return run_job(program, crew.source, place(crew), on_event=on_event, fingerprint=crew.fingerprint(program))
