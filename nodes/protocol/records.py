"""These records describe a job, its progress and its end. They travel in messages, and masters journal them."""

import functools
import re
from traceback import format_exception
from typing import Annotated, Any, Literal, Self

import msgspec

from kmrt.algorithms.program import Shape
from kmrt.data.source import Recipe
from kmrt.errors import BadRowError, InputError, KmrtError, OutageError
from kmrt.events import Finished, JobStatus
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.fingerprint import Fingerprint

MAX_BLOCKS = 1 << 20
MAX_TEXT = 2000
MAX_TRACE = 8000
KEEP_DAYS = 30  # a job waits so long for its client

_NAME = r"\A[0-9A-Za-z_.-]{1,100}\Z"

Checkpoint = Literal["optimistic", "pessimistic", "off"]
Outcome = Literal["done", "cancelled", "failed", "superseded", "expired"]
Name = Annotated[str, msgspec.Meta(pattern=_NAME)]
Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


def is_name(text: str) -> bool:
    return re.match(_NAME, text) is not None


class Times(msgspec.Struct, frozen=True):
    """These are Unix seconds, by the clock of the master that was the first to see each happen."""

    submitted: float | None = None
    started: float | None = None
    computed: float | None = None  # all that is left needs the client that takes the result

    def merged(self, other: "Times") -> "Times":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Times(*(min((time for time in pair if time is not None), default=None) for pair in pairs))


class Job(msgspec.Struct, frozen=True, kw_only=True):
    id: Name  # random, for each submission
    title: Text
    program_name: str
    program: Any
    shape: Shape
    block_rows: Annotated[int, msgspec.Meta(gt=0)]
    recipe: Recipe | None = None
    fingerprint: Fingerprint | None = None
    checkpoint: Checkpoint = "optimistic"
    pace_s: float = 0.0
    emits: bool = True  # the client wants the per-row output
    submitter: Text = ""
    command: bytes | None = None  # of a detached job: what a later client needs in order to write its result
    times: Times = Times()

    def __post_init__(self) -> None:
        if not 0 < self.n_blocks <= MAX_BLOCKS:
            raise InputError(f"the input makes {self.n_blocks} blocks of rows, and a job takes 1 to {MAX_BLOCKS}")

    @property
    def n_blocks(self) -> int:
        return -(-self.shape.n_rows // self.block_rows)

    @property
    def all_blocks(self) -> Blocks:
        return (1 << self.n_blocks) - 1

    @property
    def detached(self) -> bool:
        return self.command is not None

    @property
    def digest(self) -> str:
        return self.fingerprint.digest if self.fingerprint else self.id

    def span(self, block: int) -> tuple[int, int]:
        return block * self.block_rows, min((block + 1) * self.block_rows, self.shape.n_rows)

    def rows_in(self, blocks: Blocks) -> int:
        short_by = self.n_blocks * self.block_rows - self.shape.n_rows
        return blocks.bit_count() * self.block_rows - short_by * (blocks >> (self.n_blocks - 1) & 1)

    def status(self, state: str, reason: str = "", iteration: int = 0, copies: int | None = None) -> JobStatus:
        known = JobStatus(self.id, self.title, state, reason, self.submitter, self.detached)
        return msgspec.structs.replace(known, **msgspec.structs.asdict(self.times), iteration=iteration, copies=copies)


class Savepoint(msgspec.Struct, frozen=True):
    """This snapshots a program's state. Those of one fingerprint form a single chain, so the later step wins."""

    step: Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
    iteration: int
    state: Any
    digest: str = ""


class RemoteError(Exception):
    """Its text is the traceback of an error in another process."""


_ERRORS: dict[str, type[KmrtError]] = {"input": InputError, "outage": OutageError, "error": KmrtError}


class Failure(msgspec.Struct, frozen=True, dict=True):
    reason: Text
    kind: Literal["fault", "error", "input", "outage"] = "fault"  # only a fault is worth another try
    place: tuple[int, int | None] | None = None
    trace: str = ""  # the traceback of `cause`

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if isinstance(error, BadRowError):
            return cls(error.reason[:MAX_TEXT], "input", (error.row, error.column))
        cause = error.__cause__ if isinstance(error, KmrtError) else error
        trace = str(cause or "") if isinstance(cause, RemoteError | None) else "".join(format_exception(cause))
        if isinstance(error, KmrtError):
            kind: Any = next(name for name, known in _ERRORS.items() if isinstance(error, known))
            failure = cls(str(error)[:MAX_TEXT], kind, trace=trace[-MAX_TRACE:])
        else:
            failure = cls(f"{type(error).__name__}: {error}"[:MAX_TEXT], trace=trace[-MAX_TRACE:])
        vars(failure)["cause"] = cause
        return failure

    @functools.cached_property
    def cause(self) -> BaseException | None:
        """This is the original exception in the process that raised it, and its traceback as text in any other."""
        return RemoteError(self.trace) if self.trace else None

    def error(self) -> KmrtError:
        if self.place is not None:
            return BadRowError(*self.place, self.reason)
        error = _ERRORS.get(self.kind, KmrtError)(self.reason)
        error.__cause__ = self.cause
        return error


class Ending(msgspec.Struct, frozen=True):
    """The end of a submission beats any snapshot."""

    job: Name
    outcome: Outcome
    failure: Failure | None = None
    time: float = 0.0  # this and `last` are filled in by the first master that hears of it
    last: JobStatus | None = None  # the job as it stood, if that master knew it

    def event(self) -> Finished:
        if self.outcome == "superseded":
            return Finished("cancelled", "the same job was submitted again")
        if self.outcome == "expired":
            return Finished("expired", f"no client came for it in {KEEP_DAYS} days")
        return Finished(self.outcome, str(self.failure.error()) if self.failure else "")

    def status(self) -> JobStatus:
        event, last = self.event(), self.last or JobStatus(self.job, "", "")
        return msgspec.structs.replace(last, state=event.outcome, reason=event.reason, ended=self.time or None)
