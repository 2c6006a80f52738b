"""One timed call of one contender, in a process of its own. benchmark.py starts this.

The argument is a Trial as JSON. Three lines go to stdout: the resident and the input's bytes as the clock starts,
a word as it stops, and the Outcome as JSON.
"""

import logging
import logging.handlers
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec
import numpy as np


class Trial(msgspec.Struct, frozen=True):
    mode: str
    workload: str
    contender: str
    rows_file: str
    start_file: str
    iterations: int
    threads: int
    avx2: bool = False
    warm_up: bool = False
    seed: int = 0
    check_inertia: bool = True


class Outcome(msgspec.Struct):
    trial: Trial
    seconds: float
    input_bytes: int
    extra_bytes: int  # the peak of resident memory, less what the imports and the input had taken
    cut_short: bool = False  # then the seconds and the bytes are lower bounds
    compiled: bool = False
    inertia: float | None = None
    iterations: int | None = None
    iterating_s: float | None = None  # from the end of the first iteration
    blas: str = ""


class Answer(NamedTuple):
    centroids: np.ndarray
    labels: np.ndarray
    iterations: int | None = None
    iterating_s: float | None = None


Call = Callable[[np.ndarray], Answer]  # what is timed; each contender below imports its library and returns one


def estimator(make: Callable[..., Any], trial: Trial, start: np.ndarray) -> Call:
    given = {"init": start, "n_init": 1, "tol": 0}
    if trial.mode == "predict":
        fitted = make(n_clusters=len(start), max_iter=1, **given).fit(start)
        return lambda rows: Answer(fitted.cluster_centers_, fitted.predict(rows))
    options = {"random_state": trial.seed} if trial.mode == "default" else {"max_iter": trial.iterations, **given}

    def fit(rows: np.ndarray) -> Answer:
        model = make(n_clusters=len(start), **options).fit(rows)
        return Answer(model.cluster_centers_, model.labels_, int(model.n_iter_))

    return fit


def kmrt_estimator(trial: Trial, start: np.ndarray) -> Call:
    from kmrt import KMeans

    return estimator(partial(KMeans, threads=trial.threads), trial, start)


def scikit_learn(trial: Trial, start: np.ndarray) -> Call:
    from sklearn.cluster import KMeans

    return estimator(KMeans, trial, start)


def intelex(trial: Trial, start: np.ndarray) -> Call:
    import daal4py
    from sklearnex.cluster import KMeans

    daal4py.daalinit(trial.threads)
    return estimator(partial(KMeans, n_jobs=trial.threads), trial, start)


def faiss_kmeans(trial: Trial, start: np.ndarray) -> Call:
    import faiss

    k, d = start.shape
    if trial.mode == "predict":
        index = faiss.IndexFlatL2(d)
        index.add(start)
        return lambda rows: Answer(start, index.search(rows, 1)[1].ravel())

    def fit(rows: np.ndarray) -> Answer:
        model = faiss.Kmeans(d, k, niter=trial.iterations, min_points_per_centroid=1, max_points_per_centroid=len(rows))
        model.train(rows, init_centroids=start)
        return Answer(model.centroids, model.assign(rows)[1], len(model.obj))

    return fit


def super_kmeans(trial: Trial, start: np.ndarray) -> Call:
    from superkmeans import SuperKMeans

    def fit(rows: np.ndarray) -> Answer:
        all_rows = {"sampling_fraction": 1.0, "max_points_per_cluster": len(rows), "hierarchical": False}
        model = SuperKMeans(
            *start.shape, iters=trial.iterations, early_termination=False, n_threads=trial.threads, **all_rows
        )
        centroids = model.train(rows)
        return Answer(centroids, model.assign_training_points(rows, centroids), len(model.iteration_stats))

    return fit


def kmrt_engine(workers: int, trial: Trial, start: np.ndarray) -> Call:
    """The call under the estimator, whose events tell start-up from work."""
    from kmrt.algorithms.kmeans.programs import Fit
    from kmrt.data.arrays import ArraySource
    from kmrt.events import Event, Iteration
    from kmrt.nodes.deploy.placement import Placement
    from kmrt.nodes.jobs import run_job
    from kmrt.runner import LabelCollector

    def fit(rows: np.ndarray) -> Answer:
        collector = LabelCollector(len(rows))
        events: list[Event] = []
        model = run_job(
            Fit(k=len(start), start=start, max_iter=trial.iterations, tol=0),
            ArraySource(rows),
            Placement(workers=workers, threads=1 if workers else 2),
            on_event=events.append,
            on_rows=collector,
        )
        first_iteration = next(event for event in events if isinstance(event, Iteration))
        return Answer(model.centroids, collector.labels, model.n_iter, events[-1].time - first_iteration.time)

    return fit


CONTENDERS: dict[str, Callable[[Trial, np.ndarray], Call]] = {
    "kmrt": kmrt_estimator,
    "scikit-learn": scikit_learn,
    "faiss": faiss_kmeans,
    "superkmeans": super_kmeans,
    "intelex": intelex,
    "kmrt-2-threads": partial(kmrt_engine, 0),
    "kmrt-2-workers": partial(kmrt_engine, 2),
    "kmrt-1-worker": partial(kmrt_engine, 1),
}


def environment(trial: Trial) -> dict[str, str]:
    """Each library's best settings on this CPU, or all of them held to AVX2."""
    settings = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    settings |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(trial.threads))
    if trial.avx2:
        settings |= {
            "NUMBA_CPU_NAME": "haswell",
            "NUMBA_CPU_FEATURES": "",
            "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
            "OPENBLAS_CORETYPE": "Haswell",
            "FAISS_OPT_LEVEL": "AVX2",
            "FAISS_SIMD_LEVEL": "AVX2",
            "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        }
    elif trial.contender == "faiss" and "avx512f" in Path("/proc/cpuinfo").read_text():
        settings["OPENBLAS_CORETYPE"] = "SkylakeX"  # its OpenBLAS is old, and takes new CPUs for very old ones
    return settings


def memory_bytes(pid: int, field: str) -> int:
    """VmRSS is the resident memory, and VmHWM its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(field)), 0)


def inertia(rows: np.ndarray, answer: Answer) -> float:
    """Of the contender's own labels and centroids, in float64, in blocks that stay in the cache."""
    centroids, block_rows, total = answer.centroids.astype(np.float64), max(1, 65_536 // rows.shape[1]), 0.0
    for first in range(0, len(rows), block_rows):
        differences = centroids.take(answer.labels[first : first + block_rows], axis=0)
        differences -= rows[first : first + block_rows]
        total += np.einsum("ij,ij->", differences, differences)
    return float(total)


def blas_kernels(contender: str) -> str:
    """The kernels chosen by the OpenBLAS that the contender multiplies with."""
    from threadpoolctl import threadpool_info

    folder = {"scikit-learn": "scipy.libs", "faiss": "faiss_cpu.libs", "superkmeans": "superkmeans.libs"}.get(contender)
    libraries = [library for library in threadpool_info() if Path(library["filepath"]).parent.name == folder]
    return ", ".join(library["architecture"] for library in libraries if "architecture" in library)


def run(trial: Trial, report: TextIO) -> None:
    compiles = logging.handlers.BufferingHandler(sys.maxsize)
    logging.getLogger("kmrt.compile").addHandler(compiles)
    logging.getLogger("kmrt.compile").setLevel(logging.INFO)
    rows, start = np.load(trial.rows_file), np.load(trial.start_file)
    call = CONTENDERS[trial.contender](trial, start)
    if trial.warm_up:
        CONTENDERS[trial.contender](msgspec.structs.replace(trial, iterations=3), start)(rows[: 1000 + 2 * len(start)])
    before_bytes = memory_bytes(os.getpid(), "VmRSS")
    print(before_bytes, rows.nbytes, file=report)
    began = time.perf_counter()
    answer = call(rows)
    seconds = time.perf_counter() - began
    print("stopped", file=report)
    outcome = Outcome(
        trial,
        seconds,
        rows.nbytes,
        memory_bytes(os.getpid(), "VmHWM") - before_bytes,
        compiled=bool(compiles.buffer),
        inertia=inertia(rows, answer) if trial.check_inertia else None,
        iterations=answer.iterations,
        iterating_s=answer.iterating_s,
        blas=blas_kernels(trial.contender),
    )
    print(msgspec.json.encode(outcome).decode(), file=report)


if __name__ == "__main__":
    report = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the libraries print goes to stderr
    run(msgspec.json.decode(sys.argv[1], type=Trial), report)
