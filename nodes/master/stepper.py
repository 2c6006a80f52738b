"""A stepper runs a program on the master, a step at a time. Its methods may take long, and run off the loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from kmrt.actors import wire
from kmrt.algorithms.program import Pass, Report, State, Steps
from kmrt.nodes.protocol.fingerprint import Digester
from kmrt.nodes.protocol.programs import program_of, rebuild
from kmrt.nodes.protocol.records import Job, Savepoint


@dataclass(frozen=True, slots=True)
class Asked:
    work: Pass[Any]
    savepoint: Savepoint | None  # if the state has changed
    capture_s: float


@dataclass(frozen=True, slots=True)
class Returned:
    value: object


@dataclass(frozen=True, slots=True)
class Combined:
    size_bytes: int


class Stepper:
    """With `shared`, snapshots go to other nodes: they get a digest, and a step is a change of state, however many
    passes it took. Otherwise each pass is a step."""

    def __init__(
        self,
        job: Job,
        resume: Savepoint | None,
        report: Report,
        clock: Callable[[], float],
        *,
        saved: bool,
        shared: bool,
    ) -> None:
        self._job, self._last, self._report, self._clock = job, resume, report, clock
        self._saved, self._digester = saved, Digester() if shared else None
        self._total: Any = None
        self._state: State
        self._steps: Steps[Any]
        self._work: Pass[Any]

    def start(self) -> Asked | Returned:
        program = program_of(self._job, "the master")
        self._state = (
            rebuild(self._last.state, program.state_type, "the master") if self._last else program.state_type()
        )
        self._steps = program.run(self._job.shape, self._state, self._report)
        return self._advance(first=True)

    def add(self, parts: list[Any], size_bytes: int) -> Combined:
        """Combine the parts. This empties the list, so that each part is freed once it is counted."""
        while parts:
            self._total = parts.pop() if self._total is None else self._work.combine(self._total, parts.pop())
        return Combined(size_bytes)

    def add_last(self, parts: list[Any]) -> Asked | Returned:
        self.add(parts, 0)
        return self._advance(first=False)

    def _advance(self, *, first: bool) -> Asked | Returned:
        total, self._total = self._total, None
        try:
            self._work = self._steps.send(total)
        except StopIteration as end:
            return Returned(end.value)
        if first or not self._saved:  # before the first total there is nothing to lose
            return Asked(self._work, None, 0.0)
        started_s = self._clock()
        return Asked(self._work, self._capture(), self._clock() - started_s)

    def _capture(self) -> Savepoint | None:
        state, digest = wire.plain(self._state), ""
        if self._digester is not None:
            # As a resumed run would hold it: there an int in a float's field has become a float.
            digest = self._digester.digest(msgspec.convert(state, type(self._state)))
            if self._last is not None and digest == self._last.digest:
                return None
        self._last = Savepoint(self._last.step + 1 if self._last else 1, self._state.iteration, state, digest)
        return self._last
