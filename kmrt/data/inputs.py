"""Opening what the user named: the input, its weights and a start."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kmrt.data.columns import choose, shares_names
from kmrt.data.fields import Field
from kmrt.data.files import URL, check_together, shown
from kmrt.data.formats.catalog import BY_SUFFIX, list_inputs, recognise
from kmrt.data.formats.format import Request
from kmrt.data.listing import find_files
from kmrt.data.model import load_model
from kmrt.data.outages import without_waiting
from kmrt.data.prepare.source import PreparedSource
from kmrt.data.results.folder import MODEL
from kmrt.data.source import Columns, ReadOptions, Recipe, Source
from kmrt.data.table import Table
from kmrt.errors import InputError, OutageError
from kmrt.rows import Array

MEMORY_BYTES = 1 << 30
MOST_START_CELLS = 1 << 30  # of a sparse file, which is made dense
AS_FOUND = ReadOptions()


def _open(request: Request) -> Table:
    options, memory_bytes = request.options, request.memory_bytes
    weights = options.weights
    if weights is not None and (URL.match(weights) or Path(weights).is_file() or Path(weights).suffix in BY_SUFFIX):
        weights_file = open_inputs([weights], memory_bytes=memory_bytes / 4, threads=request.threads)
        table = _open(request._replace(options=replace(options, weights=None), memory_bytes=memory_bytes * 3 / 4))
        if (weights_file.n_rows, weights_file.n_columns) != (table.n_rows, 1):
            has = f"{weights_file.n_rows:,} rows of {weights_file.n_columns:,}"
            raise InputError(f"{weights_file.title} has {has}; the weights must be {table.n_rows:,} rows of 1 number")
        if weights_file.nonzeros is not None:
            raise InputError(f"{weights_file.title} is sparse; save the weights as .npy, or as text with one on a line")
        table.weights_file = weights_file
        check_together(table.files + weights_file.files)
        table.notes.append(f"The weights are from {weights_file.title}")
        return table
    check_together(request.files)
    return recognise(request.files, options).open(request)


def open_inputs(
    inputs: Sequence[str],
    options: ReadOptions = AS_FOUND,
    *,
    like: Columns | None = None,
    memory_bytes: float = MEMORY_BYTES,
    threads: int = 1,
    progress: Callable[[int], None] | None = None,
) -> Table:
    """Open paths, folders, globs and URLs as one table.

    `like` names the columns of a model, to be found here. Parsed rows beyond `memory_bytes` go to a spool on disk.
    Up to `threads` parse at once. `progress` is told the rows so far while text is parsed.
    """
    listing = list_inputs(inputs)
    table = _open(Request(listing.files, options, like, memory_bytes, threads, progress))
    table.passed_over[:0] = listing.passed_over
    if like is not None and table.n_columns != like.count:
        raise InputError(
            f"the model has {like.count:,} columns, but {table.title} has {table.n_columns:,}; choose with --columns"
        )
    return table


def open_recipe(recipe: Recipe, memory_bytes: float = MEMORY_BYTES, threads: int = 1) -> Source | None:
    """Return None unless files of the same names, sizes and shape are seen here. The caller checks their content."""
    try:
        with without_waiting():
            files = find_files([os.fsdecode(location) for location, _ in recipe.files])
            if [file.size for file in files] != [size for _, size in recipe.files]:
                return None
            table = _open(Request(files, recipe.options, recipe.like, memory_bytes, threads))
            table.wants_ids = False
            if (table.n_rows, table.n_columns, table.dtype.name) != recipe.shape:
                return None
            return table if recipe.preparation is None else PreparedSource(table, recipe.preparation)
    except (InputError, OutageError):
        return None


def read_start(path: str, table: Table) -> Array:
    """Return the centroids in a file, or in a result folder, with their columns in the order of the table's."""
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
        start = _open(Request(list_inputs([path]).files, options, None, MEMORY_BYTES))
        if start.n_columns != columns.count or shares_names(start.shards[0].choice.fields, columns):
            start = _open(Request(start.files, options, columns, MEMORY_BYTES))
        if start.nonzeros is None:
            start.require_finite()
        elif start.n_rows * start.n_columns > MOST_START_CELLS:
            raise InputError(f"the start {shown(path)} has {start.n_rows:,} rows, too many for centroids so wide")
        rows = start.read(0, start.n_rows).values
        values = np.array(rows) if start.nonzeros is None else rows.toarray()
    if values.shape[1] != columns.count:
        raise InputError(
            f"the start {shown(path)} has {values.shape[1]:,} columns, but the input has {columns.count:,}"
        )
    return values
