"""`kmrt plot` draws a fit's result."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from kmrt.cli.analysis.options import words
from kmrt.errors import InputError, KmrtError

EXAMPLES = ["kmrt plot result", "kmrt plot result --only clusters --columns age,income --out clusters.svg"]


def plot(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `kmrt fit` wrote.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="A .png, .svg or .pdf. Default: DIR/plot.png.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="X,Y", help="The axes for the rows. Default: their principal components.")
    ] = None,
    only: Annotated[
        Literal["clusters", "sizes", "profiles", "scores"] | None,
        typer.Option(metavar="PANEL", help="Draw one panel alone: clusters, sizes, profiles or scores."),
    ] = None,
) -> None:
    """Draw a result's clusters, their sizes and profiles, and the scores of each k."""
    out = out or folder / "plot.png"
    if out.suffix.lower() not in (".pdf", ".png", ".svg"):
        raise InputError(f"--out must end in .pdf, .png or .svg, unlike {out}")
    if find_spec("matplotlib") is None:
        raise KmrtError("kmrt plot needs matplotlib: pip install matplotlib")
    from kmrt.data.model import load_model
    from kmrt.tui.figure import draw
    from kmrt.tui.history import load_history

    figure = draw(load_model(folder), load_history(folder), words(columns), only)
    try:
        figure.savefig(out, dpi=150)
    except OSError as error:
        raise KmrtError(f"cannot write {out}: {error.strerror}") from error
    print(out)
