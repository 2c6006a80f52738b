"""Results as tables, in CSV or Parquet."""

import re
from collections.abc import Callable, Iterator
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
    """Gives a function that appends a record batch. The path's suffix chooses the format."""
    with path.open("wb") as file:
        if path.suffix == ".csv":
            from pyarrow import csv

            def write(batch: Any) -> None:
                safe = pa.record_batch([_as_text(column) for column in batch.columns], schema=schema)
                csv.write_csv(safe, file, csv.WriteOptions(include_header=False, batch_size=1 << 14))

            file.write(_csv_header(schema.names))
            yield write
        else:
            from pyarrow import parquet

            # Distances and embeddings do not compress, and trying takes most of the time.
            codecs = dict.fromkeys(schema.names[:2], "snappy")
            with parquet.ParquetWriter(file, schema, use_dictionary=["label"], compression=codecs) as writer:
                yield writer.write_batch


def value_columns(values: Array, columns: Columns, as_csv: bool) -> tuple[list[Any], list[str]]:
    """Rows or centroids under the input's names. Without names they are one list column, or x1, x2... in CSV."""
    if columns.names is None and not as_csv:
        return [to_arrow(values)], [columns.vector or "vector"]
    names = columns.names or [f"x{at + 1}" for at in columns.positions or range(columns.count)]
    return [to_arrow(column) for column in np.ascontiguousarray(values.T)], names


def unique_name(name: str, taken: list[str]) -> str:
    return unique_name(f"{name}_", taken) if name in taken else name


def write_centroids(path: Path, centroids: Array, columns: Columns) -> None:
    """Row i is cluster i. There is no other column, so that the file can serve as a start."""
    batch = pa.record_batch(*value_columns(centroids, columns, path.suffix == ".csv"))
    with table_file(path, batch.schema) as write:
        write(batch)


@dataclass(frozen=True)
class Labelled:
    """An input with its per-row output."""

    table: Table
    labels: Callable[[int, int], Array]
    distances: Callable[[int, int], Array]
    progress: Callable[[int], None] | None

    def batches(self, most_rows: int) -> Iterator[tuple[int, Any]]:
        """Record batches of id, label and distance, each with its first row. Without ids, rows are numbered."""
        table, start = self.table, 0
        numbers = (np.arange(at, min(at + most_rows, table.n_rows)) for at in range(0, table.n_rows, most_rows))
        for ids in map(to_arrow, numbers) if table.columns.id_position is None else table.ids():
            for at in range(0, len(ids), most_rows):
                part = ids[at : at + most_rows]
                stop = start + len(part)
                labels = self.labels(start, stop)
                columns = [part, to_arrow(labels), to_arrow(self.distances(start, stop), labels >= 0)]
                yield start, pa.record_batch(columns, RESULT_COLUMNS)
                start = stop
                if self.progress is not None:
                    self.progress(stop)


def write_labels(path: Path, labelled: Labelled) -> None:
    batches = (batch for _, batch in labelled.batches(BATCH_ROWS))
    first = next(batches)
    with table_file(path, first.schema) as write:
        write(first)
        for batch in batches:
            write(batch)
