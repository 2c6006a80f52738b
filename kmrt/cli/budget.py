"""`--memory` is divided between the command, which parses and sorts the rows, and its workers."""

import dataclasses

from kmrt.data.formats.arrays.table import ArrayTable
from kmrt.data.formats.sparse.table import SparseTable
from kmrt.data.results.writer import PARTITION_MEMORY_BYTES
from kmrt.data.source import Source
from kmrt.nodes.deploy.placement import Placement

CLIENT_SHARE = 3  # parsed rows may take a third
WORKER_BYTES = 364 << 20  # but under a tight limit they leave this much, which does for a worker with one thread
LEAST_CLIENT_BYTES = 16 << 20
COLUMN_BYTES = 1300  # measured on text: a column's name, its first cells and what was decided about it


def client_bytes(limit_bytes: int) -> int:
    return max(LEAST_CLIENT_BYTES, min(limit_bytes // CLIENT_SHARE, (limit_bytes - WORKER_BYTES) * 2 // 3))


def partition_bytes(limit_bytes: int) -> int:
    return min(client_bytes(limit_bytes) // 2, PARTITION_MEMORY_BYTES)


def with_remaining_memory(placement: Placement, rows: Source, by_cluster: bool = False) -> Placement:
    """Leave local workers what this process does not hold, under this limit or any other that they may ask for."""
    if isinstance(rows, ArrayTable | SparseTable):
        parsed_bytes, other_bytes = rows.held_bytes, rows.library_bytes
    else:
        parsed_bytes, other_bytes = rows.n_rows * rows.n_columns * rows.dtype.itemsize, COLUMN_BYTES * rows.n_columns

    def caller_bytes(limit_bytes: int) -> int:
        held_bytes = parsed_bytes * (parsed_bytes <= client_bytes(limit_bytes)) + other_bytes
        return held_bytes + by_cluster * partition_bytes(limit_bytes)

    return dataclasses.replace(placement, caller_bytes=caller_bytes)
