"""`--memory` is divided between the command, which parses and sorts the rows, and its workers."""

import dataclasses

from kmrt.data.formats.binary import BinaryTable
from kmrt.data.results.writer import PARTITION_MEMORY_BYTES
from kmrt.data.source import Source
from kmrt.nodes.deploy.placement import Placement

CLIENT_SHARE = 3  # parsed rows may take a third
WORKER_BYTES = 364 << 20  # but under a tight limit they leave this much, which does for a worker with one thread
LEAST_CLIENT_BYTES = 16 << 20


def client_bytes(limit_bytes: int) -> int:
    return max(LEAST_CLIENT_BYTES, min(limit_bytes // CLIENT_SHARE, (limit_bytes - WORKER_BYTES) * 2 // 3))


def partition_bytes(limit_bytes: int) -> int:
    return min(client_bytes(limit_bytes) // 2, PARTITION_MEMORY_BYTES)


def with_remaining_memory(placement: Placement, rows: Source, by_cluster: bool = False) -> Placement:
    """Leave local workers what this process does not hold, under this limit or any other that they may ask for."""
    parsed_bytes = 0 if isinstance(rows, BinaryTable) else rows.n_rows * rows.n_columns * rows.dtype.itemsize

    def caller_bytes(limit_bytes: int) -> int:
        return parsed_bytes * (parsed_bytes <= client_bytes(limit_bytes)) + by_cluster * partition_bytes(limit_bytes)

    return dataclasses.replace(placement, caller_bytes=caller_bytes)
