"""Folders that are written to: their names, sole use of them, and making their files outlast a power cut."""

import errno
import logging
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kmrt.errors import InputError, KmrtError, printable

if TYPE_CHECKING:
    from filelock import BaseFileLock

ENOTSUPP = 524  # the kernel's own code, which some cluster file systems let out
UNSUPPORTED = frozenset({errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, ENOTSUPP})
LEASE_S = 15.0  # all releases that share a folder must agree on it
RENEWALS_PER_LEASE = 15
URL_SCHEME = re.compile(r"[a-z][a-z0-9+]+:(?=/|$)", re.IGNORECASE)  # pathlib has folded the "//"

log = logging.getLogger("kmrt.outage")


def require_local(path: str | os.PathLike[str]) -> None:
    """Refuse a URL where a path is needed. Only its scheme is shown, since the rest may hold a secret."""
    if scheme := URL_SCHEME.match(os.fspath(path)):
        advice = "name a path on a mounted file system, and copy the files from or to there"
        raise InputError(f"{scheme[0]}//... is a URL, and only inputs can be URLs; {advice}")


def sync(path: Path) -> None:
    """Put a file's content, or the names in a folder, on stable storage, if its file system has a way to."""
    on_windows = sys.platform == "win32"  # where only a file can be flushed, and only if it is open for writing
    if on_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


class FolderLock:
    """Keeps other runs out of a folder, and raises BlockingIOError if one is in it.

    It is a file lock, which ends with its process. Where there is none it is a lease: a file that a thread renews, and
    that another run takes over once it has stood still for LEASE_S.
    """

    def __init__(self, path: Path) -> None:
        import filelock

        self._path = path
        self._lock: BaseFileLock = filelock.FileLock(path, thread_local=False, fallback_to_soft=False)
        try:
            try:
                self._lock.acquire(blocking=False)
            except OSError as error:
                if error.errno not in UNSUPPORTED:
                    raise
                self._take_lease(path.with_name(f"{path.name}.lease"))
        except filelock.Timeout:
            raise BlockingIOError(errno.EAGAIN, "another run holds its lock") from None

    def _take_lease(self, path: Path) -> None:
        from filelock import SoftFileLease, Timeout

        def renewed_ns() -> int | None:
            with suppress(OSError), path.open("rb") as file:  # opening makes NFS look again
                return os.fstat(file.fileno()).st_mtime_ns
            return None

        interval_s, first_ns = LEASE_S / RENEWALS_PER_LEASE, renewed_ns()
        self._lock = SoftFileLease(path, lease_duration=LEASE_S, heartbeat_interval=interval_s, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            folder = printable(str(path.parent))
            log.warning("Waiting up to %g s to see whether the run that was using %s has ended", LEASE_S, folder)
            self._lock.acquire(2 * LEASE_S, cancel_check=lambda: renewed_ns() not in (first_ns, None))

    @property
    def held(self) -> bool:
        """Tell whether it has been neither released nor taken over."""
        if not self._lock.is_locked or (loss := getattr(self._lock, "compromise", None)) is None:
            return self._lock.is_locked
        try:  # an outage has ended the thread that renewed the lease, so each use must check and renew it
            if is_ours := loss.token.encode() in Path(loss.lock_file).read_bytes():
                os.utime(loss.lock_file)
        except OSError as error:
            return error.errno != errno.ENOENT
        return bool(is_ours)

    def require_held(self) -> None:
        if not self.held:
            folder = printable(str(self._path.parent))
            raise KmrtError(f"another run has taken over {folder}, after this one stood still for {LEASE_S:g} s")

    def release(self, *, remove: bool = False) -> None:
        if remove and self.held:
            with suppress(OSError):
                self._path.unlink()
        self._lock.release()
