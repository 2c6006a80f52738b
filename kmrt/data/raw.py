"""Any columns of a table, as its files have them: to be kept in the results, or read as categories."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

from kmrt.data.columns import find_columns
from kmrt.data.table import Table
from kmrt.errors import InputError

ALL = "all"


class TableColumns:
    """They are looked for in every shard at once, so that one that is missing is refused before any work is done."""

    def __init__(self, table: Table, positions: list[int]) -> None:
        first = table.shards[0]
        self.table, self.positions, fields = table, positions, first.choice.fields
        self.names = [f"x{at + 1}" if (name := fields[at].name) is None else name for at in self.positions]
        self._in_shards, first_names = [], [field.name for field in fields]
        for shard in table.shards:
            names = first_names if shard.choice is first.choice else [field.name for field in shard.choice.fields]
            is_in_place = names == first_names or None in (names[0], first_names[0])
            found = self.positions if is_in_place else find_columns(shard.choice.fields, self.names, shard.file.name)
            self._in_shards.append(found)

    @classmethod
    def named(cls, table: Table, words: Sequence[str]) -> Self:
        return cls(table, find_columns(table.shards[0].choice.fields, words, table.shards[0].file.name))

    def batches(self) -> Iterator[Any]:
        """Yield record batches that hold every row of the table, in order."""
        for shard, positions in enumerate(self._in_shards):
            yield from filter(len, self.table.cells(shard, positions))

    @cached_property
    def types(self) -> list[Any]:
        """Return a type for each column that holds its values in every shard."""
        import pyarrow as pa

        if self.table.format == "text":
            return [pa.string()] * len(self.names)
        kinds = [pa.null()] * len(self.names)
        for shard, positions in enumerate(self._in_shards):
            for at, kind in enumerate(next(self.table.cells(shard, positions)).schema.types):
                kind = kind.value_type if pa.types.is_dictionary(kind) else kind
                both = [
                    pa.schema({"": each}) for each in (kinds[at], pa.string() if kind == pa.string_view() else kind)
                ]
                try:
                    kinds[at] = pa.unify_schemas(both, promote_options="permissive").types[0]
                except pa.ArrowException:
                    place = f"{self.table.shards[shard].file.name}, column {self.names[at]!r}"
                    raise InputError(f"{place}: it holds {kind}, but earlier files hold {kinds[at]}") from None
        return kinds


def kept_columns(table: Table, keep: Sequence[str]) -> TableColumns | None:
    """Return the columns that `--keep` names. Those that cannot be read or joined are refused now."""
    if not keep:
        return None
    kept = TableColumns.named(table, [f"1-{len(table.shards[0].choice.fields)}"] if ALL in keep else keep)
    return kept if kept.types else None
