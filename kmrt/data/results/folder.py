"""Replacing one set of result files by another, so that a kill at any moment leaves one of them whole.

The new set is written in a hidden folder and synced. Renaming that folder to READY is the moment of commitment. Then
model.json is taken away, the files are moved into place, and the new model.json comes last. Those steps can be done
again, and whoever opens the folder next and finds READY does them.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kmrt.data.files import shown
from kmrt.disk import FolderLock, require_local, sync
from kmrt.errors import InputError, KmrtError
from kmrt.executor import DaemonExecutor

MODEL = "model.json"
CLUSTERS = "clusters"
HISTORY = "history.jsonl"
DESCRIPTION = "description.json"
HISTORY_SO_FAR = ".kmrt-history"  # of a fit that has not ended
PARTIAL, READY, LOCK = ".kmrt-partial", ".kmrt-ready", ".kmrt-lock"
OBSOLETE = ".obsolete"  # within READY: the earlier result's files that have no successor
RESULT_FILE = re.compile(
    r"(centroids|labels)\.(npy|csv|parquet)|top_(labels|distances)\.npy|history\.jsonl|description\.json"
    r"|heaviest\.csv"
    r"|(labels|quantized)(-\w+)?\.(png|tif)"
)
CLUSTER_FILE = re.compile(r"(cluster_\d+|skipped)\.(csv|parquet)")
IN_USE = (5, 32)  # how Windows refuses to replace or delete a file that is open
SYNC_THREADS = 16  # a file system commits the syncs that wait together


class ResultFolder:
    """Holds sole use of a folder's result files, from opening to `close`. Files are written in `staging`."""

    def __init__(self, path: Path) -> None:
        self.path, self.name, self.staging = path, shown(str(path)), path / PARTIAL
        require_local(path)
        self._is_new = not path.exists()
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = FolderLock(path / LOCK)
        except BlockingIOError:
            raise InputError(f"another run is writing to {self.name}; wait for it, or choose another folder") from None
        except OSError as error:
            raise InputError(f"cannot write to the folder {self.name}: {error.strerror}") from error
        try:
            with self.writing():
                self._move_into_place()
                shutil.rmtree(self.staging, ignore_errors=True)
                self.staging.mkdir()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._lock.held:
            shutil.rmtree(self.staging, ignore_errors=True)
        self._lock.release(remove=True)
        if self._is_new:
            self._is_new = False
            with suppress(OSError):
                self.path.rmdir()

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._lock.require_held()
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            if getattr(error, "winerror", None) in IN_USE and error.filename:
                file = shown(Path(error.filename).name)
                cause = f"{cause}. If another program has {file} open, close it and run the same command again"
            raise KmrtError(f"cannot write the result to {self.name}: {cause}") from error

    def occupied(self, name: str) -> list[Path]:
        """Return what stands under one of a result's names. In the folder of clusters, other files are the user's."""
        path = self.path / name
        if name == CLUSTERS and path.is_dir():
            return [file for file in path.iterdir() if CLUSTER_FILE.fullmatch(file.name)]
        return [path] if os.path.lexists(path) else []

    def commit(self, earlier: list[str]) -> None:
        """Put the staged files, model.json among them, in place of the earlier result's."""
        files = (
            file for name in earlier if name == CLUSTERS or RESULT_FILE.fullmatch(name) for file in self.occupied(name)
        )
        names = (file.relative_to(self.path).as_posix() for file in files)
        (self.staging / OBSOLETE).write_text("\n".join(name for name in names if not (self.staging / name).exists()))
        with DaemonExecutor(SYNC_THREADS) as pool:
            paths = [*self.staging.rglob("*"), self.staging]
            list(pool.map(lambda at: list(map(sync, paths[at::SYNC_THREADS])), range(min(len(paths), SYNC_THREADS))))
        self._lock.require_held()
        self.staging.rename(self.path / READY)
        self._move_into_place()

    def _move_into_place(self) -> None:
        ready = self.path / READY
        if (ready / MODEL).exists():
            sync(self.path)
            (self.path / MODEL).unlink(missing_ok=True)
            sync(self.path)
            for name in (ready / OBSOLETE).read_text().split():
                if RESULT_FILE.fullmatch(name) or CLUSTER_FILE.fullmatch(name.removeprefix(f"{CLUSTERS}/")):
                    (self.path / name).unlink(missing_ok=True)
                    if name.startswith(CLUSTERS) and not (ready / CLUSTERS).exists():
                        with suppress(OSError):
                            (self.path / CLUSTERS).rmdir()
            if (ready / CLUSTERS).exists():
                (self.path / CLUSTERS).mkdir(exist_ok=True)
                for file in (ready / CLUSTERS).iterdir():
                    file.replace(self.path / CLUSTERS / file.name)
                sync(self.path / CLUSTERS)
            for file in ready.iterdir():
                if RESULT_FILE.fullmatch(file.name):
                    file.replace(self.path / file.name)
            sync(self.path)
            (ready / MODEL).replace(self.path / MODEL)
            sync(self.path)
        shutil.rmtree(ready, ignore_errors=True)
