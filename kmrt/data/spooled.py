"""Files that this process has unpacked, converted or taken from a pipe. They are kept in a spool, to be read again."""

import io
import math
import sys
import threading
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
    def __init__(self, spooler: "Spooler", start: int, size: int) -> None:
        super().__init__(size)
        self._spooler, self._start = spooler, start

    def read_at(self, offset: int, content: Any) -> None:
        self._spooler.read_at(self._start + offset, content)


@dataclass(frozen=True)
class SpooledFile(InputFile):
    """It has the location and time of the file that it came from."""

    spooler: "Spooler" = field(kw_only=True, repr=False)
    start: int = 0
    is_converted: bool = False  # its name then says nothing of its content

    @property
    def codec(self) -> str | None:
        return None if self.is_converted else super().codec

    @property
    def is_shared(self) -> bool:
        return False

    def _open_unchecked(self) -> io.RawIOBase:
        return _SpooledBytes(self.spooler, self.start, self.size)

    def _check_version(self, *, alone: bool = False) -> None:
        """Nothing else can write to a spool."""


class Spooler:
    """Keeps any number of files in one spool."""

    def __init__(self, converts: bool = False) -> None:
        self._converts = converts
        with spooling():
            self._spool, self._end = Spool(), 0
        self._pending: Iterator[bytes] = iter(())  # of the last file
        self._lock = threading.Lock()

    def add(self, origin: InputFile, name: str, blocks: Iterable[bytes], size: int | None = None) -> SpooledFile:
        """Given their size, the blocks are taken only as the file is read, or by `finish`."""
        self.finish()
        start, self._pending = self._end, iter(blocks)
        if size is None:
            self.finish()
            size = self._end - start
        return SpooledFile(
            origin.location, name, size, origin.modified_ns, spooler=self, start=start, is_converted=self._converts
        )

    def finish(self, end: float = math.inf) -> None:
        """Keep the blocks that have not been taken yet, or enough of them to reach `end`."""
        with self._lock:
            while self._end < end and (block := next(self._pending, None)) is not None:
                with spooling():
                    self._spool.write(self._end, [np.frombuffer(block, np.uint8)])
                self._end += len(block)

    def read_at(self, offset: int, content: Any) -> None:
        self.finish(offset + len(content))
        with spooling():
            self._spool.read_into(offset, [content])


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
