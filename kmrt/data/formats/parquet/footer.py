"""What a Parquet file's footer and first rows tell, so that columns need not be decoded to know it."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from kmrt.data.fields import SAMPLE_ROWS, Field
from kmrt.data.formats.columnar.schema import read_fields
from kmrt.data.formats.columnar.values import lengths_of


def chunks_of(metadata: Any, group: int) -> Iterator[Any]:
    return map(metadata.row_group(group).column, range(metadata.num_columns))


def _bounds(chunk: Any) -> tuple[Any, Any] | None:
    statistics = chunk.statistics
    return (statistics.min, statistics.max) if statistics is not None and statistics.has_min_max else None


def first_rows(parquet: Any, name: str) -> Any:
    """Decode one column at a time, as each takes a page of memory."""
    return next(parquet.iter_batches(SAMPLE_ROWS, columns=[name], use_threads=False))[name]


def fields_of(parquet: Any) -> list[Field]:
    chunks = {chunk.path_in_schema: chunk for chunk in chunks_of(parquet.metadata, 0)}

    def may_reach(name: str, bound: int) -> bool:
        return (bounds := _bounds(chunks[name])) is None or bool(bounds[1] >= bound)

    return read_fields(parquet.schema_arrow, lambda name: first_rows(parquet, name), may_reach)


def may_hold_numbers(metadata: Any, group: int, names: set[str]) -> list[str]:
    """Return those columns of text that may have a number in a row group. Digits and signs sort before letters."""
    chunks = [chunk for chunk in chunks_of(metadata, group) if chunk.path_in_schema in names] if names else []
    return [chunk.path_in_schema for chunk in chunks if not str((_bounds(chunk) or "0")[0])[:1].isalpha()]


def may_have_nulls(metadata: Any, names: set[str]) -> bool:
    for group in range(metadata.num_row_groups):
        for column in chunks_of(metadata, group):
            if {column.path_in_schema, column.path_in_schema.split(".list.")[0]} & names and (
                column.statistics is None or not column.statistics.has_null_count or column.statistics.null_count
            ):
                return True
    return False


def vector_length(parquet: Any, name: str) -> int:
    """Return the length of the first vector, or 0 if there is none."""
    if isinstance(kind := parquet.schema_arrow.field(name).type, pa.FixedSizeListType):
        return int(kind.list_size)
    for batch in parquet.iter_batches(64, columns=[name], use_threads=False):
        if (lengths := lengths_of(batch[0])).any():
            return int(lengths[lengths > 0][0])
    return 0
