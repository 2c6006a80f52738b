"""The chaos script's second job: its rows are streamed, it is detached, and `kmrt wait` comes for it later."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from kmrt.cli.cluster import LocalCluster, Node
from scripts.faults.schedule import Failure
from scripts.running import Arguments

INPUT_NAME = "streamed.csv"


def streamed_job(folder: Path) -> Arguments:
    """Write text, which workers never read themselves, in enough blocks for each to get some."""
    np.savetxt(folder / INPUT_NAME, np.random.default_rng(1).integers(1000, size=(60_000, 6)), "%d", ",")
    return ["fit", folder / INPUT_NAME, "-k", "600", "--init", "first", "--max-iter", "30", "--tol", "0"]


class DetachedJob:
    """`node` is the command that submits it, and then the one that waits. Either may be harmed and started again."""

    def __init__(
        self, cluster: LocalCluster, job: Arguments, out: Path, away_s: float, note: Callable[[str], object]
    ) -> None:
        self._cluster, self._job, self.out, self._away_s, self._note = cluster, job, out, away_s, note
        self.outcomes: Counter[str] = Counter()
        self.done = self.disk_was_lost = False
        self._submit()

    def _submit(self) -> None:
        self._returns_at: float | None = None
        self._is_waiting = False
        self.node: Node = self._cluster.client([*self._job, "--out", self.out, "--detach"], "submitter")

    def advance(self) -> None:
        """Call this while `node` is unharmed."""
        if self.done or self.node.alive:
            return
        status, said = self.node.returncode, self.node.log.read_text().rstrip().rpartition("\n")[2]
        if status == 0 and not self._is_waiting:
            self._come_back()
        elif status == 0 or ("already been fetched" in said and (self.out / "model.json").exists()):
            self.done = True  # the latter, if a waiter was killed at its very end
            self.outcomes["fetched"] += 1
        elif "there is no job" in said and "does not answer" in said:
            self.node.start()
        elif "there is no job" in said and self.disk_was_lost:
            self.outcomes["lost with every disk and worker that had it"] += 1
            self._submit()
        else:
            raise Failure(f"{self.node.name} ended with status {status}: {said}")

    def _come_back(self) -> None:
        if self._returns_at is None:
            self._returns_at = time.time() + self._away_s
            self._note("DETACHED")
        elif time.time() > self._returns_at:
            self._is_waiting, job = True, self.node.output.read_text().strip()
            self.node = self._cluster.spawn("waiter", "wait", ",".join(self._cluster.addresses), job)
            self._note("WAIT")
