"""The list of commands, and how a failure becomes one message and an exit status."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

import kmrt
from kmrt.cli import demo, jobs, moving, plot, standing, top
from kmrt.cli.help import Command, Group
from kmrt.cli.options import spread
from kmrt.errors import InputError, KmrtError
from kmrt.tui.words import plain

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

EXAMPLES = ["kmrt fit data.csv -k 20 --out result", "kmrt predict result new.csv --out labelled", "kmrt demo"]

COMMANDS: dict[str, list[tuple[Callable[..., None], list[str]]]] = {
    "Cluster your data": [
        (jobs.fit, jobs.FIT_EXAMPLES),
        (jobs.predict, jobs.PREDICT_EXAMPLES),
        (moving.moving, moving.EXAMPLES),
    ],
    "See what happens": [(plot.plot, plot.EXAMPLES), (top.top, top.EXAMPLES), (demo.demo, demo.EXAMPLES)],
    "Run on several machines": [
        (standing.master, standing.MASTER_EXAMPLES),
        (standing.worker, standing.WORKER_EXAMPLES),
        (standing.status, standing.STATUS_EXAMPLES),
        (standing.cancel, standing.CANCEL_EXAMPLES),
    ],
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kmrt {kmrt.__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=Group,
    help=kmrt.__doc__,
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


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command = typer.main.get_command(app)
        return command.main(arguments or ["--help"], "kmrt", standalone_mode=False) or DONE
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        _complain(f"{error.format_message()}\nTry `{context.command_path if context else 'kmrt'} --help`.")
        return error.exit_code
    except KmrtError as error:
        _complain(str(error))
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except MemoryError:
        _complain("out of memory; give --memory a size that this machine can spare")
        return FAILED
    except OSError as error:
        _complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, before)


def _complain(message: str) -> None:
    print("kmrt: error:", "".join(char if char == "\n" else plain(char) for char in message), file=sys.stderr)
