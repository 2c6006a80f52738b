"""Arrow's own files and streams, Feather, and the folders that Hugging Face's `datasets` saves."""

import struct
from collections.abc import Iterable, Iterator
from itertools import repeat, takewhile
from typing import Any

import msgspec
import pyarrow as pa

from kmrt.data.files import InputFile
from kmrt.data.formats.columnar.messages import FILE_SIGNATURE, BatchReader
from kmrt.data.formats.columnar.table import BatchTable
from kmrt.data.formats.containers import pick
from kmrt.data.formats.format import Request
from kmrt.data.listing import find_files
from kmrt.errors import InputError, printable
from kmrt.executor import map_ahead

LEAST_AHEAD_BYTES = 8 << 20
BATCH_SHARE = 5  # the first batch and three others may be held at once, and one of them packed as well


class _Splits(msgspec.Struct):
    splits: list[str]


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    data_files: list[_DataFile] = msgspec.field(name="_data_files")


def _within(folder: InputFile, path: str) -> InputFile:
    location, mark, query = folder.location.partition("?") if "://" in folder.location else (folder.location, "", "")
    return find_files([f"{location.rstrip('/')}/{path}{mark}{query}"])[0]


def _decoded(file: InputFile, kind: type) -> Any:
    with file.stream() as stream:
        return msgspec.json.decode(stream.read(), type=kind)


def _shards(folder: InputFile, split: str | None) -> list[InputFile]:
    """Return the files that a folder's state lists. Others there are caches of earlier steps."""
    prefix = ""
    if folder.marker == "dataset_dict.json":
        splits = _decoded(_within(folder, folder.marker), _Splits).splits
        prefix = pick(folder, dict.fromkeys(splits, ""), split, "split", "--dataset") + "/"
    elif split is not None:
        raise InputError(f"{folder.name} has no splits to choose from; leave out --dataset")
    state = _decoded(_within(folder, f"{prefix}state.json"), _State)
    return [_within(folder, prefix + each.filename) for each in state.data_files]


class ArrowTable(BatchTable):
    format = "Arrow"

    def __init__(self, request: Request) -> None:
        split = request.options.dataset
        files = [each for file in request.files for each in (_shards(file, split) if file.marker else [file])]
        if not files:
            raise InputError(f"there are no rows in {request.files[0].name}")
        super().__init__(request._replace(files=files))

    def _batches(self, file: InputFile) -> Iterator[Any]:
        batches = self._checked_batches(file)
        if self._request.threads == 1 or file.size < LEAST_AHEAD_BYTES:
            return batches
        # One thread reads the next batches while this one makes rows.
        return takewhile(lambda batch: batch is not None, map_ahead(lambda _: next(batches, None), repeat(None), 1))

    def _checked_batches(self, file: InputFile) -> Iterator[Any]:
        with file.stream() as stream:
            start = stream.read(len(FILE_SIGNATURE))
        with file.stream() as stream:
            try:
                for batch in self._unchecked_batches(file, stream, start):
                    batch.validate(full=True)  # the format has no checksums, and wrong offsets would be followed
                    yield batch
            except (pa.ArrowInvalid, struct.error) as error:
                raise InputError(f"{file.name} is damaged or cut short: {printable(str(error))}") from error

    def _unchecked_batches(self, file: InputFile, stream: Any, start: bytes) -> Iterable[Any]:
        if start.startswith(b"FEA1"):
            from pyarrow import feather

            return list(feather.read_table(stream).to_batches())
        reader = BatchReader(file, stream, self._request.memory_bytes / BATCH_SHARE)
        return reader.batches(start == FILE_SIGNATURE, self._request.threads > 1)
