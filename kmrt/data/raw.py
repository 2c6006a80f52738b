"""Any columns of a table, as its files have them: to be kept in the results, or read as categories."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

from kmrt.data.columns import find_columns
from kmrt.data.fields import Field
from kmrt.data.listing import partition_values
from kmrt.data.table import Table
from kmrt.errors import InputError

ALL = "all"


def _fields(table: Table) -> list[Field]:
    """Partition keys count as columns, after those of the files."""
    return [*table.shards[0].choice.fields, *map(Field, table.partition_keys)]


class TableColumns:
    """They are looked for in every shard at once, so that one that is missing is refused before any work is done."""

    def __init__(self, table: Table, positions: list[int]) -> None:
        first = table.shards[0]
        self.table, self.positions, fields = table, positions, _fields(table)
        self.fields = [fields[at] for at in positions]
        self._keys = {at: fields[at].name or "" for at in positions if at >= len(first.choice.fields)}
        self.names = [f"x{at + 1}" if (name := fields[at].name) is None else name for at in self.positions]
        self._in_shards, first_names = [], [field.name for field in first.choice.fields]
        stored = {at: name for at, name in zip(positions, self.names, strict=True) if at not in self._keys}
        for shard in table.shards:
            names = first_names if shard.choice is first.choice else [field.name for field in shard.choice.fields]
            is_in_place = names == first_names or None in (names[0], first_names[0])
            found = [*stored] if is_in_place else find_columns(shard.choice.fields, [*stored.values()], shard.file.name)
            self._in_shards.append(found)

    @classmethod
    def named(cls, table: Table, words: Sequence[str]) -> Self:
        return cls(table, find_columns(_fields(table), words, table.shards[0].file.name))

    def _cells(self, shard: int, stored: list[int]) -> Iterator[Any]:
        from kmrt.data.arrow import to_arrow_repeats

        values = partition_values(self.table.shards[shard].file)
        for batch in self.table.cells(shard, stored or [0]):  # any column tells how many rows there are
            batch = batch if stored else batch.select([])
            for at, key in self._keys.items():
                batch = batch.add_column(self.positions.index(at), key, to_arrow_repeats(values.get(key), len(batch)))
            yield batch

    def batches(self) -> Iterator[Any]:
        """Yield record batches that hold every row of the table, in order."""
        for shard, positions in enumerate(self._in_shards):
            yield from filter(len, self._cells(shard, positions))

    @property
    def is_whole_text(self) -> bool:
        """Tell whether these are all the columns of a table of text, in their order."""
        return self.table.format == "text" and self.positions == list(range(len(self.table.shards[0].choice.fields)))

    def lines(self) -> Iterator[Any]:
        """Yield the `batches` of a table of text with one column, which has each row as a line of CSV."""
        from kmrt.data.formats.text.table import TextTable
        from kmrt.data.results.csv_text import kept_lines

        assert isinstance(self.table, TextTable)
        for shard, positions in enumerate(self._in_shards):
            yield from self.table.cells(shard, positions, kept_lines)

    @cached_property
    def types(self) -> list[Any]:
        """Return a type for each column that holds its values in every shard."""
        import pyarrow as pa

        if self.table.format == "text":
            return [pa.string()] * len(self.names)
        kinds = [pa.null()] * len(self.names)
        for shard, positions in enumerate(self._in_shards):
            for at, kind in enumerate(next(self._cells(shard, positions)).schema.types):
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
    kept = TableColumns.named(table, [f"1-{len(_fields(table))}"] if ALL in keep else keep)
    return kept if kept.types else None
