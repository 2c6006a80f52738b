"""What has been parsed is kept in memory while it fits, and otherwise in a spool on disk."""

import math
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kmrt.errors import KmrtError
from kmrt.rows import Array

ID_MEMORY_BYTES = 8 << 20
MAX_TRANSFER_BYTES = 1 << 30  # macOS refuses 2 GiB in one call


def spool_folder() -> str:
    """Prefer /var/tmp to /tmp, which is often memory itself."""
    is_usable = sys.platform != "win32" and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if is_usable and "TMPDIR" not in os.environ else tempfile.gettempdir()


@contextmanager
def spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "set TMPDIR to a folder with room, or raise --memory"
        cause = error.strerror or error
        raise KmrtError(f"cannot keep the parsed rows in {spool_folder()}: {cause}; {advice}") from error


class Spool:
    """A temporary file that threads write and read at any offset. It has no name, so kill -9 leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, dir=spool_folder())  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self.close.atexit = False  # a daemon thread may still be using it
        self._seeking = threading.Lock()

    def write(self, offset: int, arrays: Sequence[Array]) -> None:
        for array in arrays:
            left = array.reshape(-1).view("u1").data
            while left:
                size = self._write_at(offset, left[:MAX_TRANSFER_BYTES])
                left, offset = left[size:], offset + size

    def read_into(self, offset: int, arrays: Sequence[Array]) -> None:
        for array in arrays:
            left = array.reshape(-1).view("u1").data
            while left:
                if not (size := self._read_at(offset, left[:MAX_TRANSFER_BYTES])):
                    raise OSError("a temporary file has become shorter")
                left, offset = left[size:], offset + size

    # On Windows, threads must take turns, since no call there reads or writes at an offset.

    def _write_at(self, offset: int, content: memoryview) -> int:
        if sys.platform != "win32":
            return os.pwrite(self._file.fileno(), content, offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.write(content)

    def _read_at(self, offset: int, content: memoryview) -> int:
        if sys.platform != "win32":
            return os.preadv(self._file.fileno(), [content], offset)
        with self._seeking:
            self._file.seek(offset)
            return self._file.readinto(content)


class ParsedMatrix:
    """A matrix that is written once, in any order."""

    def __init__(self, width: int, dtype: DTypeLike, memory_bytes: float, n_rows: int = 0) -> None:
        self._width, self._dtype = width, np.dtype(dtype)
        self._row_bytes = width * self._dtype.itemsize
        self._most_rows = memory_bytes // self._row_bytes if width else math.inf
        self._lock = threading.Lock()
        self._spool: Spool | None = None
        self.resident = n_rows <= self._most_rows
        self._matrix = np.empty((n_rows if self.resident else 0, width), dtype)

    def put(self, start: int, values: Array) -> None:
        """Going past the end makes the matrix grow, which it may do only while no result of `get` is held."""
        stop = start + len(values)
        if self.resident and stop <= self._most_rows:
            if stop > len(self._matrix):
                self._matrix.resize((stop, self._width), refcheck=False)
            self._matrix[start:stop] = values
        else:
            self._spill(start * self._row_bytes, values)

    def put_columns(self, start: int, column: int, values: Array) -> None:
        """Put some columns of a tile of rows. They lie column by column in the tile's place until it is transposed."""
        offset = start * self._width + column * len(values)
        if self.resident:
            self._matrix.reshape(-1)[offset : offset + values.size].reshape(values.shape[::-1])[:] = values.T
        else:
            self._spill(offset * self._dtype.itemsize, values.T)

    def transpose(self, start: int, stop: int) -> None:
        """Make rows of a tile, once it has all its columns."""
        self.put(start, self.get(start, stop).reshape(self._width, -1).copy().T)

    def _spill(self, offset_bytes: int, values: Array) -> None:
        with spooling():
            with self._lock:
                if self._spool is None:
                    spool = Spool()
                    spool.write(0, [self._matrix])
                    self._spool, self.resident, self._matrix = spool, False, self._matrix[:0].copy()
            self._spool.write(offset_bytes, [np.ascontiguousarray(values, self._dtype)])

    def get(self, start: int, stop: int) -> Array:
        if self._spool is None:
            return self._matrix[start:stop]
        values = np.empty((stop - start, self._width), self._dtype)
        with spooling():
            self._spool.read_into(start * self._row_bytes, [values])
        return values


class ParsedIds:
    """A column of any Arrow type. Threads put its pieces in any order, and it is read back in the order of the rows."""

    def __init__(self) -> None:
        self._bytes = ParsedMatrix(1, np.uint8, ID_MEMORY_BYTES)
        self._spans: dict[int, tuple[int, int]] = {}  # of the bytes, by each piece's first row
        self._end = 0
        self._lock = threading.Lock()

    def put(self, start: int, message: Any) -> None:
        """Keep a serialised record batch of one column."""
        with self._lock:
            self._bytes.put(self._end, np.frombuffer(message, np.uint8)[:, None])
            self._spans[start] = self._end, self._end + len(message)
            self._end += len(message)

    def pieces(self, kind: Any, n_rows: int) -> Iterator[Any]:
        """Yield the first `n_rows` values as consecutive arrays of the type `kind`."""
        import pyarrow as pa

        schema = pa.schema({"id": kind})
        for start, span in sorted(self._spans.items()):
            if start < n_rows:
                yield pa.ipc.read_record_batch(pa.py_buffer(self._bytes.get(*span)), schema)[0][: n_rows - start]
