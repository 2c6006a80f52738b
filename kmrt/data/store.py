"""Parsed rows: in memory while they fit, else in a spool on disk."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from kmrt.errors import KmrtError
from kmrt.rows import Array

JOIN_BYTES = 8 << 20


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
            return
        with self._lock, spooling():
            if self._spool is None:
                self._spool = tempfile.TemporaryFile(dir=spool_folder())  # noqa: SIM115
                weakref.finalize(self, self._spool.close)
                self._spool.write(self._matrix.data)
                self.resident, self._matrix = False, self._matrix[:0].copy()
            self._spool.seek(start * self._row_bytes)
            self._spool.write(np.ascontiguousarray(values, self._dtype).data)
            self._spool.flush()

    def put_panels(self, start: int, stop: int, panels: Sequence[Iterable[tuple[int, Array]]]) -> None:
        """Rows that come a few columns at a time. Each panel gives its pieces, each with its first row."""
        if len(panels) == 1:
            for at, values in panels[0]:
                self.put(at, values)
        elif self.resident:
            column = 0
            for panel in panels:
                for at, values in panel:
                    self._matrix[at : at + len(values), column : column + values.shape[1]] = values
                column += values.shape[1]
        else:
            self._join_on_disk(start, stop, panels)

    def _join_on_disk(self, start: int, stop: int, panels: Sequence[Iterable[tuple[int, Array]]]) -> None:
        """Writing part of each row of the spool would rewrite it once for each panel, so they are spooled apart."""
        apart, spans, size = Store(1, self._dtype, JOIN_BYTES, (stop - start) * self._width), [], 0
        for panel in panels:
            offset = size
            for _, values in panel:
                apart.put(size, values.reshape(-1, 1))
                size += values.size
            spans.append((offset, (size - offset) // (stop - start)))
        step = max(1, JOIN_BYTES // self._row_bytes)
        for first in range(0, stop - start, step):
            last = min(first + step, stop - start)
            parts = [apart.get(at + first * width, at + last * width).reshape(-1, width) for at, width in spans]
            self.put(start + first, np.hstack(parts))

    def get(self, start: int, stop: int) -> Array:
        if self._spool is None:
            return self._matrix[start:stop]
        values = np.empty((stop - start, self._width), self._dtype)
        with self._lock, spooling():
            self._spool.seek(start * self._row_bytes)
            self._spool.readinto(values.data)  # type: ignore[attr-defined]
        return values
