"""Arrays that had to be decoded are kept in their own type: in memory while they fit, and then in a spool."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from kmrt.data.formats.arrays.layout import Layout, rows_by
from kmrt.data.formats.arrays.stored import StoredArray, as_stored, by_lines
from kmrt.data.store import Spool, spooling
from kmrt.rows import Array

PIECE_BYTES = 4 << 20  # decoded in one call


class Buffer:
    """It holds the bytes of one array, which threads write and read at any offset."""

    def __init__(self, place: Array | Spool, offset: int = 0) -> None:
        self._place, self._offset = place, offset

    def write(self, offset: int, values: Array) -> None:
        content = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        if isinstance(self._place, Spool):
            with spooling():
                self._place.write(self._offset + offset, [content])
        else:
            self._place[offset : offset + len(content)] = content

    def as_array(self, layout: Layout, name: str) -> StoredArray:
        place, (shape, dtype, offset, by_column) = self._place, layout
        if isinstance(place, Spool):

            def fill(at: int, values: Array) -> None:
                with spooling():
                    place.read_into(self._offset + at, [values])

            return as_stored(name, shape, dtype, rows_by(fill, layout))
        whole = place[offset:].view(dtype).reshape(shape, order="F" if by_column else "C")
        resident = whole.flags.c_contiguous and whole.flags.aligned
        return as_stored(name, shape, dtype, by_lines(lambda first, last: whole[first:last], shape), resident)


class Store:
    """All the files of an input share its memory and its one spool."""

    def __init__(self, memory_bytes: float) -> None:
        self.memory_bytes, self.held_bytes = memory_bytes, 0
        self.library_bytes = 0  # what the format's library takes while it decodes
        self._spool: Spool | None = None
        self._spooled_bytes = 0

    def reserve(self, size: int) -> Buffer:
        if self._take_memory(size):
            return Buffer(np.empty(size, np.uint8))
        with spooling():
            self._spool = self._spool or Spool()
        self._spooled_bytes += size
        return Buffer(self._spool, self._spooled_bytes - size)

    def has_room(self, size: int) -> bool:
        return self.held_bytes + size <= self.memory_bytes

    def _take_memory(self, size: int) -> bool:
        if fits := self.has_room(size):
            self.held_bytes += size
        return fits

    def keep(self, values: Array, name: str) -> StoredArray:
        """Take over an array that has been decoded whole."""
        if self._take_memory(values.nbytes):
            buffer = Buffer(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        else:
            (buffer := self.reserve(values.nbytes)).write(0, values)
        return buffer.as_array(Layout(values.shape, values.dtype), name)

    def decode_lazily(
        self, layout: Layout, name: str, strip_rows: int, decode: Callable[[int], Iterable[tuple[int, Array]]]
    ) -> StoredArray:
        """Decode each strip when it is first read. `decode(strip)` yields runs of rows, each after its first row."""
        buffer = self.reserve(layout.end)
        array = buffer.as_array(layout, name)
        row_bytes = layout.end // array.n_rows
        locks = [threading.Lock() for _ in range(0, array.n_rows, strip_rows)]
        decoded: set[int] = set()

        def decode_once(strip: int, wait: bool) -> None:
            if strip not in decoded and locks[strip].acquire(wait):
                try:
                    for first, rows in () if strip in decoded else decode(strip):
                        buffer.write(first * row_bytes, rows)
                    decoded.add(strip)
                finally:
                    locks[strip].release()

        def read(start: int, stop: int) -> Array:
            for wait in False, True:  # while another thread has one strip, go on to the next
                for strip in range(start // strip_rows, -(-stop // strip_rows)):
                    decode_once(strip, wait)
            return array.read(start, stop)

        return replace(array, read=read)
