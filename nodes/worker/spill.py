"""Streamed rows that do not fit a worker's memory, on its own disk."""

import shutil
import threading
from collections.abc import Callable

import numpy as np

from kmrt.data.store import Spool, spool_folder
from kmrt.nodes.protocol.records import Job
from kmrt.rows import Array, Rows

RESERVE_BYTES = 1 << 30  # left free, since a journal or a result may share the disk


class Spill:
    """A spool with a slot for each block.

    What the disk does not take, or does not give back unchanged, is streamed again. Threads may call it at once, for
    different blocks.
    """

    def __init__(self, job: Job, say: Callable[[str], object]) -> None:
        self._job, self._say = job, say
        row_bytes = job.shape.n_columns * np.dtype(job.shape.dtype).itemsize + 8 * job.shape.weighted
        self._slot_bytes = job.block_rows * row_bytes
        self._spool: Spool | None = None
        self._offsets: dict[int, int] = {}
        self._vacant: list[int] = []
        self._end = 0
        self._given_up = False
        self._lock = threading.Lock()

    def __contains__(self, index: int) -> bool:
        return index in self._offsets

    def put(self, index: int, rows: Rows) -> None:
        with self._lock:
            if index in self._offsets or (self._given_up and not self._vacant):
                return
            try:
                self._offsets[index] = self._write(rows)
            except OSError as error:
                self._give_up(error.strerror or str(error))

    def get(self, index: int) -> Rows | None:
        start, stop = self._job.span(index)
        shape, fingerprint = self._job.shape, self._job.fingerprint
        values = np.empty((stop - start, shape.n_columns), shape.dtype)
        rows = Rows(values, np.empty(stop - start) if shape.weighted else None)
        assert self._spool is not None
        try:
            self._spool.read_into(self._offsets[index], _arrays(rows))
            if fingerprint is None or fingerprint.matches(index, rows):
                return rows
            reason = "rows came back changed"
        except OSError as error:
            reason = error.strerror or str(error)
        with self._lock:
            del self._offsets[index]
            self._give_up(reason)
        return None

    def discard(self, index: int) -> None:
        with self._lock:
            if index in self._offsets:
                self._vacant.append(self._offsets.pop(index))

    def close(self) -> None:
        self._offsets.clear()
        if self._spool is not None:
            self._spool.close()

    def _write(self, rows: Rows) -> int:
        if self._vacant:
            offset = self._vacant.pop()
        elif shutil.disk_usage(spool_folder()).free < RESERVE_BYTES + self._slot_bytes:
            raise OSError(f"under {RESERVE_BYTES >> 30} GiB is free")
        else:
            offset, self._end = self._end, self._end + self._slot_bytes
        self._spool = self._spool or Spool()
        self._spool.write(offset, _arrays(rows))
        return offset

    def _give_up(self, reason: str) -> None:
        if not self._given_up:
            self._given_up = True
            self._say(
                f"cannot keep more rows in {spool_folder()} ({reason}), so they are sent again in each pass. "
                "Set its TMPDIR to a folder with room, or raise its --memory."
            )


def _arrays(rows: Rows) -> list[Array]:
    return [array for array in rows if array is not None]
