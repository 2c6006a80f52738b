"""What a module declares about its format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from kmrt.data.files import InputFile
from kmrt.data.source import Columns, ReadOptions
from kmrt.data.table import Table


class Request(NamedTuple):
    """The files to open as one table, and how."""

    files: list[InputFile]
    options: ReadOptions
    like: Columns | None
    memory_bytes: float
    threads: int = 1
    progress: Callable[[int], None] | None = None


@dataclass(frozen=True)
class Format:
    name: str
    open: Callable[[Request], Table]
    suffixes: str = ""  # with spaces between them
    signature: bytes | None = None  # a regular expression for the first bytes
    marker: str | None = None  # or one for a path, within a folder, that makes the whole folder one table
    parts: str = ""  # those of PART_OPTIONS that it takes, with spaces between them
