"""A master keeps each job's newest snapshot. No failure deletes one: only success, `overwrite` or the cap does."""

from collections.abc import Collection
from typing import Any

import msgspec

from kmrt.actors import wire
from kmrt.algorithms.program import Program
from kmrt.nodes.master.storage import Records, Storage
from kmrt.nodes.protocol.fingerprint import Digester, Fingerprint
from kmrt.nodes.protocol.programs import rebuild
from kmrt.nodes.protocol.records import Job, Savepoint

MAX_IDLE_SNAPSHOTS = 16  # of jobs that were cancelled or failed, and may be run again


class Snapshots:
    """Snapshots are held in memory by their fingerprint's digest, and written behind to the journal if there is one."""

    def __init__(self, journal: Storage | None) -> None:
        self._journal, self._records = journal, Records(journal)
        self.newest: dict[str, Savepoint] = {}
        self.journalled: dict[str, Fingerprint] = {}
        self._copied_from: dict[str, str] = {}
        for fingerprint in self._records.load("fingerprint", Fingerprint):
            if journal is None or (saved := journal.newest(fingerprint.digest)) is None:
                self._records.delete("fingerprint", fingerprint.digest)
            else:
                self.journalled[fingerprint.digest] = fingerprint
                self.newest[fingerprint.digest] = wire.from_frames(saved[1], Savepoint)
        self.rejected = set(self._records.load("rejected", str))  # their input was refused before a first iteration

    def save(self, job: Job, savepoint: Savepoint, *, hurry: bool = False) -> None:
        self.newest[job.digest] = savepoint
        self._unreject(job.digest)
        if self._journal is None or job.fingerprint is None or job.checkpoint == "off":
            return
        if job.digest not in self.journalled:
            self.journalled[job.digest] = job.fingerprint
            self._records.put("fingerprint", job.digest, job.fingerprint)
        hurry |= job.checkpoint == "pessimistic"
        self._journal.save(job.digest, savepoint.step, wire.to_frames(savepoint), hurry=hurry)

    def inherit(self, job: Job, program: Program[Any], earlier: Fingerprint) -> bool:
        """Copy the snapshot of an earlier release's job. Return False if the program cannot upgrade its state."""
        if (old := self.newest.get(earlier.digest)) is None:
            return True
        state = wire.plain(old.state)  # a copy, which the program may change
        if earlier.version != program.version and (state := program.upgrade(earlier.version, state)) is None:
            return False
        state = rebuild(state, program.state_type, "the master")
        self._copied_from[job.digest] = earlier.digest
        self.save(job, Savepoint(old.step, state.iteration, wire.plain(state), Digester().digest(state)))
        return True

    def drop_original(self, digest: str, in_use: Collection[str]) -> None:
        """Drop what a snapshot was copied from. Call this only once the copy is durable, or its job has succeeded."""
        if (original := self._copied_from.pop(digest, None)) and original not in in_use:
            self.drop(original)

    def reject(self, digest: str) -> None:
        if digest in self.journalled and self.newest[digest].iteration == 0:
            self.rejected.add(digest)
            self._records.put("rejected", digest, digest)

    def quarantine(self, job: Job) -> None:
        """Keep a snapshot that may be corrupt under a fingerprint that no job has, so that none resumes from it."""
        if job.fingerprint is not None:
            marked = Fingerprint.of(
                {**job.fingerprint.options, "disputed in job": job.id}, job.fingerprint.block_hashes
            )
            self.save(msgspec.structs.replace(job, fingerprint=marked), self.newest[job.digest])
        self.drop(job.digest)

    def trim(self, in_use: Collection[str]) -> None:
        for digest in [digest for digest in self.newest if digest not in in_use][:-MAX_IDLE_SNAPSHOTS]:
            self.drop(digest)

    def drop(self, digest: str) -> None:
        self.newest.pop(digest, None)
        self._unreject(digest)
        if self._journal is not None and self.journalled.pop(digest, None) is not None:
            self._journal.discard(digest)
            self._records.delete("fingerprint", digest)

    def _unreject(self, digest: str) -> None:
        if digest in self.rejected:
            self.rejected.remove(digest)
            self._records.delete("rejected", digest)
