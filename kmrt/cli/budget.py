"""`--memory` is divided between the command, which parses the rows, and its workers."""

import dataclasses

from kmrt.data.source import Source
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.deploy.resources import default_memory_bytes

CLIENT_SHARE = 3  # parsed rows may take a third


def client_bytes(placement: Placement) -> int:
    return _total_bytes(placement) // CLIENT_SHARE


def with_remaining_memory(placement: Placement, rows: Source, other_bytes: int = 0) -> Placement:
    """Local workers get what is left beside the rows, and the other bytes, that this process holds."""
    rows_bytes = rows.resident * rows.n_rows * rows.n_columns * rows.dtype.itemsize
    held_bytes = min(rows_bytes, client_bytes(placement)) + other_bytes
    return dataclasses.replace(placement, memory_bytes=_total_bytes(placement) - held_bytes)


def _total_bytes(placement: Placement) -> int:
    return placement.memory_bytes or default_memory_bytes()
