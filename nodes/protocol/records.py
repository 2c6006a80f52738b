"""These records describe a job, its progress and its end. They travel in messages, and masters journal them."""

import functools
import re
from traceback import format_exception
from typing import Annotated, Any, Literal, Self

import msgspec

from kmrt.algorithms.program import Shape
from kmrt.data.source import Recipe
from kmrt.errors import BadRowError, InputError, KmrtError, OutageError
from kmrt.events import Finished
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.fingerprint import Fingerprint

MAX_BLOCKS = 1 << 20
MAX_TEXT = 2000
MAX_TRACE = 8000

_NAME = r"\A[0-9A-Za-z_.-]{1,100}\Z"

Checkpoint = Literal["optimistic", "pessimistic", "off"]
Outcome = Literal["done", "cancelled", "failed", "superseded"]
Name = Annotated[str, msgspec.Meta(pattern=_NAME)]
Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


def is_name(text: str) -> bool:
    return re.match(_NAME, text) is not None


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

    def __post_init__(self) -> None:
        if not 0 < self.n_blocks <= MAX_BLOCKS:
            raise InputError(f"the input makes {self.n_blocks} blocks of rows, and a job takes 1 to {MAX_BLOCKS}")

    @property
    def n_blocks(self) -> int:
        return -(-self.shape.n_rows // self.block_rows)

    @property
    def digest(self) -> str:
        return self.fingerprint.digest if self.fingerprint else self.id

    def span(self, block: int) -> tuple[int, int]:
        return block * self.block_rows, min((block + 1) * self.block_rows, self.shape.n_rows)

    def rows_in(self, blocks: Blocks) -> int:
        short_by = self.n_blocks * self.block_rows - self.shape.n_rows
        return blocks.bit_count() * self.block_rows - short_by * (blocks >> (self.n_blocks - 1) & 1)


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

    def event(self) -> Finished:
        if self.outcome == "superseded":
            return Finished("cancelled", "the same job was submitted again")
        return Finished(self.outcome, str(self.failure.error()) if self.failure else "")
