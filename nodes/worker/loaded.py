"""A worker has several jobs loaded. One computes at a time, and the others keep what it leaves of the memory."""

import threading
from dataclasses import dataclass, field

from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.records import Savepoint
from kmrt.nodes.worker.block_cache import BlockCache, return_freed_memory
from kmrt.nodes.worker.execution import Execution


@dataclass(eq=False)
class LoadedJob:
    cache: BlockCache
    working_bytes: int  # what its program may keep beside the blocks, once it has computed
    parsed_bytes: int  # what its input may keep, while it is open
    has_computed: bool = False
    savepoint: Savepoint | None = None
    warm: Blocks = 0
    shares: dict[int, tuple[int, int]] = field(default_factory=dict)  # by the number of workers that share the memory
    execution: Execution | None = None
    uncollected: m.Answer | None = None
    reported: tuple[bool, bool] | None = None  # `reads` and `full`, as the master last heard them

    def offer(self) -> m.Offer:
        step, digest = (self.savepoint.step, self.savepoint.digest) if self.savepoint else (0, "")
        return m.Offer(self.cache.job.id, step, digest, warm=self.warm, held=self.cache.spill.blocks)

    def abandon(self) -> None:
        if self.execution is not None:
            self.execution.abandoned = True
        self.execution = self.uncollected = None

    @property
    def used_bytes(self) -> int:
        is_open = self.cache.source is not None
        return self.cache.used_bytes + self.working_bytes * self.has_computed + self.parsed_bytes * is_open

    def go_cold(self) -> None:
        """Free all memory. Streamed rows stay on disk."""
        self.cache.shed_rows(0)
        if execution := self.execution:
            execution.restart()
        else:
            self.cache.forget_caches()
        self.cache.close_input()
        self.has_computed = False


class LoadedJobs(dict[str, LoadedJob]):
    """Jobs go by their ids, with the one that computed last at the end."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def leave_room(self, job_id: str, spare_bytes: int) -> None:
        """Shrink the other jobs to what a computing one can spare. Only the threads of its task may call this.

        Rows go before caches, which are dearer to rebuild. A GPU's memory is not shared at all.
        """
        if (computing := self.get(job_id)) is None:
            return
        computing.has_computed = True
        if len(self) == 1:
            return
        with self._lock:
            idle = [loaded for loaded in list(self.values()) if loaded is not computing and loaded.used_bytes]
            for loaded in idle:
                if loaded.cache.workspace.device == computing.cache.workspace.device != "cpu":
                    loaded.go_cold()
            if (excess_bytes := sum(loaded.used_bytes for loaded in idle) - max(0, spare_bytes)) <= 0:
                return
            for loaded in idle:
                before_bytes = loaded.used_bytes
                loaded.cache.shed_rows(loaded.cache.used_bytes - excess_bytes)
                excess_bytes -= before_bytes - loaded.used_bytes
            for loaded in idle:
                if excess_bytes > 0:
                    excess_bytes -= loaded.used_bytes
                    loaded.go_cold()
            return_freed_memory()
