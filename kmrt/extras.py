"""Libraries that come with an extra are imported when they are first needed."""

import importlib
from typing import Any

from kmrt.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module, or name the command that installs it. `purpose` is a phrase such as "reading a.h5"."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs {error.name}; install it with: pip install 'kmrt[{extra}]'") from error
