"""Arrow's own files and streams, Feather, and the folders that Hugging Face's `datasets` saves."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kmrt.data.files import InputFile
from kmrt.data.formats.columnar.table import BatchTable
from kmrt.data.formats.containers import check_unpacked, pick
from kmrt.data.formats.format import Request
from kmrt.data.listing import find_files
from kmrt.errors import InputError, printable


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


class _ReadsIntoArrays:
    """A file for pyarrow. NumPy's memory has large pages, so a batch is read into it in a third of the time."""

    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size = stream, size

    def read_buffer(self, size: int) -> Any:
        content = np.empty(min(size, self._size), np.uint8)
        return pa.py_buffer(content[: self._stream.readinto(content.data)])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class ArrowTable(BatchTable):
    format = "Arrow"

    def __init__(self, request: Request) -> None:
        split = request.options.dataset
        files = [each for file in request.files for each in (_shards(file, split) if file.marker else [file])]
        if not files:
            raise InputError(f"there are no rows in {request.files[0].name}")
        super().__init__(request._replace(files=files))

    def _batches(self, file: InputFile) -> Iterator[Any]:
        n_bytes = 0
        try:
            for batch in self._unchecked_batches(file):
                batch.validate(full=True)  # the format has no checksums, and wrong offsets would be followed
                # Batches share their dictionaries, so only the indexes count.
                n_bytes += sum(getattr(column, "indices", column).nbytes for column in batch.columns)
                check_unpacked(file, n_bytes)
                yield batch
        except pa.ArrowInvalid as error:
            raise InputError(f"{file.name} is damaged: {printable(str(error))}") from error
        except pa.ArrowMemoryError as error:
            raise InputError(f"{file.name} is damaged, or has a record batch too large to hold: {error}") from error

    def _unchecked_batches(self, file: InputFile) -> Iterator[Any]:
        with file.stream() as stream:
            start = stream.read(6)
        options = pa.ipc.IpcReadOptions(use_threads=self._request.threads > 1)
        with file.stream() as stream:
            source = stream if file.codec else _ReadsIntoArrays(stream, file.size)
            if start.startswith(b"FEA1"):
                from pyarrow import feather

                yield from feather.read_table(source).to_batches()
            elif start == b"ARROW1":
                reader = pa.ipc.open_file(source, options=options)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from pa.ipc.open_stream(source, options=options)
