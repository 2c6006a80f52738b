"""Snapshots and small lasting records in LMDB. The format is described in docs/internals/journal.md.

LMDB's own locking is off, since it is unsafe on NFS. In its place a lock file keeps other processes out, and one
thread does all the reading and writing, in the order asked.
"""

import contextlib
import os
import struct
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import lmdb
import lmdb.verify
import xxhash

from kmrt.disk import FolderLock, require_local, sync
from kmrt.errors import InputError, KmrtError
from kmrt.executor import DaemonExecutor
from kmrt.rows import Array

FORMAT = 1
FIRST_MAP_BYTES = 16 << 20
LEAST_REST_S = 0.1  # between background writes
REST_PER_CPU_S = 100  # so that background writes take a hundredth of one core, whatever their size

Frames = Sequence[bytes | memoryview | Array]
_Batch = dict[str, tuple[int, Frames]]
Value = TypeVar("Value")

_HEADER = struct.Struct("<QII")  # checksum, format, number of frames


class Saved(NamedTuple):
    step: int
    frames: list[bytes]


def _ignore(*_: object) -> None:
    pass


class Journal:
    """A folder's journal, held by one process at a time.

    Frames are not copied until they are written, so they must not change. `on_durable` and `on_error` are called on
    the journal's thread, and must not call back into the journal. A failed write loses nothing written before it.
    """

    def __init__(
        self,
        folder: Path,
        *,
        on_durable: Callable[[str, int], object] = _ignore,
        on_error: Callable[[KmrtError], object] = _ignore,
        on_notice: Callable[[str], object] = _ignore,
    ) -> None:
        self._folder, self._file = folder, folder / "data.mdb"
        self._on_durable, self._on_error, self._on_notice = on_durable, on_error, on_notice
        require_local(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as on_failure:
                self._lock = FolderLock(folder / "lock")
                on_failure.callback(self._lock.release)
                self._env = self._open()
                on_failure.pop_all()
        except BlockingIOError:
            raise InputError(f"another run is using {folder}: wait for it to end, or choose another folder") from None
        except (OSError, lmdb.Error) as error:
            raise KmrtError(f"cannot open the journal in {folder}: {error}") from None
        self._thread = DaemonExecutor(1)
        self._batch: _Batch = {}  # last in the thread's queue unless empty, and so still open to newer snapshots
        self._batch_closed = threading.Condition()
        self._rested_at = 0.0
        self._closed = False

    def save(self, job: str, step: int, frames: Frames, *, hurry: bool = False) -> None:
        """Make this the job's newest snapshot, in the background. It replaces one that is still waiting its turn."""
        with self._batch_closed:
            if not self._batch:
                self._thread.submit(self._rest_then_write, self._batch)
            self._batch[job] = (step, frames)
        if hurry:
            self._call(_ignore)

    def newest(self, job: str) -> Saved | None:
        """Return the job's newest undamaged snapshot."""
        return self._call(partial(self._read_newest, job)).result()

    def discard(self, job: str) -> Future[None]:
        """Drop the job's snapshots."""
        with self._batch_closed:
            self._batch.pop(job, None)
        return self._call(partial(self._commit, partial(_delete_all, _snapshots_of(job))))

    def put(self, kind: str, name: str, frames: Frames) -> Future[None]:
        """Keep a record until it is deleted or put again."""
        key = _records_of(kind) + name.encode()
        return self._call(partial(self._commit, lambda txn: txn.put(key, _pack(key, frames))))

    def records(self, kind: str) -> dict[str, list[bytes]]:
        """Return the undamaged records of one kind, by name."""
        return self._call(partial(self._read_records, kind)).result()

    def delete(self, kind: str, name: str) -> Future[None]:
        return self._call(partial(self._commit, lambda txn: txn.delete(_records_of(kind) + name.encode())))

    def close(self, *, remove: bool = False) -> None:
        """Wait until all that was asked for is on stable storage, or has been reported to `on_error`."""
        if self._closed:
            return
        self._closed = True
        if remove:
            with self._batch_closed:
                self._batch.clear()
        self._call(self._env.close)
        self._thread.shutdown()
        if remove and self._lock.held:
            self._file.unlink(missing_ok=True)
        self._lock.release(remove=remove)
        if remove:
            with contextlib.suppress(OSError):  # a file that was set aside stays
                self._folder.rmdir()

    def _open(self) -> Any:
        if self._file.exists() and not _is_sound(self._file):
            aside = self._file.rename(self._folder / f"damaged-{time.time_ns()}.mdb")
            self._on_notice(f"The journal is truncated or damaged. It is set aside as {aside}, and a new one begins.")
        env = lmdb.open(
            os.fsencode(self._file), subdir=False, lock=False, map_size=FIRST_MAP_BYTES, mode=0o666, lib_version=0
        )
        self._new_file = env.info()["last_txnid"] == 0
        return env

    def _call(self, work: Callable[[], Value]) -> Future[Value]:
        """Run `work` on the journal's thread, after the snapshots that wait, whose rest is cut short."""
        with self._batch_closed:
            self._batch = {}
            self._batch_closed.notify()
            return self._thread.submit(work)

    # What follows runs on the journal's thread.

    def _rest_then_write(self, batch: _Batch) -> None:
        with self._batch_closed:
            self._batch_closed.wait_for(lambda: self._batch is not batch, self._rested_at - time.monotonic())
            if self._batch is batch:
                self._batch = {}
        if not batch:
            return
        cpu_before_s = time.thread_time()
        for job, (step, frames) in batch.items():
            with contextlib.suppress(KmrtError):  # `on_error` has been told
                self._commit(partial(_put_snapshot, job, step, frames))
                self._on_durable(job, step)
        self._rested_at = time.monotonic() + max(LEAST_REST_S, REST_PER_CPU_S * (time.thread_time() - cpu_before_s))

    def _commit(self, change: Callable[[Any], object]) -> None:
        try:
            while not self._fits(change):
                self._env.set_mapsize(2 * self._env.info()["map_size"])
            if self._new_file:  # its name must outlast a power cut too
                sync(self._folder)
                with contextlib.suppress(PermissionError):  # the folder above need not be this user's to read
                    sync(self._folder.parent)
                self._new_file = False
        except (OSError, lmdb.Error) as error:
            failure = KmrtError(
                f"cannot write the journal in {self._folder} ({error}): is the disk full, or a quota reached? "
                "The last snapshot is kept: free some space and run the job again to resume."
            )
            self._on_error(failure)
            raise failure from None
        except KmrtError as taken_over:
            self._on_error(taken_over)
            raise

    def _fits(self, change: Callable[[Any], object]) -> bool:
        self._lock.require_held()
        try:
            with self._env.begin(write=True) as txn:
                change(txn)
        except lmdb.MapFullError:
            return False
        return True

    def _read_newest(self, job: str) -> Saved | None:
        with self._env.begin() as txn:
            keys = _keys(txn, _snapshots_of(job))
        for key in reversed(keys):
            step = int.from_bytes(key[-8:], "big")
            if (frames := self._read(key, f"snapshot of step {step}")) is not None:
                return Saved(step, frames)
        return None

    def _read_records(self, kind: str) -> dict[str, list[bytes]]:
        prefix = _records_of(kind)
        with self._env.begin() as txn:
            keys = _keys(txn, prefix)
        found = ((key, self._read(key, f"{kind} record")) for key in keys)
        return {key.removeprefix(prefix).decode(): frames for key, frames in found if frames is not None}

    def _read(self, key: bytes, what: str) -> list[bytes] | None:
        """A damaged record is deleted, so that pruning never keeps it in place of a sound one."""
        with self._env.begin(buffers=True) as txn:
            record = txn.get(key)
            if record is not None and _is_intact(key, record):
                return _unpack(record, self._folder)
        self._on_notice(f"A {what} in {self._folder} is damaged, and is passed over.")
        with contextlib.suppress(lmdb.Error, KmrtError):  # on a full disk it can wait
            self._fits(lambda txn: txn.delete(key))
        return None


def _is_sound(file: Path) -> bool:
    """LMDB trusts its file, and dies of SIGBUS on a truncated one, so the pages are walked without it first."""
    try:
        return not lmdb.verify.verify(str(file), subdir=False)
    except lmdb.verify.VerifyError:
        return False


def _snapshots_of(job: str) -> bytes:
    return b"s" + job.encode() + b"\0"


def _records_of(kind: str) -> bytes:
    return b"r" + kind.encode() + b"\0"


def _keys(txn: Any, prefix: bytes) -> list[bytes]:
    cursor, keys = txn.cursor(), []
    found = cursor.set_range(prefix)
    while found and cursor.key().startswith(prefix):
        keys.append(cursor.key())
        found = cursor.next()
    return keys


def _delete_all(prefix: bytes, txn: Any) -> None:
    for key in _keys(txn, prefix):
        txn.delete(key)


def _put_snapshot(job: str, step: int, frames: Frames, txn: Any) -> None:
    """Keep this snapshot and the one before it."""
    key = _snapshots_of(job) + step.to_bytes(8, "big")
    stored = _keys(txn, _snapshots_of(job))
    previous = max((other for other in stored if other < key), default=None)
    for other in stored:
        if other != previous:
            txn.delete(other)
    txn.put(key, _pack(key, frames))


def _checksum(key: bytes, record: memoryview) -> int:
    return xxhash.xxh3_64_intdigest(record[8:], seed=xxhash.xxh3_64_intdigest(key))


def _pack(key: bytes, frames: Frames) -> bytearray:
    views = [memoryview(frame) for frame in frames]  # type: ignore[arg-type]
    lengths = struct.pack(f"<{len(views)}Q", *(view.nbytes for view in views))
    record = bytearray().join([_HEADER.pack(0, FORMAT, len(views)), lengths, *views])
    struct.pack_into("<Q", record, 0, _checksum(key, memoryview(record)))
    return record


def _is_intact(key: bytes, record: memoryview) -> bool:
    return len(record) >= _HEADER.size and _HEADER.unpack_from(record)[0] == _checksum(key, record)


def _unpack(record: memoryview, folder: Path) -> list[bytes]:
    _, version, n_frames = _HEADER.unpack_from(record)
    if version != FORMAT:
        raise InputError(
            f"the journal in {folder} has format {version}, and this kmrt reads format {FORMAT}: "
            "finish the job with the kmrt that began it, or delete that folder"
        )
    frames, start = [], _HEADER.size + 8 * n_frames
    for length in struct.unpack_from(f"<{n_frames}Q", record, _HEADER.size):
        frames.append(bytes(record[start : start + length]))
        start += length
    return frames
