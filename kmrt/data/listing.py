"""Finding the files that paths, folders, globs and URLs name."""

import glob
import os
import re
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from kmrt.data.files import URL, InputFile, reading, remote, shown
from kmrt.data.outages import retrying
from kmrt.data.spooled import STANDARD_INPUT, standard_input
from kmrt.errors import InputError

HIDDEN = re.compile(r"[._]|(readme|licen[cs]e)(\.md|\.txt)?$", re.IGNORECASE)  # Spark leaves _SUCCESS
PROSE = re.compile(
    r"(notes?|change(s|log)|citation|description|manifest|makefile|version|info|about|log|index)(\.txt)?|.*\.(md|log)",
    re.IGNORECASE,
)
PICTURES = {".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".avif", ".svg", ".pdf", ".html", ".ipynb"}
COMPANIONS = PICTURES | {".json", ".xml", ".xlsx", ".ods", ".zip", ".tar", ".pkl", ".sql"}  # often kept beside the data
SMALL_BYTES = 4 << 10
RESULT_MARK = "centroids.npy"
PARTITION = re.compile(r"([^=/]+)=[^/]*/")  # Hive's folders, as in year=2024/
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def partition_values(file: InputFile) -> dict[str, str | None]:
    """Return what the names of Hive's folders say of all the rows of a file."""
    pairs = (found[0].removesuffix("/").split("=", 1) for found in PARTITION.finditer(file.name))
    return {key: None if value == NULL_PARTITION else unquote(value) for key, value in pairs}


def _is_pattern(path: str) -> bool:
    return re.search(r"[*?[]", path) is not None


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, unless they lead back up. A hidden folder is given, but not entered."""
    if (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            yield from _walk(path, (*above, real)) if path.is_dir() and not HIDDEN.match(path.name) else [path]


def _visible(paths: Collection[str]) -> list[str]:
    """Return those of a folder's files, given relative to it, that are neither hidden nor part of a result."""
    split = [PurePosixPath(path).parts for path in paths]
    results = {parts[:-1] for parts in split if len(parts) > 1 and parts[-1] == RESULT_MARK}
    return [
        path
        for path, parts in zip(paths, split, strict=True)
        if not any(HIDDEN.match(part) or parts[:at] in results for at, part in enumerate(parts))
    ]


@dataclass
class Listing:
    """The files of an input."""

    suffixes: Collection[str] = ()  # of data, in a folder
    markers: str = "(?!)"  # a regular expression for the paths that make their folder one table
    files: list[InputFile] = field(default_factory=list)
    passed_over: dict[str, None] = field(default_factory=dict)  # names, in order

    def add(self, inputs: Sequence[str]) -> "Listing":
        """Add the inputs as they are given, and the files of each in natural order."""
        for location in map(os.fspath, inputs):
            if not (found := retrying(partial(self._files_at, location))):
                raise InputError(f"found no data files at {shown(location)}")
            self.files += _in_order(found)
        if not self.files:
            raise InputError("no input was given")
        folders = Counter(PARTITION.sub("", file.location) for file in self.files if not URL.match(file.location))
        for folder, count in Counter(Path(path).parent for path in folders.elements()).items():
            # A pattern over a Delta table's files would take in those that its log has removed.
            if count > 1 and (whole := self._as_one_table(str(folder), [path.name for path in folder.glob("[._]*")])):
                self.files = whole
        return self

    def members(self, archive: InputFile, sizes: Mapping[str, int], is_named: bool) -> list[InputFile]:
        """Return an archive's members that should hold rows, as in a folder, or all if the user will name some."""
        if self._as_one_table(archive.name, sizes):
            raise InputError(f"{archive.name} holds a folder that is one table; unpack it first")
        paths = list(sizes) if is_named else _visible(sizes)
        files = [replace(archive, name=f"{archive.name}/{path}", size=sizes[path]) for path in paths]
        return _in_order(files if is_named else self._data_among(files))

    def _as_one_table(self, folder: str, paths: Collection[str]) -> list[InputFile]:
        marker = next(filter(re.compile(self.markers).search, paths), None)
        return [] if marker is None else [InputFile(folder, shown(folder), 0, 0, marker)]

    def _data_among(self, files: list[InputFile]) -> list[InputFile]:
        """Return those of a folder's files that should hold rows. Shards often have a number for a suffix, or none."""
        rest = [file for file in files if not PROSE.fullmatch(PurePosixPath(file.name).name)] or files
        wanted = set(self.suffixes) - COMPANIONS
        data = [file for file in rest if file.suffix in wanted or re.fullmatch(r"(\.\d+)?", file.suffix)] or rest
        chosen, names = set(data), {file.name for file in data}
        for packed in (file.name for file in data if file.codec and file.name.rpartition(".")[0] in names):
            raise InputError(f"{packed} lies beside its unpacked copy; give a pattern for one kind")
        other = max(
            (file for file in rest if file not in chosen and file.suffix not in PICTURES), key=_size, default=None
        )
        if other and other.size > SMALL_BYTES + 4 * sum(map(_size, data)):
            problem = f"{other.name} is far larger than the tables beside it, such as {data[0].name}"
            raise InputError(f"{problem}; name the files to read, or give a pattern")
        pictures = [file for file in rest if file not in chosen and file.suffix in PICTURES]
        if len(pictures) > len(data) and data[0].suffix in (".tif", ".tiff"):  # too many to be previews of rasters
            raise InputError(f"{pictures[0].name} and more lie beside {data[0].name}; give a pattern for those to read")
        self.passed_over |= dict.fromkeys(sorted(file.name for file in files if file not in chosen))
        return data

    def _files_at(self, location: str) -> list[InputFile]:
        if location == STANDARD_INPUT:
            with reading("standard input"):
                return [standard_input()]
        with reading(location):
            return list(dict.fromkeys(self._remote(location) if URL.match(location) else self._local(location)))

    def _local(self, path: str) -> list[InputFile]:
        if not os.path.lexists(path) and _is_pattern(path):
            matches = glob.glob(str(Path(path).expanduser()), recursive=True)  # noqa: PTH207
            return [file for match in matches if not HIDDEN.match(Path(match).name) for file in self._local(match)]
        with reading(path):
            status = Path(path).stat()
        if stat.S_ISDIR(status.st_mode):
            inside = [file.relative_to(path).as_posix() for file in _walk(Path(path))]
            return self._as_one_table(path, inside) or self._data_among(
                [file for name in _visible(inside) for file in self._local(str(Path(path, name)))]
            )
        if not stat.S_ISREG(status.st_mode):
            raise InputError(
                f"{shown(path)} is a pipe or a device, which cannot be read twice; give - to read standard input"
            )
        name = shown(path.replace(os.sep, "/"))  # names are sorted and taken apart in one way on every system
        return [InputFile(Path(path).absolute().as_posix(), name, status.st_size, status.st_mtime_ns)]

    def _remote(self, url: str) -> list[InputFile]:
        from fnmatch import fnmatchcase

        from pyarrow.fs import FileSelector, FileType

        system, prefix, path = remote(url)
        parts = urlsplit(url)

        def located(entry: Any) -> InputFile:
            query = f"?{parts.query}" if parts.query else ""
            location = f"{parts.scheme}://{parts.netloc}/{quote(entry.path.removeprefix(prefix))}{query}"
            return InputFile(location, shown(location), entry.size, entry.mtime_ns or 0)

        if (found := system.get_file_info(path)).is_file:
            return [located(found)]
        if not (is_folder := found.type == FileType.Directory) and not _is_pattern(path):
            raise InputError(f"cannot read {shown(url)}: No such file or directory")
        folder = path if is_folder else re.split(r"[*?[]", path)[0].rpartition("/")[0]
        entries = system.get_file_info(FileSelector(folder, recursive=True))
        inside = {entry.path[len(folder) + 1 :]: entry for entry in entries if entry.is_file}
        matching = [
            name
            for name, entry in inside.items()
            if is_folder
            or (fnmatchcase(entry.path, path) and ("**" in path or entry.path.count("/") == path.count("/")))
        ]
        beside = [name for name in inside if is_folder or HIDDEN.match(name)]
        return self._as_one_table(url, beside) or self._data_among(
            [located(inside[name]) for name in _visible(matching)]
        )


def _in_order(files: list[InputFile]) -> list[InputFile]:
    if len(files) < 2:
        return files
    from natsort import natsorted

    return natsorted(sorted(files, key=lambda file: file.name), key=lambda file: file.name)


def _size(file: InputFile) -> int:
    return file.size


def find_files(inputs: Sequence[str]) -> list[InputFile]:
    """Return the files that the inputs name, with no regard to their formats."""
    return Listing().add(inputs).files
