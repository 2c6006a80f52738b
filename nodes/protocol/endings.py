"""Masters and workers pass on the most recent ends of submissions, so that no returning node revives one."""

import copy

import msgspec

from kmrt.nodes.protocol.records import Ending

MAX_ENDINGS = 256


class Endings:
    def __init__(self) -> None:
        self.by_job: dict[str, Ending] = {}

    def add(self, ending: Ending) -> Ending | None:
        """Remember an ending, and return the one that is forgotten to make room, if any."""
        failure = copy.copy(ending.failure)  # without its exception, whose frames hold the job's arrays
        is_full = len(self.by_job) >= MAX_ENDINGS and ending.job not in self.by_job
        forgotten = self.by_job.pop(self.all()[0].job) if is_full else None
        self.by_job.setdefault(ending.job, msgspec.structs.replace(ending, failure=failure))
        return forgotten

    def all(self) -> list[Ending]:
        """Return the endings, oldest first."""
        return sorted(self.by_job.values(), key=lambda ending: ending.time)
