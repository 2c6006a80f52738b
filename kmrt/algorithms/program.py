"""What a program is, and what the engine promises it.

A program is a generator. It yields a pass, is sent that pass's total, and at last returns its result. All that it
needs in order to go on lives in its `state`, which the engine may snapshot at any yield. Run afresh on such a
snapshot, the program goes through the same later states to the same result, though it may ask for the first total in
another form. Arrays in a state, a pass or a result are replaced, never changed in place.
"""

import math
import threading
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import msgspec
import numpy as np

from kmrt.errors import InputError
from kmrt.events import Event
from kmrt.rows import Array, Rows

Answer = TypeVar("Answer")
Result = TypeVar("Result")
Kind = TypeVar("Kind")


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A record may cross the wire. It holds plain fields, arrays and other records."""


def registered_name(kind: type) -> str:
    """Return the name by which nodes know a program or a pass. Only kmrt's own go by their class name alone."""
    return kind.__name__ if kind.__module__.startswith("kmrt.") else f"{kind.__module__}.{kind.__name__}"


class Registry(dict[str, type[Kind]]):
    """It holds classes by their `registered_name`. A class that is defined again, as in a notebook, replaces itself."""

    def add(self, kind: type[Kind]) -> None:
        name = registered_name(kind)
        if (earlier := self.get(name, kind)).__module__ != kind.__module__:
            raise TypeError(f"{earlier.__module__} and {kind.__module__} both define {name}")
        self[name] = kind

    def find(self, name: str) -> type[Kind] | None:
        """A class from a client's main script, or from an old journal, is looked for in all of the user's modules."""
        module, _, short = name.rpartition(".")
        if name in self or module not in ("", "__main__"):
            return self.get(name)
        found = [kind for known, kind in self.items() if known.endswith(f".{short}")]
        return found[0] if len(found) == 1 else None


class Shape(Record, frozen=True):
    n_rows: int
    n_columns: int
    dtype: str  # one of ROW_TYPES
    weighted: bool = False
    nonzeros: int | None = None  # in all, if the rows are sparse

    @property
    def sparse(self) -> bool:
        return self.nonzeros is not None

    @property
    def row_width(self) -> int:
        """Return how many values a row stores, on average."""
        return self.n_columns if self.nonzeros is None else -(-self.nonzeros // self.n_rows)

    @property
    def row_bytes(self) -> int:
        """Return the size of the average row, without its weight."""
        itemsize = np.dtype(self.dtype).itemsize
        return self.row_width * (itemsize + 4) + 8 if self.sparse else self.n_columns * itemsize


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


class Block(Protocol):
    """A block is rows `start` to `stop` of the input, on a worker. One thread at a time has it."""

    start: int
    stop: int
    cache: dict[str, Sized]  # may be emptied whenever no thread has the block: that costs time only

    def load(self) -> Rows:
        """Return the rows, from memory or from disk."""

    def emit(self, **columns: Array) -> None:
        """Send one value per row and column to the client. The pass must declare `emits`."""


@dataclass
class Workspace:
    """This is what one worker keeps of one job, beside its blocks. The worker runs one task of the job at a time."""

    shape: Shape
    device: str = "cpu"
    cache_bytes_per_row: float = float("inf")  # what the blocks' caches may take and still be kept
    cache: dict[str, Any] = field(default_factory=dict)
    share: float = 1.0  # of the job's rows, that this worker has


class Mapper(Protocol[Answer]):  # type: ignore[misc]
    """A mapper does one task. Threads call `add` at once, on different blocks; `answer` is called once, after them."""

    def add(self, block: Block) -> None: ...

    def answer(self) -> Answer: ...


PASSES: Registry["Pass[Any]"] = Registry()


class Pass(Record, Generic[Answer], frozen=True):
    """A pass is a map over blocks with an associative, commutative combine. Its fields are what is broadcast.

    An answer depends on the pass and the rows alone, never on a cache or on how blocks were grouped into tasks.
    """

    answer_type: ClassVar[type]
    emits: ClassVar[bool] = False  # only a program's last pass may emit
    one_block_a_task: ClassVar[bool] = False  # for answers that grow with the rows

    def __init_subclass__(cls) -> None:
        PASSES.add(cls)

    def map(self, block: Block, workspace: Workspace) -> Answer:
        raise NotImplementedError

    def combine(self, total: Answer, part: Answer) -> Answer:
        """Both arguments are given up to the call, which may reuse their arrays if they are writable."""
        raise NotImplementedError

    def mapper(self, workspace: Workspace) -> Mapper[Answer]:
        """Override this instead of `map` to share work between the blocks of a task."""
        return _MapAndCombine(self, workspace)

    def emitted_row_bytes(self) -> int:
        """Return about how much it emits for a row, since a task holds all its output until it ends."""
        return 12  # a label and a distance


class _MapAndCombine(Generic[Answer]):
    def __init__(self, work: Pass[Answer], workspace: Workspace) -> None:
        self._work, self._workspace = work, workspace
        self._lock = threading.Lock()
        self._total: Answer | None = None

    def add(self, block: Block) -> None:
        part = self._work.map(block, self._workspace)
        with self._lock:
            self._total = part if self._total is None else self._work.combine(self._total, part)

    def answer(self) -> Answer:
        assert self._total is not None, "a task has at least one block"
        return self._total


Steps = Generator[Pass[Any], Any, Result]
Report = Callable[[Event], None]


class State(msgspec.Struct, forbid_unknown_fields=True):
    """A state holds a program's progress. Every field has a default, and the defaults are the start."""

    iteration: int = 0  # as `snapshot` and `resumed` events tell it


PROGRAMS: Registry["Program[Any]"] = Registry()

BLOCK_BYTES = 8 << 20  # to twice this
BLOCK_OPERATIONS = 8_000_000
BLOCKS_WANTED = 128


class Program(Record, Generic[Result], frozen=True):
    """A program is an algorithm. Its fields are the options that affect the result."""

    state_type: ClassVar[type[State]]
    result_type: ClassVar[type]
    version: ClassVar[int] = 1  # raise it when the same options and rows would give other states
    # Fields that change no state, so a resumed job may change them.
    presentation: ClassVar[frozenset[str]] = frozenset()
    takes_sparse: ClassVar[bool] = False  # its passes accept blocks whose values are a Csr

    def __init_subclass__(cls) -> None:
        PROGRAMS.add(cls)

    def check(self, shape: Shape) -> None:
        """Raise InputError if the options cannot suit such an input. This is called before the job is sent."""

    def check_job(self, shape: Shape) -> None:
        if shape.sparse and not self.takes_sparse:
            raise InputError(f"{type(self).__name__} works on dense rows only, and these are sparse")
        self.check(shape)

    def operations_per_row(self, shape: Shape) -> int:
        """Return a rough count of the arithmetic that one pass spends on a row."""
        return shape.row_width

    def block_rows(self, shape: Shape) -> int:
        """More blocks share out more evenly and each costs a call, so their number grows as the root of the work."""
        wanted = math.isqrt(shape.n_rows * self.operations_per_row(shape) // BLOCK_OPERATIONS)
        count = 1 if wanted < 2 else min(wanted + wanted % 2, BLOCKS_WANTED)
        row_bytes = shape.row_bytes if shape.sparse else 4 * shape.n_columns
        fits = 1 << (BLOCK_BYTES // (row_bytes + 8)).bit_length()  # so that arrays fill whole huge pages
        rows = min(-(-shape.n_rows // count), fits)
        return max(64, -(-rows // 64) * 64)

    def working_bytes(self, shape: Shape, threads: int) -> int:
        """Return the memory that one process needs beside rows and block caches: for passes, answers and snapshots."""
        return 0

    def upgrade(self, version: int, state: dict[str, Any]) -> dict[str, Any] | None:
        """Return a state that an earlier `version` saved, as this one holds it, or None to refuse it.

        Both are plain data: dicts and lists in place of records, with arrays as they are.
        """
        return None

    def run(self, shape: Shape, state: Any, report: Report) -> Steps[Result]:
        raise NotImplementedError


@dataclass
class HeldBlock:
    """This block's rows are already in memory."""

    rows: Rows
    start: int = 0
    cache: dict[str, Sized] = field(default_factory=dict)
    emitted: dict[str, Array] = field(default_factory=dict)
    stop: int = field(init=False)

    def __post_init__(self) -> None:
        self.stop = self.start + len(self.rows.values)

    def load(self) -> Rows:
        return self.rows

    def emit(self, **columns: Array) -> None:
        self.emitted = columns


def run_here(steps: Steps[Result], blocks: Iterable[Block], workspace: Workspace) -> Result:
    """Run a program on this thread: for a summary of the data inside another program, or a handful of rows."""
    total = None
    while True:
        try:
            work = steps.send(total)
        except StopIteration as end:
            result: Result = end.value
            return result
        mapper = work.mapper(workspace)
        for block in blocks:
            mapper.add(block)
        total = mapper.answer()
