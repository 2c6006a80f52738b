"""Writing results as tables, in CSV or Parquet."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import cast, to_arrow
from kmrt.data.columns import RESULT_COLUMNS
from kmrt.data.raw import TableColumns
from kmrt.data.results.formulas import harmless_cells, harmless_name
from kmrt.data.source import Columns
from kmrt.data.table import Table
from kmrt.executor import map_ahead
from kmrt.rows import Array

BATCH_ROWS = 1 << 18
BATCH_BYTES = 8 << 20
CSV_BATCH_BYTES, MOST_CSV_THREADS = 2 << 20, 4
CSV_CELLS = 1 << 18
OUTPUT_ROW_BYTES = 12  # a label and a distance
MAY_BE_FORMULA = re.compile(rb"[-=+@\t\r]")


def _as_text(column: Any) -> Any:
    is_suspect = pa.types.is_string(column.type) and MAY_BE_FORMULA.search(column.buffers()[2] or b"")
    return harmless_cells(column) if is_suspect else column


def _csv_header(names: list[str]) -> bytes:
    cells = map(harmless_name, names)
    quoted = ('"' + cell.replace('"', '""') + '"' if re.search(r'[",;\s]|^#|^$', cell) else cell for cell in cells)
    return ",".join(quoted).encode() + b"\n"


def _plain_lines(batch: Any) -> Any:
    from pyarrow import csv

    # pyarrow sets aside a buffer for all the cells of `batch_size` rows, however few there are.
    options = csv.WriteOptions(include_header=False, batch_size=max(1, CSV_CELLS // batch.num_columns))
    sink = pa.BufferOutputStream()
    csv.write_csv(pa.record_batch(list(map(_as_text, batch.columns)), schema=batch.schema), sink, options)
    return sink.getvalue()


def write_table(path: Path, batches: Iterable[Any], kept: Sequence[str] = (), threads: int = 1) -> None:
    """Write record batches in the format of the path's suffix. The columns in `kept` come from the input."""
    rest = iter(batches)
    schema = (first := next(rest)).schema
    rest = chain(iter([first]), rest)
    del first
    with path.open("wb") as file:
        if path.suffix == ".csv":
            lines = _plain_lines
            if kept:
                from kmrt.data.results.csv_text import csv_lines as lines
            file.write(_csv_header(schema.names))
            file.writelines(map_ahead(lines, rest, threads) if threads > 1 else map(lines, rest))
            return
        from pyarrow import parquet

        # Distances and embeddings do not compress, and trying takes most of the time.
        codecs = dict.fromkeys([*schema.names[:2], *kept], "snappy")
        with parquet.ParquetWriter(file, schema, use_dictionary=["label"], compression=codecs) as writer:
            for batch in rest:
                writer.write_batch(batch)


def value_columns(values: Array, columns: Columns, as_csv: bool) -> tuple[list[Any], list[str]]:
    """Return rows or centroids under the input's names. Without names they are one list column, or x1, x2... in CSV."""
    if columns.names is None and not as_csv:
        return [to_arrow(values)], [columns.vector or "vector"]
    return [to_arrow(column) for column in np.ascontiguousarray(values.T)], columns.shown_names()


def unique_name(name: str, taken: list[str]) -> str:
    return unique_name(f"{name}_", taken) if name in taken else name


def write_centroids(path: Path, centroids: Array, columns: Columns) -> None:
    """Row i is cluster i. There is no other column, so that the file can serve as a start."""
    if path.suffix != ".csv":
        write_table(path, [pa.record_batch(*value_columns(centroids, columns, as_csv=False))])
        return
    step = max(1, CSV_CELLS // columns.count)
    with path.open("wb") as file:
        file.write(_csv_header(columns.shown_names()))
        for start in range(0, len(centroids), step):
            file.write(_csv_lines(centroids[start : start + step]).data)


def _csv_lines(rows: Array) -> Array:
    """Return the rows as text. They are formatted as one column, since pyarrow takes some kB for each."""
    from pyarrow import csv

    sink = pa.BufferOutputStream()
    csv.write_csv(pa.record_batch([to_arrow(rows.reshape(-1))], [""]), sink, csv.WriteOptions(include_header=False))
    text = np.frombuffer(sink.getvalue(), np.uint8).copy()
    text[np.flatnonzero(text == ord("\n")).reshape(rows.shape)[:, :-1]] = ord(",")
    return text


def joined(batches: Iterable[Any], most_bytes: int, most_rows: float = math.inf) -> Iterator[Any]:
    """Yield the same rows in as few record batches as the limits allow. No batch is cut."""
    held: list[Any] = []
    n_bytes = n_rows = 0
    for batch in batches:
        size = batch.nbytes
        if held and (n_bytes + size > most_bytes or n_rows + len(batch) > most_rows):
            whole, held, n_bytes, n_rows = pa.concat_batches(held) if held[1:] else held[0], [], 0, 0
            yield whole
        held.append(batch)
        n_bytes, n_rows = n_bytes + size, n_rows + len(batch)
    whole, held = pa.concat_batches(held), []
    yield whole


@dataclass(frozen=True)
class Labelled:
    """An input with its per-row output."""

    table: Table
    labels: Callable[[int, int], Array]
    distances: Callable[[int, int], Array]
    progress: Callable[[int], None] | None
    kept: TableColumns | None = None
    threads: int = 1
    as_lines: bool = False  # the kept columns come as one, of whole lines of CSV

    def keeping(self, positions: list[int]) -> "Labelled":
        """Return the same with these input columns among the kept ones."""
        wanted = list(dict.fromkeys([*(self.kept.positions if self.kept else []), *positions]))
        return replace(self, kept=TableColumns(self.table, wanted)) if positions else self

    @property
    def kept_names(self) -> list[str]:
        return [name for _, name, _ in self._kept_fields()]

    @property
    def names(self) -> list[str]:
        return [unique_name(name, self.kept_names) for name in RESULT_COLUMNS] + self.kept_names

    def _kept_fields(self) -> list[tuple[int, str, Any]]:
        """An id that is itself named `id` is not written twice."""
        if (kept := self.kept) is None:
            return []
        own = self.table.columns.id_position, RESULT_COLUMNS[0]
        fields = enumerate(zip(kept.positions, kept.names, kept.types, strict=True))
        return [(at, name, kind) for at, (position, name, kind) in fields if (position, name) != own]

    def _inputs(self) -> Iterator[list[Any]]:
        """Yield the ids and the kept columns of consecutive rows. Without ids, rows are numbered."""
        table, fields = self.table, self._kept_fields()
        numbers = (np.arange(at, min(at + BATCH_ROWS, table.n_rows)) for at in range(0, table.n_rows, BATCH_ROWS))
        pieces = map(to_arrow, numbers) if table.columns.id_position is None else table.ids()
        if self.kept is None or not fields:
            yield from ([ids] for ids in pieces)
            return
        ids = next(pieces)
        for batch in self.kept.lines() if self.as_lines else self.kept.batches():
            columns = batch.columns if self.as_lines else [cast(batch[at], kind) for at, _, kind in fields]
            while count := len(columns[0]):
                ids = ids if len(ids) else next(pieces)
                count = min(count, len(ids))
                yield [column[:count] for column in (ids, *columns)]
                ids, columns = ids[count:], [column[count:] for column in columns]

    def batches(self, most_bytes: int, other_row_bytes: int = 0) -> Iterator[Any]:
        """Yield record batches of id, label, distance and the kept columns, with `other_row_bytes` to spare a row."""
        start, names = 0, self.names
        for inputs in self._inputs():
            count, n_bytes = len(inputs[0]), sum(column.nbytes for column in inputs)
            step = max(1, most_bytes // (n_bytes // max(1, count) + OUTPUT_ROW_BYTES + other_row_bytes))
            for at in range(0, count, step):
                ids, *kept = (column[at : at + step] for column in inputs)
                stop = start + len(ids)
                labels = self.labels(start, stop)
                distances = to_arrow(self.distances(start, stop), labels >= 0)
                yield pa.record_batch([ids, to_arrow(labels), distances, *kept], names[: 3 + len(kept)])
                start = stop
                if self.progress is not None:
                    self.progress(stop)


def write_labels(path: Path, labelled: Labelled) -> None:
    """Lines of CSV are made on several threads, from batches that stay in the cache."""
    kept, threads = labelled.kept, min(labelled.threads, MOST_CSV_THREADS)
    if kept and kept.is_whole_text and kept.names == labelled.kept_names:  # splitting them takes most of the time
        from kmrt.data.results.csv_text import csv_lines

        batches = replace(labelled, as_lines=True).batches(CSV_BATCH_BYTES)
        with path.open("wb") as file:
            file.write(_csv_header(labelled.names))
            file.writelines(map_ahead(lambda batch: csv_lines(batch, ends_in_lines=True), batches, threads))
        return
    if path.suffix == ".csv":
        batches = joined(labelled.batches(CSV_BATCH_BYTES), CSV_BATCH_BYTES // 2)
    else:
        batches = joined(labelled.batches(BATCH_BYTES), BATCH_BYTES, BATCH_ROWS)
    write_table(path, batches, labelled.kept_names, threads)
