"""Measure what copies of streamed rows cost and save, and how a short job fares behind a long one."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit, Predict
from kmrt.cli.cluster import LocalCluster, Node
from kmrt.data.arrays import ArraySource
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from scripts.benchmarks.workloads import DEFAULT_FOLDER, provide
from scripts.running import Arguments
from scripts.tables import markdown

WORKLOAD = "noise128"
ITERATIONS = 30
KILLED_AFTER = 10


class Uncopied(LocalCluster):
    """Its master finds no worker for a second copy."""

    def program(self, name: str) -> list[str]:
        patch = "from kmrt.nodes.master.replicas import Replicas; Replicas.short = lambda *_: 0"
        return [sys.executable, "-c", f"{patch}; Replicas.target = lambda *_: None; from kmrt.cli import main; main()"]


class Counted(ArraySource):
    rows_read = 0

    def read(self, start: int, stop: int):
        self.rows_read += stop - start
        return super().read(start, stop)


class Streamed:
    """This is a fit of rows that only this process has."""

    def __init__(self) -> None:
        self.rows, self.start = map(np.load, provide(WORKLOAD, DEFAULT_FOLDER))
        self.source = Counted(self.rows)

    def run(self, cluster: LocalCluster, iterations: int, react: Callable[[int], object] = id) -> list[events.Event]:
        def on_event(event: events.Event) -> None:
            seen.append(event)
            if isinstance(event, events.Iteration):
                react(event.iteration)

        seen: list[events.Event] = []
        program = Fit(k=len(self.start), start=self.start, max_iter=iterations, tol=0.0)
        run_job(
            program, self.source, Placement(masters=cluster.addresses, key_file=cluster.key_file), on_event=on_event
        )
        return seen

    @contextlib.contextmanager
    def warmed(self, cluster: LocalCluster) -> Iterator[LocalCluster]:
        with cluster:
            cluster.await_workers()
            self.run(cluster, 3)
            yield cluster


def times_of(kind: type[events.Event], seen: list[events.Event]) -> list[float]:
    return [event.time for event in seen if isinstance(event, kind)]


def copies(options: argparse.Namespace, folder: Path) -> None:
    """Time the same streamed fit on two workers, with one copy of each block and with two."""
    job = Streamed()
    with job.warmed(Uncopied(folder / "one", 1, 2)) as one, job.warmed(LocalCluster(folder / "two", 1, 2)) as two:
        runs = [[job.run(cluster, ITERATIONS) for cluster in (one, two)] for _ in range(options.repeats)]
    table = []
    for name, of_kind in zip(["One copy", "Two copies"], zip(*runs, strict=True), strict=True):
        marks = [(times_of(events.JobStarted, seen)[0], times_of(events.Iteration, seen)) for seen in of_kind]
        first_s = median(iterations[0] - began for began, iterations in marks)
        later_s = median((iterations[-1] - iterations[0]) / (len(iterations) - 1) for _, iterations in marks)
        table.append([name, f"{first_s:.2f}", f"{1000 * later_s:.1f}"])
    print(markdown(["", "Until the first iteration ends, s", "A later iteration, ms"], table))


def death(options: argparse.Namespace, folder: Path) -> None:
    """Kill one of three workers as an iteration begins, and time that iteration."""
    job, table = Streamed(), []
    share = ArraySource(job.rows[: len(job.rows) // 3])
    for _ in range(2):  # the first loads the kernels
        began_s = time.monotonic()
        run_job(Predict(centroids=job.start), share, Placement(threads=1))
    label_s = time.monotonic() - began_s
    with job.warmed(LocalCluster(folder, 1, 3)) as cluster:
        for _ in range(options.repeats):
            killed: list[tuple[float, int]] = []

            def kill(iteration: int, killed: list[tuple[float, int]] = killed) -> None:
                if iteration == KILLED_AFTER:
                    killed.append((time.time(), job.source.rows_read))
                    cluster.workers[0].kill()

            seen = job.run(cluster, 2 * KILLED_AFTER, kill)
            (killed_at, rows_before), lost_at = killed[0], times_of(events.WorkerLost, seen)[0]
            next_s = next(at for at in times_of(events.Iteration, seen) if at > lost_at) - killed_at
            table.append([f"{next_s:.2f}", f"{label_s:.2f}", job.source.rows_read - rows_before])
            cluster.workers[0].start()
            cluster.await_workers()
            job.run(cluster, 3)
    print(markdown(["To the next iteration's end, s", "To label its rows, s", "Rows from the client"], table))


def turns(options: argparse.Namespace, folder: Path) -> None:
    """Time a long command and a short one, each alone and then the short one a third of the way through the long."""
    rows = provide(WORKLOAD, DEFAULT_FOLDER)[0]
    fit: Arguments = ["fit", rows, "--init", "random", "--tol", "0", "--no-tables", "--overwrite"]
    long = [*fit, "-k", "256", "--max-iter", "50", "--out", folder / "long", "--n-init"]
    short = [*fit, "-k", "128", "--max-iter", str(options.short_iterations), "--out", folder / "short"]

    def finish(command: Node, began_s: float) -> float:
        if command.wait():
            sys.exit(command.log.read_text())
        return time.monotonic() - began_s

    def timed(arguments: Arguments) -> float:
        began_s = time.monotonic()
        return finish(cluster.client(arguments, "timed"), began_s)

    with LocalCluster(folder, 1, 2) as cluster:
        cluster.await_workers()
        timed([*long, "2", "--max-iter", "3"])
        timed(short)
        long.append(str(options.long_starts))
        long_s, short_s = timed(long), timed(short)
        began_s, command = time.monotonic(), cluster.client(long, "long")
        time.sleep(long_s / 3)
        behind_s, both_s = timed(short), finish(command, began_s)
    table = [["Short", f"{short_s:.1f}", f"{behind_s:.1f}"], ["Long", f"{long_s:.1f}", f"{both_s:.1f}"]]
    print(markdown(["Command", "Alone, s", "Together, s"], table))


def main() -> None:
    measures = {measure.__name__: measure for measure in (copies, death, turns)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--repeats", type=int, default=5, help="of copies and death (default: 5)")
    parser.add_argument("--long-starts", type=int, default=13, help="sets the long job's length (default: 13)")
    parser.add_argument("--short-iterations", type=int, default=8, help="sets the short job's (default: 8)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kmrt-standing-") as folder:
        measures[options.measure](options, Path(folder))


if __name__ == "__main__":
    main()
