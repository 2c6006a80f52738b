"""Writing the rows in one file for each cluster, with bounded memory and two open files whatever k is.

Neighbouring clusters are grouped into buckets that fit in memory. One pass deals the rows to the buckets' spools; then
each bucket is sorted and cut into files. A cluster too large for memory is a bucket by itself, and needs no sorting.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.compute import binary_length

from kmrt.data.arrow import to_arrow, to_vector
from kmrt.data.columns import RESULT_COLUMNS
from kmrt.data.results.tables import BATCH_BYTES, Labelled, joined, unique_name, value_columns, write_table
from kmrt.data.table import Table
from kmrt.rows import Array

COPIES = 4  # of a batch that exist at once, while it is read, joined, sorted and written
OTHER_BYTES = 64  # for a row's label and distance, an id of fixed size, and sorting
TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _buckets(labelled: Labelled, k: int, row_bytes: int, most_bytes: int) -> Array:
    """Return the bucket of each label + 1, so that skipped rows are a cluster like any other."""
    sizes = np.zeros(k + 1)
    for batch in labelled.batches(BATCH_BYTES):
        lengths = np.full(len(batch), float(row_bytes))
        for column in batch[0], *batch.columns[3:]:
            is_text = column.type in TEXT_TYPES
            lengths += np.nan_to_num(to_vector(binary_length(column))) + 4 if is_text else column.nbytes / len(batch)
        sizes += np.bincount(to_vector(batch[1]) + 1, lengths, k + 1)
    buckets, bucket, held = [], 0, 0.0
    for size in sizes.tolist():
        if held + size > most_bytes:
            bucket, held = bucket + 1, 0.0
        buckets.append(bucket)
        held += size
    return np.array(buckets)


class _Values:
    """Hands out a table's values in order, in pieces of any length, while it reads them in the job's own blocks."""

    def __init__(self, table: Table) -> None:
        self._blocks = (table.read(start, stop).values for start, stop in table.blocks())
        self._left = np.empty((0, table.n_columns), table.dtype)

    def take(self, count: int) -> Array:
        parts = []
        while count > len(self._left):
            parts.append(self._left)
            count -= len(self._left)
            self._left = next(self._blocks)
        parts.append(self._left[:count])
        self._left = self._left[count:]
        return np.concatenate(parts)


def _grouped(batch: Any, keys: Array) -> Iterator[tuple[int, Any]]:
    """Yield the batch's rows for each key, in their order."""
    order = np.argsort(keys, kind="stable")
    batch, keys = batch.take(to_arrow(order)), keys[order]
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(keys)) + 1).tolist(), len(keys)]):
        yield int(keys[start]), batch[start:stop]


def write_clusters(folder: Path, labelled: Labelled, k: int, memory_bytes: int) -> None:
    table, suffix = labelled.table, labelled.table.result_suffix
    is_dense = table.nonzeros is None  # sparse rows are listed by their ids alone
    row_bytes, most_bytes = is_dense * table.n_columns * table.dtype.itemsize + OTHER_BYTES, memory_bytes // COPIES
    buckets = _buckets(labelled, k, row_bytes, most_bytes)
    folder.mkdir()

    values, kept = _Values(table), labelled.kept_names
    keeps_values = labelled.kept is not None and set(table.shards[0].choice.used) <= set(labelled.kept.positions)
    spools: dict[int, Path] = {}
    half_bytes = most_bytes // 2  # a batch may be that large in its ids, and again in its values
    for batch in joined(labelled.batches(half_bytes, row_bytes), half_bytes, half_bytes // row_bytes):
        arrays, names = (
            value_columns(values.take(len(batch)), table.columns, suffix == ".csv")
            if is_dense and not keeps_values
            else ([], [])
        )
        others = [(name, array) for name, array in zip(names, arrays, strict=True) if name not in kept]
        names = [name for name, _ in others] + kept
        arrays = [*batch.columns[:3], *(array for _, array in others), *batch.columns[3:]]
        rows = pa.record_batch(arrays, [unique_name(name, names) for name in RESULT_COLUMNS] + names)
        for bucket, part in _grouped(rows, buckets[to_vector(batch[1]) + 1]):
            with spools.setdefault(bucket, folder / f".bucket{bucket}").open("ab") as spool:
                spool.write(part.serialize())
    schema = rows.schema
    del batch, arrays, others, rows, part, values

    def path(label: int) -> Path:
        return folder / (f"skipped{suffix}" if label < 0 else f"cluster_{label:0{len(str(k - 1))}}{suffix}")

    n_written = 0

    def counted(part: Any) -> Any:
        nonlocal n_written
        n_written += len(part)
        if labelled.progress is not None:
            labelled.progress(n_written)
        return part

    for bucket, spool_path in sorted(spools.items()):
        with spool_path.open("rb") as file:
            messages = pa.ipc.MessageReader.open_stream(file)
            batches = (pa.ipc.read_record_batch(message, schema) for message in messages)
            files: Iterable[tuple[int, Iterable[Any]]]
            if len(labels := np.flatnonzero(buckets == bucket) - 1) == 1:
                files = [(int(labels[0]), joined(batches, most_bytes))]
            else:
                whole = pa.concat_batches(list(batches))
                files = ((label, [part]) for label, part in _grouped(whole, to_vector(whole[1])))
            for label, parts in files:
                write_table(path(label), map(counted, parts), kept)
        spool_path.unlink()
