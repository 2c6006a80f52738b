"""NumPy's archives. Only their headers and numbers are read, so nothing is unpickled."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.layout import Layout, array_in, npy_layout
from kmrt.data.formats.arrays.stored import Member, StoredArray, pick_member, type_name
from kmrt.data.formats.arrays.table import table_of
from kmrt.data.formats.arrays.unpacked import Store
from kmrt.data.formats.containers import check_unpacked
from kmrt.data.formats.format import Format
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError

LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra field that follow it
PIECE_BYTES = 1 << 18  # so that a piece is still in the CPU's cache for its checksum


@contextmanager
def open_archive(stream: Any) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(stream) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is truncated or damaged ({error})") from error


def holds_sparse(file: InputFile) -> bool:
    """Tell whether `scipy.sparse.save_npz` wrote the archive."""
    with file.open() as stream, open_archive(stream) as archive:
        return {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist())


def _content(stream: Any, member: str) -> Iterator[bytes]:
    """Yield a member's bytes. zipfile compares their checksum at the end."""
    with open_archive(stream) as archive, archive.open(member) as content:
        while piece := content.read(PIECE_BYTES):
            yield piece


def _layout(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, file: InputFile) -> Layout | None:
    with archive.open(entry) as content:  # which fails if the name is damaged
        if not entry.filename.endswith(".npy"):
            return None
        return npy_layout(content, f"{file.name}, array {entry.filename.removesuffix('.npy')!r},")


def _open_array(file: InputFile, options: ReadOptions, store: Store) -> StoredArray:
    with file.open() as stream, open_archive(stream) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        layouts = {name: layout for name, entry in entries.items() if (layout := _layout(archive, entry, file))}
        members = {name: Member(layout.shape, type_name(layout.dtype)) for name, layout in layouts.items()}
        chosen, notes = pick_member(file, members, options.dataset, "array")
        entry, layout, name = entries[chosen], layouts[chosen], f"{file.name}, array {chosen!r},"
        stream.seek(entry.header_offset)
        offset = entry.header_offset + LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack(stream.read(LOCAL_HEADER.size)))
    array = array_in(file, layout._replace(offset=offset + layout.offset), name)
    layout.check_size(name, entry.file_size)
    check_unpacked(file, entry.file_size)
    buffer = None if entry.compress_type == zipfile.ZIP_STORED else store.reserve(entry.file_size)
    size = 0
    for piece in file.read(_content, entry.filename):
        if buffer:
            buffer.write(size, np.frombuffer(piece, np.uint8))
        size += len(piece)
    if size != entry.file_size:
        raise InputError(f"{name} is damaged: it has {size:,} bytes, and its archive says {entry.file_size:,}")
    array = buffer.as_array(layout, name) if buffer else array
    return replace(array, notes=[*notes, *array.notes])


FORMAT = Format(
    "a NumPy archive", table_of(_open_array), ".npz", rb"(?s)PK\x03\x04.{26}[\w ]+\.npy\x01\0", parts="dataset"
)
