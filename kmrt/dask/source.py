"""Rows that lie in the chunks of a Dask cluster. A block of them is a view of a chunk wherever that is possible."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import delayed
from dask.task_spec import TaskRef
from dask.typing import Key
from distributed import Client, Future, Worker, futures_of
from distributed.utils import sync

from kmrt.data.arrays import as_rows, row_type, unmasked_type
from kmrt.errors import InputError, KmrtError, cell_place
from kmrt.nodes.protocol.blocks import Blocks
from kmrt.nodes.protocol.fingerprint import hash_rows
from kmrt.rows import Array, Rows


class Piece(NamedTuple):
    """Some rows of one chunk, counted from that chunk's first."""

    key: Key
    start: int
    stop: int


@dataclass(frozen=True)
class Chunks:
    """An array's chunks in the order of their rows. Somebody else holds their futures."""

    keys: list[Key]
    edges: list[int]  # each chunk's first row, and then the number of rows
    row_shape: tuple[int, ...]
    dtype: np.dtype

    def pieces(self, start: int, stop: int) -> Iterator[Piece]:
        for index in range(bisect.bisect_right(self.edges, start) - 1, bisect.bisect_left(self.edges, stop)):
            first, end = self.edges[index : index + 2]
            if first < end:
                yield Piece(self.keys[index], max(start, first) - first, min(stop, end) - first)


def persist_chunks(client: Client, array: da.Array) -> tuple[Chunks, list[Future[Any]]]:
    """Compute the chunks, unless that has been done, and measure them. They stay for as long as the futures do."""
    array = client.persist(array)
    by_key = {future.key: future for future in futures_of(array)}
    futures = [by_key[key] for key in flatten(array.__dask_keys__())]
    shapes, dtypes = zip(*client.gather(client.map(_describe, futures, pure=False)), strict=True)
    for index, shape in enumerate(shapes):
        if len(shape) != array.ndim or shape[1:] != array.shape[1:]:
            raise InputError(f"chunk {index} has shape {shape}, in a Dask array whose shape is given as {array.shape}")
    edges = [0, *itertools.accumulate(shape[0] for shape in shapes)]
    dtype = row_type(np.result_type(*set(dtypes)))
    return Chunks([future.key for future in futures], edges, array.shape[1:], dtype), futures


class DaskSource:
    """With a `worker`, that one's own chunks are read in place. Dask sends other rows, and recomputes lost ones."""

    resident = False  # a view keeps its chunk from being spilled, so it counts against the worker's memory

    def __init__(
        self,
        values: Chunks,
        weights: Chunks | None,
        client: Client,
        worker: Worker | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self._names = names
        self.values, self.weights, self.client, self._worker = values, weights, client, worker
        self.n_rows, (self.n_columns,), self.dtype = values.edges[-1], values.row_shape, values.dtype
        self.weighted = weights is not None
        if weights is not None and weights.edges[-1] != self.n_rows:
            raise InputError(f"expected {self.n_rows:,} weights, one a row, but there are {weights.edges[-1]:,}")

    def read(self, start: int, stop: int) -> Rows:
        weights = None if self.weights is None else self._fetch(self.weights, start, stop)
        return _rows(self._fetch(self.values, start, stop), weights, self.dtype)

    def recipe(self) -> None:
        return None

    def locate(self, row: int, column: int | None) -> str:
        return cell_place(row, column, self._names)

    def home(self, block_rows: int) -> Blocks:
        """Return the blocks whose middle row lies on this worker."""
        assert self._worker is not None
        home, n_blocks = 0, -(-self.n_rows // block_rows)
        edges = [(edge + block_rows // 2) // block_rows for edge in self.values.edges[:-1]] + [n_blocks]
        for key, (first, end) in zip(self.values.keys, itertools.pairwise(edges), strict=True):
            if key in self._worker.data:
                home |= (1 << end) - (1 << first)
        return home

    def block_hashes(self, block_rows: int, futures: Sequence[Future[Any]]) -> Array:
        """Hash every block. One task for each chunk takes the blocks that begin in it."""
        by_key = {future.key: future for future in futures}

        def parts(chunks: Chunks, span: tuple[int, int]) -> list[Any]:
            return [delayed(_cut)(by_key[key], start, stop) for key, start, stop in chunks.pieces(*span)]

        edges = sorted({min(edge + -edge % block_rows, self.n_rows) for edge in self.values.edges})
        tasks = [
            delayed(_hashes)(
                parts(self.values, span), self.weights and parts(self.weights, span), self.dtype, block_rows
            )
            for span in itertools.pairwise(edges)
        ]
        return np.concatenate(self.client.gather(self.client.compute(tasks)))

    def _fetch(self, chunks: Chunks, start: int, stop: int) -> list[Array]:
        parts = [self._part(piece) for piece in chunks.pieces(start, stop)]
        try:
            return [part.result() if isinstance(part, Future) else part for part in parts]
        except CancelledError as error:
            raise KmrtError(f"Dask has lost the rows from {start:,} on, and cannot compute them again") from error

    def _part(self, piece: Piece) -> Array | Future[Array]:
        if self._worker and (chunk := sync(self._worker.loop, _held, self._worker, piece.key)) is not None:
            return _cut(chunk, piece.start, piece.stop)
        return self.client.submit(_cut, TaskRef(piece.key), piece.start, piece.stop, pure=False)


async def _held(worker: Worker, key: Key) -> Any:
    """Run this on the worker's loop, which is the one that spills and deletes chunks."""
    return worker.data.get(key)


def _describe(chunk: Any) -> tuple[tuple[int, ...], np.dtype]:
    if not isinstance(chunk, np.ndarray):
        raise TypeError(f"the chunks of a Dask array must be dense NumPy arrays, not {type(chunk).__name__}")
    return chunk.shape, unmasked_type(chunk)


def _cut(chunk: Array, start: int, stop: int) -> Array:
    return chunk[start:stop]


def _rows(values: list[Array], weights: list[Array] | None, dtype: np.dtype) -> Rows:
    def joined(parts: list[Array], dtype: np.dtype) -> Array:
        parts = [as_rows(part, dtype) for part in parts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return Rows(joined(values, dtype), None if weights is None else joined(weights, np.dtype(np.float64)))


def _hashes(value_parts: list[Array], weight_parts: list[Array] | None, dtype: np.dtype, block_rows: int) -> Array:
    values, weights = _rows(value_parts, weight_parts, dtype)
    spans = (slice(start, start + block_rows) for start in range(0, len(values), block_rows))
    hashes = [hash_rows(Rows(values[span], None if weights is None else weights[span])) for span in spans]
    return np.array(hashes, np.uint64)
