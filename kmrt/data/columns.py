"""Choosing the columns to cluster, the id and the weights, and saying what was chosen."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kmrt.data.source import Columns, ReadOptions
from kmrt.errors import InputError

ROW_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")
FIRST_INDEX = re.compile(r"|#|index|row ?names?", re.IGNORECASE)
ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid))|.*[a-z](Id|ID)")
RESULT_COLUMNS = ["id", "label", "distance"]
EMPTY = "it is empty"
NAMES_SHOWN = 20


class Field(NamedTuple):
    """A column, as the file has it."""

    name: str | None = None  # None in a file that names no columns
    unusable: str | None = None  # why it holds no numbers
    is_text: bool = False
    is_vector: bool = False


@dataclass(frozen=True)
class Choice:
    """Positions, from 0, among one file's fields."""

    fields: Sequence[Field]
    used: list[int]
    id: int | None
    weights: int | None
    left_out: dict[int, str]  # with the reason

    @property
    def numbers(self) -> list[int]:
        """Every field that is read as numbers."""
        return self.used if self.weights is None else [*self.used, self.weights]

    def label(self, position: int) -> str:
        return _label(self.fields, position)

    def columns(self, count: int) -> Columns:
        first = self.fields[self.used[0]]
        named = first.name is not None and not first.is_vector
        return Columns(
            count,
            names=[self.fields[at].name or "" for at in self.used] if named else None,
            vector=first.name if first.is_vector else None,
            positions=None if first.is_vector else self.used,
            input_width=len(self.fields),
            id_name=None if self.id is None else self.fields[self.id].name,
            id_position=self.id,
        )

    def notes(self) -> list[str]:
        notes = [f"Columns used: {_listed(self.fields, self.used)}"]
        if self.id is not None:
            notes.append(f"Column {self.label(self.id)} is carried as the id, not clustered")
        if self.weights is not None:
            notes.append(f"Column {self.label(self.weights)} holds the weights")
        for reason in list(dict.fromkeys(self.left_out.values()))[:NAMES_SHOWN]:
            positions = [at for at, why in self.left_out.items() if why == reason]
            notes.append(f"Left out {_listed(self.fields, positions)}: {reason}")
        return notes


def _label(fields: Sequence[Field], position: int) -> str:
    return repr(fields[position].name) if fields[position].name else str(position + 1)


def _listed(fields: Sequence[Field], positions: Sequence[int]) -> str:
    labels = [_label(fields, at) for at in positions]
    if len(labels) > NAMES_SHOWN:
        return f"{', '.join(labels[:3])}, ..., {labels[-1]} ({len(labels):,} columns)"
    return ", ".join(labels)


def _plain(name: str) -> str:
    return re.sub(r"^'|[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def shares_names(fields: Sequence[Field], columns: Columns) -> bool:
    return not {_plain(field.name) for field in fields if field.name}.isdisjoint(map(_plain, columns.names or []))


class _Finder:
    """Finds a field by its name, exact or else apart from case and spacing, or by its position."""

    def __init__(self, fields: Sequence[Field], file_name: str) -> None:
        self.fields, self.file_name = fields, file_name
        self._exact: dict[str, list[int]] = {}
        self._loose: dict[str, list[int]] = {}
        for at, field in enumerate(fields):
            if field.name is not None:
                self._exact.setdefault(field.name, []).append(at)
                self._loose.setdefault(_plain(field.name), []).append(at)

    def named(self, name: str) -> int | None:
        found = self._exact.get(name) or self._loose.get(_plain(name), [])
        if len(found) > 1 and name:
            raise InputError(f"{self.file_name} has {len(found)} columns named {name!r}; give a position instead")
        return found[0] if found else None

    def many(self, word: str) -> Sequence[int]:
        if (span := re.fullmatch(r"\s*(\d{1,9})(?:-(\d{1,9}))?\s*", word)) is None or word in self._exact:
            if (found := self.named(word)) is None:
                raise self.missing(word)
            return [found]
        first, last = int(span[1]), int(span[2] or span[1])
        if not 1 <= first <= last <= len(self.fields):
            raise InputError(f"{self.file_name} has no column {word}: positions run from 1 to {len(self.fields)}")
        return range(first - 1, last)

    def one(self, word: str | None) -> int | None:
        if word is None:
            return None
        if len(found := self.many(word)) != 1:
            raise InputError(f"expected one column, not the range {word}")
        return found[0]

    def missing(self, name: str) -> InputError:
        has = f"its columns are {_listed(self.fields, range(len(self.fields)))}"
        if not self._exact:
            has = f"it names no columns, so give positions from 1 to {len(self.fields)}"
        return InputError(f"{self.file_name} has no column {name!r}: {has}")


def _same_as(like: Columns, find: _Finder) -> tuple[list[int], int | None]:
    """The fields that correspond to those of a model or an earlier shard (none if there is no telling), and its id."""
    fields = find.fields
    has_names, same_width = fields[0].name is not None, len(fields) == like.input_width
    if same_width and like.positions and like.names in (None, [fields[at].name for at in like.positions]):
        by_position = like.names is not None or not has_names
        if by_position and like.id_name == (None if like.id_position is None else fields[like.id_position].name):
            return like.positions, like.id_position
    if not has_names:
        return (like.positions, like.id_position) if same_width and like.positions else ([], None)
    carried = None if like.id_name is None else find.named(like.id_name)
    if like.vector is not None and (vector := find.named(like.vector)) is not None:
        return [vector], carried
    used = []
    for name in like.names or []:
        if (position := find.named(name)) is None:
            raise find.missing(name)
        used.append(position)
    return used, carried


def _id_like(fields: Sequence[Field]) -> list[int]:
    """The fields whose names say that they identify a row, likeliest first."""
    found = [
        at
        for at, field in enumerate(fields)
        if field.name is not None and not field.is_vector and field.unusable != EMPTY
        if ID_NAME.fullmatch(field.name)
        or ROW_INDEX.fullmatch(field.name)
        or (at == 0 and FIRST_INDEX.fullmatch(field.name))
    ]
    return sorted(
        found, key=lambda at: (_plain(fields[at].name or "") != "id", not ID_NAME.match(fields[at].name or ""))
    )


def _by_default(find: _Finder, free: list[int], id_like: list[int]) -> tuple[list[int], dict[int, str]]:
    """Every column of numbers that is not an id; or the one list column."""
    fields = find.fields
    reasons = dict.fromkeys(id_like, "it is named like an id")
    if [(field.name or "").rstrip("_") for field in fields[:3]] == RESULT_COLUMNS:
        reasons |= dict.fromkeys({1, 2}.intersection(free), "it is from an earlier kmrt result")
    reasons |= {at: reason for at in free if (reason := fields[at].unusable)}
    vectors = [at for at in free if fields[at].is_vector]
    if len(vectors) > 1:
        raise InputError(f"{find.file_name} has the list columns {_listed(fields, vectors)}; choose with --columns")
    if vectors:
        return vectors, dict.fromkeys(free, f"the vectors are in {_label(fields, vectors[0])}") | reasons
    used = [at for at in free if at not in reasons]
    if not used:
        why = "; ".join(f"{_label(fields, at)}: {reason}" for at, reason in list(reasons.items())[:NAMES_SHOWN])
        raise InputError(f"{find.file_name} has no column of numbers to cluster" + (f" ({why})" if why else ""))
    return used, reasons


def choose(fields: Sequence[Field], options: ReadOptions, like: Columns | None, file_name: str) -> Choice:
    """The user's choice; else the columns of `like`; else every column of numbers that is not an id."""
    find = _Finder(fields, file_name)
    carried, weights = find.one(options.id_column), find.one(options.weights)
    used = [at for word in options.columns for at in find.many(word)]
    reasons: dict[int, str] = {}
    otherwise = "not in --columns"
    if like is not None and not used:
        used, same_id = _same_as(like, find)
        carried = same_id if carried is None else carried
        otherwise = "not among the columns of the model"
    taken = {*used, weights}
    id_like = [at for at in _id_like(fields) if at not in taken]
    if carried is None:
        carried = next(iter(id_like), 0 if fields[0].is_text and 0 not in taken else None)
    if not used:
        used, reasons = _by_default(find, [at for at in range(len(fields)) if at not in (carried, weights)], id_like)
    if len(set(used)) < len(used):
        raise InputError("--columns names a column twice")
    if len(used) > 1 and any(fields[at].is_vector for at in used):
        raise InputError(f"{file_name}: a list column is clustered alone; choose it, or the others, with --columns")
    taken = {*used, carried, weights}
    left_out = {at: reasons.get(at, otherwise) for at in range(len(fields)) if at not in taken}
    return Choice(fields, used, carried, weights, left_out)
