"""Nodes send each other these messages.

A field of type Any holds a record whose class depends on the program. In memory it is the record itself; off the wire
it is plain data, which its reader validates with `programs.rebuild`.
"""

from typing import Annotated, Any

import msgspec

from kmrt.actors.wire import Broadcast
from kmrt.events import AnyEvent, JobStatus
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.fingerprint import Fingerprint
from kmrt.nodes.protocol.records import MAX_BLOCKS, Ending, Failure, Job, Name, Savepoint, Text, Times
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
    version: Text = ""  # of kmrt


class Offer(msgspec.Struct, frozen=True):
    """A worker or another master says what it has of a job. A master fetches that from one of them, if it lacks it."""

    job: Name
    step: int  # of its snapshot; 0 for none
    digest: str
    times: Times = Times()
    warm: Blocks = 0  # from a worker, as is `held`
    held: Blocks = 0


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
    held_bytes: int = 0


class Ended(Message, frozen=True):
    endings: list[Ending]


class RequestSnapshot(Message, frozen=True):
    """A master asks for the SnapshotTransfer that was offered."""

    job: Name


class SnapshotTransfer(Message, frozen=True):
    job: Job | None
    savepoint: Savepoint | None


class NeedRows(Message, frozen=True):
    """This goes from a worker to the master, and from there to the client or to a worker that holds the block."""

    job: Name
    block: Annotated[int, msgspec.Meta(ge=0, lt=MAX_BLOCKS)]


class RowsFor(Message, frozen=True):
    """This answers NeedRows, and goes on from the master to the workers."""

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


# Between masters.


class Peer(Message, frozen=True):
    rank: int
    version: Text


class Offers(Message, frozen=True):
    offers: list[Offer]


# From a worker.


class Join(Message, frozen=True):
    """This is sent once the master has answered, so that a worker counts only if the link works both ways."""

    identity: Identity
    endings: list[Ending]
    offers: list[Offer]
    draining: bool = False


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


class GotRows(Message, frozen=True):
    need: NeedRows
    kept: bool = False  # on its disk, for others too


class NoRows(Message, frozen=True):
    """The worker cannot give a block that it was asked for."""

    need: NeedRows


class Holding(Message, frozen=True):
    """The worker has these of a replicated job's rows. It says so when it loads the job, and after any loss."""

    job: Name
    held: Blocks
    reads: bool  # it has the input's files
    full: bool  # its disk takes no more


class Draining(Message, frozen=True):
    """The worker would leave, once others have its rows."""


class Log(Message, frozen=True):
    text: Text


# To a worker.


class LoadJob(Message, frozen=True):
    job: Job
    replicated: bool = False  # the worker keeps all rows that it is sent, until it is told to discard them


class UnloadJob(Message, frozen=True):
    job: Name


class DiscardRows(Message, frozen=True):
    job: Name
    blocks: Blocks


class Pause(Message, frozen=True):
    """The job's task stops between two blocks, or goes on from there."""

    job: Name
    paused: bool


class PassBroadcast(Broadcast, frozen=True):
    """All the tasks of a pass share this."""

    pass_name: str
    work: Any
    savepoint: Savepoint | None
    n_workers: int


class Task(Message, frozen=True):
    """A task replaces any other of its job that the worker has."""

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


class Release(Message, frozen=True):
    to: str


class Dismiss(Message, frozen=True):
    """A draining worker may go."""


# From a client.


class Submit(Message, frozen=True):
    job: Job
    same_rows: dict[str, bool] = {}  # the answers to Compare, by digest
    client: Text = ""  # tells a second client from the first one's second connection
    collects: bool = True  # if not, the client only supplies the rows, and leaves when it is told Detach


class Taken(Message, frozen=True):
    task_id: TaskId


class End(Message, frozen=True):
    ending: Ending
    if_known: bool = False


class Drain(Message, frozen=True):
    """This goes from a client to the master, and from there to the workers."""

    workers: list[Text]


class ListJobs(Message, frozen=True):
    """The master answers with a JobList."""


class FindJob(Message, frozen=True):
    """The master answers with Ended or a SnapshotTransfer, whose snapshot is given only if the job is computed."""

    job: Name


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


class Detach(Message, frozen=True):
    """The job no longer needs this client."""

    copies: int | None = None  # as in JobStatus


class JobList(Message, frozen=True):
    jobs: list[JobStatus]


class Events(Message, frozen=True):
    events: list[AnyEvent]
    last: int


ToRun = Answer | Ready | Starting | Trimmed | Failed | Taken
AboutRows = NeedRows | RowsFor | GotRows | NoRows
BetweenMasters = Peer | Offers | Ended | RequestSnapshot | SnapshotTransfer
FromWorker = Join | Log | Decline | Holding | Draining
FromClient = Submit | End | Drain | ListJobs | FindJob | Subscribe | More
ToMaster = Hello | Beat | BetweenMasters | FromWorker | FromClient | AboutRows | ToRun
ToWorker = LoadJob | UnloadJob | DiscardRows | Pause | Task | Abort | Trim | Collect | Release | Drain | Dismiss
ToClient = Compare | Output | Result | Detach | JobList | Events
FromMaster = Welcome | Beat | NeedRows | RowsFor | BetweenMasters | ToWorker | ToClient
