"""Writing a result: per-row output as it arrives, and everything else at the end."""

import math
import os
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import xxhash
from msgspec.structs import replace
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from kmrt.data.files import InputFile, shown
from kmrt.data.model import CENTROIDS, LABELS, FitDistances, ModelInfo, encode_info, read_info
from kmrt.data.prepare.source import PreparedSource
from kmrt.data.raw import TableColumns
from kmrt.data.results.folder import CLUSTERS, DESCRIPTION, HISTORY, MODEL, ResultFolder
from kmrt.data.results.heaviest import HEAVIEST, write_heaviest
from kmrt.data.results.images import picture_names, write_pictures
from kmrt.data.source import PART_OPTIONS, Columns
from kmrt.data.table import Table
from kmrt.errors import InputError, KmrtError
from kmrt.rows import Array

PARTITION_MEMORY_BYTES = 256 << 20
TOP_COLUMNS = {"top_labels": "<i4", "top_distances": "<f8"}  # each is a .npy file, with so many values for a row


def _claim(folder: ResultFolder, names: list[str], job: str | None, overwrite: bool) -> list[str]:
    """Refuse to write `names` over anything that must stay, and return the names of the result to be replaced."""
    earlier: list[str] = []
    if os.path.lexists(folder.path / MODEL):
        try:
            info = read_info(folder.path)
        except InputError as error:
            raise InputError(f"{error}. It will not be replaced: remove it, or choose another folder") from error
        earlier = info.files
        if not overwrite and (job is None or job != info.job or not set(earlier) <= {*names, HISTORY}):
            advice = "pass overwrite=True" if job is None else "give --overwrite"
            raise InputError(f"{folder.name} holds the result of another job; {advice} to replace it")
    for name in names:
        if name not in earlier and (found := folder.occupied(name)):
            problem = f"{shown(str(found[0]))} is not part of a kmrt result, so it will not be replaced"
            raise InputError(f"{problem}; move it, or choose another folder")
    return earlier


def has_row_table(table: Table, by_cluster: bool) -> bool:
    """Tell whether labels go in a table. Those of pixels go in pictures, unless the rows themselves are asked for."""
    return by_cluster or not table.pictures


def _input_files(table: Table) -> list[InputFile]:
    return table.files + (table.weights_file.files if table.weights_file else [])


def _spare_inputs(folder: ResultFolder, earlier: list[str], table: Table) -> None:
    replaced = {file.resolve() for name in earlier for file in folder.occupied(name)}
    for file in _input_files(table) if replaced else ():
        if Path(file.location).resolve() in replaced:
            raise InputError(
                f"the input {file.name} would go with the result that it is part of; choose another folder"
            )


def _commit(folder: ResultFolder, centroids: Array, info: ModelInfo, overwrite: bool) -> None:
    np.save(folder.staging / CENTROIDS, np.ascontiguousarray(centroids))
    (folder.staging / MODEL).write_bytes(encode_info(info))
    folder.commit(_claim(folder, info.files, info.job, overwrite))


def save_model(
    path: str | os.PathLike[str],
    centroids: Array,
    info: ModelInfo,
    labels: Array | None = None,
    overwrite: bool = False,
) -> None:
    """Save a model that is at hand in memory."""
    layout = info.layout if info.n_features else Columns(centroids.shape[1])
    info = replace(info, layout=layout, job=None, files=[CENTROIDS] if labels is None else [CENTROIDS, LABELS])
    with closing(ResultFolder(Path(path))) as folder, folder.writing():
        _claim(folder, info.files, None, overwrite)
        if labels is not None:
            np.save(folder.staging / LABELS, np.asarray(labels, np.int32))
        _commit(folder, centroids, info, overwrite)


def _job_hash(table: Table, job: Any) -> str:
    stamps = [(shown(file.location), file.size, file.modified_ns) for file in _input_files(table)]
    options = msgspec.structs.asdict(table.options)
    options = {name: value for name, value in options.items() if value is not None or name not in PART_OPTIONS}
    for name in "exclude", "fills_gaps", "categorical", "column_names", "first_index":
        del options[name]  # the rest shows them, and earlier results were hashed without them
    described = msgspec.msgpack.encode((stamps, options, table.columns, job), enc_hook=lambda array: array.tobytes())
    return xxhash.xxh3_128_hexdigest(described)


class _ColumnFile:
    """A .npy file with one value for each row, or `width` of them, written and read at any offset."""

    def __init__(self, path: Path, dtype: DTypeLike, n_rows: int, width: int | None = None) -> None:
        self._dtype, shape = np.dtype(dtype), (n_rows,) if width is None else (n_rows, width)
        self._row_bytes = self._dtype.itemsize * (width or 1)
        self._file = path.open("w+b")
        npy.write_array_header_1_0(self._file, {"descr": self._dtype.str, "fortran_order": False, "shape": shape})
        self._offset = self._file.tell()

    def write(self, start: int, values: Array) -> None:
        self._file.seek(self._offset + start * self._row_bytes)
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self._file.flush()

    def read(self, start: int, stop: int) -> Array:
        self._file.seek(self._offset + start * self._row_bytes)
        return np.frombuffer(self._file.read((stop - start) * self._row_bytes), self._dtype)

    def close(self) -> None:
        with suppress(OSError):  # every write was flushed, or has been reported
            self._file.close()


class ResultWriter:
    """It is opened before the job, so that a folder that cannot take the result is refused before any work is done.

    Nothing that the folder holds is touched until `commit`. `job` is the options that affect the result.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        table: Table,
        job: Any,
        overwrite: bool = False,
        by_cluster: bool = False,
        memory_bytes: int = PARTITION_MEMORY_BYTES,
        tables: bool = True,
        top: int | None = None,
        prepared: PreparedSource | None = None,
        kept: TableColumns | None = None,
        threads: int = 1,
    ) -> None:
        self._table, self._overwrite, self._memory_bytes = table, overwrite, memory_bytes
        self._prepared, self._kept, self._threads = prepared, kept, threads
        self._job = _job_hash(table, job if prepared is None else (job, prepared.preparation))
        table.wants_ids = tables
        centroids = f"centroids{table.result_suffix}" if table.nonzeros is None else HEAVIEST
        self._tables = [centroids, f"labels{table.result_suffix}"] * tables
        del self._tables[1 + has_row_table(table, by_cluster) :]
        self._pictures = list(chain(*picture_names(table))) if tables and table.pictures else []
        self._names = [
            CENTROIDS,
            LABELS,
            *self._tables,
            *self._pictures,
            *[DESCRIPTION] * bool(self._tables[1:]),
            *[CLUSTERS] * by_cluster,
        ]
        self._names += [f"{name}.npy" for name in TOP_COLUMNS if top]
        self._top: dict[str, _ColumnFile] = {}
        self._lock = threading.Lock()
        self._written: list[int] = []  # start, stop, start, stop... of the ranges that have arrived
        with ExitStack() as stack:
            folder = self._folder = stack.enter_context(closing(ResultFolder(Path(path))))
            self.staging = folder.staging  # a HISTORY file put here becomes part of the result
            self._distances_path = folder.staging / "distances.npy"
            with folder.writing():
                _spare_inputs(folder, _claim(folder, [*self._names, HISTORY], self._job, overwrite), table)
                self._labels = stack.enter_context(closing(_ColumnFile(folder.staging / LABELS, "<i4", table.n_rows)))
                self._distances = stack.enter_context(closing(_ColumnFile(self._distances_path, "<f8", table.n_rows)))
                for name, dtype in TOP_COLUMNS.items() if top else ():
                    file = _ColumnFile(folder.staging / f"{name}.npy", dtype, table.n_rows, top)
                    self._top[name] = stack.enter_context(closing(file))
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def write(self, start: int, label: Array, distance: Array | None = None, **top: Array) -> None:
        """Take the output for the rows from `start`, in any order, any number of times, from any thread."""
        stop = start + len(label)
        if not 0 <= start <= stop <= self._table.n_rows or (distance is not None and len(distance) != len(label)):
            raise KmrtError(f"output for rows {start:,} to {stop:,} does not fit {self._table.n_rows:,} rows")
        with self._lock, self._folder.writing():
            self._labels.write(start, label)
            if distance is not None:
                self._distances.write(start, distance)
            for name, values in top.items():
                self._top[name].write(start, values)
            low, high = bisect_left(self._written, start), bisect_right(self._written, stop)
            self._written[low:high] = [start] * (low % 2 == 0) + [stop] * (high % 2 == 0)

    def commit(self, centroids: Array, info: ModelInfo, progress: Callable[[int], None] | None = None) -> None:
        """Write the rest and replace the earlier result. `progress` is told the rows written so far."""
        table, staging = self._table, self.staging
        if self._tables:
            table.settle_id(self._memory_bytes)
        # A model keeps its own names when it labels an input that has none, or other ones.
        layout = table.columns
        if info.n_features and layout.names is None and layout.vector is None:
            layout = info.layout
        files = self._names + [HISTORY] * (staging / HISTORY).exists()
        preparation, account = self._prepared and self._prepared.preparation, (self._prepared or table).account()
        info = replace(info, preparation=preparation, input=account, job=self._job, files=files).with_layout(layout)
        info = replace(info, sparse=table.nonzeros is not None)
        restored = preparation.restore_centroids(centroids).astype(centroids.dtype) if preparation else centroids
        with self._lock, self._folder.writing():
            if self._written != [0, table.n_rows]:
                raise KmrtError("the result is not whole: some rows were never labelled")
            if self._tables:
                info = self._write_tables(centroids, restored, info, progress)
            if self._pictures:
                write_pictures(staging, table, self._labels.read, restored, info)
            for file in self._labels, self._distances, *self._top.values():
                file.close()
            self._distances_path.unlink()
            _commit(self._folder, centroids, info, self._overwrite)

    def _write_tables(
        self, centroids: Array, restored: Array, info: ModelInfo, progress: Callable[[int], None] | None
    ) -> ModelInfo:
        """Return `info` with what the distances have shown."""
        from kmrt.data.results import tables as export
        from kmrt.data.results.description import describe_rows, write_description

        table, prepared, layout = self._table, self._prepared, info.layout
        if info.n_features > layout.count:
            layout = Columns(info.n_features, list(map(info.column_name, range(info.n_features))))
        if info.sparse:
            write_heaviest(self.staging / HEAVIEST, centroids, info)
        else:
            export.write_centroids(self.staging / self._tables[0], restored, layout)
        if len(self._tables) == 1:
            return info
        labelled = export.Labelled(table, self._labels.read, self._distances.read, progress, self._kept, self._threads)
        export.write_labels(self.staging / self._tables[1], labelled)
        categories = prepared.codes.positions if prepared and prepared.codes else []
        if CLUSTERS in self._names:
            from kmrt.data.results.partition import write_clusters

            write_clusters(self.staging / CLUSTERS, labelled.keeping(categories), len(centroids), self._memory_bytes)
        # A folder gets shared, so a sample of the rows goes only in one that the user asked to hold them.
        kept = set(self._kept.positions if self._kept else ())
        holds_rows = CLUSTERS in self._names or kept.issuperset([*table.shards[0].choice.used, *categories])
        description = describe_rows(labelled, centroids, info, prepared.prepare if prepared else None, holds_rows)
        write_description(self.staging, description)
        squares = math.fsum(
            size * spread * spread for size, spread in zip(info.sizes, description.spreads, strict=True)
        )
        own = FitDistances(math.sqrt(squares / max(1, sum(info.sizes))), description.largest_distance)
        return replace(info, fit_distances=info.fit_distances or own)
