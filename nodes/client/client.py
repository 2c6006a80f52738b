"""The client submits a job to each master that it meets, serves its rows, and receives its output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from kmrt import events
from kmrt.data.source import Source
from kmrt.errors import ChangedInputError, InputError, KmrtError
from kmrt.nodes.client.observer import Delivery, Observer
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.connection import World
from kmrt.nodes.protocol.fingerprint import Fingerprint
from kmrt.nodes.protocol.records import Ending, Failure, Job, Outcome

FIRST_CONTACT_S = 30.0
FAREWELL_S = 3.0  # to find a master that will record the job's end


@dataclass(frozen=True, slots=True)
class Conclude:
    """The user has stored the result, or wants the job stopped."""

    outcome: Outcome
    failure: Failure | None = None


@dataclass(frozen=True, slots=True)
class _Compared:
    same_rows: dict[str, bool]


class _GiveUp:
    pass


class Client(Observer):
    """A client ends when its job has, with an error unless it was concluded here.

    A detached job has two in turn. The first, which does not `collect`, supplies the rows and ends once it is told
    Detach. The second takes the result, and whatever goes wrong with it leaves the job as it is.
    """

    def __init__(
        self,
        world: World,
        masters: Sequence[str],
        deliver: Callable[[Delivery], object],
        job: Job,
        source: Source,
        *,
        listens: bool,
        collects: bool = True,
    ) -> None:
        super().__init__(world, masters, deliver, first_contact_s=FIRST_CONTACT_S)
        self.job, self._source, self._listens = job, source, listens
        self._id, self._collects = world.new_id(), collects
        self._received: set[int] = set()
        self._same_rows: dict[str, bool] = {}
        self._has_result = False
        self._ending: Ending | None = None

    def started(self) -> None:
        self._offload = self.executor()
        super().started()

    def connected(self, welcome: m.Welcome) -> None:
        self.announced = self.announced or self.failover.address  # the first master is no change of master
        super().connected(welcome)
        self._submit()

    def tell_user(self, event: events.Event) -> None:
        super().tell_user(msgspec.structs.replace(event, job=self.job.id))

    def wants(self, event: events.Event) -> bool:
        return not isinstance(event, events.Finished)  # the caller says so, once it is true of the caller too

    def handle(self, message: object) -> None:
        match message:
            case m.Output(task_id, outputs):
                fresh = [(start, columns) for start, columns in outputs if start not in self._received]
                self._received.update(start for start, _ in fresh)
                self.deliver(Delivery(m.Output(task_id, fresh), m.Taken(task_id)))
            case m.NeedRows(self.job.id):
                self._offload(lambda: self._read(message))
            case m.Compare(fingerprints):
                self._offload(lambda: self._compare(fingerprints))
            case _Compared(same_rows):
                self._same_rows = self._same_rows | same_rows
                self._submit()
            case m.Taken() | m.RowsFor():
                self.send(message)
            case m.Result() if not self._has_result:
                self._has_result = True
                self.deliver(Delivery(message, Conclude("done")))
            case m.Detach() if self._collects and not self._has_result:
                raise KmrtError(f"another command has come to fetch job {self.job.id}")
            case m.Detach() if not self._collects and self._ending is None:
                self.deliver(Delivery(message))
                self.ref.stop()
            case Conclude(outcome, failure) if outcome != "done" and self.job.detached and self._collects:
                self.ref.stop(failure.error() if failure else None)
            case Conclude(outcome, failure) if self._ending is None:
                self._ending = Ending(self.job.id, outcome, failure)
                self._submit()
                self.after(FAREWELL_S if self.failover.ever_welcomed else 0.0, _GiveUp())
            case m.Ended([ending]) if ending.job == self.job.id:
                self._on_ended(ending)
            case _GiveUp() if self._ending:
                self._on_ended(self._ending)
            case _:
                super().handle(message)

    def _submit(self) -> None:
        if self._ending is not None:
            # Other users can read an ending, and a traceback may quote a URL with its password.
            failure = self._ending.failure and msgspec.structs.replace(self._ending.failure, trace="")
            self.send(m.End(msgspec.structs.replace(self._ending, failure=failure)))
        elif not self._has_result:
            if self._listens:
                self.subscribe(self.job.id)
            self.send(m.Submit(self.job, self._same_rows, self._id, self._collects))

    def _on_ended(self, ending: Ending) -> None:
        ending = self._ending or ending
        if ending.failure is not None:
            raise ending.failure.error()
        if self._ending is not None or self._has_result:
            self.ref.stop()
        elif ending.outcome == "superseded":  # taken for dead, when it was only out of reach
            self.job = msgspec.structs.replace(self.job, id=self.world.new_id())
            self._submit()
        else:
            raise error_of(ending)

    def _compare(self, fingerprints: list[Fingerprint]) -> _Compared:
        return _Compared({one.digest: one.describes(self._source, self.job.block_rows) for one in fingerprints})

    def _read(self, need: m.NeedRows) -> m.RowsFor | Conclude:
        start, stop = self.job.span(need.block)
        try:
            rows = self._source.read(start, stop)
            if self.job.fingerprint is not None and not self.job.fingerprint.matches(need.block, rows):
                raise ChangedInputError(f"at or after {self._source.locate(start, None)}")
        except Exception as error:
            return Conclude("failed", Failure.of(error))
        return m.RowsFor.of(need, rows)


class CancelledError(KmrtError):
    """Somebody else cancelled the job."""


def error_of(ending: Ending) -> KmrtError:
    """Return what a client that has come for a job's result is told of its end."""
    if ending.failure is not None:
        return ending.failure.error()
    if ending.outcome == "done":
        return InputError(f"the result of job {ending.job} has already been fetched")
    if ending.outcome == "cancelled":
        return CancelledError(f"job {ending.job} was cancelled; run it again to resume")
    return KmrtError(f"job {ending.job} has ended: {ending.event().reason}")
