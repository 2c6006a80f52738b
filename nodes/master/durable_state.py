"""A master must not forget its queue, how jobs ended, or their snapshots, even across releases."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from kmrt.algorithms.program import PROGRAMS, Program
from kmrt.errors import InputError
from kmrt.nodes.master.snapshots import Snapshots
from kmrt.nodes.master.storage import Records, Storage
from kmrt.nodes.protocol.endings import Endings
from kmrt.nodes.protocol.fingerprint import Fingerprint, fingerprint_of
from kmrt.nodes.protocol.messages import Offer
from kmrt.nodes.protocol.records import Ending, Job


class DurableState:
    """A standing master journals everything. A master that lives for one job journals only its snapshots."""

    def __init__(self, journal: Storage | None, *, standing: bool, overwrite: bool = False) -> None:
        self.journal, self._standing, self._overwrite = journal, standing, overwrite
        self._records = Records(journal if standing else None)
        self.snapshots = Snapshots(journal)
        self.endings = Endings()
        for ending in self._records.load("ending", Ending):
            self.endings.add(ending)
        queued = [job for job in self._records.load("job", Job) if job.id not in self.endings.by_job]
        queued.sort(key=lambda job: job.times.submitted or 0.0)
        self.jobs = {job.id: self._upgraded(job) for job in queued}  # in order of arrival

    def lacks(self, offer: Offer) -> bool:
        if (job := self.jobs.get(offer.job)) is None:
            return offer.job not in self.endings.by_job
        held = self.snapshots.newest.get(job.digest)
        return offer.step > 0 and (held is None or (offer.step >= held.step and offer.digest != held.digest))

    def offer(self, job: Job) -> Offer:
        held = self.snapshots.newest.get(job.digest)
        return Offer(job.id, held.step if held else 0, held.digest if held else "", job.times)

    def add(self, job: Job) -> None:
        """Add a job, or replace it by one with later times."""
        self.jobs[job.id] = job
        self._records.put("job", job.id, job)

    def end(self, ending: Ending) -> None:
        job, forgotten = self.jobs.pop(ending.job, None), self.endings.add(ending)
        self._records.put("ending", ending.job, ending)  # first: a crash must not leave the job with no trace
        if forgotten is not None:
            self._records.delete("ending", forgotten.job)
        if job is not None:
            self._records.delete("job", job.id)
            if ending.outcome == "done":
                self.on_durable(job.digest)
                for digest in ({job.digest} if self._standing else {job.digest, *self.snapshots.newest}) - self._in_use:
                    self.snapshots.drop(digest)
            elif ending.failure is not None and ending.failure.kind == "input" and not self._standing:
                self.snapshots.reject(job.digest)
        self.snapshots.trim(self._in_use)

    def on_durable(self, digest: str) -> None:
        self.snapshots.drop_original(digest, self._in_use)

    def to_compare(self, job: Job, program: Program[Any], same_rows: Mapping[str, bool]) -> list[Fingerprint]:
        """Return the fingerprints that the client must check against its rows before `claim`."""
        return [one for one, same in self._predecessors(job, program, same_rows) if same is None]

    def claim(self, job: Job, program: Program[Any], same_rows: Mapping[str, bool]) -> list[str]:
        """Give a job its predecessor's snapshot, and return the predecessors' digests.

        A journal that is one job's own must not hold another's work, unless that may be overwritten.
        """
        earlier = [one for one, same in self._predecessors(job, program, same_rows) if same]
        earlier.sort(key=lambda one: (one.digest in self.snapshots.newest, one.version), reverse=True)
        if earlier and self.snapshots.inherit(job, program, earlier[0]):
            return [one.digest for one in earlier]
        if self._standing or job.fingerprint is None or job.digest in self.snapshots.newest:
            return []
        for digest, other in list(self.snapshots.journalled.items()):
            if self._overwrite:
                self.snapshots.drop(digest)
            elif digest not in self.snapshots.rejected:
                changes = job.fingerprint.changes_since(other, program) or ["the input's values have changed"]
                if other in earlier:
                    changes = [
                        f"the program was version {other.version}, which version {program.version} cannot resume"
                    ]
                raise InputError(
                    f"the journal holds another, unfinished job: {'; '.join(changes)}. "
                    "Run that job again to resume it. To start afresh, choose another folder or "
                    "delete the journal, as --overwrite does on the command line"
                )
        return []

    def close(self) -> None:
        """Wait until all is on stable storage."""
        if self.journal is not None:
            self.journal.close(remove=not self._standing and not self.snapshots.journalled)

    @property
    def _in_use(self) -> set[str]:
        return {job.digest for job in self.jobs.values()}

    def _predecessors(
        self, job: Job, program: Program[Any], same_rows: Mapping[str, bool]
    ) -> Iterator[tuple[Fingerprint, bool | None]]:
        """Yield the fingerprints that another release may have given this job, and whether their rows are its rows."""
        if job.fingerprint is not None and job.digest not in self.snapshots.newest:
            queued = {other.digest: other.fingerprint for other in self.jobs.values() if other.fingerprint}
            for digest, one in (self.snapshots.journalled | queued).items():
                same = same_rows.get(digest, job.fingerprint.same_rows(one))
                if digest != job.digest and same is not False and job.fingerprint.continues(one, program):
                    yield one, same

    def _upgraded(self, job: Job) -> Job:
        """Return a journalled job as this release would submit it. One that cannot be upgraded fails in its turn."""
        if (earlier := job.fingerprint) is not None and (kind := PROGRAMS.find(job.program_name)):
            with contextlib.suppress(Exception):  # a program's own `upgrade` must not keep the master from starting
                program = msgspec.convert(job.program, kind)
                fingerprint = fingerprint_of(program, job.shape, earlier.block_hashes, job.block_rows)
                upgraded = msgspec.structs.replace(job, fingerprint=fingerprint)
                if fingerprint.continues(earlier, program) and (
                    upgraded.digest in self.snapshots.newest or self.snapshots.inherit(upgraded, program, earlier)
                ):
                    return upgraded
        return job
