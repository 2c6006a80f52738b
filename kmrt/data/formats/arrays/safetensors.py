"""safetensors files: a header in JSON, and then the tensors' bytes.

The format's library maps a whole local file, so the header is decoded here, and the rows are read like any others.
"""

from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np

from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.layout import Layout, array_in
from kmrt.data.formats.arrays.stored import BFLOAT16, Member, StoredArray, pick_member
from kmrt.data.formats.arrays.table import table_of
from kmrt.data.formats.format import Format
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError

LENGTH_BYTES = 8
MOST_HEADER_BYTES = 100_000_000  # the format's own limit
TYPES = {"BOOL": np.dtype(bool), "BF16": BFLOAT16} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}

Count = Annotated[int, msgspec.Meta(ge=0)]


class Tensor(msgspec.Struct):
    dtype: str
    shape: tuple[Count, ...]
    data_offsets: tuple[Count, Count]


def _read_header(file: InputFile) -> tuple[dict[str, Tensor], int]:
    """Return the tensors, and the offset from which their own offsets count."""
    with file.open() as stream:
        size = int.from_bytes(stream.read(LENGTH_BYTES), "little")
        if size > min(MOST_HEADER_BYTES, file.size - LENGTH_BYTES):
            raise InputError(f"{file.name} is truncated or damaged: its header cannot have {size:,} bytes")
        try:
            entries = msgspec.json.decode(stream.read(size), type=dict[str, msgspec.Raw])
            entries.pop("__metadata__", None)
            tensors = {name: msgspec.json.decode(entry, type=Tensor) for name, entry in entries.items()}
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{file.name} has a damaged header: {error}") from error
    needed = LENGTH_BYTES + size + max((tensor.data_offsets[1] for tensor in tensors.values()), default=0)
    if file.size != needed:
        fault = "is truncated" if file.size < needed else "is longer than its header says"
        raise InputError(f"{file.name} {fault}: its tensors need {needed:,} bytes, and it has {file.size:,}")
    return tensors, LENGTH_BYTES + size


def _open_array(file: InputFile, options: ReadOptions, _: object) -> StoredArray:
    tensors, offset = _read_header(file)
    members = {name: Member(tensor.shape, tensor.dtype[:16]) for name, tensor in tensors.items()}
    chosen, notes = pick_member(file, members, options.dataset, "tensor")
    tensor, name = tensors[chosen], f"{file.name}, tensor {chosen!r},"
    if tensor.dtype not in TYPES:
        raise InputError(f"{name} holds values of type {tensor.dtype[:16]}; save it as float16 or float32")
    first, last = tensor.data_offsets
    layout = Layout(tensor.shape, TYPES[tensor.dtype])
    layout.check_size(name, last - first)
    array = array_in(file, layout._replace(offset=offset + first), name)
    return replace(array, notes=[*notes, *array.notes])


FORMAT = Format("a safetensors file", table_of(_open_array), ".safetensors", rb'(?s)....\0{4}\{"', parts="dataset")
