"""Reading the bytes of an input's files, here or behind a URL."""

import errno
import io
import lzma
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import xxhash

from kmrt.data.outages import is_outage, retrying
from kmrt.errors import ChangedInputError, InputError, OutageError, printable
from kmrt.rows import Array

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
STREAM_BUFFER_BYTES = 1 << 18
READ_ERRORS = (OSError, ValueError, EOFError, NotImplementedError, lzma.LZMAError)
URL = re.compile(r"[a-z][a-z0-9+]+://")
# Any other setting in a URL's query may be a secret: pyarrow hands unknown ones to Azure as a signature.
PUBLIC_SETTINGS = frozenset(
    {
        *("region", "scheme", "endpoint_override", "allow_bucket_creation", "allow_bucket_deletion"),  # s3
        *("location", "project_id", "retry_limit_seconds"),  # gs
        *("blob_storage_authority", "dfs_storage_authority", "enable_tls", "credential_kind"),  # abfs
        *("replication", "buffer_size", "default_block_size", "user"),  # hdfs
    }
)


def shown(location: str) -> str:
    """Return a path or URL for messages, without the keys that a URL may carry."""
    if URL.match(location):
        location = unquote(re.sub(r"(?<=://)[^?]*@|\?.*", "", location))
    return printable(location)


def may_hold_secret(location: str) -> bool:
    if not URL.match(location):
        return False
    parts = urlsplit(location)
    settings = parse_qsl(parts.query, keep_blank_values=True)
    # Before the host, Azure has a container and HDFS a user. Elsewhere a name alone may be a token.
    has_key = parts.password is not None or ("@" in parts.netloc and parts.scheme not in ("abfs", "abfss", "hdfs"))
    return has_key or any(name not in PUBLIC_SETTINGS or "@" in value for name, value in settings)


@contextmanager
def reading(location: str, *, found: bool = False, opened: bool = False) -> Iterator[None]:
    """Raise a failure to read as OutageError or as InputError."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not isinstance(error, READ_ERRORS) and type(error).__name__ != "ArrowException":  # pyarrow is slow to import
            raise
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        cause = cause.replace(location, shown(location)).strip()
        if is_url := URL.match(location):  # Azure's errors quote its own URL, with the signature
            cause = re.sub(r"\?[^\s']+", "", cause)
        kind = OutageError if is_outage(error, found=found, opened=opened) else InputError
        raise kind(f"cannot read {shown(location)}: {printable(cause)}") from (None if is_url else error)


@cache
def _file_system(scheme: str, authority: str, query: str) -> tuple[Any, str]:
    """Return the file system, and what pyarrow puts before a URL's path there: a bucket, a container or a slash."""
    from pyarrow.fs import FileSystem

    sample_url = f"{scheme}://{authority}/...?{query}"
    with reading(sample_url):  # pyarrow's errors quote this URL whole
        system, path = FileSystem.from_uri(sample_url)
    return system, path.removesuffix("...")


def remote(url: str) -> tuple[Any, str, str]:
    """Return the URL's file system, the prefix of its paths, and the URL's path there."""
    parts = urlsplit(url)
    system, prefix = _file_system(parts.scheme, parts.netloc, parts.query)
    return system, prefix, (prefix + unquote(parts.path).lstrip("/")).rstrip("/")


Reader = Callable[..., Iterator[Any]]
_Part = tuple[Reader, tuple[Hashable, ...]]


@dataclass
class _Seen:
    """What has been read of a file."""

    hashes: dict[_Part, int] = field(default_factory=dict)
    version: object = None  # of the file when all those hashes were last known to hold
    together: Sequence["InputFile"] = ()  # all the files of its input
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class InputFile:
    """A file whose reads wait out an outage, and raise ChangedInputError rather than mix two versions of it.

    A part that is read again must have the hash that it had. A part that is new must come from a file of the size
    and time that were listed, and if anything else shows that the file was touched, all earlier parts are read again.
    So are those of any other file of the input that was touched. Files are opened for each use, as there may be any
    number of them.
    """

    location: str  # an absolute path or a URL
    name: str  # for messages
    size: int
    modified_ns: int
    marker: str | None = None  # if this is a folder that is one table, the path within it that shows so
    _seen: _Seen = field(default_factory=_Seen, compare=False, repr=False)

    @property
    def codec(self) -> str | None:
        return CODECS.get(PurePosixPath(self.name).suffix.lower())

    @property
    def is_shared(self) -> bool:
        """Tell whether other processes may be told the location. It would be journalled, so it must hold no secret."""
        return not may_hold_secret(self.location)

    @property
    def suffix(self) -> str:
        return _suffix(self.name)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Give the stored bytes as a seekable file."""
        with self._checked(), io.BufferedReader(_CheckedBytes(self), STREAM_BUFFER_BYTES) as file:
            yield file
        retrying(self._check_version)

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """Give the content, decompressed."""
        with self.open() as file:
            if self.codec is None:
                yield file
            elif self.codec == "xz":
                with lzma.LZMAFile(file) as content:
                    yield content
            else:
                import pyarrow as pa

                yield pa.CompressedInputStream(file, self.codec)

    def read(self, reader: Reader, *args: Hashable) -> Iterator[Any]:
        """Yield the arrays or buffers that `reader(unchecked_file, *args)` yields. The last step makes the checks.

        The reader may be called again at any time, so it must have no effects.
        """
        digest, count = xxhash.xxh3_64(), 0
        pieces: Iterator[Any] | None = None

        def next_piece() -> Any:
            nonlocal pieces
            try:
                pieces = pieces or islice(self._pieces(reader, args), count, None)
                return next(pieces, None)
            except Exception:
                pieces = None
                with self._checked():  # entered only now, as pieces may be many and small
                    raise

        while (piece := retrying(next_piece)) is not None:
            digest.update(_bytes_of(piece))
            count += 1
            yield piece
        if self._record((reader, args), digest.intdigest()):
            retrying(self._check_version)

    def _pieces(self, reader: Reader, args: tuple[Hashable, ...]) -> Iterator[Any]:
        with closing(self._open_unchecked()) as file:
            yield from reader(file, *args)

    def _open_unchecked(self) -> Any:
        if URL.match(self.location):
            system, _, path = remote(self.location)
            file = system.open_input_file(path)
        else:
            file = Path(self.location).open("rb")  # noqa: SIM115
        if self._seen.version is None:
            self._seen.version = _version(file)
        return file

    def _record(self, part: _Part, digest: int) -> bool:
        """Keep a part's hash, or compare it with the one that was kept. Return whether the part is new."""
        is_new = part not in self._seen.hashes
        if self._seen.hashes.setdefault(part, digest) != digest:
            raise ChangedInputError(self.name)
        return is_new

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Content that makes no sense is blamed on a change, if there was one."""
        try:
            with reading(self.location, found=True, opened=self._seen.version is not None):
                yield
        except ChangedInputError:
            raise
        except InputError:
            if self._seen.version is not None:
                self._check_version()
            raise

    def _check_version(self, *, alone: bool = False) -> None:
        seen = self._seen
        with reading(self.location, found=True, opened=True), closing(self._open_unchecked()) as file:
            size, modified_ns, _ = version = _version(file)
        if size != self.size or modified_ns not in (None, self.modified_ns):
            raise ChangedInputError(self.name)
        if version != seen.version and not alone:
            for file in seen.together:
                if file is not self:
                    file._check_version(alone=True)
        with seen.lock:
            if version != seen.version:  # it was overwritten, or merely renamed and put back
                for part in seen.hashes.copy():
                    self._record(part, self._hash(part))
                seen.version = version

    def _hash(self, part: _Part) -> int:
        digest = xxhash.xxh3_64()
        try:
            with reading(self.location, found=True, opened=True):
                for piece in self._pieces(*part):
                    digest.update(_bytes_of(piece))
        except InputError as error:  # it could be read before
            raise ChangedInputError(self.name) from error
        return digest.intdigest()


def check_together(files: Sequence[InputFile]) -> None:
    """Make the files one input, so that none is read in its new version after another was read in its old one."""
    for file in files:
        file._seen.together = files


def _version(file: Any) -> tuple[int, int | None, object]:
    """Return an open file's size, its modification time if it is local, and marks that no writer can preserve."""
    if not isinstance(file, io.BufferedReader):
        metadata = file.metadata()
        return file.size(), None, [metadata.get(name) for name in ("ETag", "etag", "Last-Modified", "generation")]
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, (status.st_ino, status.st_ctime_ns)


def _bytes_of(piece: Any) -> Any:
    return piece.ravel("K").view("u1") if isinstance(piece, np.ndarray) else piece


def fill(file: Any, offset: int, array: Array) -> None:
    """Read, where a memory map would end the process with SIGBUS if the file shrank."""
    file.seek(offset)
    if file.readinto(array.reshape(-1).view("u1").data) != array.nbytes:
        raise EOFError("it is shorter than its listed size")


def _byte_range(file: Any, offset: int, size: int) -> Iterator[Array]:
    content = np.empty(size, np.uint8)
    fill(file, offset, content)
    yield content


class PositionedBytes(io.RawIOBase):
    """A seekable file whose subclass reads at any offset."""

    def __init__(self, size: int) -> None:
        self._size, self._offset = size, 0

    def read_at(self, offset: int, content: Array) -> None:
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._offset, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._offset = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = np.frombuffer(buffer, np.uint8)[: max(0, self._size - self._offset)]
        if len(content):
            self.read_at(self._offset, content)
            self._offset += len(content)
        return len(content)


class _CheckedBytes(PositionedBytes):
    """Each read is a part of the file. After an outage the file is opened again, so a decoder above notices nothing."""

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.size)
        self._file = file
        self._unchecked: Any = None

    def read_at(self, offset: int, content: Array) -> None:
        retrying(partial(self._fill, offset, content))
        self._file._record((_byte_range, (offset, len(content))), xxhash.xxh3_64_intdigest(content.data))

    def _fill(self, offset: int, content: Array) -> None:
        try:
            with self._file._checked():
                if self._unchecked is None:
                    self._unchecked = self._file._open_unchecked()
                fill(self._unchecked, offset, content)
        except OutageError:
            self._release()
            raise

    def _release(self) -> None:
        if self._unchecked is not None:
            with suppress(OSError):  # a stale handle may fail even to close
                self._unchecked.close()
            self._unchecked = None

    def close(self) -> None:
        self._release()
        super().close()


def _suffix(name: str) -> str:
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in CODECS else path.suffix
