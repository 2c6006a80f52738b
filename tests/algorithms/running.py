"""Runs programs with no engine, on blocks of a chosen size."""

import copy
from typing import NamedTuple

import numpy as np

from kmrt.algorithms.program import HeldBlock, Shape, Workspace, run_here
from kmrt.rows import Csr, Rows


class Outcome(NamedTuple):
    result: object
    emitted: dict
    events: list
    states: list  # a copy at each yield

    @property
    def labels(self):
        return self.emitted["label"]


def run(program, values, weights=None, block_rows=100_000, state=None, forgetful=False):
    """`forgetful` makes each block a task of its own, on a worker that remembers nothing."""
    nonzeros = len(values.data) if isinstance(values, Csr) else None
    if nonzeros is None:
        values = np.ascontiguousarray(values if np.ndim(values) == 2 else np.reshape(values, (-1, 1)))
    weights = None if weights is None else np.asarray(weights, np.float64)
    shape = Shape(*values.shape, values.dtype.name, weights is not None, nonzeros)
    program.check(shape)
    spans = [slice(start, start + block_rows) for start in range(0, len(values), block_rows)]
    blocks = [HeldBlock(Rows(values[span], None if weights is None else weights[span]), span.start) for span in spans]
    state, workspace = copy.deepcopy(state) or program.state_type(), Workspace(shape)
    events, states, total = [], [], None
    steps = program.run(shape, state, events.append)
    while True:
        try:
            work = steps.send(total)
        except StopIteration as end:
            emitted = {name: np.concatenate([block.emitted[name] for block in blocks]) for name in blocks[0].emitted}
            return Outcome(end.value, emitted, events, states)
        states.append(copy.deepcopy(state))
        total = _forgetful_total(work, blocks, shape) if forgetful else run_here(_one(work), blocks, workspace)


def _one(work):
    return (yield work)


def _forgetful_total(work, blocks, shape):
    total = None
    for block in reversed(blocks):
        block.cache.clear()
        part = run_here(_one(work), [block], Workspace(shape))
        total = part if total is None else work.combine(total, part)
    return total
