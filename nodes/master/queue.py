"""Which of a master's jobs may run depends on their clients."""

from collections.abc import Iterable
from typing import Any

from kmrt.actors.system import Ref
from kmrt.nodes.protocol.records import Job


class JobQueue:
    """Jobs go by their ids. None of this outlives the master, since clients submit again to each new one."""

    def __init__(self) -> None:
        self.clients: dict[str, Ref[Any]] = {}
        self._parked: set[str] = set()  # they need their client
        self._delivered: set[str] = set()  # they wait for their client's acknowledgement

    def jobs_of(self, client: Ref[Any]) -> list[str]:
        return [job for job, its_client in self.clients.items() if its_client is client]

    def set_client(self, job: str, client: Ref[Any] | None) -> None:
        if client is None:
            del self.clients[job]
        else:
            self.clients[job] = client
        if job in self._delivered:  # the result may have been lost with the link
            self._delivered.remove(job)
            self.park(job)

    def park(self, job: str) -> None:
        self._parked.add(job)

    def note_delivery(self, job: str) -> None:
        self._delivered.add(job)

    def lacks_client(self, job: str) -> bool:
        return job in self._parked and job not in self.clients

    def take_next(self, queue: Iterable[Job]) -> Job | None:
        for job in queue:
            if job.id not in self._delivered and not self.lacks_client(job.id):
                self._parked.discard(job.id)
                return job
        return None

    def forget(self, job: str) -> Ref[Any] | None:
        """Forget a job, and return its client."""
        self._parked.discard(job)
        self._delivered.discard(job)
        return self.clients.pop(job, None)
