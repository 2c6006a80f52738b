"""Race an iteration of kmrt on Dask against one of dask-ml and of Spark MLlib, each on two one-thread workers.

Every contender runs a few iterations on rows that its workers already hold. An iteration's time is the mean gap between
the ends of iterations, by the contender's own account, so set-up and the first iteration are left out. kmrt's grow
cheaper as the centroids settle, so it also runs all of the workload's iterations.
"""

import argparse
import itertools
import logging
import logging.handlers
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from distributed import Client, wait

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.dask.workers import open_chunks
from kmrt.nodes.deploy.placement import Placement
from kmrt.runner import run_program
from scripts.benchmarks.workloads import DEFAULT_FOLDER, WORKLOADS, provide
from scripts.tables import markdown

WORKERS = 2
WARM_UP_ROWS = 20_000


class Lap(NamedTuple):
    contender: str
    call_s: float
    ends_s: list[float]  # of each iteration

    @property
    def iteration_s(self) -> float:
        return (self.ends_s[-1] - self.ends_s[0]) / (len(self.ends_s) - 1)


def kmrt_ends(table: da.Array, start: np.ndarray, iterations: int) -> list[float]:
    """What `KMeans.fit` does with a Dask array, but with the events in hand."""
    seen: list[events.Event] = []
    program = Fit(k=len(start), start=start.astype(np.float64), max_iter=iterations, tol=0)
    with open_chunks(table) as (source, group):
        run_program(program, source, Placement(group=group, device="cpu"), on_event=seen.append)
    return [event.time for event in seen if isinstance(event, events.Iteration)]


def dask_ml_ends(table: da.Array, start: np.ndarray, iterations: int) -> list[float]:
    from dask_ml.cluster import KMeans

    log, heard = logging.getLogger(KMeans.__module__), logging.handlers.BufferingHandler(10_000)
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [heard], False
    KMeans(len(start), init=start, max_iter=iterations, tol=0).fit(table)
    return [record.created for record in heard.buffer if record.getMessage().startswith("Shift")]


def read_rows(file: Path, start: int, stop: int) -> np.ndarray:
    return np.array(np.load(file, mmap_mode="r")[start:stop])


def on_dask(file: Path, start: np.ndarray, iterations: int, all_iterations: int, chunk_rows: int) -> Iterator[Lap]:
    rows = np.load(file, mmap_mode="r")
    count = WORKERS * math.ceil(len(rows) / chunk_rows / WORKERS)
    edges = np.linspace(0, len(rows), count + 1, dtype=int).tolist()
    with Client(n_workers=WORKERS, threads_per_worker=1, dashboard_address=None, silence_logs=logging.ERROR):
        chunks = [
            da.from_delayed(dask.delayed(read_rows)(file, first, end), (end - first, rows.shape[1]), rows.dtype)
            for first, end in itertools.pairwise(edges)
        ]
        table = da.concatenate(chunks).persist()
        wait(table)
        turns = (
            ("kmrt", kmrt_ends, all_iterations),
            ("kmrt", kmrt_ends, iterations),
            ("dask-ml", dask_ml_ends, iterations),
        )
        for contender, ends, most in turns:
            ends(table.map_blocks(lambda chunk: chunk[: WARM_UP_ROWS // count]).compute_chunk_sizes(), start, 2)
            began_s = time.perf_counter()
            ends_s = ends(table, start, most)
            yield Lap(contender, time.perf_counter() - began_s, ends_s)


def on_spark(file: Path, k: int, iterations: int, solvers: list[str]) -> Iterator[Lap]:
    """Spark's DataFrame interface takes no start, so it draws its own rows. Its workers are threads of one JVM."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": f"local[{WORKERS}]",
        "spark.driver.memory": "7g",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with tempfile.TemporaryDirectory() as folder, SparkSession.builder.config(map=settings).getOrCreate() as spark:
        for index, part in enumerate(np.array_split(np.load(file, mmap_mode="r"), WORKERS)):
            column = pa.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1])
            pq.write_table(pa.table({"row": column}), Path(folder, f"{index}.parquet"), use_dictionary=False)
        frame = spark.read.parquet(folder).select(array_to_vector("row").alias("features")).cache()
        frame.count()
        context = spark.sparkContext
        for solver in solvers:
            context.setJobGroup(solver, solver)
            began_s = time.perf_counter()
            KMeans(k=k, initMode="random", maxIter=iterations, tol=0, seed=0, solver=solver).fit(frame)
            call_s, store = time.perf_counter() - began_s, context._jsc.sc().statusStore()
            jobs = [store.job(job) for job in sorted(context.statusTracker().getJobIdsForGroup(solver))]
            ends_s = [job.completionTime().get().getTime() / 1000 for job in jobs if "collectAsMap" in job.name()]
            yield Lap(f"Spark MLlib, {solver} solver", call_s, ends_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["pixels5", "patches65"], metavar="NAME")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="default: %(default)s")
    parser.add_argument("--iterations", type=int, default=6, help="at least 2 (default: %(default)s)")
    parser.add_argument("--chunk-rows", type=int, default=250_000, help="at most (default: %(default)s)")
    parser.add_argument("--solvers", nargs="*", choices=["row", "block"], default=["block", "row"], help="Spark's")
    options = parser.parse_args()
    if options.iterations < 2:
        parser.error("--iterations must be at least 2")
    header = "Workload", "Contender", "Iterations", "Whole fit, s", "An iteration, ms", "To kmrt's all", "To kmrt's few"
    print(markdown(header, []))
    for name in options.workloads:
        rows_file, start_file = provide(name, options.folder)
        start = np.load(start_file)
        laps = list(on_dask(rows_file, start, options.iterations, WORKLOADS[name].iterations, options.chunk_rows))
        later = on_spark(rows_file, len(start), options.iterations, options.solvers) if options.solvers else ()
        for lap in itertools.chain(laps, later):
            ratios = [f"{lap.iteration_s / own.iteration_s:.0f}x" if lap not in laps[:2] else "" for own in laps[:2]]
            times = f"{lap.call_s:.2f}", f"{1000 * lap.iteration_s:,.1f}"
            print("|", " | ".join([name, lap.contender, str(len(lap.ends_s)), *times, *ratios]), "|", flush=True)


if __name__ == "__main__":
    main()
