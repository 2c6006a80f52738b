"""A master keeps typed records in its journal, and reads them back in the order that they were written."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import msgspec

from kmrt.actors import wire

Value = TypeVar("Value")


class Storage(Protocol):
    """A master needs this much of kmrt.journal.Journal."""

    def save(self, job: str, step: int, frames: Sequence[wire.Frame], *, hurry: bool = False) -> None: ...

    def newest(self, job: str) -> tuple[int, Sequence[wire.Frame]] | None: ...

    def discard(self, job: str) -> object: ...

    def put(self, kind: str, name: str, frames: Sequence[wire.Frame]) -> object: ...

    def records(self, kind: str) -> dict[str, list[bytes]]: ...

    def delete(self, kind: str, name: str) -> object: ...

    def close(self, *, remove: bool = False) -> None: ...


class Records:
    """Without a journal, nothing is written and nothing is found."""

    def __init__(self, journal: Storage | None) -> None:
        self._journal, self._serial = journal, 0

    def put(self, kind: str, name: str, record: object) -> None:
        if self._journal is not None:
            self._serial += 1
            self._journal.put(kind, name, wire.to_frames((self._serial, record)))

    def delete(self, kind: str, name: str) -> None:
        if self._journal is not None:
            self._journal.delete(kind, name)

    def load(self, kind: str, record_type: type[Value]) -> list[Value]:
        stored = self._journal.records(kind) if self._journal is not None else {}
        found = [wire.from_frames(frames, tuple[int, Any]) for frames in stored.values()]
        self._serial = max([self._serial, *(serial for serial, _ in found)])
        return [msgspec.convert(record, record_type) for _, record in sorted(found, key=lambda pair: pair[0])]
