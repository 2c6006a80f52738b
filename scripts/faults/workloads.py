"""Each simulated job comes with the states, result and output of an undisturbed run that uses no engine."""

import contextlib
import functools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import msgspec
import numpy as np
from scipy.sparse import csr_array

from kmrt.actors.wire import plain
from kmrt.algorithms.init import auto, stages
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import HeldBlock, Program, Shape, Workspace, registered_name
from kmrt.data.arrays import ArraySource
from kmrt.data.sparse import as_csr
from kmrt.nodes.protocol.fingerprint import Digester, shape_of, take_fingerprint
from kmrt.nodes.protocol.records import Job, Savepoint
from tests.nodes.toys import Churn, table

VALUES = table(115).astype(np.float64)
SOURCE = ArraySource(VALUES)
# Its rows differ in length, and so its blocks in size. Two thirds of its columns are unused.
SPARSE_VALUES = np.kron(np.hstack([VALUES * (VALUES % 3 > 0), VALUES * (VALUES % 5 == 0)]), [1, 0, 0])
SPARSE_SOURCE = ArraySource(as_csr(csr_array(SPARSE_VALUES)))

FITS: list[dict[str, Any]] = [
    {"start": VALUES[:4], "max_iter": 8},
    {"start": VALUES[[0, 0, 1, 1]], "max_iter": 5, "distances": True},  # empty clusters are refilled
    {},
    {"seed": 1, "n_init": 2, "max_iter": 3, "metric": "cosine"},
    {"init": "random", "sample": 60, "max_iter": 5},
    {"k": 6, "effort": "quick"},  # over four centres are grown
    {"k": 5, "max_iter": 3},
    {"sparse": True, "start": SPARSE_VALUES[[0, 0, 1, 2]], "max_iter": 5, "distances": True},
    {"sparse": True, "max_iter": 3, "metric": "cosine", "skip_invalid": True},
    {"sparse": True, "init": "k-means++", "sample": 60, "max_iter": 4},
    {"size_min": 28, "size_max": 29, "max_iter": 3},
    {"k": 6, "balance": True, "max_iter": 3},
]


def source_of(job: Job, altered: bool = False) -> ArraySource:
    """Return the job's input, or one of the same shape in which a few values are higher."""
    if not job.shape.sparse:
        return ArraySource(VALUES + (VALUES > 98)) if altered else SOURCE
    return ArraySource(as_csr(csr_array(SPARSE_VALUES + (SPARSE_VALUES > 98)))) if altered else SPARSE_SOURCE


@contextlib.contextmanager
def small_growth() -> Iterator[None]:
    """Let the default start grow its centres on samples of a tiny table, as it does on those of a large one."""
    with (
        mock.patch.multiple(auto, _TINY_JOB=0, _FEW_CENTRES=0),
        mock.patch.multiple(stages, _FEWEST_ROWS=16, _QUICK_ROWS=(6, 6), _NORMAL_ROWS=(8, 8), _MOST_BREATHS=1),
    ):
        yield


class SmallFit(Fit, frozen=True, kw_only=True):
    """This is the real fit, in blocks so small that a tiny table has several."""

    rows_a_block: int

    def block_rows(self, shape: Shape) -> int:
        return self.rows_a_block


class Case(NamedTuple):
    job: Job
    states: list[str]  # digests, as are the result and each block's output
    result: str
    outputs: dict[int, str]

    def is_on_chain(self, savepoint: Savepoint) -> bool:
        state = msgspec.convert(savepoint.state, self.job.program.state_type)
        return self.states[savepoint.step - 1 : savepoint.step] == [digest(state)]


def digest(value: object) -> str:
    return Digester().digest(value)


def any_case(program: str, chance: random.Random, rows_a_block: int) -> Case:
    if program == "toy":
        return _toy(chance.randint(6, 12), rows_a_block)
    return _fit(chance.randrange(len(FITS)), max(rows_a_block, 20))


@functools.cache
def _toy(rounds: int, rows_a_block: int) -> Case:
    return _undisturbed(Churn(rounds=rounds, rows_a_block=rows_a_block))


@functools.cache
def _fit(number: int, rows_a_block: int) -> Case:
    options = {"k": 4, **FITS[number]}
    source = SPARSE_SOURCE if options.pop("sparse", False) else SOURCE
    return _undisturbed(SmallFit(tol=0.0, rows_a_block=rows_a_block, **options), source)


def _undisturbed(program: Program[Any], source: ArraySource = SOURCE) -> Case:
    shape, state = shape_of(source), program.state_type()
    job = Job(
        id="undisturbed",
        title=type(program).__name__,
        program_name=registered_name(type(program)),
        program=program,
        shape=shape,
        block_rows=program.block_rows(shape),
        fingerprint=take_fingerprint(program, source),
    )
    blocks = [HeldBlock(source.read(*job.span(index)), job.span(index)[0]) for index in range(job.n_blocks)]
    steps, workspace, states = program.run(shape, state, lambda event: None), Workspace(shape), list[str]()
    try:
        work = next(steps)
        while True:
            mapper = work.mapper(workspace)
            for block in blocks:
                mapper.add(block)
            work = steps.send(mapper.answer())
            if states[-1:] != [now := digest(msgspec.convert(plain(state), program.state_type))]:
                states.append(now)
    except StopIteration as end:
        result = digest(msgspec.convert(plain(end.value), program.result_type))
        return Case(job, states, result, {block.start: digest(block.emitted) for block in blocks})
