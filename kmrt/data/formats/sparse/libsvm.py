"""libsvm and SVMlight files: each line has a target, which is not clustered, and pairs of index:value."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from scipy import sparse

from kmrt.data.account import Account
from kmrt.data.arrow import to_arrow
from kmrt.data.fields import Field
from kmrt.data.files import InputFile
from kmrt.data.formats.format import Request
from kmrt.data.formats.sparse.table import MOST_COLUMNS, PIECE_ENTRIES, SparseTable
from kmrt.data.formats.sparse.words import Words, chunks, open_text
from kmrt.data.source import Columns
from kmrt.errors import InputError
from kmrt.rows import Array, Csr

_COLON = ord(":")
_STATED = re.compile(rb"(?m)^# Column indices are (zero|one)-based")  # as scikit-learn writes it


def _roles(file: InputFile, words: Words) -> tuple[Array, Array]:
    """Return which words are targets, and which come before a colon. A line of several labels may have none."""
    keys, values = words.bytes[words.ends] == _COLON, words.bytes[words.starts - 1] == _COLON
    targets = np.zeros(len(keys), np.bool_)
    targets[words.line_starts[:-1][words.counts > 0]] = True
    # The text's first word is preceded by its last byte, which ends a line too.
    if (ambiguous := targets & keys & (words.bytes[words.starts - 1] == ord("\n"))).any():
        advice = "remove the weights, or begin each line that has no target with a space"
        raise words.error(int(ambiguous.argmax()), f"begins a pair that may be XGBoost's label:weight; {advice}")
    targets &= ~keys & ~values
    colons = np.flatnonzero(words.bytes == _COLON)
    paired = np.append(words.starts[1:] == words.ends[:-1] + 1, False) & keys
    if (wrong := ~targets & np.where(keys, values | ~paired, ~np.roll(paired, 1))).any():
        raise words.error(int(wrong.argmax()), "is not part of a pair of index:value")
    if len(colons) != keys.sum():
        stray = np.setdiff1d(colons, words.ends[keys])[0]
        raise InputError(f"{file.name}, line {words.line_at(stray)}: a colon is not part of a pair of index:value")
    return targets, keys


class LibsvmTable(SparseTable):
    format = "libsvm"
    fields = (Field("target"),)

    def __init__(self, request: Request) -> None:
        self._first = request.options.first_index
        self._extremes: dict[bool, tuple[int, str]] = {}  # the highest index and the lowest, with their places
        self._gaps: dict[InputFile, list[Array]] = {}  # for each line that is no row, the rows before it
        self._has_queries = False
        super().__init__(request)

    def _chunks(self, file: InputFile) -> Iterator[Words]:
        with open_text(file, self.options.encoding) as text:
            for line, content in chunks(file, text):
                if line == 1 and self._first is None and (stated := _STATED.search(content, 0, 4096)):
                    self._first = int(stated[1] == b"one")
                yield Words(file, line, content, b"#", _COLON)

    def _pieces(self, file: InputFile) -> Iterator[Csr]:
        n_rows, gaps = 0, self._gaps.setdefault(file, [])
        for words in self._chunks(file):
            keys = _roles(file, words)[1]
            queries = keys & (words.ends - words.starts == len(b"qid"))
            for offset, letter in enumerate(b"qid"):
                queries[queries] = words.bytes[words.starts[queries] + offset] == letter
            keys, self._has_queries = keys & ~queries, self._has_queries or bool(queries.any())
            numbers, pairs = words.numbers(keys | np.roll(keys, 1)), np.flatnonzero(keys)
            indexes = words.indexes(numbers, pairs, 0, MOST_COLUMNS - 1, "column's index")
            for highest, at in ((True, indexes.argmax()), (False, indexes.argmin())) if len(pairs) else ():
                found = int(indexes[at]), f"{file.name}, line {words.line_at(words.starts[pairs[at]])}"
                known = self._extremes.get(highest, found)
                self._extremes[highest] = (max if highest else min)(known, found, key=lambda extreme: extreme[0])
            is_row = words.counts > 0
            gaps.append(n_rows + is_row.cumsum()[~is_row])
            self.lines += words.lines
            if is_row.any():
                indptr = np.append(np.searchsorted(pairs, words.line_starts[:-1][is_row]), len(pairs))
                shape = len(indptr) - 1, int(indexes.max(initial=0)) + 1
                yield self.cleaned(file, n_rows, sparse.csr_array((numbers[pairs + 1], indexes, indptr), shape=shape))
                n_rows += shape[0]

    def _columns(self) -> Columns:
        """An input whose indexes begin at 1 is one column wider than its rows, and that tells later inputs."""
        like = self._like
        count = like.count if like else len(self.names) if self.names else None
        if not self._extremes and count is None:
            raise InputError(f"there is no pair of index:value in {self.title}")
        if self._first is None and like and like.input_width and not (like.positions or like.vector):
            self._first = like.input_width - like.count
        if self._first is None:
            self._first = self._guess_first(count)
        count = count or self._extremes[True][0] + 1 - self._first
        for index, place in self._extremes.values():
            if not self._first <= index < count + self._first:
                whose = "the model's" if like else "the"
                raise InputError(f"{place}: the index {index} is outside {whose} columns, {self._range(count)}")
        for start in range(0, self.nonzeros if self._first else 0, PIECE_ENTRIES):
            self._indices.put(start, self._indices.get(start, min(start + PIECE_ENTRIES, self.nonzeros)) - 1)
        self.notes.append(f"The columns' indexes run from {self._range(count)}")
        return Columns(count, input_width=count + self._first)

    def _range(self, count: int) -> str:
        return f"{self._first} to {count - 1 + (self._first or 0):,}"

    def _guess_first(self, count: int | None) -> int:
        """Where the columns already have a meaning, a wrong guess would shift them all, so there is none."""
        if not self._extremes or self._extremes[False][0] == 0:
            return 0
        if count is None or self._extremes[True][0] >= count:
            return 1
        raise InputError(
            f"{self.title} has neither the index 0 nor {count:,}, so it does not show where its indexes begin; give "
            "--first-index 0 if scikit-learn wrote it, or --first-index 1 if it follows libsvm"
        )

    def cells(self, shard: int, positions: list[int]) -> Iterator[Any]:
        file = self.shards[shard].file
        for words in self._chunks(file):
            firsts = words.line_starts[:-1][words.counts > 0]
            yield pa.record_batch([words.texts(_roles(file, words)[0]).take(to_arrow(firsts))], ["target"])

    def account(self) -> Account:
        left_out = [("target", "it is not a feature; --keep target carries it to the labels")]
        return replace(super().account(), left_out=left_out + [("qid", "it names a query")] * self._has_queries)

    def _place(self, shard: int, row: int, column: int | None) -> str:
        line = row + 1 + sum(int((rows <= row).sum()) for rows in self._gaps[self.shards[shard].file])
        return f"line {line}" + (
            "" if column is None else f", index {column + (self._first or 0)}{self._named(column)}"
        )
