"""What a master must not forget: its queue, how jobs ended, and their newest snapshots."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec

from kmrt.actors import wire
from kmrt.errors import InputError
from kmrt.nodes.protocol.fingerprint import Fingerprint
from kmrt.nodes.protocol.messages import Ending, Job, Offer, Savepoint

MAX_ENDINGS = 256
MAX_IDLE_SAVEPOINTS = 16  # of jobs that were cancelled or failed, and may be run again


class Storage(Protocol):
    """What is needed of kmrt.journal.Journal."""

    def save(self, job: str, step: int, frames: Sequence[wire.Frame], *, hurry: bool = False) -> None: ...

    def newest(self, job: str) -> tuple[int, Sequence[wire.Frame]] | None: ...

    def discard(self, job: str) -> object: ...

    def put(self, kind: str, name: str, frames: Sequence[wire.Frame]) -> object: ...

    def records(self, kind: str) -> dict[str, list[bytes]]: ...

    def delete(self, kind: str, name: str) -> object: ...

    def close(self, *, remove: bool = False) -> None: ...


class Endings:
    """The most recent ends of submissions. Masters and workers pass them on, so that no returning node revives one."""

    def __init__(self) -> None:
        self.by_job: dict[str, Ending] = {}

    def add(self, ending: Ending) -> Ending | None:
        """Returns the one that is forgotten to make room, if any."""
        self.by_job.setdefault(ending.job, ending)
        return self.by_job.pop(next(iter(self.by_job))) if len(self.by_job) > MAX_ENDINGS else None

    def all(self) -> list[Ending]:
        return list(self.by_job.values())


class DurableState:
    """Held in memory, and written behind to the journal if there is one.

    A standing master journals everything. A master that lives for one job journals only its snapshots.
    """

    def __init__(self, journal: Storage | None, *, standing: bool) -> None:
        self._journal, self._standing = journal, standing
        self.jobs: dict[str, Job] = {}  # in order of arrival
        self.endings = Endings()
        self.savepoints: dict[str, Savepoint] = {}  # by fingerprint
        self._journalled: dict[str, Fingerprint] = {}
        self._serial = 0
        if journal is not None:
            self._restore(journal)

    @property
    def durable(self) -> bool:
        return self._journal is not None

    def lacks(self, offer: Offer) -> bool:
        if (job := self.jobs.get(offer.job)) is None:
            return offer.job not in self.endings.by_job
        held = self.savepoints.get(job.digest)
        return offer.step > 0 and (held is None or (offer.step >= held.step and offer.digest != held.digest))

    def add(self, job: Job) -> None:
        self.jobs[job.id] = job
        if self._standing:
            self._put("job", job.id, job)

    def save(self, job: Job, savepoint: Savepoint) -> None:
        self.savepoints[job.digest] = savepoint
        if self._journal is None or job.fingerprint is None or job.checkpoint == "off":
            return
        if job.digest not in self._journalled:
            self._journalled[job.digest] = job.fingerprint
            self._put("fingerprint", job.digest, job.fingerprint)
        self._journal.save(job.digest, savepoint.step, wire.to_frames(savepoint), hurry=job.checkpoint == "pessimistic")

    def end(self, ending: Ending) -> None:
        job, forgotten = self.jobs.pop(ending.job, None), self.endings.add(ending)
        if self._standing and self._journal is not None:
            self._put("ending", ending.job, ending)  # first: a crash must not leave the job with no trace
            if job is not None:
                self._journal.delete("job", job.id)
            if forgotten is not None:
                self._journal.delete("ending", forgotten.job)
        idle = [digest for digest in self.savepoints if all(digest != other.digest for other in self.jobs.values())]
        spent = ending.outcome == "done" or (ending.failure is not None and ending.failure.kind == "input")
        for digest in idle:
            if digest in idle[:-MAX_IDLE_SAVEPOINTS] or (spent and job is not None and digest == job.digest):
                self.drop(digest)

    def claim(self, job: Job, *, overwrite: bool) -> None:
        """Make sure that the journal holds no snapshots but this job's."""
        for digest, earlier in list(self._journalled.items()):
            if job.fingerprint is not None and digest != job.digest:
                if not overwrite:
                    raise InputError(
                        f"the journal holds another, unfinished job: {job.fingerprint.changes_since(earlier)}. "
                        "Run that job again to resume it. To start afresh, choose another folder or "
                        "delete the journal, as --overwrite does on the command line"
                    )
                self.drop(digest)

    def drop(self, digest: str) -> None:
        self.savepoints.pop(digest, None)
        if self._journal is not None and self._journalled.pop(digest, None) is not None:
            self._journal.discard(digest)
            self._journal.delete("fingerprint", digest)

    def close(self) -> None:
        """Waits until all is on stable storage."""
        if self._journal is not None:
            self._journal.close(remove=not self._standing and not self._journalled)

    def _put(self, kind: str, name: str, record: object) -> None:
        if self._journal is not None:
            self._serial += 1
            self._journal.put(kind, name, wire.to_frames((self._serial, record)))

    def _restore(self, journal: Storage) -> None:
        def load(kind: str, record_type: Any) -> list[Any]:
            found = [wire.from_frames(frames, tuple[int, Any]) for frames in journal.records(kind).values()]
            self._serial = max([self._serial, *(serial for serial, _ in found)])
            return [msgspec.convert(record, record_type) for _, record in sorted(found, key=lambda pair: pair[0])]

        for ending in load("ending", Ending):
            self.endings.add(ending)
        self.jobs = {job.id: job for job in load("job", Job) if job.id not in self.endings.by_job}
        for fingerprint in load("fingerprint", Fingerprint):
            if (saved := journal.newest(fingerprint.digest)) is None:
                journal.delete("fingerprint", fingerprint.digest)
            else:
                self._journalled[fingerprint.digest] = fingerprint
                self.savepoints[fingerprint.digest] = wire.from_frames(saved[1], Savepoint)
