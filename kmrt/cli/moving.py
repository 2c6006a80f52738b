"""`kmrt moving` reads moving points and prints the first moment at which they form good clusters."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from kmrt.cli.options import RESULTS, Json, Reporting, Running, option
from kmrt.cli.streams import print_answer
from kmrt.disk import sync
from kmrt.errors import InputError

if TYPE_CHECKING:
    from kmrt.algorithms.moving.program import Occurrence

EXAMPLES = ["kmrt moving input.txt", "kmrt moving input.txt --workers 4 --out output.txt"]
ANSWER_STARTS = (b"First occurrence", b"No occurrence", b'{"found"')


def moving(
    file: Annotated[
        str, Argument(metavar="INPUT", help="A line `N K T dT LIMIT QM`, then each point's position and velocity.")
    ],
    *,
    out: Annotated[
        Path | None,
        option(RESULTS, "FILE", "Also write the answer here. The same command then resumes.", "--out", "-o"),
    ] = None,
    overwrite: Annotated[
        bool, option(RESULTS, None, "Replace any file, and drop another job's unfinished work.", "--overwrite")
    ] = False,
    as_json: Json = False,
    running: Running,
    reporting: Reporting,
) -> None:
    """Find the first moment at which moving points form K good clusters."""
    from kmrt import events
    from kmrt.algorithms.moving.program import Moving
    from kmrt.cli.budget import client_bytes, with_remaining_memory
    from kmrt.cli.reporting import run_reported
    from kmrt.data.formats.moving import read_moving
    from kmrt.nodes.protocol.fingerprint import shape_of
    from kmrt.runner import run_program

    if out is not None:
        _prepare(out, Path(file), overwrite)
    placement = running.placement(out and out.with_name(f"{out.name}.journal"), overwrite)

    def work(publish: events.Listener) -> str:
        publish(events.Phase("reading"))
        given = read_moving(file, client_bytes(placement.limit_bytes), placement.reading_threads)
        program = Moving(k=given.k, end=given.end, step=given.step, limit=given.limit, quality=given.quality)
        try:
            program.check(shape_of(given.points))
        except InputError as error:
            raise InputError(f"{given.header_place}: {error}") from None

        def describe(result: "Occurrence") -> str:
            return _as_json(result) if as_json else _as_text(result, given.quality)

        publish(events.Phase("starting"))
        result = run_program(
            program,
            given.points,
            with_remaining_memory(placement, given.points),
            title=f"moving {Path(file).name}",
            on_event=publish,
            on_result=None if out is None else lambda result: _write(out.resolve(), describe(result)),
        )
        return describe(result)

    (print if out else print_answer)(run_reported(work, reporting).rstrip("\n"))


def _as_text(result: "Occurrence", wanted: float) -> str:
    if result.found:
        lines = [f"First occurrence at t = {result.t:.10g} with q = {result.q:.10g}", "Centers of the clusters:"]
        lines += [" ".join(f"{value:.10g}" for value in centre) for centre in result.centres.tolist()]
        return "\n".join(lines) + "\n"
    reason = " (centers coincide at every moment)" if result.q == math.inf else ""
    return f"No occurrence of q < {wanted:.10g}; the best is q = {result.q:.10g} at t = {result.t:.10g}{reason}\n"


def _as_json(result: "Occurrence") -> str:
    q = result.q if result.q < math.inf else None
    return json.dumps({"found": result.found, "t": result.t, "q": q, "centres": result.centres.tolist()}) + "\n"


def _prepare(out: Path, file: Path, overwrite: bool) -> None:
    """Refuse now what would fail after the work is done."""
    if out.exists() and not out.is_file():
        raise InputError(f"--out {out} must be a regular file")
    if out.exists() and file.exists() and out.samefile(file):
        raise InputError(f"--out {out} is the input; choose another file")
    if out.exists() and out.stat().st_size and not overwrite:
        with out.open("rb") as earlier:
            if not earlier.readline(100).startswith(ANSWER_STARTS):
                raise InputError(f"--out {out} holds something other than an answer; give --overwrite to replace it")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"cannot write --out {out}: its folder is missing or read-only")


def _write(out: Path, text: str) -> None:
    draft = out.with_name(f".{out.name}.partial")
    draft.write_bytes(text.encode())
    sync(draft)
    draft.replace(out)
    sync(out.parent)
