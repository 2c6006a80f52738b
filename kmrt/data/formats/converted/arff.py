"""Weka's ARFF. Its declarations name the columns and say which are numbers; its rows are text with commas."""

import io
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kmrt.data.fields import EMPTY, Field
from kmrt.data.files import InputFile
from kmrt.data.formats.format import Request
from kmrt.data.formats.text.chunks import TextFile, count_lines
from kmrt.data.formats.text.header import Top
from kmrt.data.formats.text.lines import ALIGNED
from kmrt.data.formats.text.table import TextTable
from kmrt.data.spooled import Spooler
from kmrt.errors import InputError

QUOTED = rb"""'(?:[^'\\\r\n]|\\.)*+'|"(?:[^"\\\r\n]|\\.)*+\""""
ATTRIBUTE = re.compile(rb"@attribute\s+(%b|[^\s{]+)\s*(\{|\w+)" % QUOTED, re.IGNORECASE)
QUOTED_CELL = re.compile(rb"(?<![^,\s])(?:%b)" % QUOTED)
SPARSE_ROW = re.compile(rb"^[ \t]*\{", re.MULTILINE)
COMMENT = re.compile(rb"%.*")
SPACES = re.compile(rb"(?<=\S)[ \t]+(?=\S)")
NUMERIC = (b"numeric", b"real", b"integer")
DECLARED = {b"{": "it is declared nominal", b"string": "it is declared a string", b"date": "it is declared a date"}


def _requoted(word: bytes) -> bytes:
    """Return a name or a value in the quotation marks of CSV."""
    if word[:1] in (b"'", b'"'):
        word = re.sub(rb"""\\(['"\\%])""", rb"\1", word[1:-1])
    return b'"%b"' % word.replace(b'"', b'""')


class ArffTable(TextTable):
    format = "ARFF"

    def __init__(self, request: Request) -> None:
        self._types: dict[str, list[bytes]] = {}  # of the attributes, by the file's name
        spooler, options = Spooler(converts=True), request.options
        files = [spooler.add(file, file.name, self._as_csv(file, options.encoding)) for file in request.files]
        options = replace(options, header=True, delimiter=",", decimal=".", encoding="utf-8")
        super().__init__(request._replace(files=list(files), options=options))

    def _as_csv(self, file: InputFile, encoding: str | None) -> Iterator[bytes]:
        """Each declaration becomes an empty comment, and `@data` the header."""
        names, n_lines, is_in_rows = [], 0, False
        types = self._types[file.name] = list[bytes]()
        for chunk in TextFile(file, encoding).chunks(0, ALIGNED, 1):
            lines = io.BytesIO(chunk if b"\n" in chunk else chunk.replace(b"\r", b"\n"))
            while not is_in_rows and (line := lines.readline()):
                n_lines, line = n_lines + 1, line.strip()
                if (found := ATTRIBUTE.match(line)) and found[2].lower() in (*NUMERIC, *DECLARED):
                    names.append(_requoted(found[1]))
                    types.append(found[2].lower())
                elif line.lower().startswith(b"@attribute") or line[:1] not in b"%@":
                    problem = f"expected an attribute that is no relation, or @data, not {line[:60].decode('latin1')!r}"
                    raise InputError(f"{file.name}, line {n_lines}: {problem}")
                is_in_rows = line.lower().startswith(b"@data")
                yield (b",".join(names) if is_in_rows else b"#" * bool(line)) + b"\n"
            rows = lines.read()
            if b"{" in rows and (sparse := SPARSE_ROW.search(rows)):
                place = f"{file.name}, line {n_lines + count_lines(rows[: sparse.end()])}"
                raise InputError(f"{place}: sparse ARFF is not read; save it from Weka as plain ARFF or as libsvm")
            n_lines += count_lines(rows)
            if len(names) > 1 and b"," not in COMMENT.sub(b"", rows[:4096]) and b"'" not in rows and b'"' not in rows:
                rows = SPACES.sub(b",", rows)  # Weka takes tabs and spaces for commas
            yield QUOTED_CELL.sub(lambda cell: _requoted(cell[0]), rows) if b"'" in rows else rows
        if not is_in_rows:
            raise InputError(f"{file.name} ends before its line @data")

    def _describe(self, file: InputFile, top: Top, sample: Sequence[Sequence[str]]) -> list[Field]:
        fields, types = super()._describe(file, top, sample), self._types[file.name]
        if len(types) != len(fields):
            raise InputError(f"{file.name} declares {len(types)} attributes, but its rows have {len(fields)} fields")
        for at, (field, kind) in enumerate(zip(fields, types, strict=True)):
            if kind in DECLARED and not field.no_feature:
                fields[at] = field._replace(no_feature=DECLARED[kind], doubt=None, is_vector=False, length=0)
            elif kind in NUMERIC and field.unusable == EMPTY:
                fields[at] = Field(field.name)
        return fields
