"""Small programs whose result shows any block that was lost, counted twice or counted in the wrong step."""

import os
import time
from typing import ClassVar

import numpy as np

from kmrt import events
from kmrt.algorithms.program import HeldBlock, Pass, Program, Record, Shape, State, Workspace, run_here
from kmrt.errors import BadRowError
from kmrt.rows import Array, Rows


class Tally(Record, frozen=True):
    sums: Array


class Stir(Pass[Tally], frozen=True):
    """With `previous`, the answer is a difference, as a Lloyd pass's is."""

    answer_type: ClassVar[type] = Tally

    key: Array
    previous: Array | None = None
    trap: str = ""
    sleep_s: float = 0.0

    def map(self, block, workspace):
        values = block.load().values
        if self.sleep_s:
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
    if trap == "exit":
        os._exit(7)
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
    sleep_s: float = 0.0

    def block_rows(self, shape):
        return self.rows_a_block

    def run(self, shape, state, report):
        if state.key is None:
            state.key = np.arange(self.width)
        previous = sums = None
        while state.iteration < self.rounds:
            answer = yield Stir(state.key, previous, self.trap, self.sleep_s)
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
