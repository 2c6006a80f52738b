"""Choosing the columns to cluster, the id and the weights."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from kmrt.data.account import NAMES_SHOWN, listed
from kmrt.data.fields import HOLDS_TEXT, Field
from kmrt.data.listing import PARTITION
from kmrt.data.source import Columns, ReadOptions
from kmrt.errors import InputError

RESULT_COLUMNS = ["id", "label", "distance"]
EXCLUDED = "it is in --exclude"
CATEGORIES_ADVICE = "to cluster words as categories, name their columns in --categorical"
LEVEL_MARK = " / "  # between the parts of a name that comes from several header lines


@dataclass(frozen=True)
class Choice:
    """Positions, from 0, among one file's fields."""

    fields: Sequence[Field]
    used: list[int]
    id: int | None
    weights: int | None
    left_out: dict[int, str]  # with the reason
    is_default: bool  # neither --columns nor a model named the columns, so no number may go unaccounted for

    @property
    def numbers(self) -> list[int]:
        """Return every field that is read as numbers."""
        return self.used if self.weights is None else [*self.used, self.weights]

    @property
    def first(self) -> Field:
        """Return the first field of numbers that is clustered. A table of categories has none."""
        return self.fields[self.used[0]] if self.used else Field(self.fields[0].name)

    def key(self, position: int) -> str | int:
        """Return a field's name, or else its position from 1."""
        return self.fields[position].name or position + 1

    def label(self, position: int) -> str:
        return repr(self.key(position))

    def columns(self, count: int) -> Columns:
        first = self.first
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


def _plain(name: str) -> str:
    """A leading minus is kept, or `-income` would find `income`."""
    return re.sub(r"[\s_]|(?<!^)-", "", unicodedata.normalize("NFKC", name).casefold().strip().removeprefix("'"))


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

    def listed(self, positions: Sequence[int]) -> str:
        return listed([self.fields[at].name or at + 1 for at in positions])

    def missing(self, name: str) -> InputError:
        has = f"its columns are {self.listed(range(len(self.fields)))}"
        if name.lstrip().startswith(("-", "!", "^", "~")):
            has = "to leave a column out, name it in --exclude"
        elif not self._exact:
            has = f"it names no columns, so give positions from 1 to {len(self.fields)}"
        return InputError(f"{self.file_name} has no column {name!r}: {has}")


def find_columns(fields: Sequence[Field], words: Sequence[str], file_name: str) -> list[int]:
    """Return the positions that names, positions from 1 and ranges stand for, each once."""
    find = _Finder(fields, file_name)
    return list(dict.fromkeys(at for word in words for at in find.many(word)))


def _same_as(like: Columns, find: _Finder) -> tuple[list[int], int | None]:
    """Return the fields that match those of a model or an earlier shard (none if there is no telling), and its id."""
    fields = find.fields

    def has(at: int, name: str | None) -> bool:
        return name == fields[at].name or name in (fields[at].name or "").split(LEVEL_MARK)

    if len(fields) == like.input_width and like.positions:
        if fields[0].name is None:
            return like.positions, like.id_position
        if like.names and all(map(has, like.positions, like.names)):
            is_in_place = like.id_position is None or has(like.id_position, like.id_name)
            return like.positions, like.id_position if is_in_place else find.named(like.id_name or "")
    if fields[0].name is None:
        return [], None
    carried = None if like.id_name is None else find.named(like.id_name)
    if like.vector is not None and (vector := find.named(like.vector)) is not None:
        return [vector], carried
    used = []
    for name in like.names or []:
        if (position := find.named(name)) is None:
            raise find.missing(name)
        used.append(position)
    return used, carried


def _by_default(find: _Finder, free: list[int], where: str, may_be_none: bool) -> tuple[list[int], dict[int, str]]:
    """Return the measurements or the one column of vectors, and the reasons for leaving out the rest."""
    fields = find.fields
    vectors = [at for at in free if fields[at].is_vector and not fields[at].doubt]
    if len(vectors) > 1:
        raise InputError(f"{find.file_name} has the list columns {find.listed(vectors)}; choose with --columns")
    reasons = {at: reason for at in free if (reason := fields[at].no_feature or fields[at].unusable)}
    if vectors:
        return vectors, dict.fromkeys(free, f"the vectors are in {find.listed(vectors)}") | reasons
    for at in free:
        if doubt := fields[at].doubt:
            place = f"{find.file_name}{where}, column {find.listed([at])}"
            raise InputError(f"{place}: {doubt}, or leave it out with --exclude")
    if [(field.name or "").rstrip("_") for field in fields[:3]] == RESULT_COLUMNS:
        reasons |= dict.fromkeys({1, 2}.intersection(free), "it is from an earlier kmrt result")
    if not (used := [at for at in free if at not in reasons]) and not may_be_none:
        why = "; ".join(f"{find.listed([at])}: {reason}" for at, reason in list(reasons.items())[:NAMES_SHOWN])
        advice = "; --columns overrules that" * any(not fields[at].unusable for at in reasons)
        if any((fields[at].unusable or "").startswith(HOLDS_TEXT) for at in reasons):
            advice += f"; {CATEGORIES_ADVICE}"
        place = find.file_name + (where and f"{where},")
        raise InputError(f"{place} has no column of numbers to cluster" + (why and f" ({why}){advice}"))
    return used, reasons


def choose(
    fields: Sequence[Field], options: ReadOptions, like: Columns | None, file_name: str, where: str = ""
) -> Choice:
    """Take the user's choice; else the columns of `like`; else every measurement. `where` places the first row."""
    find = _Finder(fields, file_name)
    carried, weights = find.one(options.id_column), find.one(options.weights)
    used = [at for word in options.columns for at in find.many(word)]
    keys = {_plain(found[0].partition("=")[0]) for found in PARTITION.finditer(file_name)}
    in_file = (word for word in options.exclude if _plain(word) not in keys or find.named(word) is not None)
    excluded = {at for word in in_file for at in find.many(word)}
    reasons: dict[int, str] = {}
    otherwise = "not in --columns"
    may_be_none = bool(options.categorical) if like is None else not like.count
    if like is not None and not used:
        used, same_id = _same_as(like, find)
        carried = same_id if carried is None and same_id not in excluded else carried
        otherwise = "not among the columns of the model"
    is_default, taken = not used and (like is None or like.count > 0), {*used, weights, *excluded}
    if carried is None:
        ranks = ((field.id_rank, at) for at, field in enumerate(fields) if field.id_rank is not None)
        carried = min((rank for rank in ranks if rank[1] not in taken), default=(0, None))[1]
    if is_default:
        free = [at for at in range(len(fields)) if at != carried and at not in taken]
        used, reasons = _by_default(find, free, where, may_be_none)
    if not (used := [at for at in used if at not in excluded]) and not may_be_none:
        raise InputError("--exclude leaves no column to cluster")
    if len(set(used)) < len(used):
        raise InputError("--columns names a column twice")
    if len(used) > 1 and any(fields[at].is_vector for at in used):
        raise InputError(f"{file_name}: a list column is clustered alone; choose it, or the others, with --columns")
    for at in used:
        if fields[at].unusable and fields[at].doubt:
            raise InputError(f"{file_name}, column {find.listed([at])}: {fields[at].doubt}")
    taken, reasons = {*used, carried, weights}, reasons | dict.fromkeys(excluded, EXCLUDED)
    left_out = {at: reasons.get(at, otherwise) for at in range(len(fields)) if at not in taken}
    return Choice(fields, used, carried, weights, left_out, is_default)
