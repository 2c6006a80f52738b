"""`kmrt demo` runs a job that survives whatever the user kills."""

import sys
from typing import Annotated

import typer

from kmrt.errors import InputError

EXAMPLES = ["kmrt demo", "kmrt demo | cat"]


def demo(
    pace: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", min=0.05, max=60, help="What a pass is slowed to. Default: 0.6; 0.1 in a pipe."
        ),
    ] = None,
) -> None:
    """Start a small cluster here, kill parts of it in mid-job, and see that the answer is unchanged."""
    if sys.platform == "win32":
        raise InputError("the demo does not run on Windows; to see the dashboard, give --watch to `kmrt fit`")
    from kmrt.cli.demo.job import run_demo

    run_demo(pace)
