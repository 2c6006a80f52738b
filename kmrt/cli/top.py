"""`kmrt top` shows the dashboard for a running cluster or a recorded run."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kmrt.cli.options import KeyFile, addresses
from kmrt.errors import InputError

if TYPE_CHECKING:
    from kmrt.tui.app import Dashboard

EXAMPLES = ["kmrt top tcp://node1:5555,tcp://node2:5555", "kmrt top events.jsonl --speed 4"]


def top(
    target: Annotated[
        str, typer.Argument(metavar="ADDR|FILE", help="The masters' addresses, or a file that --events wrote.")
    ],
    speed: Annotated[float, typer.Option(help="For a file: how many times faster than life to replay it.")] = 1.0,
    key_file: KeyFile = None,
) -> None:
    """Watch a cluster live, or replay a recorded run. Leaving never disturbs a job."""
    from kmrt.tui import replay, watch

    if not speed > 0:
        raise InputError(f"--speed must be above 0, not {speed}")
    if "://" in target:
        dashboard = cluster_dashboard(addresses(target), key_file)
        watch.require_terminal("use `kmrt status ADDR` for a report in plain text")
    elif Path(target).exists():
        dashboard = replay.dashboard(Path(target), speed)
        watch.require_terminal("the file itself is plain JSON, one event a line")
    else:
        raise InputError(f"{target} is neither a file nor an address such as tcp://HOST:PORT")
    watch.run(dashboard)
    raise typer.Exit(dashboard.return_code or 0)


def cluster_dashboard(masters: Sequence[str], key_file: Path | None) -> "Dashboard":
    from kmrt.nodes import cluster
    from kmrt.tui.app import Dashboard

    return Dashboard(cluster.watch(masters, key_file), cancel=partial(cluster.cancel, masters, key_file=key_file))
