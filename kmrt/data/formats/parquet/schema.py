"""What a Parquet file's columns are: by its schema and its stored index, and then by their names and first values."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kmrt.data.cells import is_number
from kmrt.data.fields import COMPACT_DATE, DATES, SAMPLE_ROWS, Field, describe, may_be_no_feature
from kmrt.errors import printable

SPARK_VECTOR = ["type", "size", "indices", "values"]
VECTOR_NAME = re.compile(r"emb|vec|feature", re.IGNORECASE)
FEW_WORDS = 3


class _PandasMetadata(msgspec.Struct):
    index_columns: list[Any] = []


def is_string(kind: Any) -> bool:
    return (
        getattr(kind, "value_type", kind) in (pa.string(), pa.large_string(), pa.string_view()) and not kind.num_fields
    )


def is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == SPARK_VECTOR


def element(kind: Any) -> Any:
    """Return the type of a vector's elements, or any other type as it is."""
    kind = getattr(kind, "storage_type", kind)  # an extension type, such as a tensor
    if is_spark_vector(kind):
        kind = kind.field("values").type
    return kind.value_type if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) else kind


def is_vector(kind: Any) -> bool:
    return bool(element(kind) != getattr(kind, "storage_type", kind))


def number_type(kind: Any) -> np.dtype | None:
    if pa.types.is_dictionary(kind):
        return number_type(kind.value_type)
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind):
        return np.dtype(str(kind))
    return np.dtype(np.float64) if pa.types.is_decimal(kind) or pa.types.is_boolean(kind) else None


def _nests_numbers(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return number_type(kind) is not None or any(_nests_numbers(kind.field(at).type) for at in range(kind.num_fields))


def _by_type(name: str, kind: Any, is_index: bool) -> Field:
    if number_type(element(kind)) is not None:
        return Field(name, is_vector=is_vector(kind))
    is_date = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    unusable = DATES if is_date else f"it holds {printable(str(kind))[:80]}"
    if _nests_numbers(kind) or ("binary" in str(kind) and VECTOR_NAME.search(name)):
        return Field(name, unusable, doubt=f"{unusable}; store its numbers as columns, or as one column of lists")
    may_be_id = not kind.num_fields and (is_index or (may_be_no_feature(name) and not is_date))
    return Field(name, unusable, id_rank=3 if may_be_id else None)


def _stored_index(schema: Any) -> list[Any]:
    try:
        return msgspec.json.decode((schema.metadata or {}).get(b"pandas", b"{}"), type=_PandasMetadata).index_columns
    except (msgspec.DecodeError, UnicodeError):
        return []


def _bounds(metadata: Any, leaf: int, n_groups: int) -> list[str]:
    """Return a column's least and greatest value in each of the first row groups."""
    statistics = (metadata.row_group(group).column(leaf).statistics for group in range(n_groups))
    return [
        str(bound) for each in statistics if each is not None and each.has_min_max for bound in (each.min, each.max)
    ]


def _of_strings(field: Field, cells: Sequence[str], metadata: Any, leaf: int) -> Field:
    if not field.unusable and (field.unit or any("," in cell for cell in cells)):
        problem = f"it holds numbers as text, such as {max(cells, key=len)[:30]!r}"
        return field._replace(unusable=problem, doubt=None if field.no_feature else f"{problem}; store them as numbers")
    is_placeholder = field.unusable and not field.no_feature and len(set(cells)) <= FEW_WORDS
    bounds = _bounds(metadata, leaf, metadata.num_row_groups) if is_placeholder else []  # digits sort before letters
    if late := next(filter(is_number, bounds), None):
        return Field(
            field.name, doubt=f"it has numbers, such as {late[:30]!r}, below its first rows; name it in --columns"
        )
    return field


def read_fields(parquet: Any) -> list[Field]:
    """The first rows are decoded only of those columns whose type and name leave a question."""
    schema, metadata = parquet.schema_arrow, parquet.metadata
    index, names, types = _stored_index(schema), schema.names, schema.types
    samples: list[Any] = [_by_type(name, kind, name in index) for name, kind in zip(names, types, strict=True)]
    leaves = {parquet.schema.column(leaf).path: leaf for leaf in range(metadata.num_columns)}

    def is_open(at: int) -> bool:
        name, kind = names[at], types[at]
        if number_type(kind) is None or pa.types.is_boolean(kind):
            return is_string(kind)
        if name in index or may_be_no_feature(name):
            return True
        is_whole = pa.types.is_integer(kind) and kind.bit_width > 16
        return is_whole and (at == 0 or any(map(COMPACT_DATE.fullmatch, _bounds(metadata, leaves[name], 1))))

    open_questions = list(filter(is_open, range(len(names))))
    for at in open_questions:  # one at a time, as each takes a page of memory
        batch = next(parquet.iter_batches(SAMPLE_ROWS, columns=[names[at]], use_threads=False))
        cells = [str(value).strip() for value in batch[names[at]].to_pylist() if value is not None]
        if is_string(types[at]) or any(map(is_number, cells)):
            samples[at] = cells
    fields = describe(names, samples, [at for at, name in enumerate(names) if name in index])
    for at in open_questions:
        if is_string(types[at]):
            fields[at] = _of_strings(fields[at], samples[at], metadata, leaves[names[at]])
    return fields
