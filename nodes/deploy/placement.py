"""A placement says where and how a job runs, and what it asks of an engine that places workers for it."""

import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kmrt.actors.system import Actor
from kmrt.algorithms.program import Program, Shape
from kmrt.disk import require_local
from kmrt.errors import InputError
from kmrt.nodes.deploy import resources
from kmrt.nodes.deploy.environment import check_resources
from kmrt.nodes.protocol.addresses import check_masters
from kmrt.nodes.protocol.records import Checkpoint, Job, Savepoint
from kmrt.nodes.worker import memory

MAX_WORKERS = 1024


@dataclass(frozen=True)
class WorkerConfig:
    """A worker needs this in order to join one job's master."""

    address: str
    secret: bytes = field(repr=False)
    module: str  # the one that defines the program
    block_rows: int
    threads: int | None
    device: str
    memory_bytes: int | None


class WorkerGroup(Protocol):
    """Another engine places these workers. Their master runs in the caller's process."""

    host: str  # this machine, as they reach it
    size: int  # how many are expected at the start

    def supervisor(self, config: WorkerConfig) -> Actor[object]:
        """Return an actor that keeps them at work for as long as it lives. Its failure ends the job."""


@dataclass(frozen=True)
class Detaching:
    """The caller leaves as soon as the cluster can do without it."""

    command: bytes  # kept with the job, for whoever comes for its result; it must hold no secret


@dataclass(frozen=True)
class Collecting:
    """The caller comes for the result of a detached job."""

    job: Job
    savepoint: Savepoint | None = None  # with no masters: where the job goes on from, here


@dataclass(frozen=True)
class Placement:
    """Nothing in a placement changes the job's result."""

    threads: int | None = None  # for each worker; by default the allowed CPUs are divided among them
    workers: int = 0  # processes to start
    masters: Sequence[str] = ()
    group: WorkerGroup | None = None
    key_file: Path | None = None
    device: str = "auto"
    memory_bytes: int | None = None  # for this process and its local workers together
    checkpoint: str = "optimistic"
    journal: Path | None = None  # its folder; with `masters` the journal is theirs
    overwrite: bool = False  # drop another job's snapshots from `journal`, instead of refusing
    pace_s: float = 0.0  # the least time that a pass takes
    caller_bytes: Callable[[int], int] = lambda limit_bytes: 0  # what the caller keeps for itself, of any limit
    ranks_on_host: int = 1  # they share the default limit
    role: Detaching | Collecting | None = None  # by default the caller submits the job and waits for its result

    def __post_init__(self) -> None:
        check_resources(self.threads, self.device, self.memory_bytes, here=not self.masters and not self.group)
        if self.journal is not None:
            require_local(self.journal)
        if not 0 <= self.workers <= MAX_WORKERS:
            raise InputError(f"workers must be between 0 and {MAX_WORKERS}, not {self.workers}")
        if self.checkpoint not in typing.get_args(Checkpoint):
            raise InputError(f"checkpoint must be optimistic, pessimistic or off, not {self.checkpoint!r}")
        if not 0 <= self.pace_s < math.inf:
            raise InputError(f"the pace must be a number of seconds, not {self.pace_s}")
        if self.group and (self.workers or self.masters):
            raise InputError("the job runs on the workers that hold its rows, so give neither workers nor a master")
        if isinstance(self.role, Detaching) and not self.masters:
            raise InputError("only a standing cluster can go on alone: give --master with --detach")
        if isinstance(self.role, Detaching) and self.checkpoint == "off":
            raise InputError("a detached job's result is kept as a snapshot: leave out --checkpoint off")
        if self.masters:
            check_masters(self.masters)
            if self.workers:
                raise InputError("give either workers or a master: a master's cluster has its own workers")

    @property
    def limit_bytes(self) -> int:
        return self.memory_bytes or resources.default_memory_bytes() // self.ranks_on_host

    def worker_bytes(self, program: Program[Any], shape: Shape) -> int:
        """Return each local worker's memory. A limit that was given, and is too small for the job, is refused."""
        master_bytes = memory.PROCESS_BYTES + program.working_bytes(shape, 1) if self.workers else 0
        count, enough_bytes = self.workers or 1, self.limit_bytes
        least_bytes = master_bytes + count * memory.least_bytes(program, shape)
        if self.memory_bytes and not self.masters:
            while (needed_bytes := least_bytes + self.caller_bytes(enough_bytes)) > enough_bytes:
                enough_bytes = -(-needed_bytes >> 20) << 20
            if enough_bytes > self.memory_bytes:
                advice = ", or fewer workers" * bool(self.workers)
                raise InputError(memory.too_little(self.memory_bytes, enough_bytes) + advice)
        return max(1, (self.limit_bytes - self.caller_bytes(self.limit_bytes) - master_bytes) // count)

    @property
    def elsewhere(self) -> bool:
        """Return whether the workers are in other processes."""
        return bool(self.masters or self.workers or self.group)

    @property
    def reading_threads(self) -> int:
        """Parsing and hashing get the threads of all local workers, which are idle meanwhile."""
        cpus = resources.allowed_cpus()
        return min(cpus, self.threads * max(1, self.workers)) if self.threads else cpus

    @property
    def journalled(self) -> bool:
        return self.journal is not None and self.checkpoint != "off" and not self.masters
