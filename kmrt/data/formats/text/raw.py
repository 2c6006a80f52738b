"""The cells of a chunk of text as they were written, for the columns that are kept or are categories."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
from pyarrow import csv

from kmrt.data.arrow import to_arrow_text
from kmrt.data.formats.text.parse import Parser


def written_cells(parser: Parser, chunk: bytes, positions: Sequence[int], n_rows: int, totals: Collection[int]) -> Any:
    """Return a record batch of the `n_rows` that parsing found. `totals` are the other lines that look like rows."""
    names = list(map(str, positions))
    conversion = csv.ConvertOptions(
        check_utf8=False, column_types=dict.fromkeys(names, pa.string()), include_columns=names
    )
    with suppress(pa.ArrowInvalid):
        table = None if totals else parser.read_clean(chunk, conversion)
        if table is not None and table.num_rows == n_rows:  # so no line was a comment or a header
            return table.combine_chunks().to_batches()[0]
    rows = [line.written for at, line in enumerate(parser.rows(chunk)) if at not in totals]
    return pa.record_batch([to_arrow_text(["".join(row[at : at + 1]) for row in rows]) for at in positions], names)
