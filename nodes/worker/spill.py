"""A worker keeps streamed rows on its own disk: those of a replicated job, and those that do not fit its memory."""

import shutil
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kmrt.data.store import Spool, spool_folder
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.records import Job
from kmrt.rows import Rows

RESERVE_BYTES = 1 << 30  # left free, since a journal or a result may share the disk


class _Slot(NamedTuple):
    offset: int
    size_bytes: int
    layouts: list[tuple[tuple[int, ...], np.dtype]]  # of its block's arrays


class Spill:
    """A spool with a slot for each block.

    What the disk does not take, or does not give back unchanged, is streamed again. Threads may call it at once, for
    different blocks.
    """

    def __init__(self, job: Job, say: Callable[[str], object]) -> None:
        self._job, self._say = job, say
        self._spool: Spool | None = None
        self._slots: dict[int, _Slot] = {}
        self._vacant: list[_Slot] = []
        self._end = 0
        self.full = False
        self._lock = threading.Lock()

    def __contains__(self, index: int) -> bool:
        return index in self._slots

    @property
    def blocks(self) -> Blocks:
        return sum(1 << index for index in list(self._slots))

    @property
    def held_bytes(self) -> int:
        return sum(slot.size_bytes for slot in list(self._slots.values()))

    def put(self, index: int, rows: Rows) -> bool:
        """Return whether the disk now has the block."""
        with self._lock:
            if index not in self._slots and (self._vacant or not self.full):
                try:
                    self._slots[index] = self._write(rows)
                except OSError as error:
                    self._give_up(error.strerror or str(error))
            return index in self._slots

    def get(self, index: int) -> Rows | None:
        shape, fingerprint = self._job.shape, self._job.fingerprint
        if (spool := self._spool) is None or (slot := self._slots.get(index)) is None:
            return None
        arrays = [np.empty(*layout) for layout in slot.layouts]
        rows = Rows.of(arrays, shape.n_columns, shape.weighted)
        try:
            spool.read_into(slot.offset, arrays)
            if fingerprint is None or fingerprint.matches(index, rows):
                return rows
            reason = "rows came back changed"
        except OSError as error:
            reason = error.strerror or str(error)
        with self._lock:
            if self._slots.get(index) is slot:  # else it was discarded meanwhile, and its slot used again
                del self._slots[index]
                self._give_up(reason)
        return None

    def discard(self, *indexes: int) -> None:
        with self._lock:
            self._vacant += [self._slots.pop(index) for index in indexes if index in self._slots]

    def close(self) -> None:
        """The file closes once no thread is reading it."""
        with self._lock:
            self._slots, self._vacant, self._spool, self.full = {}, [], None, True

    def _write(self, rows: Rows) -> _Slot:
        arrays = rows.arrays()
        size_bytes = sum(array.nbytes for array in arrays)
        if slot := next((slot for slot in self._vacant if slot.size_bytes >= size_bytes), None):
            self._vacant.remove(slot)
        elif shutil.disk_usage(spool_folder()).free < RESERVE_BYTES + size_bytes:
            raise OSError(f"under {RESERVE_BYTES >> 30} GiB is free")
        else:
            slot, self._end = _Slot(self._end, size_bytes, []), self._end + size_bytes
        self._spool = self._spool or Spool()
        self._spool.write(slot.offset, arrays)
        return slot._replace(layouts=[(array.shape, array.dtype) for array in arrays])

    def _give_up(self, reason: str) -> None:
        if not self.full:
            self.full = True
            self._say(
                f"cannot keep more rows in {spool_folder()} ({reason}), so it holds no more copies, and rows beyond "
                "its memory are sent again in each pass. Set its TMPDIR to a folder with room, or raise its --memory."
            )
