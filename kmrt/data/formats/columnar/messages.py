"""The record batches of an Arrow file or stream, in bounded memory.

pyarrow reads and unpacks a batch whole, and a batch may be the whole table. So a file is taken apart into its messages,
and pyarrow gets them as a stream in which each large one lies unpacked in a mapped temporary file. That file has no
name, so nothing can shorten it under the map.
"""

import io
import mmap
import struct
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakSet

import numpy as np
import pyarrow as pa

from kmrt.data.files import InputFile
from kmrt.data.formats.containers import check_unpacked
from kmrt.data.spooled import BLOCK_BYTES, blocks_of
from kmrt.data.store import spool_folder, spooling
from kmrt.rows import Array

FILE_SIGNATURE = b"ARROW1"
SLICE_BYTES = 8 << 20  # of a mapped batch, after which its pages are given back
MOST_PADDING_BYTES = 128
JOINED = "more follows the end of its table; if files were joined, give them apart"
CODECS = ("lz4", "zstd")
NOT_PACKED = (-1).to_bytes(8, "little", signed=True)  # in place of the unpacked size that begins a packed buffer
# The numbers of the fields in Arrow's Message.fbs and File.fbs:
HEADER, BODY_LENGTH, DICTIONARY_DATA, BUFFERS, COMPRESSION, CODEC, DICTIONARIES, BATCHES = 2, 3, 1, 2, 3, 0, 2, 3


def _field(metadata: bytearray, *path: int) -> int | None:
    """Return where a field of a flatbuffer is, or None if it is absent. The path leads there from the root table."""
    at = 0
    for number in path:
        table = at + struct.unpack_from("<I", metadata, at)[0]
        fields = table - struct.unpack_from("<i", metadata, table)[0]
        (size,) = struct.unpack_from("<H", metadata, fields)
        if 4 + 2 * number >= size or not (offset := struct.unpack_from("<H", metadata, fields + 4 + 2 * number)[0]):
            return None
        at = table + offset
    return at


def _structs(metadata: bytearray, width: int, *path: int) -> Array:
    """Return a view of a flatbuffer's vector of structs, each as so many 64-bit integers."""
    if (at := _field(metadata, *path)) is None:
        return np.empty((0, width), np.int64)
    at += struct.unpack_from("<I", metadata, at)[0]
    (count,) = struct.unpack_from("<I", metadata, at)
    return np.frombuffer(metadata, "<i8", count * width, at + 4).reshape(-1, width)


class _Readable(io.RawIOBase):
    """A file that gives pyarrow buffers, which it does not copy."""

    def __init__(self, read_buffer: Any) -> None:
        self.read_buffer = read_buffer

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(size))


class BatchReader:
    """A batch of more than `most_bytes`, packed or unpacked, is mapped."""

    def __init__(self, file: InputFile, stream: Any, most_bytes: float) -> None:
        self._file, self._stream, self._most_bytes = file, stream, max(most_bytes, SLICE_BYTES)
        self._maps: WeakSet[mmap.mmap] = WeakSet()
        self._n_bytes = self._latest_bytes = 0

    def _release_pages(self) -> None:
        for mapped in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():  # Windows takes them back by itself
            mapped.madvise(mmap.MADV_DONTNEED)

    def _mapped(self, blocks: Iterable[bytes]) -> Any:
        with spooling():
            temporary = tempfile.TemporaryFile(dir=spool_folder())  # noqa: SIM115
        with temporary:
            for block in blocks:
                self._release_pages()
                with spooling():
                    temporary.write(block)
                    temporary.flush()
            if not temporary.tell():
                return pa.py_buffer(b"")
            with spooling():
                self._maps.add(mapped := mmap.mmap(temporary.fileno(), 0, access=mmap.ACCESS_READ))
        return pa.py_buffer(mapped)

    def _read(self, size: int) -> Any:
        check_unpacked(self._file, size := size if self._file.codec else min(size, self._file.size))
        if size > self._most_bytes:
            return self._mapped(self._stream.read(min(BLOCK_BYTES, size - at)) for at in range(0, size, BLOCK_BYTES))
        content = np.empty(size, np.uint8)  # NumPy's memory has large pages, and fills in a third of the time
        return pa.py_buffer(content[: self._stream.readinto(content.data)])

    def _messages(self, is_file: bool) -> Iterator[Any]:
        source, stream = pa.PythonFile(_Readable(self._read), "r"), self._stream
        if not is_file:
            yield from pa.ipc.MessageReader.open_stream(source)
            if stream.read(MOST_PADDING_BYTES).strip(b"\0"):
                raise pa.ArrowInvalid(JOINED)
            return
        schema = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(ensure_native_endian=False)).schema
        yield pa.ipc.read_message(schema.serialize())
        stream.seek(-4 - len(FILE_SIGNATURE), io.SEEK_END)
        stream.seek(-4 - (size := int.from_bytes(stream.read(4), "little")), io.SEEK_CUR)
        footer_start, ends = stream.tell(), []
        footer = bytearray(stream.read(size))
        for offset, _, _ in (*_structs(footer, 3, DICTIONARIES), *_structs(footer, 3, BATCHES)):
            stream.seek(offset)
            yield pa.ipc.read_message(source)
            ends.append(stream.tell())
        if ends and footer_start - max(ends) > MOST_PADDING_BYTES:
            raise pa.ArrowInvalid(JOINED)

    def _unpacked(self, body: Any, buffers: Array, sizes: list[int], codec: str) -> Iterator[bytes]:
        """Yield a body whose buffers are marked as not packed, and note their new places."""
        end = 0
        for place, size in zip(buffers, sizes, strict=True):
            if place[1]:
                offset, length = place.tolist()
                content, start = pa.BufferReader(body[offset + 8 : offset + length]), end
                is_packed = bytes(body[offset : offset + 8]) != NOT_PACKED
                yield NOT_PACKED
                for block in blocks_of(pa.CompressedInputStream(content, codec) if is_packed else content):
                    if (end := end + len(block)) > start + size:
                        break
                    yield block
                if end != start + size:
                    raise pa.ArrowInvalid("a buffer does not unpack to its stated size")
                yield bytes(-size % 8)
                place[:], end = (start, 8 + size), end + 8 + -size % 8

    def _pieces(self, message: Any) -> tuple[bytes, Any]:
        """Return a message as a stream holds it: the metadata after its length, and the body."""
        metadata, body = bytearray(message.metadata), message.body
        if message.type in ("record batch", "dictionary"):
            path = (HEADER, DICTIONARY_DATA) if message.type == "dictionary" else (HEADER,)
            buffers = _structs(metadata, 2, *path, BUFFERS)
            sizes = buffers[:, 1].tolist()
            if is_packed := _field(metadata, *path, COMPRESSION) is not None:
                stated = [struct.unpack_from("<q", body, offset)[0] if size else 0 for offset, size in buffers.tolist()]
                sizes = [size - 8 if whole < 0 else whole for whole, size in zip(stated, sizes, strict=True)]
            self._latest_bytes = sum(map(abs, sizes))
            self._n_bytes += self._latest_bytes
            check_unpacked(self._file, self._n_bytes)
            if is_packed and self._latest_bytes > self._most_bytes:
                codec = _field(metadata, *path, COMPRESSION, CODEC)
                body = self._mapped(self._unpacked(body, buffers, sizes, CODECS[bool(codec and metadata[codec])]))
                struct.pack_into("<q", metadata, _field(metadata, BODY_LENGTH) or -1, len(body))
        return struct.pack("<ii", -1, len(metadata)) + metadata, body or b""

    def batches(self, is_file: bool, use_threads: bool) -> Iterator[Any]:
        pieces = (piece for message in self._messages(is_file) for piece in self._pieces(message) if len(piece))
        left: Any = b""

        def read(size: int) -> Any:
            nonlocal left
            piece = left if len(left) or not size else next(pieces, b"")
            left = piece[size:] if size < len(piece) else b""
            return piece[:size]

        options = pa.ipc.IpcReadOptions(use_threads=use_threads)
        for batch in pa.ipc.open_stream(_Readable(read), options=options):
            batch.validate()
            is_large = self._latest_bytes > self._most_bytes
            step = len(batch) * SLICE_BYTES // self._latest_bytes + 1 if is_large else len(batch) + 1
            for start in range(0, len(batch), step):
                yield batch[start : start + step]
                self._release_pages()
