"""`kmrt plot` draws a fit's result."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from kmrt.errors import InputError, KmrtError

EXAMPLES = ["kmrt plot result", "kmrt plot result --out clusters.svg"]


def plot(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `kmrt fit` wrote.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="A .png or .svg file. Default: DIR/plot.png.")
    ] = None,
) -> None:
    """Draw a fit's clusters, their sizes and its convergence."""
    out = out or folder / "plot.png"
    if out.suffix.lower() not in (".png", ".svg"):
        raise InputError(f"--out must end in .png or .svg, unlike {out}")
    if find_spec("matplotlib") is None:
        raise KmrtError("kmrt plot needs matplotlib: pip install matplotlib")
    from kmrt.data.model import load_model
    from kmrt.tui.figure import draw
    from kmrt.tui.history import load_history

    figure = draw(load_model(folder), load_history(folder))
    try:
        figure.savefig(out, dpi=130)
    except OSError as error:
        raise KmrtError(f"cannot write {out}: {error.strerror}") from error
    print(out)
