"""Pacing sets how large a run's tasks are, and how often it looks for late ones."""

from typing import Any

from kmrt.algorithms.program import Pass

CHECK_S = 0.025
CHECK_S_PER_WORKER = 0.0005  # a check looks at every worker, so many are checked less often
TASK_BLOCKS_PER_THREAD = 128  # bounds the work that one failure loses
EMITTED_BYTES = 6 << 20  # in a task, if that keeps its threads busy


def check_period_s(n_workers: int) -> float:
    return max(CHECK_S, CHECK_S_PER_WORKER * n_workers)


def task_blocks(work: Pass[Any], block_rows: int, threads: int) -> int:
    """Return the most blocks in one task of a worker with so many threads."""
    if work.one_block_a_task:
        return 1
    if work.emits:
        return max(2 * threads, EMITTED_BYTES // (block_rows * work.emitted_row_bytes()))
    return TASK_BLOCKS_PER_THREAD * threads
