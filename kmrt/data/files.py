"""Finding the input's files, here or behind a URL, and reading their bytes."""

import glob
import lzma
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from kmrt.errors import InputError, printable
from kmrt.rows import Array

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}
KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".dat", ".data"), "text"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "Parquet"),
    **dict.fromkeys((".npy", *VECS_TYPES, *BIN_TYPES), "array"),
}
NOT_DATA = re.compile(r"[._]|(readme|licen[cs]e)(\.md|\.txt)?$", re.IGNORECASE)  # Spark leaves _SUCCESS
RESULT_MARK = "centroids.npy"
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
    """A path or URL for messages: without the keys that a URL may carry."""
    if URL.match(location):
        location = unquote(re.sub(r"(?<=://)[^?]*@|\?.*", "", location))
    return printable(location)


def may_hold_secret(location: str) -> bool:
    if not URL.match(location):
        return False
    parts = urlsplit(location)
    settings = parse_qsl(parts.query, keep_blank_values=True)
    return parts.password is not None or any(name not in PUBLIC_SETTINGS or "@" in value for name, value in settings)


@contextmanager
def reading(location: str) -> Iterator[None]:
    """Tell a failure to read as bad input. pyarrow's errors derive from these classes too."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, EOFError, NotImplementedError, lzma.LZMAError) as error:
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
        cause = printable(cause.replace(location, shown(location)).strip())
        raise InputError(f"cannot read {shown(location)}: {cause}") from error


@cache
def _file_system(root_url: str) -> tuple[Any, str]:
    from pyarrow.fs import FileSystem

    with reading(root_url):  # pyarrow's errors quote this URL whole
        system, root = FileSystem.from_uri(root_url)
    return system, root.rstrip("/")


def _remote(url: str) -> tuple[Any, str]:
    """The URL's file system, and its path there."""
    parts = urlsplit(url)
    system, root = _file_system(f"{parts.scheme}://{parts.netloc}/?{parts.query}")
    return system, root + unquote(parts.path).rstrip("/")


@dataclass(frozen=True)
class InputFile:
    location: str  # an absolute path or a URL
    name: str  # for messages
    size: int
    modified_ns: int

    @property
    def codec(self) -> str | None:
        return CODECS.get(PurePosixPath(self.name).suffix.lower())

    @property
    def suffix(self) -> str:
        return _suffix(self.name)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The stored bytes, as a seekable file. Files are opened for each use, as there may be any number of them."""
        with reading(self.location):
            if URL.match(self.location):
                system, path = _remote(self.location)
                file = system.open_input_file(path)
            else:
                file = Path(self.location).open("rb")  # noqa: SIM115
            with file:
                yield file

    @contextmanager
    def stream(self) -> Iterator[Any]:
        """The content, decompressed."""
        with self.open() as file:
            if self.codec is None:
                yield file
            elif self.codec == "xz":
                with lzma.LZMAFile(file) as content:
                    yield content
            else:
                import pyarrow as pa

                yield pa.CompressedInputStream(file, self.codec)

    def fill(self, file: Any, offset: int, array: Array) -> None:
        """Read, where a memory map would end the process with SIGBUS if the file shrank."""
        file.seek(offset)
        if file.readinto(array.reshape(-1).view("u1").data) != array.nbytes:
            raise InputError(f"{self.name} has become shorter since it was opened")


def _suffix(name: str) -> str:
    path = PurePosixPath(name.lower())
    return PurePosixPath(path.stem).suffix if path.suffix in CODECS else path.suffix


def _is_pattern(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None


def _data_among(paths: list[str]) -> list[str]:
    """Of a folder's files, given relative to it, those that hold rows. Result folders inside it are passed over."""
    split = [PurePosixPath(path).parts for path in paths]
    results = {parts[:-1] for parts in split if len(parts) > 1 and parts[-1] == RESULT_MARK}
    visible = [
        path
        for path, parts in zip(paths, split, strict=True)
        if not any(NOT_DATA.match(part) or parts[:at] in results for at, part in enumerate(parts))
    ]
    return [path for path in visible if _suffix(path) in KINDS] or visible


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, unless they lead back up."""
    if (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            if not NOT_DATA.match(path.name):
                yield from _walk(path, (*above, real)) if path.is_dir() else [path]


def _local_files(path: str) -> list[InputFile]:
    if not os.path.lexists(path) and _is_pattern(path):
        matches = glob.glob(str(Path(path).expanduser()), recursive=True)  # noqa: PTH207
        data = [match for match in matches if not NOT_DATA.match(Path(match).name)]
        return [file for match in data for file in _local_files(match)]
    with reading(path):
        status = Path(path).stat()
    if stat.S_ISDIR(status.st_mode):
        inside = [file.relative_to(path).as_posix() for file in _walk(Path(path))]
        return [file for name in _data_among(inside) for file in _local_files(str(Path(path, name)))]
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{shown(path)} is a pipe or a device, which cannot be read twice; save it to a file first")
    return [InputFile(str(Path(path).absolute()), shown(path), status.st_size, status.st_mtime_ns)]


def _remote_files(url: str) -> list[InputFile]:
    from fnmatch import fnmatchcase

    from pyarrow.fs import FileSelector, FileType

    system, path = _remote(url)
    parts = urlsplit(url)
    root = path.removesuffix(unquote(parts.path).rstrip("/"))
    found = [system.get_file_info(path)]
    if found[0].type == FileType.NotFound and not _is_pattern(path):
        raise InputError(f"cannot read {shown(url)}: No such file or directory")
    if not found[0].is_file:
        is_folder = found[0].type == FileType.Directory
        folder = path if is_folder else re.split(r"[*?[]", path)[0].rpartition("/")[0]
        listing = system.get_file_info(FileSelector(folder, recursive=True))
        inside = {entry.path[len(folder) + 1 :]: entry for entry in listing if entry.is_file}
        if not is_folder:
            inside = {
                name: entry
                for name, entry in inside.items()
                if fnmatchcase(entry.path, path) and ("**" in path or entry.path.count("/") == path.count("/"))
            }
        found = [inside[name] for name in _data_among(list(inside))]
    query = f"?{parts.query}" if parts.query else ""
    urls = [f"{parts.scheme}://{parts.netloc}{quote(entry.path.removeprefix(root))}{query}" for entry in found]
    return [InputFile(url, shown(url), entry.size, entry.mtime_ns or 0) for url, entry in zip(urls, found, strict=True)]


def find_files(inputs: Sequence[str]) -> list[InputFile]:
    """The files that paths, folders, globs and URLs name: inputs in the order given, each in natural order."""
    files: list[InputFile] = []
    for location in map(os.fspath, inputs):
        with reading(location):
            found = list(dict.fromkeys(_remote_files(location) if URL.match(location) else _local_files(location)))
        if not found:
            raise InputError(f"found no data files at {shown(location)}")
        if len(found) > 1:
            from natsort import natsorted

            found = natsorted(sorted(found, key=lambda file: file.name), key=lambda file: file.name)
        files += found
    if not files:
        raise InputError("no input was given")
    return files
