"""Rules for files that hold several things, or that are packed."""

from collections.abc import Collection, Mapping

from kmrt.data.account import NAMES_SHOWN
from kmrt.data.files import URL, InputFile
from kmrt.errors import InputError

UNPACKED_BYTES = 1 << 30  # any file may unpack to this much
UNPACKED_RATIO = 200  # and a larger one to this many times its size; real numbers seldom pack to a twentieth


def pick(file: InputFile, candidates: Mapping[str, str], given: str | None, kind: str, option: str) -> str:
    """Return the name that the user gave, or else the only candidate. Each name maps to a few words on it, or to ""."""
    if given in candidates or (given is None and len(candidates) == 1):
        return next(iter(candidates)) if given is None else given
    if not candidates:
        raise InputError(f"{file.name} has no {kind} with rows of numbers")
    if given is None:
        problem = f"has {len(candidates):,} {kind}s: {_described(candidates, candidates)}; choose one with {option}"
        raise InputError(f"{file.name} {problem}")
    if len(alike := [name for name in candidates if _plain(name) == _plain(given)]) == 1:
        return alike[0]
    near = [name for name in candidates if _plain(given) in _plain(name)]
    raise InputError(
        f"{file.name} has no {kind} {given!r}; {option} may be {_described(near or candidates, candidates)}"
    )


def _plain(name: str) -> str:
    return name.strip().casefold().removeprefix("/")


def _described(names: Collection[str], about: Mapping[str, str]) -> str:
    shown = [repr(name) + (about[name] and f" ({about[name]})") for name in list(names)[:NAMES_SHOWN]]
    return ", ".join(shown) + f" and {len(names) - NAMES_SHOWN:,} more" * (len(names) > NAMES_SHOWN)


def check_unpacked(file: InputFile, unpacked_bytes: int) -> None:
    """Refuse a file that unpacks past the limit. Give the size that it declares, or a running count."""
    if unpacked_bytes > max(UNPACKED_BYTES, UNPACKED_RATIO * file.size):
        limit = f"the limit is {UNPACKED_BYTES >> 30} GiB, or {UNPACKED_RATIO} times a file's size if that is more"
        raise InputError(
            f"{file.name} has {file.size:,} bytes and would unpack to at least {unpacked_bytes:,}; {limit}. "
            "If it is meant so, save it without compression"
        )


def local_path(file: InputFile) -> str | None:
    """Return the path by which a library in C can open the file, which is faster than through a Python stream."""
    return file.location if file.is_shared and not URL.match(file.location) else None
