"""Options that several commands share. A dataclass here is a group of options, which `command` spreads out."""

from pathlib import Path
from typing import Annotated

from typer import Option

INPUT = "Reading the input"
ALGORITHM = "Clustering"
OUTPUT = "Results"
PLACEMENT = "Where and how to run"
REPORTING = "Progress"

KeyFile = Annotated[
    Path | None,
    Option(
        "--key-file",
        metavar="FILE",
        envvar="KMRT_KEY_FILE",
        help="The cluster's secret. Default: the file in your config folder.",
        rich_help_panel=PLACEMENT,
    ),
]


def addresses(text: str) -> list[str]:
    """The masters in "A,B", in rank order."""
    return [address.strip() for address in text.split(",")]
