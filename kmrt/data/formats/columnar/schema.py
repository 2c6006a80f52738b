"""What a table's Arrow columns are: by their types and the stored index, and then by their names and first values."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kmrt.data.cells import is_number
from kmrt.data.columns import Choice
from kmrt.data.fields import DATES, EMPTY, LEAST_FIRST_ID, VECTOR_NAME, Field, are_plain, describe, may_be_no_feature
from kmrt.errors import InputError, printable

SPARK_TYPE = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


class _PandasMetadata(msgspec.Struct):
    index_columns: list[Any] = []


class _DatasetInfo(msgspec.Struct):
    features: dict[str, Any] = {}


class _DatasetsMetadata(msgspec.Struct):
    info: _DatasetInfo


def is_string(kind: Any) -> bool:
    return (
        getattr(kind, "value_type", kind) in (pa.string(), pa.large_string(), pa.string_view()) and not kind.num_fields
    )


def is_spark_vector(kind: Any) -> bool:
    return bool(pa.types.is_struct(kind) and kind.names == SPARK_TYPE.names)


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


def nests_numbers(kind: Any) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return number_type(kind) is not None or any(nests_numbers(kind.field(at).type) for at in range(kind.num_fields))


def _by_type(name: str, kind: Any, is_index: bool) -> Field:
    if pa.types.is_null(kind):
        return Field(name, EMPTY)
    if number_type(element(kind)) is not None:
        return Field(name, is_vector=is_vector(kind))
    is_date = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    unusable = DATES if is_date else f"it holds {printable(str(kind))[:80]}"
    if nests_numbers(kind) or ("binary" in str(kind) and VECTOR_NAME.search(name)):
        return Field(name, unusable, doubt=f"{unusable}; store its numbers as columns, or as one column of lists")
    may_be_id = not kind.num_fields and (is_index or (may_be_no_feature(name) and not is_date))
    return Field(name, unusable, id_rank=3 if may_be_id else None)


def _metadata(schema: Any, key: bytes, kind: type) -> Any:
    """Return what a library has noted under its key, or None."""
    try:
        return msgspec.json.decode((schema.metadata or {}).get(key, b""), type=kind)
    except (msgspec.DecodeError, UnicodeError):
        return None


def _stored_index(schema: Any) -> list[Any]:
    return list(noted.index_columns) if (noted := _metadata(schema, b"pandas", _PandasMetadata)) else []


def _class_labels(schema: Any) -> set[str]:
    features = noted.info.features if (noted := _metadata(schema, b"huggingface", _DatasetsMetadata)) else {}
    return {name for name, kind in features.items() if isinstance(kind, dict) and kind.get("_type") == "ClassLabel"}


def first_cells(column: Any) -> list[str]:
    return [str(value).strip() for value in column.to_pylist() if value is not None]


def _of_strings(field: Field, cells: Sequence[str]) -> Field:
    if not (field.unusable or field.is_vector) and (field.unit or any("," in cell for cell in cells)):
        problem = f"it holds numbers as text, such as {max(cells, key=len)[:30]!r}"
        return field._replace(unusable=problem, doubt=None if field.no_feature else f"{problem}; store them as numbers")
    return field


def read_fields(
    schema: Any, first_rows: Callable[[str], Any], may_reach: Callable[[str, int], bool] = lambda name, bound: True
) -> list[Field]:
    """Ask for the first rows only of those columns whose type and name leave a question.

    `may_reach` tells whether a column of whole numbers may have values as large as a bound.
    """
    index, names, types = _stored_index(schema), schema.names, schema.types
    samples: list[Any] = [_by_type(name, kind, name in index) for name, kind in zip(names, types, strict=True)]
    numeric = [at for at, field in enumerate(samples) if not field.unusable]
    first = next((at for at in numeric if not may_be_no_feature(names[at])), None)

    def is_open(at: int) -> bool:
        name, kind = names[at], types[at]
        if number_type(kind) is None or pa.types.is_boolean(kind):
            return is_string(kind)
        if name in index or may_be_no_feature(name):
            return True
        return pa.types.is_integer(kind) and kind.bit_width > 16 and (at == first or may_reach(name, LEAST_FIRST_ID))

    for at in filter(is_open, range(len(names))):
        cells = first_cells(first_rows(names[at]))
        if is_string(types[at]) or any(map(is_number, cells)):
            samples[at] = cells
    for at in (at for at, kind in enumerate(types) if is_vector(kind) and is_string(element(kind))):
        cells = [cell for row in first_rows(names[at]).to_pylist() for cell in row or () if cell]
        if are_plain(cells) and (VECTOR_NAME.search(names[at]) or any("." in cell for cell in cells)):
            problem = f"it holds lists of numbers as text, such as {cells[0][:30]!r}"
            samples[at] = Field(names[at], problem, doubt=f"{problem}; store them as numbers")
    for name in _class_labels(schema).intersection(names):
        samples[names.index(name)] = Field(name, no_feature="it is declared a class label")
    fields = describe(names, samples, [at for at, name in enumerate(names) if name in index])
    return [_of_strings(field, samples[at]) if is_string(types[at]) else field for at, field in enumerate(fields)]


def require_distinct_names(schema: Any, file_name: str) -> None:
    if len(set(schema.names)) < len(schema):
        raise InputError(f"{file_name} has two columns of the same name")


def require_numbers(choice: Choice, file_name: str) -> None:
    """Refuse a chosen column whose type gives no numbers."""
    for at in choice.numbers:
        field = choice.fields[at]
        if field.unusable not in (None, EMPTY) or (at == choice.weights and field.is_vector):
            reason = field.unusable or "a weight is one number, not a list"
            raise InputError(f"{file_name}, column {choice.label(at)}: {reason}")


def names_of(choice: Choice, positions: Sequence[int]) -> list[str]:
    return [choice.fields[at].name or "" for at in positions]


def wider_id_type(earlier: Any, kind: Any, place: str) -> Any:
    """Return one type for the ids of earlier shards and those of another."""
    if pa.types.is_nested(kind):
        raise InputError(f"{place}: an id is one value, not a list or a record")
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    schemas = [pa.schema({"id": earlier}), pa.schema({"id": pa.string() if kind == pa.string_view() else kind})]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        raise InputError(f"{place}: its ids are {kind}, but earlier ones are {earlier}") from None


def place_of(choice: Choice, row: int, column: int | None) -> str:
    place = f"row {row} (counting from 0)"
    if column is None:
        return place
    if choice.first.is_vector:
        return f"{place}, column {choice.label(choice.used[0])}, element {column}"
    return f"{place}, column {choice.label(choice.used[column])}"
