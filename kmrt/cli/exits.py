"""Each failure becomes one message and an exit status."""

import sys
from collections.abc import Callable

import typer

from kmrt.errors import InputError, KmrtError, printable

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def exit_status(command: Callable[[], int | None]) -> int:
    try:
        return command() or DONE
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        _print_error(f"{error.format_message()}\nTry `{context.command_path if context else 'kmrt'} --help`.")
        return error.exit_code
    except KmrtError as error:
        _print_error(str(error))
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except MemoryError:
        _print_error("out of memory; give --memory a size that this machine can spare")
        return FAILED
    except OSError as error:
        _print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _print_error(message: str) -> None:
    print("kmrt: error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
