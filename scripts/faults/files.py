"""The chaos script's faults of files: an input that goes or is replaced, and logs that take no more."""

import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from kmrt.cli.cluster import Node
from kmrt.events import Event, JobQueued, JobStarted, Notice, Resumed, Snapshot
from scripts.faults.harms import Release, fill, replace_array, take_away
from scripts.faults.schedule import Failure, Fault


class FileFaults:
    """The faults of the input and of the logs, one at a time. Each waits until the client has submitted its job.

    Before that, a missing input is bad input and a replaced one is another job. A removed input stays away until the
    client has said that it waits, and a replaced one stays until the client has failed. It is then put back, and the
    client is started again.
    """

    def __init__(self, client: Node, rows: Path, logs: list[Path], note: Callable[[str], object]) -> None:
        self._client, self._rows, self._logs, self._note = client, rows, logs, note
        self.due: list[Fault] = []
        self.active: Fault | None = None
        self.outcomes: Counter[str] = Counter()
        self.owes_resume = False
        self._release: Release = lambda: None
        self._ends_at = math.inf
        self._client_began, self._submitted = time.time(), False
        self._has_snapshot = self._journals_harmed = False

    @property
    def harm(self) -> str | None:
        return self.active.harm if self.active else None

    def follow(self, event: Event, from_client: bool) -> None:
        if event.time < self._client_began:
            return
        self._submitted |= from_client and isinstance(event, JobQueued | JobStarted)
        self._has_snapshot |= isinstance(event, Snapshot)
        if isinstance(event, Resumed) and self.owes_resume:
            self.owes_resume = False
            self.outcomes["resumes from the journal"] += 1
        elif isinstance(event, Notice) and "for the input" in event.text and self.active and self.harm == "remove":
            self.outcomes["waits for the input"] += self._ends_at == math.inf
            self._ends_at = min(self._ends_at, time.time() + self.active.lasts_s)

    def master_harmed(self) -> None:
        """The newest snapshot may now be lost, or lie with another master."""
        self._journals_harmed, self.owes_resume = True, False

    def client_ends(self) -> None:
        self._client_began, self._submitted = math.inf, False
        self.heal()

    def client_starts(self) -> None:
        self._client_began, self._submitted = time.time(), False

    def advance(self, client_is_well: bool) -> None:
        gives_way = self.harm == "fill" and bool(self.due)  # or the job might end before its input is harmed
        if time.time() > self._ends_at or gives_way or self._client.returncode == 0:
            self.heal()
        elif self.harm == "replace" and client_is_well and not self._client.alive:
            self._start_again()
        elif self.due and self._submitted and not self.active and not self.owes_resume:
            self._strike(self.due.pop(0))

    def heal(self) -> None:
        if self.active:
            self._release()
            self._note(f"RESTORE {self.active.victim}")
            self.active, self._ends_at = None, math.inf

    def _strike(self, fault: Fault) -> None:
        if fault.harm == "fill":
            self._release, self._ends_at = fill(self._logs), time.time() + fault.lasts_s
        else:
            self._release = take_away(self._rows.parent) if fault.harm == "remove" else replace_array(self._rows)
        self.active = fault
        self.outcomes[fault.harm] += 1
        self._note(f"{fault.harm.upper()} {fault.victim}")

    def _start_again(self) -> None:
        said = self._client.log.read_text().splitlines()[-1]
        if self._client.returncode != 2 or "the input changed" not in said:
            raise Failure(f"a replaced input gave status {self._client.returncode} and {said!r}")
        self.outcomes["refuses the replacement"] += 1
        self.heal()
        self.owes_resume = self._has_snapshot and not self._journals_harmed
        self.client_starts()
        self._client.start()
        self._note("RESTART client")
