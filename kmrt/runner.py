"""The one way in which the estimator and the command line run a program: on a source, with a placement."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any, Protocol, TextIO, TypeVar, runtime_checkable

import numpy as np

from kmrt.algorithms.program import HeldBlock, Program, Shape, Workspace, run_here
from kmrt.compiling import compiling_ahead
from kmrt.data.source import Source
from kmrt.errors import BadRowError
from kmrt.events import Event, Listener, Notice
from kmrt.nodes.deploy.hooks import kernel_notices
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from kmrt.nodes.protocol.fingerprint import Fingerprint, shape_of
from kmrt.rows import Array

Result = TypeVar("Result")


@runtime_checkable
class HoldsRows(Protocol):
    """Workers that hold the rows also hash them, so that the rows never come to the caller."""

    def fingerprint(self, program: Program[Any]) -> Fingerprint: ...


class LabelCollector:
    """An `on_rows` callback that gathers the emitted labels in one array."""

    def __init__(self, n_rows: int) -> None:
        self.labels = np.empty(n_rows, np.int32)

    def __call__(self, start: int, columns: dict[str, Array]) -> None:
        self.labels[start : start + len(columns["label"])] = columns["label"]


def run_program(
    program: Program[Result],
    source: Source,
    placement: Placement,
    *,
    title: str = "",
    on_event: Listener | None = None,
    on_rows: Callable[[int, dict[str, Array]], object] | None = None,
    on_result: Callable[[Result], object] | None = None,
    cache: dict[str, Any] | None = None,
) -> Result:
    """Do what `run_job` does, and name a bad row as the source knows it. With no listener, notices go to stderr.

    A job of one block that nobody listens to runs on this thread, since actors would only add their own time to it.
    Such a job keeps what it has prepared in `cache`, for later calls with the same program and type of rows.
    """
    shape = shape_of(source)
    if on_event is None and (placement.elsewhere or placement.journalled):
        on_event = print_notice
    is_plain = not (on_event or on_result or placement.pace_s or placement.device.startswith("cuda"))
    try:
        notices = contextlib.nullcontext() if on_event or cache else kernel_notices(print_notice)
        with notices, compiling_ahead(program, shape, placement):
            if is_plain and is_one_block(program, shape):
                return _run_one_block(program, source, Workspace(shape, cache={} if cache is None else cache), on_rows)
            group = placement.group
            return run_job(
                program,
                source,
                placement,
                title=title or f"{type(program).__name__.lower()} {shape.n_rows:,} x {shape.n_columns:,} array",
                on_event=on_event,
                on_rows=on_rows,
                on_result=on_result,
                fingerprint=group.fingerprint(program) if group and isinstance(group, HoldsRows) else None,
            )
    except BadRowError as error:
        error.place = source.locate(error.row, error.column)
        raise


def is_one_block(program: Program[Any], shape: Shape) -> bool:
    """Tell whether the job is too small to share out."""
    return shape.n_rows <= program.block_rows(shape)


def _run_one_block(
    program: Program[Result], source: Source, workspace: Workspace, on_rows: Callable[..., object] | None
) -> Result:
    if not workspace.cache:
        program.check_job(workspace.shape)
    block = HeldBlock(source.read(0, source.n_rows))
    result = run_here(program.run(workspace.shape, program.state_type(), lambda _: None), [block], workspace)
    if on_rows and block.emitted:
        on_rows(0, block.emitted)
    return result


def print_notice(event: Event) -> None:
    if isinstance(event, Notice):
        print_line(f"kmrt: {event.text}", sys.stderr)


def print_line(line: str, stream: TextIO) -> None:
    """Print a report of progress. A full or closed stream loses it, and the job goes on."""
    with contextlib.suppress(OSError, ValueError):
        print(line, file=stream)
