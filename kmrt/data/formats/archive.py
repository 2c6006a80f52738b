"""A zip file that holds one table, or the shards of one. They are unpacked to a spool, and read as any others."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from kmrt.data.files import InputFile
from kmrt.data.formats import columnar, text
from kmrt.data.formats.containers import check_unpacked, pick
from kmrt.data.formats.format import Format, Request
from kmrt.data.listing import PARTITION, Listing
from kmrt.data.spooled import Spooler, blocks_of
from kmrt.data.table import Table
from kmrt.errors import InputError, printable

ENCRYPTED = 1  # among a member's flags
SERIAL = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d+")  # as in the names of shards


@contextmanager
def _naming_damage(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{file.name} is damaged or cut short: {printable(str(error))}") from error


@contextmanager
def opened_zip(file: InputFile, stream: Any) -> Iterator[zipfile.ZipFile]:
    with _naming_damage(file), zipfile.ZipFile(stream) as archive:
        yield archive


def _chosen(file: InputFile, members: list[InputFile], given: str | None) -> list[InputFile]:
    """Members whose names differ only in numbers and partitions are shards. Others are different tables."""
    by_path = {member.name.removeprefix(f"{file.name}/"): member for member in members}
    if given is None and len({SERIAL.sub("0", PARTITION.sub("", path)) for path in by_path}) == 1:
        return members
    if matching := [each for path, each in by_path.items() if given and fnmatchcase(f"/{path}", f"*/{given}")]:
        return matching
    sizes = {path: f"{member.size:,} bytes" for path, member in by_path.items()}
    return [by_path[pick(file, sizes, given, "table", "--dataset")]]


def _content(file: InputFile, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with _naming_damage(file), archive.open(entry) as content:
        yield from blocks_of(content)
        if content.tell() != entry.file_size:
            raise zipfile.BadZipFile(f"{entry.filename} is shorter than is declared")


@contextmanager
def _unpacking(file: InputFile, given: str | None, listing: Listing, spooler: Spooler) -> Iterator[list[InputFile]]:
    """The last member is unpacked as it is read, so that other threads parse meanwhile."""
    with file.open() as stream, opened_zip(file, stream) as archive:
        entries = {printable(entry.filename): entry for entry in archive.infolist() if entry.filename[-1:] not in "/"}
        members = listing.members(file, {path: entry.file_size for path, entry in entries.items()}, bool(given))
        chosen, counts = _chosen(file, members, given), Counter(archive.namelist())
        check_unpacked(file, sum(member.size for member in chosen))  # `zipfile` reads no more than is declared
        unpacked: list[InputFile] = []
        for member in chosen:
            entry = entries[member.name.removeprefix(f"{file.name}/")]
            if counts[entry.filename] > 1:
                raise InputError(f"{file.name} has several members named {printable(entry.filename)}; pack it anew")
            if entry.flag_bits & ENCRYPTED:
                raise InputError(f"{member.name} needs a password; unpack it first")
            unpacked.append(spooler.add(file, member.name, _content(file, archive, entry), entry.file_size))
        listing.passed_over |= dict.fromkeys(member.name for member in set(members).difference(chosen))
        try:
            yield unpacked
        except InputError:
            spooler.finish()  # the checksum may show the true cause
            raise
        spooler.finish()


def _open(request: Request) -> Table:
    from kmrt.data.formats.catalog import BY_SUFFIX, MARKERS, recognise

    listing, spooler, options = Listing(BY_SUFFIX, MARKERS), Spooler(), replace(request.options, dataset=None)
    files: list[InputFile] = []
    with ExitStack() as latest:
        for file in request.files:
            latest.close()
            files += latest.enter_context(_unpacking(file, request.options.dataset, listing, spooler))
        if (found := recognise(files, options)) is FORMAT:
            raise InputError(f"{files[0].name} is a zip file within another; unpack the outer one first")
        if found not in (text.FORMAT, *columnar.FORMATS):  # others' libraries could hide an error in unpacking
            latest.close()
        table = found.open(request._replace(files=files, options=options))
    table.passed_over += sorted(listing.passed_over)
    return table


FORMAT = Format("a zip file", _open, ".zip", rb"PK\x03\x04", parts="dataset sheet")
