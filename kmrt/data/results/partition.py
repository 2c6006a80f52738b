"""The rows in one file for each cluster, with bounded memory and two open files whatever k is.

Neighbouring clusters are grouped into buckets that fit in memory. One pass deals the rows to the buckets' spools; then
each bucket is sorted and cut into files. A cluster too large for memory is a bucket by itself, and needs no sorting.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import to_arrow, to_vector
from kmrt.data.results.tables import BATCH_ROWS, Labelled, table_file, unique_name, value_columns
from kmrt.rows import Array

COPIES = 4  # of a batch that exist at once, while it is read, joined, sorted and written
OTHER_BYTES = 64  # for a row's id, label and distance


def _buckets(labelled: Labelled, k: int, most_rows: int) -> Array:
    """The bucket of each label + 1, so that skipped rows are a cluster like any other."""
    sizes = np.zeros(k + 1, np.int64)
    for start in range(0, labelled.table.n_rows, BATCH_ROWS):
        sizes += np.bincount(
            labelled.labels(start, min(start + BATCH_ROWS, labelled.table.n_rows)) + 1, minlength=k + 1
        )
    buckets, bucket, held = [], 0, 0
    for size in sizes.tolist():
        if held + size > most_rows:
            bucket, held = bucket + 1, 0
        buckets.append(bucket)
        held += size
    return np.array(buckets)


def _grouped(batch: Any, keys: Array) -> Iterator[tuple[int, Any]]:
    """The batch's rows for each key, in their order."""
    order = np.argsort(keys, kind="stable")
    batch, keys = batch.take(to_arrow(order)), keys[order]
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(keys)) + 1).tolist(), len(keys)]):
        yield int(keys[start]), batch[start:stop]


def _joined(batches: Iterable[Any], most_rows: int) -> Iterator[Any]:
    """The same rows in as few batches as that limit allows."""
    held: list[Any] = []
    n_rows = 0
    for batch in batches:
        if held and n_rows + len(batch) > most_rows:
            yield pa.concat_batches(held)
            held, n_rows = [], 0
        held.append(batch)
        n_rows += len(batch)
    yield pa.concat_batches(held)


def write_clusters(folder: Path, labelled: Labelled, k: int, memory_bytes: int) -> None:
    table, suffix = labelled.table, labelled.table.result_suffix
    most_rows = max(1, memory_bytes // (COPIES * (table.n_columns * table.dtype.itemsize + OTHER_BYTES)))
    buckets = _buckets(labelled, k, most_rows)
    folder.mkdir()

    start = 0
    spools: dict[int, Path] = {}
    for batch in _joined((batch for _, batch in labelled.batches(min(most_rows, BATCH_ROWS))), most_rows):
        arrays, names = value_columns(table.read(start, start + len(batch)).values, table.columns, suffix == ".csv")
        start += len(batch)
        rows = pa.record_batch(
            batch.columns + arrays, [unique_name(name, names) for name in batch.schema.names] + names
        )
        for bucket, part in _grouped(rows, buckets[to_vector(batch["label"]) + 1]):
            with spools.setdefault(bucket, folder / f".bucket{bucket}").open("ab") as spool:
                spool.write(part.serialize())
    schema = rows.schema
    del batch, arrays, rows, part

    def path(label: int) -> Path:
        return folder / (f"skipped{suffix}" if label < 0 else f"cluster_{label:0{len(str(k - 1))}}{suffix}")

    n_written = 0
    for bucket, spool_path in sorted(spools.items()):
        with spool_path.open("rb") as file:
            messages = pa.ipc.MessageReader.open_stream(file)
            batches = _joined((pa.ipc.read_record_batch(message, schema) for message in messages), most_rows)
            files: Iterable[tuple[int, Iterable[Any]]]
            if len(labels := np.flatnonzero(buckets == bucket) - 1) == 1:
                files = [(int(labels[0]), batches)]
            else:
                (whole,) = batches
                files = ((label, [part]) for label, part in _grouped(whole, to_vector(whole[1])))
            for label, parts in files:
                with table_file(path(label), schema) as write:
                    for part in parts:
                        write(part)
                        n_written += len(part)
                        if labelled.progress is not None:
                            labelled.progress(n_written)
        spool_path.unlink()
