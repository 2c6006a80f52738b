"""Writing results as tables, in CSV or Parquet."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from kmrt.data.arrow import to_arrow
from kmrt.data.columns import RESULT_COLUMNS
from kmrt.data.source import Columns
from kmrt.data.table import Table
from kmrt.rows import Array

BATCH_ROWS = 1 << 18
BATCH_BYTES = 8 << 20
CSV_CELLS = 1 << 18
OUTPUT_ROW_BYTES = 12  # a label and a distance
# A spreadsheet runs a cell that begins with one of these as a formula. A plain negative number is left alone.
FORMULA = r"^(\s*[=+@]|[\t\r]|\s*-.*[^0-9.]|\s*-$)"
MAY_BE_FORMULA = re.compile(rb"[-=+@\t\r]")


def _as_text(column: Any) -> Any:
    """Put an apostrophe, the spreadsheets' mark of text, before what would be run."""
    if not pa.types.is_string(column.type) or not MAY_BE_FORMULA.search(column.buffers()[2] or b""):
        return column
    from pyarrow.compute import replace_substring_regex

    return replace_substring_regex(column, f"(?s){FORMULA}", r"'\1", max_replacements=1)


def _csv_header(names: list[str]) -> bytes:
    cells = (re.sub(f"(?s){FORMULA}", r"'\1", name) for name in names)
    quoted = ('"' + cell.replace('"', '""') + '"' if re.search(r'[",;\s]|^#|^$', cell) else cell for cell in cells)
    return ",".join(quoted).encode() + b"\n"


@contextmanager
def table_file(path: Path, schema: Any) -> Iterator[Callable[[Any], None]]:
    """Give a function that appends a record batch. The path's suffix chooses the format."""
    with path.open("wb") as file:
        if path.suffix == ".csv":
            from pyarrow import csv

            # pyarrow sets aside a buffer for all the cells of `batch_size` rows, however few there are.
            options = csv.WriteOptions(include_header=False, batch_size=max(1, CSV_CELLS // len(schema)))

            def write(batch: Any) -> None:
                safe = pa.record_batch([_as_text(column) for column in batch.columns], schema=schema)
                csv.write_csv(safe, file, options)

            file.write(_csv_header(schema.names))
            yield write
        else:
            from pyarrow import parquet

            # Distances and embeddings do not compress, and trying takes most of the time.
            codecs = dict.fromkeys(schema.names[:2], "snappy")
            with parquet.ParquetWriter(file, schema, use_dictionary=["label"], compression=codecs) as writer:
                yield writer.write_batch


def value_columns(values: Array, columns: Columns, as_csv: bool) -> tuple[list[Any], list[str]]:
    """Return rows or centroids under the input's names. Without names they are one list column, or x1, x2... in CSV."""
    if columns.names is None and not as_csv:
        return [to_arrow(values)], [columns.vector or "vector"]
    return [to_arrow(column) for column in np.ascontiguousarray(values.T)], _value_names(columns)


def _value_names(columns: Columns) -> list[str]:
    return columns.names or [f"x{at + 1}" for at in columns.positions or range(columns.count)]


def unique_name(name: str, taken: list[str]) -> str:
    return unique_name(f"{name}_", taken) if name in taken else name


def write_centroids(path: Path, centroids: Array, columns: Columns) -> None:
    """Row i is cluster i. There is no other column, so that the file can serve as a start."""
    if path.suffix != ".csv":
        batch = pa.record_batch(*value_columns(centroids, columns, as_csv=False))
        with table_file(path, batch.schema) as write:
            write(batch)
        return
    step = max(1, CSV_CELLS // columns.count)
    with path.open("wb") as file:
        file.write(_csv_header(_value_names(columns)))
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
            whole, held, n_bytes, n_rows = pa.concat_batches(held), [], 0, 0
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

    def batches(self, most_bytes: int, other_row_bytes: int = 0) -> Iterator[Any]:
        """Yield record batches of id, label and distance, with room for `other_row_bytes` beside each row.

        Without ids, rows are numbered.
        """
        table, start = self.table, 0
        numbers = (np.arange(at, min(at + BATCH_ROWS, table.n_rows)) for at in range(0, table.n_rows, BATCH_ROWS))
        for ids in map(to_arrow, numbers) if table.columns.id_position is None else table.ids():
            step = max(1, most_bytes // (ids.nbytes // max(1, len(ids)) + OUTPUT_ROW_BYTES + other_row_bytes))
            for at in range(0, len(ids), step):
                part = ids[at : at + step]
                stop = start + len(part)
                labels = self.labels(start, stop)
                columns = [part, to_arrow(labels), to_arrow(self.distances(start, stop), labels >= 0)]
                yield pa.record_batch(columns, RESULT_COLUMNS)
                start = stop
                if self.progress is not None:
                    self.progress(stop)


def write_labels(path: Path, labelled: Labelled) -> None:
    batches = joined(labelled.batches(BATCH_BYTES), BATCH_BYTES, BATCH_ROWS)
    first = next(batches)
    with table_file(path, first.schema) as write:
        write(first)
        for batch in batches:
            write(batch)
