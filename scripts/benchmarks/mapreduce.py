"""Rerun two papers' experiments on standing local clusters: MapReduce with and without a combiner, and scaling.

The method and the results are in docs/internals/mapreduce.md.
"""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.cli.cluster import LocalCluster
from kmrt.data.inputs import open_inputs
from kmrt.events import Iteration
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from scripts.benchmarks.workloads import DEFAULT_FOLDER, pick_start, provide, shapes
from scripts.tables import markdown

CORES = len(os.sched_getaffinity(0))
MODES = {"MRC": True, "MR": False}  # whether there is a combiner


class Timing(NamedTuple):
    whole_s: float
    pass_s: float  # the median, after the first iteration
    pass_bytes: int


class Fits:
    """Times fits, and stops the script if one input and k ever give two results."""

    def __init__(self, iterations: int) -> None:
        self._iterations, self._results = iterations, {}

    def time(self, file: Path, k: int, placement: Placement, combiner: bool = True) -> Timing:
        start = pick_start(np.load(file, mmap_mode="r"), k)
        program, events = Fit(k=k, start=start, tol=0, max_iter=self._iterations, combiner=combiner), []
        began = time.perf_counter()
        model = run_job(program, open_inputs([str(file)]), placement, on_event=events.append)
        whole_s = time.perf_counter() - began
        if self._results.setdefault((file, k), model.centroids.tobytes()) != model.centroids.tobytes():
            raise SystemExit(f"{file.name}, k = {k}: other centroids with {placement}, combiner={combiner}")
        passes = [event for event in events if isinstance(event, Iteration)]
        pass_s = statistics.median(later.time - earlier.time for earlier, later in itertools.pairwise(passes))
        return Timing(whole_s, pass_s, passes[-1].bytes_per_pass)


@contextlib.contextmanager
def cluster_of(workers: int, warm_up: Path) -> Iterator[Placement]:
    """One thread for each worker, and every kernel loaded."""
    with tempfile.TemporaryDirectory() as folder, LocalCluster(Path(folder), 1, workers) as cluster:
        placement = Placement(masters=cluster.addresses, key_file=cluster.key_file, checkpoint="off")
        Fits(2).time(warm_up, 10, placement)
        cluster.await_workers()
        Fits(2).time(warm_up, 320, placement)
        yield placement


def size(count: int) -> str:
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def combiners(options: argparse.Namespace, scratch: Path) -> None:
    counts, files = (
        options.workers or [1, 2, 4],
        {n: scratch / f"{n}.npy" for n in options.rows or [10**6, 2 * 10**6, 4 * 10**6]},
    )
    for n, file in files.items():
        np.save(file, shapes(n))
    fits, cases = Fits(options.iterations or 6), list(itertools.product(files, options.k or [2, 4, 10]))
    alone = {(n, k): fits.time(files[n], k, Placement(threads=1)).pass_s for n, k in cases}
    timings = {}
    for workers in counts:
        with cluster_of(workers, files[max(files)]) as placement:
            for (n, k), mode in itertools.product(cases, MODES):
                timings[n, k, mode, workers] = fits.time(files[n], k, placement, MODES[mode])

    columns = list(itertools.product(MODES, counts))
    header = ["N", "k", "In-process", *(f"{mode} {workers}" for mode, workers in columns)]
    lines = [
        [f"{n:,}", k, *(f"{1000 * s:.1f}" for s in [alone[n, k], *(timings[n, k, *at].pass_s for at in columns)])]
        + [size(timings[n, k, mode, counts[-1]].pass_bytes) for mode in MODES]
        for n, k in cases
    ]
    print("Milliseconds for a pass, by worker count; and the bytes that the master receives in one.\n")
    print(markdown([*header, *(f"{mode} {counts[-1]}, bytes" for mode in MODES)], lines), end="\n\n")

    lines, runs = [], list(itertools.product(cases, counts))
    terms = np.array([[1, workers, n / 1e6] for (n, _), workers in runs])
    for mode in MODES:
        overhead_ms = 1000 * np.array(
            [timings[*case, mode, x].pass_s - alone[case] / min(x, CORES) for case, x in runs]
        )
        factors = np.linalg.lstsq(terms, overhead_ms)[0]
        lines.append([mode, *(f"{figure:.2f}" for figure in [*factors, np.std(overhead_ms - terms @ factors)])])
    print("A pass's overhead, over an even split of the in-process time among the cores in use.\n")
    print(markdown(["", "Fixed, ms", "For each worker", "For each million rows", "RMS residual"], lines))


def scaling(options: argparse.Namespace, scratch: Path) -> None:
    counts, iterations, files = options.workers or [1, 2, 4, 8], options.iterations or 10, []
    for name, n in itertools.product(["pixels5", "patches65"], options.rows or [250_000]):
        rows = np.load(provide(name, options.folder)[0], mmap_mode="r")
        files.append(scratch / f"{name}, {min(n, len(rows)):,} rows.npy")
        np.save(files[-1], rows[:: max(1, len(rows) // n)][:n])
    fits, seconds = (
        Fits(iterations),
        {case: [] for case in itertools.product(files, options.k or [80, 320, 1000, 4000])},
    )
    Fits(2).time(files[-1], 320, Placement())
    for (file, k), figures in seconds.items():
        rows = np.load(file)
        peer, began = KMeans(k, init=pick_start(rows, k), n_init=1, tol=0, max_iter=iterations), time.perf_counter()
        peer.fit(rows)
        figures += [time.perf_counter() - began, fits.time(file, k, Placement()).whole_s]
    for workers in counts:
        with cluster_of(workers, files[-1]) as placement:
            for (file, k), figures in seconds.items():
                figures.append(fits.time(file, k, placement).whole_s)
    header = ["Data", "k", "scikit-learn", "In-process", *(f"{workers} workers" for workers in counts)]
    print(f"Seconds for a fit of {iterations} iterations, on {CORES} cores.\n")
    print(markdown(header, [[file.stem, k, *(f"{s:.2f}" for s in figures)] for (file, k), figures in seconds.items()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("experiment", choices=["combiner", "scaling"])
    add("--rows", type=int, nargs="+", help="default: 1, 2 and 4 million; for scaling, 250,000")
    add("--workers", type=int, nargs="+", help="default: 1 2 4; for scaling, 1 2 4 8")
    add("-k", type=int, nargs="+", help="default: 2 4 10; for scaling, 80 320 1000 4000")
    add("--iterations", type=int, help="at least 2 (default: 6; for scaling, 10)")
    add("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (combiners if options.experiment == "combiner" else scaling)(options, Path(scratch))


if __name__ == "__main__":
    main()
