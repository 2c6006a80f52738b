"""The list of formats, and the recognition of an input's."""

import re
from collections.abc import Sequence

from kmrt.data.files import InputFile
from kmrt.data.formats import archive, columnar, converted, images, parquet, sparse, text, unread
from kmrt.data.formats.arrays import binary, hdf5, npz, safetensors
from kmrt.data.formats.format import Format
from kmrt.data.listing import Listing
from kmrt.data.source import PART_OPTIONS, ReadOptions
from kmrt.errors import InputError

FORMATS = [
    binary.FORMAT,
    npz.FORMAT,
    safetensors.FORMAT,
    hdf5.FORMAT,
    images.FORMAT,
    parquet.FORMAT,
    *columnar.FORMATS,
    *converted.FORMATS,
    *sparse.FORMATS,
    archive.FORMAT,  # after the formats that are zip files themselves
    *unread.FORMATS,
    text.FORMAT,  # last, because text is a table only if it is nothing else
]
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes.split()}
SIGNATURE_BYTES = 1 << 16  # a signature may follow comments
MARKERS = "|".join(f"(?:{each.marker})" for each in FORMATS if each.marker)


def list_inputs(inputs: Sequence[str]) -> Listing:
    """List the files that the inputs name. A folder that is one table is listed as one file."""
    return Listing(BY_SUFFIX, MARKERS).add(inputs)


def _format_of(file: InputFile, options: ReadOptions) -> Format:
    if file.marker is not None:
        return next(each for each in FORMATS if each.marker and re.search(each.marker, file.marker))
    named = BY_SUFFIX.get(file.suffix, text.FORMAT)
    if options.raw_type is not None or options.raw_width is not None:
        if named in (binary.FORMAT, parquet.FORMAT, npz.FORMAT, safetensors.FORMAT, hdf5.FORMAT, images.FORMAT):
            raise InputError(f"{file.name} states its own type and width; leave out --raw-type and --raw-width")
        return binary.FORMAT
    if named is npz.FORMAT and npz.holds_sparse(file):
        return sparse.NPZ
    if named is not text.FORMAT:
        return named
    with file.stream() as stream:
        head = stream.read(SIGNATURE_BYTES).removeprefix(b"\xef\xbb\xbf")
    return next((each for each in FORMATS if each.signature and re.match(each.signature, head)), text.FORMAT)


def recognise(files: list[InputFile], options: ReadOptions) -> Format:
    """Return the one format that all the files have."""
    (first, file), *others = {_format_of(file, options): file for file in files}.items()
    if others:
        mixed = f"{file.name} is {first.name}, {others[0][1].name} is {others[0][0].name}"
        raise InputError(f"the input mixes kinds of file ({mixed}); choose one with a pattern, such as 'folder/*.csv'")
    for part in PART_OPTIONS:
        if getattr(options, part) is not None and part not in first.parts.split():
            raise InputError(f"{file.name} has no {part}s to choose from; leave out --{part}")
    if options.column_names is not None and first not in (sparse.NPZ, *sparse.FORMATS):
        raise InputError(f"--column-names is for sparse rows, and {file.name} is {first.name}")
    if options.first_index is not None and first is not sparse.LIBSVM:
        raise InputError(f"--first-index is for libsvm files, and {file.name} is {first.name}")
    return first
