"""Between passes a worker keeps a job's rows and caches, within a budget. Losing any of them costs time only."""

import contextlib
import ctypes
import math
import sys
import threading
import time
from collections.abc import Callable

from kmrt.algorithms.program import Sized, Workspace
from kmrt.data.arrays import ArraySource
from kmrt.data.outages import without_waiting
from kmrt.data.source import Source
from kmrt.errors import ChangedInputError, KmrtError, OutageError
from kmrt.nodes.protocol.blocks import Blocks, each
from kmrt.nodes.protocol.records import Job
from kmrt.nodes.worker.spill import Spill
from kmrt.rows import HUGE_PAGE_BYTES, Array, Rows

FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 60.0  # before an input that could not be read is tried again


def _with_padding(size_bytes: int) -> int:
    """A large array is made a huge page longer, to begin on one, and that page may come to be resident too."""
    return size_bytes + HUGE_PAGE_BYTES * (size_bytes >= HUGE_PAGE_BYTES)


def return_freed_memory() -> None:
    """glibc keeps the holes in its heaps, which arrays of another size cannot fill, until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class RowsElsewhereError(Exception):
    """A block could not be read after all. Asked again, the cache will say that its rows must be sent."""


class CachedBlock:
    def __init__(self, cache: "BlockCache", index: int) -> None:
        self._cache, self.index = cache, index
        self.start, self.stop = cache.job.span(index)
        self.cache: dict[str, Sized] = {}
        self.emitted: dict[str, Array] | None = None
        self.rows: Rows | None = None
        self.in_use = False
        self.row_bytes = self.cache_bytes = 0  # as counted against the budget

    def load(self) -> Rows:
        if self.rows is None:
            self.rows = self._cache.read(self.index)
        if self.rows is None:
            raise RowsElsewhereError
        return self.rows

    def emit(self, **columns: Array) -> None:
        self.emitted = columns


class BlockCache:
    """Passes scan the blocks in a cycle, so evicting the least recently used would evict each block just before its
    turn. Instead what came first stays, and what does not fit is dropped after use. Rows give way to caches, which
    are smaller and dearer to rebuild. Dropped rows that this worker cannot read from the input go to its own disk.
    """

    def __init__(
        self,
        job: Job,
        open_source: Callable[[Job], Source | None],
        choose_device: Callable[[Job], str],
        say: Callable[[str], object],
        *,
        replicated: bool = False,
        leave_room: Callable[[int], object] = lambda spare_bytes: None,
    ) -> None:
        self.replicated = replicated  # then the master says which rows the disk keeps
        self._leave_room = leave_room  # is told how much of the budget other jobs may keep
        self.job, self._open_source = job, open_source
        self._choose_device = choose_device
        self.workspace = Workspace(job.shape)
        self.budget_bytes = 0
        self.used_bytes = 0
        self._freed_bytes = 0  # of what had been kept for a while, and so left holes in the heap
        self.source: Source | None = None
        self.reads = False  # it has the input, open or not
        self.spill = Spill(job, say)
        self._opened = False
        self._interrupted_source: Source | None = None  # set aside during an outage
        self._retry_at_s, self._retry_after_s = 0.0, FIRST_RETRY_S
        self._blocks: dict[int, CachedBlock] = {}
        self._with_rows: dict[int, CachedBlock] = {}  # those whose rows cost memory
        self._owned: Blocks = 0
        self._lock, self._opening = threading.Lock(), threading.Lock()

    def open_input(self) -> None:
        """Look for the input's files, if it is time to. Any thread may call this."""
        with self._opening:
            if self.source is None and time.monotonic() >= self._retry_at_s:
                self.source, self._interrupted_source = self._interrupted_source or self._open_source(self.job), None
                self._retry_at_s, self.reads = math.inf, self.source is not None
                if self.source is None and self.job.recipe is not None:
                    self._retry_later()

    def probe_input(self) -> None:
        """Find out whether this worker has the input. A fault in doing so is left for a task to report."""
        with contextlib.suppress(Exception):
            self.open_input()

    def close_input(self) -> None:
        """Free what the input holds in memory. It is opened again when it is needed."""
        with self._opening:
            if self.source is not None:
                self.source, self._retry_at_s = None, 0.0

    def prepare(self, owned: Blocks, budget_bytes: int, *, last_pass: bool) -> None:
        """Call this before each task, while no thread has a block."""
        if not self._opened:
            self.workspace.device = self._choose_device(self.job)
            self._opened = True
        self.open_input()
        if (owned, budget_bytes) != (self._owned, self.budget_bytes):
            for index in each(self._owned & ~owned):
                if not self.replicated:
                    self.spill.discard(index)
                if block := self._blocks.get(index):
                    self._drop_cache(block)
                    self._drop_rows(block)
            self._owned, self.budget_bytes = owned, budget_bytes
            self.workspace.cache_bytes_per_row = self.budget_bytes / max(1, self.job.rows_in(owned))
            self.workspace.share = self.job.rows_in(owned) / max(1, self.job.shape.n_rows)
        self._leave_room(self.budget_bytes - self.used_bytes)
        if last_pass and self.job.fingerprint is not None:  # views are read and checked again: their memory may change
            for block in self._blocks.values():
                if not block.row_bytes:
                    block.rows = None

    def take(self, index: int, delivered: Rows | None) -> CachedBlock | None:
        """Give the block to one thread, or return None if its rows must be sent first."""
        with self._lock:
            block = self._blocks.get(index) or self._blocks.setdefault(index, CachedBlock(self, index))
            block.rows = block.rows or delivered
            if block.rows is None and self.source is None and index not in self.spill:
                return None
            block.in_use = True
            return block

    def give_back(self, block: CachedBlock) -> None:
        cache_bytes = sum([_with_padding(item.nbytes) for item in block.cache.values()])
        evicted = []
        with self._lock:
            block.in_use = False
            self.used_bytes += cache_bytes - block.cache_bytes
            self._freed_bytes += max(0, block.cache_bytes - cache_bytes)
            block.cache_bytes = cache_bytes
            if isinstance(self.source, ArraySource) and not self.source.worth_keeping(block.stop):
                self._drop_rows(block)
            if block.rows is not None and not block.row_bytes and not (self.source and self.source.resident):
                block.row_bytes = sum(_with_padding(array.nbytes) for array in block.rows if array is not None)
                self.used_bytes += block.row_bytes
                self._with_rows[block.index] = block
            while self.used_bytes > self.budget_bytes:
                newest = next((held for held in reversed(self._with_rows.values()) if not held.in_use), None)
                if newest is None:
                    self._drop_cache(block)
                    break
                evicted.append((newest.index, newest.rows))
                self._freed_bytes += 0 if newest is block else newest.row_bytes
                self._drop_rows(newest)
            if trim := self._freed_bytes > self.budget_bytes / 16 and self.used_bytes > self.budget_bytes / 2:
                self._freed_bytes = 0
        self._leave_room(self.budget_bytes - self.used_bytes)
        if trim:
            return_freed_memory()
        for index, rows in evicted:
            if self.source is None and self._interrupted_source is None and rows is not None:
                self.spill.put(index, rows)

    def read(self, index: int) -> Rows | None:
        return self.spill.get(index) if index in self.spill else self._read_input(index)

    def copy_of(self, index: int) -> Rows | None:
        """Return a block's rows for another worker. Any thread may call this."""
        if index not in self.spill:
            self.probe_input()
            return self.read(index)
        block = self._blocks.get(index)
        return (block and block.rows) or self.read(index)

    def _read_input(self, index: int) -> Rows | None:
        """Wait out an outage only in the client's own process: elsewhere the client may have the rows to send.

        An input that has other content is not used again.
        """
        if (source := self.source) is None:
            return None
        fingerprint, is_shared = self.job.fingerprint, self.job.recipe is not None
        try:
            with without_waiting() if is_shared else contextlib.nullcontext():
                rows = source.read(*self.job.span(index))
            if fingerprint is None or fingerprint.matches(index, rows):
                return rows
        except (KmrtError, OSError) as error:
            if not is_shared and isinstance(error, OutageError | ChangedInputError):
                raise
            if isinstance(error, OutageError):
                self._interrupted_source = source
                self._retry_later()
        self.source, self.reads = None, False
        return None

    def _retry_later(self) -> None:
        self._retry_at_s = time.monotonic() + self._retry_after_s
        self._retry_after_s = min(2 * self._retry_after_s, LONGEST_RETRY_S)

    def shed_rows(self, most_bytes: int) -> None:
        """Drop rows until at most so much is used, or none is left. Call this while no thread has a block."""
        while self.used_bytes > most_bytes and self._with_rows:
            self._drop_rows(next(reversed(self._with_rows.values())))

    def forget_caches(self) -> None:
        """Call this after a task was cut short inside a block, which may have left them half written."""
        self.workspace.cache.clear()
        for block in self._blocks.values():
            self._drop_cache(block)

    def clear(self) -> None:
        """Blocks refer back to their cache, so without this their memory would wait for the cycle collector."""
        self._blocks.clear()
        self._with_rows.clear()
        self.spill.close()
        self.workspace.cache.clear()

    def _drop_cache(self, block: CachedBlock) -> None:
        self.used_bytes -= block.cache_bytes
        block.cache, block.cache_bytes = {}, 0

    def _drop_rows(self, block: CachedBlock) -> None:
        self.used_bytes -= block.row_bytes
        block.rows, block.row_bytes = None, 0
        self._with_rows.pop(block.index, None)
