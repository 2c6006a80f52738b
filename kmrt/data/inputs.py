"""Opening what the user named: the input, its weights and a start."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kmrt.data.columns import Field, choose, shares_names
from kmrt.data.files import KINDS, URL, InputFile, find_files, shown
from kmrt.data.formats.binary import BinaryTable
from kmrt.data.model import load_model
from kmrt.data.outages import without_waiting
from kmrt.data.results.folder import MODEL
from kmrt.data.source import Columns, ReadOptions, Recipe, Source
from kmrt.data.table import Table
from kmrt.errors import InputError, OutageError
from kmrt.rows import Array

MEMORY_BYTES = 1 << 30
AS_FOUND = ReadOptions()
SIGNATURES = {b"\x93NUMPY": "array", b"PAR1": "Parquet"}
UNREAD_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as .xlsx or .npz",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x89HDF": "an HDF5 file",
    b"ARROW1": "an Arrow file",
    b"\x1f\x8b": "compressed, but not named .gz",
}


def _kind(file: InputFile, options: ReadOptions) -> str:
    if options.raw_type is not None or options.raw_width is not None:
        return "array"
    if KINDS.get(file.suffix, "text") != "text":
        return KINDS[file.suffix]
    with file.stream() as stream:
        head = stream.read(8)
    for signature, what in UNREAD_SIGNATURES.items():
        if head.startswith(signature):
            raise InputError(f"{file.name} is {what}, which kmrt does not read; save it as CSV, Parquet or .npy")
    return next((kind for signature, kind in SIGNATURES.items() if head.startswith(signature)), "text")


def _open_files(
    files: list[InputFile],
    options: ReadOptions,
    like: Columns | None,
    memory_bytes: float,
    threads: int = 1,
    progress: Callable[[int], None] | None = None,
) -> Table:
    weights = options.weights
    if weights is not None and (URL.match(weights) or Path(weights).is_file() or Path(weights).suffix in KINDS):
        weights_file = open_inputs([weights], memory_bytes=memory_bytes / 4, threads=threads)
        table = _open_files(files, replace(options, weights=None), like, memory_bytes * 3 / 4, threads, progress)
        if (weights_file.n_rows, weights_file.n_columns) != (table.n_rows, 1):
            has = f"{weights_file.n_rows:,} rows of {weights_file.n_columns:,}"
            raise InputError(f"{weights_file.title} has {has}; the weights must be {table.n_rows:,} rows of 1 number")
        table.weights_file = weights_file
        table.notes.append(f"The weights are from {weights_file.title}")
        return table
    (kind, file), *others = {_kind(file, options): file for file in files}.items()
    if others:
        mixed = f"{file.name} is {kind}, {others[0][1].name} is {others[0][0]}"
        raise InputError(
            f"the input mixes kinds of file ({mixed}); choose one with a pattern, such as '*{file.suffix}'"
        )
    if kind == "text":
        from kmrt.data.formats.text import TextTable

        return TextTable(files, options, like, memory_bytes, threads, progress)
    if kind == "Parquet":
        from kmrt.data.formats.parquet import ParquetTable

        return ParquetTable(files, options, like, memory_bytes, threads)
    return BinaryTable(files, options, like)


def open_inputs(
    inputs: Sequence[str],
    options: ReadOptions = AS_FOUND,
    *,
    like: Columns | None = None,
    memory_bytes: float = MEMORY_BYTES,
    threads: int = 1,
    progress: Callable[[int], None] | None = None,
) -> Table:
    """Paths, folders, globs and URLs as one table.

    `like` names the columns of a model, to be found here. Parsed rows beyond `memory_bytes` go to a spool on disk.
    Up to `threads` parse at once. `progress` is told the rows so far while text is parsed.
    """
    table = _open_files(find_files(inputs), options, like, memory_bytes, threads, progress)
    if like is not None and table.n_columns != like.count:
        raise InputError(
            f"the model has {like.count:,} columns, but {table.title} has {table.n_columns:,}; choose with --columns"
        )
    return table


def open_recipe(recipe: Recipe, memory_bytes: float = MEMORY_BYTES, threads: int = 1) -> Source | None:
    """None unless files of the same names, sizes and shape are seen here. The caller checks their content."""
    try:
        with without_waiting():
            files = find_files([os.fsdecode(location) for location, _ in recipe.files])
            if [file.size for file in files] != [size for _, size in recipe.files]:
                return None
            table = _open_files(files, recipe.options, recipe.like, memory_bytes, threads)
    except (InputError, OutageError):
        return None
    table.wants_ids = False
    return table if (table.n_rows, table.n_columns, table.dtype.name) == recipe.shape else None


def read_start(path: str, table: Table) -> Array:
    """The centroids in a file, or in a result folder, with their columns in the order of the table's."""
    columns = table.columns
    if Path(path, MODEL).exists():
        model = load_model(path)
        values, fields = model.centroids, [Field(name) for name in model.info.columns or []]
        if shares_names(fields, columns):
            values = values.take(choose(fields, AS_FOUND, columns, shown(path)).used, axis=1)
    else:
        # kmrt's own file has a header, even if the names look like numbers.
        is_ours = Path(path).name == "centroids.csv" and Path(path).with_suffix(".npy").exists()
        options = ReadOptions(header=True) if is_ours else AS_FOUND
        start = _open_files(find_files([path]), options, None, MEMORY_BYTES)
        if start.n_columns != columns.count or shares_names(start.shards[0].choice.fields, columns):
            start = _open_files(start.files, options, columns, MEMORY_BYTES)
        start.require_finite()
        values = np.array(start.read(0, start.n_rows).values)
    if values.shape[1] != columns.count:
        raise InputError(
            f"the start {shown(path)} has {values.shape[1]:,} columns, but the input has {columns.count:,}"
        )
    return values
