"""Nodes send each other these messages.

A field of type Any holds a record whose class depends on the program. In memory it is the record itself; off the wire
it is plain data, which its reader validates with `programs.rebuild`.
"""

from typing import Annotated, Any

import msgspec

from kmrt.actors.wire import Broadcast
from kmrt.events import AnyEvent
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.fingerprint import Fingerprint
from kmrt.nodes.protocol.records import MAX_BLOCKS, Ending, Failure, Job, Name, Savepoint, Text
from kmrt.rows import Array, Csr, Rows

Outputs = list[tuple[int, dict[str, Array]]]  # each block's first row and emitted columns


class TaskId(msgspec.Struct, frozen=True):
    """`run` is random, because another master, or a resume, may ask a step in another form."""

    job: str
    run: str
    step: int
    blocks: Blocks

    def without(self, blocks: Blocks) -> "TaskId":
        return TaskId(self.job, self.run, self.step, self.blocks & ~blocks)


class Identity(msgspec.Struct, frozen=True):
    name: Text  # holds a random incarnation id
    host: Text
    pid: int
    device: Text
    threads: Annotated[int, msgspec.Meta(gt=0)]
    home: Blocks = 0  # those whose rows lie with this worker, so that others would have to fetch them


class Offer(msgspec.Struct, frozen=True):
    """A joining worker says what it carries. The master fetches it from one, rather than the same arrays from all."""

    job: Name
    step: int  # of its snapshot; 0 for none
    digest: str
    warm: Blocks


class Message(msgspec.Struct, frozen=True, tag=True):
    pass


# Between a master and any peer.


class Hello(Message, frozen=True):
    pass


class Welcome(Message, frozen=True):
    incarnation: str
    active: bool  # it has workers


class Beat(Message, frozen=True):
    active: bool = False  # from a master
    rows_done: int = 0  # from a worker: of its task
    device: Text = ""  # that its job runs on
    memory_bytes: int = 0


class Ended(Message, frozen=True):
    endings: list[Ending]


# From a worker.


class Join(Message, frozen=True):
    """This is sent once the master has answered, so that a worker counts only if the link works both ways."""

    identity: Identity
    endings: list[Ending]
    offer: Offer | None


class SnapshotTransfer(Message, frozen=True):
    job: Job | None
    savepoint: Savepoint | None


class Answer(Message, frozen=True):
    task_id: TaskId
    value: Any
    outputs: Outputs
    size_bytes: int


class Ready(Message, frozen=True):
    """The task's answer is too large to send unasked."""

    task_id: TaskId
    size_bytes: int


class Starting(Message, frozen=True):
    """If this worker dies now, the task is a suspect."""

    task_id: TaskId


class Trimmed(Message, frozen=True):
    """The task goes on under an id without these blocks."""

    task_id: TaskId
    given_up: Blocks
    block_s: Annotated[float, msgspec.Meta(gt=0)]


class Failed(Message, frozen=True):
    task_id: TaskId
    failure: Failure


class Decline(Message, frozen=True):
    """This worker cannot do the job, though another may."""

    job: Name
    reason: Text


class NeedRows(Message, frozen=True):
    """This goes from a worker to the master, and from there to the client."""

    task_id: TaskId
    block: Annotated[int, msgspec.Meta(ge=0, lt=MAX_BLOCKS)]


class GotRows(Message, frozen=True):
    need: NeedRows


class Log(Message, frozen=True):
    text: Text


# To a worker.


class LoadJob(Message, frozen=True):
    job: Job


class PassBroadcast(Broadcast, frozen=True):
    """All the tasks of a pass share this."""

    pass_name: str
    work: Any
    savepoint: Savepoint | None
    n_workers: int


class Task(Message, frozen=True):
    """A task replaces any other that the worker has."""

    task_id: TaskId
    broadcast: PassBroadcast
    owned: Blocks  # those worth keeping warm
    push_bytes: int  # a larger answer waits to be collected
    retry: bool  # some of its blocks were lost before in this pass; the worker says when it is Starting
    workers_on_host: Annotated[int, msgspec.Meta(gt=0)] = 1


class Abort(Message, frozen=True):
    task_id: TaskId


class Trim(Message, frozen=True):
    """Idle workers would take a part of this task, if it is going slowly."""

    task_id: TaskId
    slow_block_s: float
    helpers_block_s: float


class Collect(Message, frozen=True):
    task_id: TaskId


class RequestSnapshot(Message, frozen=True):
    """The master asks for the SnapshotTransfer that was offered."""


class Release(Message, frozen=True):
    to: str


# From a client.


class Submit(Message, frozen=True):
    job: Job
    same_rows: dict[str, bool] = {}  # the answers to Compare, by digest


class RowsFor(Message, frozen=True):
    """This goes from the client to the master, and from there to the worker."""

    need: NeedRows
    values: Array | None
    weights: Array | None
    sparse: Csr | None = None  # in place of `values`

    @classmethod
    def of(cls, need: NeedRows, rows: Rows) -> "RowsFor":
        return cls(need, None, rows.weights, rows.values) if isinstance(rows.values, Csr) else cls(need, *rows)

    @property
    def rows(self) -> Rows:
        return Rows(self.values if self.sparse is None else self.sparse, self.weights)


class Taken(Message, frozen=True):
    task_id: TaskId


class End(Message, frozen=True):
    ending: Ending
    if_known: bool = False


class Subscribe(Message, frozen=True):
    after: int
    job: str | None  # whose events; None for everybody's


class More(Message, frozen=True):
    """The last batch of events has been dealt with."""


# To a client.


class Compare(Message, frozen=True):
    """The client must submit its job again, and say which of these fingerprints describe its rows."""

    fingerprints: list[Fingerprint]


class Output(Message, frozen=True):
    task_id: TaskId
    outputs: Outputs


class Result(Message, frozen=True):
    value: Any


class Events(Message, frozen=True):
    events: list[AnyEvent]
    last: int


ToRun = Answer | Ready | Starting | Trimmed | Failed | Decline | NeedRows | RowsFor | GotRows | Taken
ToMaster = Hello | Beat | Join | SnapshotTransfer | Log | Submit | End | Subscribe | More | ToRun
ToWorker = LoadJob | Task | Abort | Trim | Collect | RequestSnapshot | Release
ToClient = Compare | NeedRows | Output | Result | Events
FromMaster = Welcome | Beat | Ended | RowsFor | ToWorker | ToClient
