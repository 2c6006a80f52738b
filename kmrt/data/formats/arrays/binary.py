"""Files of one array: .npy, fvecs and fbin with their kin, and bare arrays."""

import numpy as np

from kmrt.data.arrays import row_type
from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.layout import Layout, array_in, npy_layout, rows_in
from kmrt.data.formats.arrays.stored import BFLOAT16, StoredArray, as_stored
from kmrt.data.formats.arrays.table import table_of
from kmrt.data.formats.format import Format
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError
from kmrt.rows import Array

LENGTH_BYTES = 4  # before each row of a vecs file
VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}


def _leading_integers(file: InputFile, count: int) -> tuple[int, ...]:
    with file.open() as stream:
        head = stream.read(4 * count)
    if len(head) < 4 * count:
        raise InputError(f"{file.name} is truncated: it ends within its header")
    return tuple(np.frombuffer(head, "<u4").tolist())


def _raw_type(name: str) -> np.dtype:
    if name == "bfloat16":
        return BFLOAT16
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"--raw-type {name!r} is no numpy type, such as float32 or uint8") from None
    row_type(dtype)
    return dtype


def _raw_layout(file: InputFile, options: ReadOptions) -> Layout:
    if options.raw_type is None or options.raw_width is None or options.raw_width < 1:
        raise InputError("a bare array needs both --raw-type, such as float32, and --raw-width, its numbers in a row")
    dtype = _raw_type(options.raw_type)
    with file.open() as stream:  # as reading a header does, this takes note of the file's version
        stream.read(1)
    return Layout((-(-file.size // (options.raw_width * dtype.itemsize)), options.raw_width), dtype)


def _open_vecs(file: InputFile) -> StoredArray:
    dtype, (width,) = np.dtype(VECS_TYPES[file.suffix]), _leading_integers(file, 1) if file.size else (1,)
    row_bytes = LENGTH_BYTES + width * dtype.itemsize
    n_rows = -(-file.size // row_bytes)
    read_records = rows_in(file, Layout((n_rows, row_bytes), np.dtype(np.uint8)))

    def read(start: int, stop: int) -> Array:
        records = read_records(start, stop)
        if (wrong := records[:, :LENGTH_BYTES].view("<u4") != width).any():
            place = f"{file.name}, row {start + int(wrong.argmax())} (counting from 0)"
            raise InputError(f"{place}: its length is not the first row's {width}")
        return records[:, LENGTH_BYTES:].view(dtype)

    array = as_stored(file.name, (n_rows, width), dtype, read)
    Layout((n_rows, width), dtype, offset=n_rows * LENGTH_BYTES).check_size(file.name, file.size)
    return array


def open_array(file: InputFile, options: ReadOptions) -> StoredArray:
    """Find where the rows lie, and check that against the file's size."""
    if options.raw_type is not None or options.raw_width is not None:
        layout = _raw_layout(file, options)
    elif file.suffix in VECS_TYPES:
        return _open_vecs(file)
    elif file.suffix in BIN_TYPES:
        layout = Layout(_leading_integers(file, 2), np.dtype(BIN_TYPES[file.suffix]), offset=8)
    else:
        with file.open() as stream:
            layout = npy_layout(stream, file.name)
    array = array_in(file, layout, file.name)
    layout.check_size(file.name, file.size)
    return array


FORMAT = Format(
    "array",
    table_of(lambda file, options, _: open_array(file, options)),
    " ".join([".npy", *VECS_TYPES, *BIN_TYPES]),
    rb"\x93NUMPY",
)
