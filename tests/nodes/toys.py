"""Small programs whose result shows any block that was lost, counted twice or counted in the wrong step."""

import os
import time
from pathlib import Path
from typing import ClassVar

import msgspec
import numpy as np

from kmrt import events
from kmrt.algorithms.program import HeldBlock, Pass, Program, Record, Shape, State, Workspace, run_here
from kmrt.data.arrays import ArraySource
from kmrt.errors import BadRowError
from kmrt.nodes.jobs import run_job
from kmrt.rows import Array, Rows

NO_CACHE_BYTES = 320 << 20  # enough for a process, with nothing left for its block cache


class Tally(Record, frozen=True):
    sums: Array


class Stir(Pass[Tally], frozen=True):
    """With `previous`, the answer is a difference, as a Lloyd pass's is."""

    answer_type: ClassVar[type] = Tally

    key: Array
    previous: Array | None = None
    trap: str = ""
    sleep_s: float = 0.0
    slow_from: int = 0

    def map(self, block, workspace):
        values = block.load().values
        if self.sleep_s and block.start >= self.slow_from:
            time.sleep(self.sleep_s)
        if block.start == 0 and self.trap:
            spring(self.trap)
        if (bad := np.argwhere(values < 0)).size:
            raise BadRowError(block.start + int(bad[0, 0]), int(bad[0, 1]), "negative")
        total = int(values.sum(dtype=np.float64)) + block.start + 1
        sums = (self.key + total) ** 2
        return Tally(sums if self.previous is None else sums - (self.previous + total) ** 2)

    def combine(self, total, part):
        return Tally(total.sums + part.sums)


class Mark(Stir, frozen=True):
    emits: ClassVar[bool] = True

    def map(self, block, workspace):
        block.emit(mark=block.load().values[:, 0].astype(np.int64) + self.key[0])
        return super().map(block, workspace)


def spring(trap):
    """A trap is "exit", "always", or the path of a file that marks it as sprung once."""
    if trap == "exit":
        os._exit(7)
    if trap == "always" or not Path(trap).exists():
        if trap != "always":
            Path(trap).touch()
        raise RuntimeError("trap sprung")


class ChurnState(State):
    key: Array | None = None


class Churn(Program[Tally], frozen=True, kw_only=True):
    state_type: ClassVar[type] = ChurnState
    result_type: ClassVar[type] = Tally

    rounds: int = 5
    width: int = 2
    rows_a_block: int = 10
    trap: str = ""
    sleep_s: float = 0.0  # for each block from the row `slow_from`
    slow_from: int = 0

    def block_rows(self, shape):
        return self.rows_a_block

    def run(self, shape, state, report):
        if state.key is None:
            state.key = np.arange(self.width)
        previous = sums = None
        while state.iteration < self.rounds:
            answer = yield Stir(state.key, previous, self.trap, self.sleep_s, self.slow_from)
            sums = answer.sums if previous is None else sums + answer.sums
            previous, state.key = state.key, sums % 1_000_003
            state.iteration += 1
            report(events.Iteration(state.iteration, 0.0, 0.0, 0, self.rounds, 0.0, 0))
        return (yield Mark(state.key))


def expected(program, values):
    """The result and the marks, with no engine."""
    starts = range(0, len(values), program.rows_a_block)
    blocks = [HeldBlock(Rows(values[start : start + program.rows_a_block]), start) for start in starts]
    shape = Shape(*values.shape, values.dtype.name)
    result = run_here(program.run(shape, ChurnState(), lambda event: None), blocks, Workspace(shape))
    return result.sums, np.concatenate([block.emitted["mark"] for block in blocks])


def table(n_rows=200, n_columns=3):
    return np.random.default_rng(0).integers(0, 100, (n_rows, n_columns)).astype(np.float32)


def run_and_check(program, placement, values=None, source=None, react=None):
    """Run a job, compare it with the plain run, and return its events. `react` sees them as they come."""
    values = table() if values is None else values
    seen, marks = [], np.full(len(values), -1)

    def on_event(event):
        seen.append(event)
        if react:
            react(event, seen)

    def on_rows(start, columns):
        assert marks[start] == -1
        marks[start : start + len(columns["mark"])] = columns["mark"]

    result = run_job(program, source or ArraySource(values), placement, on_event=on_event, on_rows=on_rows)
    right_sums, right_marks = expected(msgspec.structs.replace(program, sleep_s=0.0, trap=""), values)
    np.testing.assert_array_equal(result.sums, right_sums)
    np.testing.assert_array_equal(marks, right_marks)
    return seen


def of_kind(kind, seen):
    return [event for event in seen if isinstance(event, kind)]


def at_iteration(iteration, act):
    """A reaction that acts once, on the events so far, when the job has reached an iteration."""
    waiting = [act]

    def react(event, seen):
        if waiting and isinstance(event, events.Iteration) and event.iteration >= iteration:
            waiting.pop()(seen)

    return react


def interrupt(_seen):
    raise KeyboardInterrupt
