"""HDF5 files, by h5py."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kmrt.data.files import InputFile
from kmrt.data.formats.arrays.layout import Layout, array_in
from kmrt.data.formats.arrays.stored import Member, StoredArray, as_stored, by_lines, pick_member, rescaled, type_name
from kmrt.data.formats.arrays.table import table_of
from kmrt.data.formats.arrays.unpacked import PIECE_BYTES, Store
from kmrt.data.formats.containers import check_unpacked, local_path
from kmrt.data.formats.format import Format
from kmrt.data.source import ReadOptions
from kmrt.errors import InputError
from kmrt.extras import import_extra
from kmrt.rows import Array

LIBRARY_BYTES = 16 << 20
MOST_STRIP_BYTES = 32 << 20  # chunks that are taller are decompressed once for each strip that crosses them
SPARSE = "sparse"
NO_DATA_ATTRIBUTES = ("_FillValue", "missing_value")


@contextmanager
def _root(source: Any) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(source, locking=False) as root:
            yield root
    except (KeyError, RuntimeError, TypeError, OverflowError) as error:  # h5py has no error class of its own
        raise ValueError(f"it is damaged, or h5py does not understand it ({error})") from error


def _members(root: Any) -> dict[str, Member]:
    """A sparse matrix, as AnnData stores it, counts as one."""
    members: dict[str, Member] = {}

    def visit(name: str, item: Any) -> None:
        if getattr(item, "shape", None):
            try:
                members[name] = Member(item.shape + item.dtype.shape, type_name(item.dtype.base))
            except (TypeError, ValueError):
                members[name] = Member(item.shape, "of a type that NumPy lacks")
        elif hasattr(item, "keys") and {"data", "indices", "indptr"} <= set(item):
            shape = item.attrs["shape"] if "shape" in item.attrs else item.get("shape", (1, 1))
            members[name] = Member(tuple(map(int, shape)), SPARSE)

    root.visititems(visit)
    return members


def _external_links(root: Any) -> dict[str, str]:
    """Return the file that each link to another file names."""
    import h5py

    names: list[str] = []
    root.visit_links(names.append)
    links = {name: root.get(name, getlink=True) for name in names}
    return {name: link.filename for name, link in links.items() if isinstance(link, h5py.ExternalLink)}


def _check_readable(dataset: Any, name: str) -> None:
    import h5py

    if not isinstance(dataset, h5py.Dataset):
        raise InputError(f"{name} is a sparse matrix; load it, and save it with scipy.sparse.save_npz")
    if dataset.is_virtual or dataset.external:
        raise InputError(f"{name} keeps its numbers in other files; name those files")
    if "pandas_type" in dataset.parent.attrs and dataset.parent.attrs.get("nblocks") != 1:
        advice = "convert it in Python: pandas.read_hdf(FILE).to_parquet('rows.parquet')"
        raise InputError(f"{name} is only a part of a pandas frame; {advice}")
    properties = dataset.id.get_create_plist()
    for code, *_, title in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            problem = f"needs the filter {code} ({title.decode(errors='replace')}), which h5py lacks"
            raise InputError(f"{name} {problem}; repack it with gzip, or set HDF5_PLUGIN_PATH")


def _lines(stream: Any, path: str | None, key: str, first: int, last: int) -> Iterator[Array]:
    with _root(path or stream) as root:
        yield root[key][first:last]


def _array(file: InputFile, dataset: Any, name: str, store: Store) -> StoredArray:
    import h5py

    shape, dtype, key = dataset.shape + dataset.dtype.shape, dataset.dtype.base, dataset.name
    layout = Layout(shape, dtype)

    def read_lines(first: int, last: int) -> Array:
        pieces: Iterator[Array] = file.read(_lines, local_path(file), key, first, last)
        (lines,) = pieces
        return lines

    array = as_stored(name, shape, dtype, by_lines(read_lines, shape))
    check_unpacked(file, layout.end)
    if not dataset.id.get_storage_size():
        raise InputError(f"{name} was created, but nothing was written to it")
    # h5py reads on one thread at a time, so numbers that need no conversion are read without it.
    offset = dataset.id.get_offset()
    if offset is not None and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True):
        return array_in(file, layout._replace(offset=offset), name)
    if dataset.chunks is None:
        return array
    if store.has_room(layout.end) and not dataset.id.get_create_plist().get_nfilters():
        return store.keep(read_lines(0, shape[0]), name)  # copying strips into place would take as long as reading them
    line_bytes, chunk_lines = layout.end // shape[0], dataset.chunks[0]
    step = min(chunk_lines * max(1, PIECE_BYTES // (chunk_lines * line_bytes)), -(-MOST_STRIP_BYTES // line_bytes))
    rows = step * math.prod(shape[1:-1])
    store.library_bytes = max(store.library_bytes, LIBRARY_BYTES + 2 * step * line_bytes)
    return store.decode_lazily(layout, name, rows, lambda at: [(at * rows, read_lines(at * step, (at + 1) * step))])


def _numbers(dataset: Any, attribute: str) -> list[float]:
    values = np.ravel(dataset.attrs.get(attribute, []))
    return list(values.tolist()) if values.dtype.kind in "iuf" else []


def _as_meant(array: StoredArray, dataset: Any) -> StoredArray:
    """Heed the marks of missing data and the packing that the conventions of NetCDF define."""
    marks = [mark for key in NO_DATA_ATTRIBUTES for mark in _numbers(dataset, key)]
    # What was never written holds HDF5's own fill value. NetCDF sets one for bytes too, where it may well be data.
    if not marks and dataset.dtype.kind in "iuf" and dataset.dtype.itemsize > 1 and dataset.fillvalue:
        marks = [dataset.fillvalue.item()]
    marks = np.unique(marks).tolist()
    array = replace(array, notes=[*array.notes, *(f"{mark:g} marks missing data" for mark in marks)])
    scale, offset = _numbers(dataset, "scale_factor") or [1], _numbers(dataset, "add_offset") or [0]
    if (scale, offset) == ([1], [0]) and len(marks) < 2:
        return replace(array, no_data=marks[0] if marks else None)
    if {len(scale), len(offset)} - {1, array.width}:
        raise ValueError("its scale_factor or add_offset is neither one number nor one for each column")
    return rescaled(array, np.array(scale, np.float64), np.array(offset, np.float64), marks)


def _open_array(file: InputFile, options: ReadOptions, store: Store) -> StoredArray:
    import_extra("h5py", "hdf5", f"reading {file.name}")
    with file.open() as stream, _root(local_path(file) or stream) as root:
        links = _external_links(root)
        chosen, notes = pick_member(file, _members(root), options.dataset, "data set", links)
        if chosen in links:
            raise InputError(f"{chosen!r} in {file.name} is a link to {links[chosen]!r}; name that file")
        dataset, name = root[chosen], f"{file.name}, data set {chosen!r},"
        _check_readable(dataset, name)
        array = _as_meant(_array(file, dataset, name, store), dataset)
    return replace(array, notes=[*notes, *array.notes])


FORMAT = Format("an HDF5 file", table_of(_open_array), ".h5 .hdf5 .he5 .h5ad", rb"\x89HDF", parts="dataset")
