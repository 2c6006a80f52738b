"""Two jobs are the same if they have the same rows, program version and options that affect the result."""

import functools
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

import msgspec
import numpy as np
import xxhash

from kmrt import events
from kmrt.actors import wire
from kmrt.algorithms.program import Program, Shape, registered_name
from kmrt.data.source import Source
from kmrt.executor import DaemonExecutor
from kmrt.rows import Array, Rows

MAX_READERS = 8
PROGRESS_S = 0.25

_PROGRAM = "the program"


class Fingerprint(msgspec.Struct, frozen=True):
    digest: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    options: dict[str, str]  # as a user would recognise them
    block_hashes: Array  # uint64
    block_rows: int = 0  # older journals do not record it

    @classmethod
    def of(cls, options: dict[str, str], block_hashes: Array, block_rows: int = 0) -> Self:
        return cls(_digest((options, block_hashes)), options, block_hashes, block_rows)

    @property
    def version(self) -> int:
        return int(self.options[_PROGRAM].rpartition(" ")[2])

    def continues(self, earlier: Self, program: Program[Any]) -> bool:
        return not self.changes_since(earlier, program)

    def changes_since(self, earlier: Self, program: Program[Any]) -> list[str]:
        """Describe the options that differ. A higher version is no change, nor is a new option left at its default."""
        was, now = _options(program, _defaults(program)) | earlier.options, self.options
        if was[_PROGRAM] == f"{type(program).__name__} version {min(earlier.version, self.version)}":
            was[_PROGRAM] = now[_PROGRAM]
        return [
            f"{name} was {was.get(name, 'not set')} and is now {now.get(name, 'not set')}"
            for name in ([_PROGRAM] if was[_PROGRAM] != now[_PROGRAM] else now | was)
            if was.get(name) != now.get(name) and name not in program.presentation
        ]

    def same_rows(self, other: Self) -> bool | None:
        """Return None if only the input can tell, because the two may have cut it into different blocks."""
        return np.array_equal(self.block_hashes, other.block_hashes) or (
            False if self.block_rows == other.block_rows else None
        )

    def describes(self, source: Source, likely_block_rows: int) -> bool:
        """Read the input, and return whether it has these hashes.

        Where the blocks' size was not recorded, it was the program's own, a power of two, or an even share in 64s.
        """
        n_rows, n_blocks = source.n_rows, len(self.block_hashes)
        share = -(-n_rows // n_blocks)
        guesses = {likely_block_rows, 1 << (share - 1).bit_length(), -(-share // 64) * 64}
        return any(
            all(self.matches(at // size, source.read(at, min(at + size, n_rows))) for at in range(0, n_rows, size))
            for size in ({self.block_rows} if self.block_rows else guesses)
            if -(-n_rows // size) == n_blocks
        )

    def matches(self, block: int, rows: Rows) -> bool:
        return int(self.block_hashes[block]) == hash_rows(rows)


@functools.cache
def _type_name(dtype: np.dtype) -> str:
    return dtype.name  # NumPy works it out anew each time, which shows in a one-row `predict`


def shape_of(source: Source) -> Shape:
    nonzeros = getattr(source, "nonzeros", None)
    return Shape(source.n_rows, source.n_columns, _type_name(source.dtype), source.weighted, nonzeros)


def hash_rows(rows: Rows) -> int:
    digest = xxhash.xxh3_64()
    for array in rows.arrays():
        digest.update(wire.bytes_of(array))
    return digest.intdigest()


def take_fingerprint(
    program: Program[Any], source: Source, threads: int = 1, on_event: events.Listener | None = None
) -> Fingerprint:
    """Read the input once, and tell of its progress if that takes long."""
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


def fingerprint_of(program: Program[Any], shape: Shape, block_hashes: Array, block_rows: int = 0) -> Fingerprint:
    """Make a fingerprint from the `hash_rows` of each block. By default the blocks are of the program's size."""
    described = f"{shape.n_rows} rows of {shape.n_columns} {shape.dtype}{', weighted' * shape.weighted}"
    described += ", sparse" * shape.sparse
    options = _options(program, msgspec.structs.asdict(program), described)
    return Fingerprint.of(options, block_hashes, block_rows or program.block_rows(shape))


def _options(program: Program[Any], fields: dict[str, Any], the_input: str = "") -> dict[str, str]:
    kind = type(program)
    options = {_PROGRAM: f"{kind.__name__} version {kind.version}", "the input": the_input}
    if registered_name(kind) != kind.__name__:
        options["the program's module"] = kind.__module__
    for name, value in fields.items():
        if name not in program.presentation:
            options[name] = repr(wire.plain(value)) if not wire.array_bytes(value) else f"array {_digest(value)[:16]}"
    return options


def _defaults(program: Program[Any]) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        for field in msgspec.structs.fields(program)
        if not field.required
    }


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
    """A digester hashes a series of values, without reading again an array that the one before held too."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[bytes, Array]] = {}

    def digest(self, value: object) -> str:
        body, arrays = wire.split(value)
        self._known = {
            id(array): self._known.get(id(array)) or (xxhash.xxh3_128_digest(wire.bytes_of(array)), array)
            for array in arrays
        }
        return xxhash.xxh3_128_hexdigest(body + b"".join(self._known[id(array)][0] for array in arrays))
