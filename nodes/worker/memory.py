"""A worker's memory is divided among its process, its threads' blocks, the program and the block cache."""

import bisect
from typing import Any, Literal

from kmrt.algorithms.program import Program, Shape

PROCESS_BYTES = 300 << 20  # the interpreter, the compiler and the libraries
USABLE_SHARE = 0.85  # the rest is for answers, scratch arrays and the allocator's slack
PARSED_SHARE = 10  # parsed text or Parquet may take a tenth of a worker's memory, out of its cache's slack
BLOCKS_IN_USE = 4  # for each thread: as read, as converted, and on their way

# "own": the job has allotted the worker its memory. "limit": the worker declines a job that needs more.
# "host": all the workers on its host share that much.
Rule = Literal["own", "limit", "host"]


def least_bytes(program: Program[Any], shape: Shape, threads: int = 1) -> int:
    """Return the memory that a worker needs if it caches nothing."""
    row_bytes = shape.row_bytes if shape.sparse else 4 * shape.n_columns
    block_bytes = min(program.block_rows(shape), shape.n_rows) * row_bytes
    return PROCESS_BYTES + BLOCKS_IN_USE * threads * block_bytes + program.working_bytes(shape, threads)


def divide(memory_bytes: int, program: Program[Any], shape: Shape, threads: int) -> tuple[int, int]:
    """Return how many of the threads fit, which is at least one, and the bytes that are left for the block cache."""
    fit = bisect.bisect(range(1, threads + 1), memory_bytes, key=lambda count: least_bytes(program, shape, count)) or 1
    return fit, max(0, int(USABLE_SHARE * memory_bytes) - least_bytes(program, shape, fit))


def too_little(memory_bytes: int, needed_bytes: int) -> str:
    return f"--memory {memory_bytes >> 20}M is too little: the job needs --memory {-(-needed_bytes >> 20)}M"
