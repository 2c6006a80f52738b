"""Finding a cell far from the others, before calamine makes room for every empty one between them.

A sheet's extent is the count of its cells from A1 to the last row and the last column that hold a value.
"""

import io
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from functools import reduce

from kmrt.data.files import InputFile
from kmrt.data.formats.archive import opened_zip
from kmrt.data.formats.containers import check_unpacked
from kmrt.data.spooled import blocks_of
from kmrt.errors import InputError, printable
from kmrt.extras import import_extra

MOST_EMPTY_CELLS = 20_000_000  # calamine takes 32 bytes for each
LEAST_CELL_BYTES = 6  # that a file takes for a cell with a value
BELIEVED_BYTES = 4 << 20  # searching a larger sheet takes long, so it may be cleared by the extent that it states

XLSX_STATED = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
XLSX_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,10})"[^>]*+(?<!/)>')
XLSX_FAR_CELL = re.compile(rb' r="[A-Z](?:[A-Z]{2}|[A-Z]?\d{5})')  # one that is beyond ZZ9999
ODS_ROW, ODS_SHEET_END = b"<table:table-row", b"</table:table>"
ODS_ROWS = re.compile(rb'rows-repeated="(\d{1,20})"')
ODS_COLUMNS = re.compile(rb'columns-repeated="(\d{1,20})"')
XLSB_STATED = re.compile(rb"\x94\x01\x10.{4}(.{4}).{4}(.{4})", re.DOTALL)
XLSB_ROW, XLSB_CELLS = 0, range(2, 12)  # the types of records
XLS_SIGNATURE, XLS_RECORD, XLS_SHEET_END, XLS_RUN = b"\xd0\xcf\x11\xe0", struct.Struct("<HH"), 0x0A, 0xBD
XLS_CELLS = {0x06, XLS_RUN, 0xD6, 0xFD, 0x203, 0x204, 0x205, 0x27E}


def column_number(letters: bytes) -> int:
    return reduce(lambda sum_, code: 26 * sum_ + code - 64, letters, 0)


def worksheets(archive: zipfile.ZipFile, suffix: str = ".xml") -> list[zipfile.ZipInfo]:
    entries = archive.infolist()
    return [each for each in entries if each.filename.startswith("xl/worksheets/") and each.filename.endswith(suffix)]


def _blocks(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, mark: bytes) -> Iterator[bytes]:
    """Yield a member in blocks that are cut before the mark."""
    pending: list[bytes] = []
    with archive.open(entry) as content:
        for block in blocks_of(content):
            if (cut := block.rfind(mark)) >= 0:
                yield b"".join([*pending, block[:cut]])
                pending, block = [], block[cut:]
            pending.append(block)
    yield b"".join(pending)


def _of_xlsx(blocks: Iterable[bytes], cell: re.Pattern[bytes] = XLSX_CELL) -> int:
    height, columns = 0, {b""}
    for letters, rows in (zip(*cells, strict=True) for cells in map(cell.findall, blocks) if cells):
        height, columns = max(height, *map(int, set(rows))), columns.union(letters)
    return height * max(map(column_number, columns))


def _of_ods(blocks: Iterable[bytes]) -> int:
    """Return the sum over all sheets, since calamine loads them together."""
    total = n_rows = height = width = 0
    for row in (row for block in blocks for row in block.split(ODS_ROW)[1:]):
        n_rows += int(found[1]) if (found := ODS_ROWS.search(row, 0, row.find(b">"))) else 1
        if (last := row.rfind(b"office:value-type")) >= 0:
            end = row.find(b">", last)
            n_more = sum(int(count) - 1 for count in ODS_COLUMNS.findall(row, 0, end))
            height, width = n_rows, max(width, row.count(b"<table:", 0, end) + n_more)
        if row.find(ODS_SHEET_END, max(last, 0)) >= 0:
            total, n_rows, height, width = total + height * width, 0, 0, 0
    return total + height * width


def _xlsb_number(content: bytes, at: int) -> tuple[int, int]:
    """Return a number that is stored seven bits to a byte, and where it ends."""
    value = 0
    for shift in 0, 7, 14, 21:
        value, at = value | (content[at] & 127) << shift, at + 1
        if content[at - 1] < 128:
            break
    return value, at


def _of_xlsb(content: bytes) -> int:
    at = row = height = width = 0
    while at < len(content):
        kind, at = _xlsb_number(content, at)
        size, at = _xlsb_number(content, at)
        if kind == XLSB_ROW:
            row = int.from_bytes(content[at : at + 4], "little")
        elif kind in XLSB_CELLS:
            height, width = max(height, row + 1), max(width, int.from_bytes(content[at : at + 4], "little") + 1)
        at += size
    return height * width


def _of_xls(file: InputFile, content: bytes) -> int:
    """Return the sum over all sheets, since calamine loads them together."""
    with import_extra("olefile", "excel", f"reading {file.name}").OleFileIO(io.BytesIO(content)) as storage:
        records = b"".join(storage.openstream(name).read() for name in ("Workbook", "Book") if storage.exists(name))
    total = at = height = width = 0
    while at + 2 * XLS_RECORD.size <= len(records):
        kind, size = XLS_RECORD.unpack_from(records, at)
        at += XLS_RECORD.size
        if kind in XLS_CELLS:
            row, column = XLS_RECORD.unpack_from(records, at)
            height, width = max(height, row + 1), max(width, column + (size // 6 if kind == XLS_RUN else 1))
        elif kind == XLS_SHEET_END:
            total, height, width = total + height * width, 0, 0
        at += size
    return total + height * width


def _is_too_large(extent: int, n_bytes: int) -> bool:
    return extent > MOST_EMPTY_CELLS + n_bytes // LEAST_CELL_BYTES


def _is_cleared(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bool:
    """The extent that a sheet states takes in cells that have only a format, so it cannot refuse the sheet."""
    if entry.file_size < BELIEVED_BYTES:
        return False
    with archive.open(entry) as content:
        head = content.read(4096)
    extent = _of_xlsx([head], XLSX_STATED)
    if found := XLSB_STATED.search(head):
        extent = (int.from_bytes(found[1], "little") + 1) * (int.from_bytes(found[2], "little") + 1)
    return extent > 1 and not _is_too_large(extent, entry.file_size)


def _extents(file: InputFile, content: bytes) -> Iterator[tuple[int, int]]:
    """Yield the extent and the size in bytes of whatever calamine loads at once, unless it is plainly small enough."""
    if content.startswith(XLS_SIGNATURE):
        yield _of_xls(file, content), len(content)
    elif content.startswith(b"PK"):
        with opened_zip(file, io.BytesIO(content)) as archive:
            check_unpacked(file, sum(entry.file_size for entry in archive.infolist()))
            for entry in (each for each in archive.infolist() if each.filename == "content.xml"):
                yield _of_ods(_blocks(archive, entry, ODS_ROW)), entry.file_size
            for entry in (each for each in worksheets(archive, ".bin") if not _is_cleared(archive, each)):
                yield _of_xlsb(archive.read(entry)), entry.file_size
            for entry in (each for each in worksheets(archive) if not _is_cleared(archive, each)):
                if any(map(XLSX_FAR_CELL.search, _blocks(archive, entry, b"<"))):
                    yield _of_xlsx(_blocks(archive, entry, b"<")), entry.file_size


def check_extents(file: InputFile, content: bytes) -> None:
    try:
        is_refused = any(_is_too_large(*each) for each in _extents(file, content))
    except InputError:
        raise
    except (OSError, ValueError, IndexError, OverflowError, RuntimeError, struct.error) as error:
        raise InputError(f"{file.name} is damaged or cut short: {printable(str(error))}") from error
    if is_refused:
        problem = f"its sheets have over {MOST_EMPTY_CELLS:,} empty cells among their others"
        raise InputError(f"{file.name}: {problem}; delete what lies far below or beside the table")
