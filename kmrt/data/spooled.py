"""Files that this process has unpacked, converted or taken from a pipe. They are kept in a spool, to be read again."""

import io
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from kmrt.data.files import InputFile, PositionedBytes
from kmrt.data.store import Spool, spooling
from kmrt.errors import InputError

STANDARD_INPUT = "-"
BLOCK_BYTES = 1 << 20


class _SpooledBytes(PositionedBytes):
    def __init__(self, spool: Spool, start: int, size: int) -> None:
        super().__init__(size)
        self._spool, self._start = spool, start

    def read_at(self, offset: int, content: Any) -> None:
        with spooling():
            self._spool.read_into(self._start + offset, [content])


@dataclass(frozen=True)
class SpooledFile(InputFile):
    """It has the location and time of the file that it came from."""

    spool: Spool = field(kw_only=True, repr=False)
    start: int = 0
    is_converted: bool = False  # its name then says nothing of its content

    @property
    def codec(self) -> str | None:
        return None if self.is_converted else super().codec

    @property
    def is_shared(self) -> bool:
        return False

    def _open_unchecked(self) -> io.RawIOBase:
        return _SpooledBytes(self.spool, self.start, self.size)

    def _check_version(self, *, alone: bool = False) -> None:
        """Nothing else can write to a spool."""


class Spooler:
    """Keeps any number of files in one spool."""

    def __init__(self, converts: bool = False) -> None:
        self._converts = converts
        with spooling():
            self._spool, self._end = Spool(), 0

    def add(self, origin: InputFile, name: str, blocks: Iterable[bytes]) -> SpooledFile:
        start = self._end
        for block in blocks:
            with spooling():
                self._spool.write(self._end, [np.frombuffer(block, np.uint8)])
            self._end += len(block)
        file = SpooledFile(origin.location, name, self._end - start, origin.modified_ns, spool=self._spool)
        return replace(file, start=start, is_converted=self._converts)


def blocks_of(stream: Any) -> Iterator[bytes]:
    return iter(lambda: stream.read(BLOCK_BYTES), b"")


def standard_input() -> InputFile:
    """Read it to its end. A hash stands for the time of its last change, so that other content is another job."""
    if sys.stdin is None or sys.stdin.isatty():
        raise InputError("- reads standard input, but nothing is piped to it")
    digest, origin = xxhash.xxh3_64(), InputFile("/dev/stdin", "standard input", 0, 0)

    def blocks() -> Iterator[bytes]:
        for block in blocks_of(sys.stdin.buffer):
            digest.update(block)
            yield block

    file = Spooler().add(origin, origin.name, blocks())
    return replace(file, modified_ns=digest.intdigest())
