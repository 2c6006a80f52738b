"""Matrix Market files: a banner, the matrix's size, and a line for each entry, in any order."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmrt.data.files import InputFile
from kmrt.data.formats.sparse.table import Entries, SparseTable, check_shape
from kmrt.data.formats.sparse.words import LONGEST_LINE, Words, chunks, open_text
from kmrt.errors import InputError
from kmrt.rows import Csr

_BANNER = re.compile(r"%%?matrixmarket\s+matrix\s+(coordinate|array)\s+([\w-]+)\s+([\w-]+)")
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}  # the factor across the diagonal


class _Header(NamedTuple):
    shape: tuple[int, int]
    n_entries: int
    words: int  # on a line: a value alone, a place alone, or a place and a value
    mirror: int
    n_lines: int


class MarketTable(SparseTable):
    format = "Matrix Market"

    def _pieces(self, file: InputFile) -> Iterator[Csr]:
        with open_text(file, self.options.encoding) as text:
            header = self._header(file, text)
            yield from self.in_rows(file, self._entries(file, text, header), header.shape)

    def _header(self, file: InputFile, text: io.TextIOWrapper) -> _Header:
        lines = enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1)
        filled = ((number, line.strip()) for number, line in lines if line.strip())
        if not (banner := _BANNER.fullmatch(next(filled, (0, ""))[1].lower())) or banner[3] not in _MIRRORS:
            raise InputError(f"{file.name} does not begin like '%%MatrixMarket matrix coordinate real general'")
        is_array, kind, mirror = banner[1] == "array", banner[2], _MIRRORS[banner[3]]
        if kind not in ("real", "double", "integer", "unsigned-integer", "pattern"):
            raise InputError(f"{file.name} holds values of type {kind[:40]}, and only real numbers can be clustered")
        number, line = next((pair for pair in filled if not pair[1].startswith("%")), (0, ""))
        if not re.fullmatch(r"\d{1,18}" + r"\s+\d{1,18}" * (2 - is_array), line):
            wanted = "rows and columns" if is_array else "rows, columns and entries"
            raise InputError(f"{file.name}{f', line {number}' * bool(number)}: the numbers of {wanted} are missing")
        n_rows, n_columns, *declared = map(int, line.split())
        check_shape(file, n_rows, n_columns)
        if mirror and n_rows != n_columns:
            raise InputError(f"{file.name} says that it is {banner[3]}, but it is not square")
        self.lines.update(header=number)
        in_full = n_rows * (n_rows + mirror) // 2 if mirror else n_rows * n_columns
        words = 1 if is_array else 2 if kind == "pattern" else 3
        return _Header((n_rows, n_columns), declared[0] if declared else in_full, words, mirror, number)

    def _entries(self, file: InputFile, text: io.TextIOWrapper, header: _Header) -> Iterator[Entries]:
        count = side = 0  # the side of the diagonal that half a matrix lists
        for line, content in chunks(file, text, header.n_lines + 1):
            words = Words(file, line, content, b"%")
            if (wrong := (words.counts != header.words) & (words.counts > 0)).any():
                found = f"{words.counts[wrong.argmax()]:,} numbers where an entry has {header.words}"
                raise InputError(f"{file.name}, line {line + wrong.argmax()}: it has {found}")
            numbers, firsts = words.numbers(), np.arange(0, len(words.starts), header.words)
            if count + len(firsts) > header.n_entries:
                raise words.error(
                    firsts[header.n_entries - count], f"is past the {header.n_entries:,} declared entries"
                )
            if header.words == 1:
                rows, columns = _places(count + firsts, header)
            else:
                rows = words.indexes(numbers, firsts, 1, header.shape[0], "row") - 1
                columns = words.indexes(numbers, firsts + 1, 1, header.shape[1], "column") - 1
            values = np.ones(len(firsts)) if header.words == 2 else numbers[header.words - 1 :: header.words]
            yield rows, columns, values
            if header.mirror:
                sides = np.sign(rows - columns)
                across = sides != 0
                side = side or sides[across][:1].sum()
                if (wrong := sides * side < 0).any():  # mirroring both halves would double them
                    problem = "begins an entry across the diagonal from the others, so the banner must say general"
                    raise words.error(firsts[wrong.argmax()], problem)
                yield columns[across], rows[across], header.mirror * values[across]
            count += len(firsts)
            self.lines += {"entry" if kind == "row" else kind: n for kind, n in words.lines.items()}
        if count < header.n_entries:
            raise InputError(f"{file.name} is truncated: it declares {header.n_entries:,} entries, and has {count:,}")

    def _place(self, shard: int, row: int, column: int | None) -> str:
        return f"row {row + 1}" + ("" if column is None else f", column {column + 1}{self._named(column)}")


def _places(positions: np.ndarray, header: _Header) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of values that are listed column by column: all, or those below the diagonal."""
    n_rows, skipped = header.shape[0], header.mirror < 0
    if not header.mirror:
        return positions % n_rows, positions // n_rows
    starts = np.append(0, np.arange(n_rows - skipped, 0, -1).cumsum())
    columns = np.searchsorted(starts, positions, side="right") - 1
    return positions - starts[columns] + columns + skipped, columns
