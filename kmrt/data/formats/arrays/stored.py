"""One array of a file, seen as rows."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kmrt.data.account import listed
from kmrt.data.fields import MOST_COLUMNS
from kmrt.data.files import InputFile
from kmrt.data.formats.containers import pick
from kmrt.data.pictures import Picture, picture_of, pixel_type
from kmrt.errors import InputError
from kmrt.rows import Array

BFLOAT16 = np.dtype("V2")  # NumPy and h5py save it as two bytes of no type
RECORDS = "records"

ReadRows = Callable[[int, int], Array]


@dataclass(frozen=True)
class StoredArray:
    n_rows: int
    width: int
    dtype: np.dtype
    read: ReadRows  # gives every column, in any layout
    resident: bool = False  # `read` gives C-contiguous views of memory that is held anyway
    names: Sequence[str] | None = None
    picture: Picture | None = None
    no_data: float | None = None  # the value that marks a row as missing
    has_mask: bool = False  # `read` gives one more column, which is 0 where the row is missing
    notes: Sequence[str] = ()

    def missing_rows(self, stored: Array, used: Array) -> Array:
        """Return the rows that the file marks as having no data in any of the used columns. NaN marks itself."""
        missing = stored[:, -1] == 0 if self.has_mask else np.zeros(len(stored), bool)
        if self.no_data is not None and not math.isnan(self.no_data):
            missing[np.flatnonzero(used == self.no_data) // used.shape[1]] = True  # faster than `any` on short rows
        return np.flatnonzero(missing)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.kind == "V" and dtype.itemsize == 2 and dtype.names is None and dtype.subdtype is None


def from_bfloat16(values: Array) -> Array:
    """Return the same numbers as float32, of which bfloat16 is the upper half."""
    bits: Array = np.left_shift(values.view("<u2"), 16, dtype=np.uint32)
    return bits.view(np.float32)


def type_name(dtype: np.dtype) -> str:
    return "bfloat16" if is_bfloat16(dtype) else RECORDS if dtype.names else dtype.name


def as_stored(
    name: str, shape: tuple[int, ...], dtype: np.dtype, read: ReadRows, resident: bool = False
) -> StoredArray:
    """Check that the array is a column, a matrix or a picture. `read` gives its rows, or its pixels."""
    if dtype.names:
        advice = "load it, and convert it in Python: pandas.DataFrame(array).to_parquet('rows.parquet')"
        raise InputError(f"{name} holds records with the fields {listed(dtype.names)}; {advice}")
    if dtype.kind not in "biuf" and not is_bfloat16(dtype):
        raise InputError(f"{name} holds values of type {dtype}, and only real numbers can be clustered")
    if len(shape) not in (1, 2, 3):
        raise InputError(f"{name} has the shape {shape}; save it with one row for each item, as (rows, columns)")
    picture = picture_of(shape, dtype, name) if len(shape) == 3 else None
    n_rows, width = matrix_shape(shape)
    if not 1 <= width <= MOST_COLUMNS or min(shape) < 0:
        raise InputError(f"{name} has rows of {width:,} numbers; from 1 to {MOST_COLUMNS:,} can be read")
    if not is_bfloat16(dtype):
        return StoredArray(n_rows, width, dtype, read, resident, picture=picture)

    def widened(start: int, stop: int) -> Array:
        return from_bfloat16(read(start, stop))

    return StoredArray(
        n_rows, width, np.dtype(np.float32), widened, picture=picture, notes=["The numbers are bfloat16"]
    )


def rescaled(array: StoredArray, scale: Array, offset: Array, no_data: Sequence[float]) -> StoredArray:
    """Return the numbers that the stored ones stand for, and NaN for those of `no_data`. Files may differ in both."""
    dtype, width = np.promote_types(pixel_type(array.dtype, has_no_data=True), np.float32), array.width

    def read(start: int, stop: int) -> Array:
        stored = array.read(start, stop)
        values = stored.astype(dtype)
        values[:, :width] = stored[:, :width] * scale + offset
        for mark in no_data:
            values[:, :width][stored[:, :width] == mark] = np.nan
        return values

    notes = [*array.notes, *["The file's scale and offset are applied"] * bool((scale != 1).any() or offset.any())]
    return replace(array, dtype=dtype, read=read, resident=False, no_data=np.nan if no_data else None, notes=notes)


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return (math.prod(shape), 1) if len(shape) < 2 else (math.prod(shape[:-1]), shape[-1])


def by_lines(read_lines: ReadRows, shape: tuple[int, ...]) -> ReadRows:
    """Return a reader of rows, given one of ranges of the array's first axis."""
    line_rows = math.prod(shape[1:-1])

    def read(start: int, stop: int) -> Array:
        first = start // line_rows
        rows = read_lines(first, -(-stop // line_rows)).reshape(-1, matrix_shape(shape)[1])
        return rows[start - first * line_rows : stop - first * line_rows]

    return read


class Member(NamedTuple):
    """An array among those of a file."""

    shape: tuple[int, ...]
    type_name: str


def pick_member(
    file: InputFile, members: Mapping[str, Member], given: str | None, kind: str, links: Iterable[str] = ()
) -> tuple[str, list[str]]:
    """Return the array to read and a note that says so. Vectors, such as labels, give way to a larger matrix."""
    filled = {name: member for name, member in members.items() if member.shape and all(member.shape)}
    matrices = {name: member for name, member in filled.items() if member.shape[1:] or member.type_name == RECORDS}
    most = max((math.prod(member.shape) for member in matrices.values()), default=0)
    rivals = {name: member for name, member in filled.items() if name in matrices or member.shape[0] > most}
    candidates = rivals if given is None else filled
    about = {name: f"{' x '.join(map(str, shape))} {type_name}" for name, (shape, type_name) in candidates.items()}
    name = pick(file, about | dict.fromkeys(links, "in another file"), given, kind, "--dataset")
    others = [other for other in filled if other != name]
    return name, [f"The {kind} is {name!r}" + (f", and not {listed(others)}" if others else "")]
