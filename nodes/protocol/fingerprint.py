"""What makes two jobs the same job: the rows, the options that affect the result, and the algorithm's version."""

import functools
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
import xxhash

from kmrt import events
from kmrt.actors import wire
from kmrt.algorithms.program import Program, Shape
from kmrt.data.source import Source
from kmrt.executor import DaemonExecutor
from kmrt.rows import Array, Rows

MAX_READERS = 8
PROGRESS_S = 0.25


class Fingerprint(msgspec.Struct, frozen=True):
    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    options: dict[str, str]  # as a user would recognise them
    block_hashes: Array  # uint64

    def changes_since(self, earlier: "Fingerprint") -> str:
        changes = [
            f"{name} was {earlier.options.get(name, 'not set')} and is now {value}"
            for name, value in self.options.items()
            if earlier.options.get(name) != value
        ]
        # Options decide the blocks' size, so the hashes say nothing about the rows unless the options are equal.
        return "; ".join(changes) or "the input's values have changed"

    def matches(self, block: int, rows: Rows) -> bool:
        return int(self.block_hashes[block]) == hash_rows(rows)


@functools.cache
def _type_name(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time, which shows in a one-row `predict`


def shape_of(source: Source) -> Shape:
    return Shape(source.n_rows, source.n_columns, _type_name(source.dtype), source.weighted)


def hash_rows(rows: Rows) -> int:
    digest = xxhash.xxh3_64(wire.bytes_of(rows.values))
    if rows.weights is not None:
        digest.update(wire.bytes_of(rows.weights))
    return digest.intdigest()


def take_fingerprint(
    program: Program[Any], source: Source, threads: int = 1, on_event: events.Listener | None = None
) -> Fingerprint:
    """Reads the input once, and tells of its progress if that takes long."""
    shape = shape_of(source)
    program.check(shape)
    block_rows = program.block_rows(shape)
    readers = DaemonExecutor(min(threads, MAX_READERS))
    try:
        hashes = readers.map(
            lambda start: hash_rows(source.read(start, min(start + block_rows, shape.n_rows))),
            range(0, shape.n_rows, block_rows),
        )
        block_hashes = np.fromiter(_told(hashes, block_rows, on_event) if on_event else hashes, np.uint64)
    finally:
        readers.shutdown(cancel_futures=True)
    return fingerprint_of(program, shape, block_hashes)


def fingerprint_of(program: Program[Any], shape: Shape, block_hashes: Array) -> Fingerprint:
    """From the `hash_rows` of each block."""
    options = {
        "the program": f"{type(program).__name__} version {program.version}",
        "the input": f"{shape.n_rows} rows of {shape.n_columns} {shape.dtype}{', weighted' * shape.weighted}",
    }
    for name, value in msgspec.structs.asdict(program).items():
        if name not in program.presentation:
            options[name] = repr(wire.plain(value)) if not wire.array_bytes(value) else f"array {_digest(value)[:16]}"
    return Fingerprint(_digest((options, block_hashes)), options, block_hashes)


def _told(hashes: Iterable[int], block_rows: int, on_event: events.Listener) -> Iterator[int]:
    told_s = started_s = time.monotonic()
    for block, value in enumerate(hashes):
        if time.monotonic() - told_s > PROGRESS_S:
            if told_s == started_s:
                on_event(events.Phase("hashing", time=time.time()))
            on_event(events.Progress(block * block_rows, time=time.time()))
            told_s = time.monotonic()
        yield value


def _digest(value: object) -> str:
    return Digester().digest(value)


class Digester:
    """Hashes a series of values, without reading again an array that the one before held too."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[bytes, Array]] = {}

    def digest(self, value: object) -> str:
        body, arrays = wire.split(value)
        self._known = {
            id(array): self._known.get(id(array)) or (xxhash.xxh3_128_digest(wire.bytes_of(array)), array)
            for array in arrays
        }
        return xxhash.xxh3_128_hexdigest(body + b"".join(self._known[id(array)][0] for array in arrays))
