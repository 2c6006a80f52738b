"""`kmrt warm` compiles kernels ahead of the jobs that need them. exercises.py has the small jobs that it runs."""

from pathlib import Path
from typing import Annotated

import typer

from kmrt.cli.analysis.options import words
from kmrt.errors import InputError

EXAMPLES = ["kmrt warm", "kmrt warm --types float32", "kmrt warm codebook"]


def warm(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL_DIR]", help="Compile only what this model needs to label rows.")
    ] = None,
    types: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="The types of rows: float64, float32, float16, uint8, int8 or sparse. Default: all but int8, or the "
            "model's own.",
        ),
    ] = None,
    processes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many compile at once. Default: one for each CPU, to 8.")
    ] = None,
) -> None:
    """Compile now, so that no later run has to."""
    from kmrt.cli.warm.exercises import KINDS, for_model, for_usual_jobs
    from kmrt.cli.warm.running import run_exercises

    kinds = list(words(types))
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"--types takes {', '.join(KINDS)}, not {unknown[0]!r}")
    run_exercises(for_usual_jobs(kinds) if model is None else for_model(model, kinds), processes)
