"""This module lists the commands and runs one."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import kmrt
from kmrt.cli import demo, jobs, launch, moving, plot, top, warm
from kmrt.cli.analysis import describe
from kmrt.cli.exits import exit_status
from kmrt.cli.help import Command, Group
from kmrt.cli.options import spread
from kmrt.cli.standing import commands, detaching

EXAMPLES = ["kmrt fit data.csv -k 20 --out result", "kmrt predict result new.csv --out labelled", "kmrt demo"]

SEVERAL_MACHINES = "Run on several machines"

COMMANDS: dict[str, list[tuple[Callable[..., None], list[str]]]] = {
    "Cluster your data": [
        (detaching.detachable(jobs.fit), jobs.FIT_EXAMPLES),
        (describe.describe, describe.EXAMPLES),
        (jobs.predict, jobs.PREDICT_EXAMPLES),
        (moving.moving, moving.EXAMPLES),
        (warm.warm, warm.EXAMPLES),
    ],
    "See what happens": [(plot.plot, plot.EXAMPLES), (top.top, top.EXAMPLES), (demo.demo, demo.EXAMPLES)],
    SEVERAL_MACHINES: [
        (commands.master, commands.MASTER_EXAMPLES),
        (commands.worker, commands.WORKER_EXAMPLES),
        (commands.status, commands.STATUS_EXAMPLES),
        (commands.jobs, commands.JOBS_EXAMPLES),
        (detaching.wait, detaching.WAIT_EXAMPLES),
        (commands.cancel, commands.CANCEL_EXAMPLES),
        (commands.drain, commands.DRAIN_EXAMPLES),
    ],
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kmrt {kmrt.__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=Group,
    help=(kmrt.__doc__ or "").partition("\n")[0],
    epilog="\n".join(EXAMPLES),
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


for _panel, _commands in COMMANDS.items():
    for _command, _examples in _commands:
        app.command(cls=Command, rich_help_panel=_panel, epilog="\n".join(_examples))(spread(_command))
app.add_typer(launch.app, name="launch", rich_help_panel=SEVERAL_MACHINES)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return exit_status(
            lambda: typer.main.get_command(app).main(arguments or ["--help"], "kmrt", standalone_mode=False)
        )
    finally:
        signal.signal(signal.SIGTERM, before)
