"""Parsed rows: in memory while they fit, else in a spool on disk."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from kmrt.errors import KmrtError
from kmrt.rows import Array


def spool_folder() -> str:
    """/var/tmp comes before /tmp, which is often memory itself."""
    return "/var/tmp" if "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()


@contextmanager
def spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "set TMPDIR to a folder with room, or raise --memory"
        raise KmrtError(f"cannot keep the parsed rows in {spool_folder()}: {error.strerror}; {advice}") from error


class Store:
    """A matrix that is written once, in any order. Its spool has no name, so not even kill -9 leaves it behind."""

    def __init__(self, width: int, dtype: DTypeLike, memory_bytes: float, n_rows: int = 0) -> None:
        self._width, self._dtype = width, np.dtype(dtype)
        self._row_bytes = width * self._dtype.itemsize
        self._most_rows = memory_bytes // self._row_bytes
        self._lock = threading.Lock()
        self._spool: IO[bytes] | None = None
        self.resident = n_rows <= self._most_rows
        self._matrix = np.empty((n_rows if self.resident else 0, width), dtype)

    def put(self, start: int, values: Array) -> None:
        """Going past the end makes the store grow, which it may do only while no result of `get` is held."""
        stop = start + len(values)
        if self.resident and stop <= self._most_rows:
            if stop > len(self._matrix):
                self._matrix.resize((stop, self._width), refcheck=False)
            self._matrix[start:stop] = values
        else:
            self._spill(start * self._row_bytes, values)

    def put_columns(self, start: int, column: int, values: Array) -> None:
        """Some columns of a tile of rows. They lie column by column in the tile's own place until it is turned."""
        offset = start * self._width + column * len(values)
        if self.resident:
            self._matrix.reshape(-1)[offset : offset + values.size].reshape(values.shape[::-1])[:] = values.T
        else:
            self._spill(offset * self._dtype.itemsize, values.T)

    def turn(self, start: int, stop: int) -> None:
        """Make rows of a tile, once it has all its columns."""
        self.put(start, self.get(start, stop).reshape(self._width, -1).copy().T)

    def _spill(self, offset_bytes: int, values: Array) -> None:
        content = np.ascontiguousarray(values, self._dtype).data
        with self._lock, spooling():
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(dir=spool_folder())  # noqa: SIM115
                weakref.finalize(self, self._spool.close)
                self._spool.write(self._matrix.data)
                self.resident, self._matrix = False, self._matrix[:0].copy()
            self._spool.seek(offset_bytes)
            self._spool.write(content)
            self._spool.flush()

    def get(self, start: int, stop: int) -> Array:
        if self._spool is None:
            return self._matrix[start:stop]
        values = np.empty((stop - start, self._width), self._dtype)
        with self._lock, spooling():
            self._spool.seek(start * self._row_bytes)
            self._spool.readinto(values.data)  # type: ignore[attr-defined]
        return values
