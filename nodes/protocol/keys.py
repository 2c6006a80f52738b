"""One secret, kept in a key file, admits all of a cluster's nodes."""

import os
import re
import tempfile
from pathlib import Path

import platformdirs

from kmrt.errors import InputError

SECRET_BYTES = 32


def key_path(key_file: Path | None) -> Path:
    return Path(key_file or os.environ.get("KMRT_KEY_FILE") or platformdirs.user_config_path("kmrt") / "key")


def read_secret(key_file: Path | None) -> bytes:
    path = key_path(key_file)
    try:
        with path.open("rb") as file:
            text = file.read(4 * SECRET_BYTES).strip()
    except FileNotFoundError:
        raise InputError(
            f"there is no key file at {path}: the first `kmrt master` writes one; copy it here, "
            "or name it with --key-file or KMRT_KEY_FILE"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from None
    if not re.fullmatch(rb"[0-9a-fA-F]{%d}" % (2 * SECRET_BYTES), text):
        raise InputError(f"{path} is not a kmrt key file, which holds {2 * SECRET_BYTES} hexadecimal digits")
    return bytes.fromhex(text.decode())


def ensure_key(key_file: Path | None) -> bool:
    """Write a new key unless there is one. Of two masters that start together, one writes and both read it whole."""
    path = key_path(key_file)
    if path.exists():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:  # of mode 0600
            file.write(os.urandom(SECRET_BYTES).hex() + "\n")
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"cannot write the key file {path}: {error.strerror}") from None
    return True
