"""A sheet of an Excel or OpenDocument workbook, read by calamine. Each of its rows becomes a line of text."""

import io
import re
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from kmrt.data.cells import is_number
from kmrt.data.fields import EMPTY, SAMPLE_ROWS
from kmrt.data.files import InputFile
from kmrt.data.formats.archive import opened_zip
from kmrt.data.formats.containers import pick
from kmrt.data.formats.converted.extents import check_extents, column_number, worksheets
from kmrt.data.formats.format import Request
from kmrt.data.formats.text.table import TextTable
from kmrt.data.spooled import Spooler, blocks_of
from kmrt.errors import InputError, printable
from kmrt.extras import import_extra

DELIMITER = "\x01"  # no cell has it, and it suggests no decimal mark
BLOCK_CELLS = 1 << 16
UNSAVED_FORMULA = re.compile(rb'<c r="([A-Z]{1,3})\d+"(?: s="\d+")?><f>[^<]*+</f>(?:<v ?/>|<v>0?</v>)?</c>')
UNCALCULATED = b'fullCalcOnLoad="1"'  # a spreadsheet program takes it out when it saves
ESCAPE = re.compile(rb"\\(u....|.)")
UNESCAPED = {b'"': b'""', b"\\": b"\\"}  # a line break or another control character becomes a space


def _unsaved_columns(file: InputFile) -> set[int]:
    """Return the columns, from 0, with formulas that were never worked out. Libraries save nothing, or 0."""
    with file.stream() as stream:
        content = stream.read()
    letters = set[bytes]()
    if content.startswith(b"PK"):
        with opened_zip(file, io.BytesIO(content)) as archive:
            settings = archive.read("xl/workbook.xml") if "xl/workbook.xml" in archive.namelist() else b""
            for entry in worksheets(archive) if UNCALCULATED in settings else ():
                with archive.open(entry) as sheet:
                    letters.update(*map(UNSAVED_FORMULA.findall, blocks_of(sheet)))
    return {column_number(each) - 1 for each in letters}


def _has_numbers(sheet: Any) -> bool:
    return any(is_number(str(cell)) for row in sheet.to_python(nrows=SAMPLE_ROWS) for cell in row)


def _has_values(sheet: Any) -> list[bool]:
    """Tell for each column whether its first rows hold a number other than 0."""
    columns = zip(*sheet.to_python(nrows=SAMPLE_ROWS), strict=True)
    return [any(cell and isinstance(cell, int | float) for cell in column) for column in columns]


def _chosen_sheet(file: InputFile, calamine: Any, book: Any, given: str | None) -> Any:
    """Without a name, the candidates are the visible sheets that have numbers."""
    sheets = [each for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [each.name for each in sheets if given is not None or each.visible == calamine.SheetVisibleEnum.Visible]
    load = partial(book.get_sheet_by_name, load_merged_cells=False)
    if given is not None or len(names) == 1:
        return load(pick(file, dict.fromkeys(names, ""), given, "sheet", "--sheet"))
    candidates, latest = {}, None
    for sheet in filter(_has_numbers, map(load, names)):
        candidates[sheet.name], latest = f"{sheet.height:,} rows", sheet
    pick(file, candidates, None, "sheet", "--sheet")
    return latest


def _as_text(rows: list[list[Any]], decimal: str | None) -> bytes:
    """Go by way of JSON, which msgspec writes ten times as fast as `csv` writes numbers."""
    encoded = msgspec.json.encode(rows, enc_hook=attrgetter("value"))  # an error, such as #DIV/0!
    parts = ESCAPE.sub(lambda escape: UNESCAPED.get(escape[1], b" "), encoded[2:-1] + b",[").split(b'"')
    bare = b'"'.join(parts[::2]).replace(b"null", b"").replace(b"],[", b"\n").replace(b".0,", b",")
    bare = bare.replace(b".0\n", b"\n").translate(bytes.maketrans(b",.", (DELIMITER + (decimal or ".")).encode()[:2]))
    parts[::2] = bare.split(b'"')
    return b'"'.join(parts)


def _blocks(sheet: Any, decimal: str | None) -> Iterator[bytes]:
    if sheet.start is not None:
        yield b"\n" * sheet.start[0]
        rows, step = sheet.to_python(preserve_errors=True, empty_as_none=True), BLOCK_CELLS // sheet.width + 1
        for start in range(0, len(rows), step):
            yield _as_text(rows[start : start + step], decimal)


class WorkbookTable(TextTable):
    format = "workbook"

    def __init__(self, request: Request) -> None:
        calamine = import_extra("python_calamine", "excel", f"reading {request.files[0].name}")
        spooler, options, files, names = Spooler(converts=True), request.options, list[InputFile](), list[str]()
        origins: dict[InputFile, tuple[InputFile, int]] = {}  # the workbook, and the first column of its sheet
        has_values: dict[InputFile, list[bool]] = {}
        for file in request.files:
            with file.stream() as stream:
                check_extents(file, content := stream.read())
            try:
                book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
                sheet = _chosen_sheet(file, calamine, book, options.sheet)
            except calamine.CalamineError as error:
                raise InputError(f"cannot read {file.name} as a workbook: {printable(str(error))}") from error
            files.append(spooler.add(file, f"{file.name}, sheet {sheet.name!r}", _blocks(sheet, options.decimal)))
            names.append(repr(sheet.name))
            origins[files[-1]] = file, sheet.start[1] if sheet.start else 0
            has_values[files[-1]] = _has_values(sheet)
        options = msgspec.structs.replace(options, delimiter=DELIMITER, encoding="utf-8")
        super().__init__(request._replace(files=files, options=options))
        for shard in self.shards:
            (file, first), choice = origins[shard.file], shard.choice
            empty = {first + at for at, why in choice.left_out.items() if why == EMPTY}
            suspects = empty | {first + at for at in choice.numbers if not has_values[shard.file][at]}
            if suspects and (unsaved := suspects & _unsaved_columns(file)):
                place = f"{shard.file.name}, column {choice.label(min(unsaved) - first)}"
                advice = "open the workbook in a spreadsheet program and save it, or leave it out with --exclude"
                raise InputError(f"{place}: its formulas were saved without their values; {advice}")
        self.notes.append(f"The sheet is {' or '.join(dict.fromkeys(names))}")
