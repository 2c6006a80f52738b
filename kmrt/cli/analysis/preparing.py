"""Learning a preparation from a table, and bringing a start into the space of the prepared rows."""

import math
from dataclasses import astuple
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kmrt.algorithms.statistics import Counted, MeasureColumns, Statistics
from kmrt.cli.analysis.options import Preparing, words
from kmrt.data.columns import find_columns
from kmrt.data.inputs import open_inputs, read_start
from kmrt.data.model import CENTROIDS, ModelInfo, SavedModel, load_model, read_info
from kmrt.data.prepare.preparation import Preparation
from kmrt.data.prepare.source import CategoryCodes, PreparedSource, options_to_replay
from kmrt.data.raw import TableColumns
from kmrt.data.results.folder import MODEL
from kmrt.data.source import Columns, ReadOptions, Source
from kmrt.data.table import Table
from kmrt.errors import InputError
from kmrt.executor import DaemonExecutor
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.protocol.fingerprint import shape_of
from kmrt.nodes.worker.memory import least_bytes
from kmrt.rows import Array
from kmrt.runner import run_program
from kmrt.tui.words import count

MOST_COLUMNS = 1 << 16
MOST_THREADS, THREAD_LIMIT_BYTES = 8, 256 << 20  # the passes take a thread for each such part of --memory
LENGTH_CELLS = 1 << 18  # of the first rows, which give a typical row's length


def earlier_result(start: str | None) -> ModelInfo | None:
    """Return the result that `--init` names, if it names one."""
    return read_info(Path(start)) if start and Path(start, MODEL).exists() else None


def inherited(preparing: Preparing, earlier: ModelInfo | None) -> Preparing:
    """A fit that starts from a result is prepared as that was, unless it has options of preparation itself."""
    if earlier is None or (before := earlier.preparation) is None or any(astuple(preparing)):
        return preparing
    categorical = ",".join(str(column.key) for column in before.categories)
    names, positions = earlier.layout.names, earlier.layout.positions or []
    log = ",".join(names[at] if names else str(positions[at] + 1) for at in before.logged)
    return Preparing(before.scale, before.impute, categorical or None, log or None)


def options_to_learn(options: ReadOptions, preparing: Preparing) -> ReadOptions:
    """The reader leaves the columns of categories alone, since they are read as they were written."""
    names = words(preparing.categorical)
    return replace(options, exclude=options.exclude + names, categorical=names, fills_gaps=bool(preparing.impute))


def _logged(table: Table, names: tuple[str, ...]) -> list[int]:
    choice, file = table.shards[0].choice, table.shards[0].file
    positions = find_columns(choice.fields, names, file.name)
    for at in positions:
        if at not in choice.used or choice.fields[at].is_vector:
            why = choice.left_out.get(at, "it is no column of numbers that is clustered")
            raise InputError(f"{file.name}, column {choice.label(at)}: --log cannot apply, as {why}")
    return sorted(map(choice.used.index, positions))


def _require_dense(table: Table) -> None:
    if shape_of(table).sparse:
        raise InputError(f"{table.title} is sparse, and only dense rows can be scaled, filled or otherwise prepared")
    if table.n_columns > MOST_COLUMNS:
        raise InputError(f"{table.title} has {table.n_columns:,} columns; up to {MOST_COLUMNS:,} can be prepared")


def replay(table: Table, preparation: Preparation) -> PreparedSource:
    _require_dense(table)
    return PreparedSource(table, preparation)


def learn(table: Table, preparing: Preparing, cosine: bool, placement: Placement) -> PreparedSource | None:
    """Return the table as the options prepare it, or None if they ask for nothing.

    The passes run in this process, which must read every row in any case: so they never wait in a cluster's queue,
    and a command that resumes or rejoins its job finds the same prepared rows.
    """
    if not any(astuple(preparing)[1:]) and preparing.scale in (None, "none"):
        return None
    _require_dense(table)
    threads = min(placement.reading_threads, MOST_THREADS, max(1, placement.limit_bytes // THREAD_LIMIT_BYTES))

    def measure(source: Source, kind: str, counted: Counted) -> Statistics:
        program = MeasureColumns(kind, counted)
        own_bytes = least_bytes(program, shape_of(source), threads)  # a cache would be of use for one pass at most
        here = Placement(threads=threads, device="cpu", caller_bytes=lambda limit_bytes: limit_bytes - own_bytes)
        return run_program(program, source, here)

    logged = _logged(table, words(preparing.log))
    reading_codes = None
    if preparing.categorical:  # meanwhile, since the passes seldom keep every thread busy
        reader = DaemonExecutor(1)
        reading_codes = reader.submit(CategoryCodes, TableColumns.named(table, words(preparing.categorical)))
        reader.shutdown(wait=False)
    found = Preparation(impute=preparing.impute, logged=logged, scale=preparing.scale or "none")
    n_gaps = np.zeros(0, int)
    if found.impute and table.n_columns:
        fills = measure(table, found.impute, Counted(nonnegative=tuple(logged)))
        for column in np.flatnonzero(fills.counts == 0).tolist():
            raise InputError(f"{table.locate(0, column)}: no row has a usable number in this column; --exclude it")
        found, n_gaps = replace(found, fills=fills.centres.tolist()), table.n_rows - fills.counts
    if found.scale != "none" and table.n_columns:
        spread = measure(PreparedSource(table, found), found.scale, Counted(whole_rows=True))
        scales = np.where(spread.spreads > 0, spread.spreads, 1)  # with no valid row, the fit names the first bad one
        found = replace(found, centres=np.nan_to_num(spread.centres).tolist(), scales=scales.tolist())
    codes = reading_codes.result() if reading_codes else None
    source = PreparedSource(table, replace(found, categories=codes.categories if codes else []), codes)
    if n_gaps.any():
        worst = table.columns.shown_names()[n_gaps.argmax()]
        where = f" in {worst!r}" if n_gaps.max() == n_gaps.sum() else f", with the most ({n_gaps.max():,}) in {worst!r}"
        source.notes.append(f"The numbers have {count(int(n_gaps.sum()), 'gap')}{where}")
    if cosine:
        rows = source.prepare(0, table.peek(0, min(table.n_rows, LENGTH_CELLS // source.n_columns + 1))).values
        squares = [math.fsum(row) for row in np.square(rows[np.abs(rows).max(axis=1) < 1e18]).tolist()]
        source.preparation = replace(source.preparation, row_length=math.sqrt(np.median(squares or [1]) or 1))
    return source


def _of_result(model: SavedModel, names: list[str], preparation: Preparation) -> Array:
    """A category that the result lacks has a share of 0, and one that the input lacks is dropped."""
    before, info = model.info.preparation, model.info
    if before == preparation and info.columns == names:
        return model.centroids
    restored = before.restore_centroids(model.centroids) if before else model.centroids
    columns = {info.column_name(at): column for at, column in enumerate(restored.T)}
    for name in names[: len(names) - preparation.n_indicators]:
        if name not in columns:
            raise InputError(f"the result in {model.folder} has no column {name!r} to start from")
    return preparation.prepare_centroids(np.column_stack([columns.get(name, np.zeros(info.k)) for name in names]))


def start_for(path: str, table: Table, source: PreparedSource | None) -> Array:
    """Return the start in a result or a file. A file is in the input's units: rows like the input's, or centroids."""
    file = Path(path)
    folder = file.parent if file.name == CENTROIDS else file
    model = load_model(folder) if (folder / MODEL).exists() else None
    if source is None and not (model and model.info.preparation):
        return read_start(path, table)
    preparation = source.preparation if source else Preparation()
    names = table.columns.shown_names() + preparation.indicator_names
    if model:
        return _of_result(model, names, preparation)
    try:
        if preparation.categories:
            centroids = open_inputs([path], like=Columns(len(names), names))
            start = preparation.prepare_centroids(centroids.read(0, centroids.n_rows).values)
        else:
            start = preparation.prepare_centroids(read_start(path, table))
    except InputError:
        if not (preparation.categories or preparation.fills):
            raise
        rows = open_inputs([path], options_to_replay(ReadOptions(), preparation), like=table.columns)
        start = PreparedSource(rows, preparation).read(0, rows.n_rows).values
    if not np.isfinite(start).all():
        raise InputError(f"the start {path} has a value that cannot be prepared, such as a negative one under --log")
    return start
