"""Time one call of one contender, in a process of its own, which harness.py starts.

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
    threads: int
    rows_file: str = ""
    k: int = 0
    start_file: str = ""  # the race of defaults gives no start and no iterations
    iterations: int = 0
    avx2: bool = False
    warm_up: bool = False
    seed: int = 0
    check_inertia: bool = True
    checkout: str = ""  # a folder to import kmrt from
    race_began: float = 0  # seconds since the epoch, which tell the races in one file apart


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


def estimator(make: Callable[..., Any], trial: Trial) -> Call:
    if trial.mode == "default":
        options = {"random_state": trial.seed}
    else:
        options = {"init": np.load(trial.start_file), "n_init": 1, "tol": 0, "max_iter": trial.iterations}
    if trial.mode == "predict":
        fitted = make(n_clusters=trial.k, **options | {"max_iter": 1}).fit(options["init"])
        return lambda rows: Answer(fitted.cluster_centers_, fitted.predict(rows))

    def fit(rows: np.ndarray) -> Answer:
        model = make(n_clusters=trial.k, **options).fit(rows)
        return Answer(model.cluster_centers_, model.labels_, int(model.n_iter_))

    return fit


def kmrt_estimator(trial: Trial, **options: str) -> Call:
    from kmrt import KMeans

    return estimator(partial(KMeans, threads=trial.threads, **options), trial)


def scikit_learn(class_name: str, trial: Trial) -> Call:
    from sklearn import cluster

    return estimator(getattr(cluster, class_name), trial)


def intelex(trial: Trial) -> Call:
    import daal4py
    from sklearnex.cluster import KMeans

    daal4py.daalinit(trial.threads)
    return estimator(partial(KMeans, n_jobs=trial.threads), trial)


def faiss_kmeans(class_name: str, trial: Trial) -> Call:
    import faiss

    start = np.load(trial.start_file) if trial.start_file else None
    if trial.mode == "predict":
        index = faiss.IndexFlatL2(start.shape[1])
        index.add(start)
        return lambda rows: Answer(start, index.search(rows, 1)[1].ravel())

    def fit(rows: np.ndarray) -> Answer:
        all_rows = {"niter": trial.iterations, "min_points_per_centroid": 1, "max_points_per_centroid": len(rows)}
        options = {"seed": trial.seed} if trial.mode == "default" else all_rows
        model = getattr(faiss, class_name)(rows.shape[1], trial.k, **options)
        model.train(rows, init_centroids=start)
        return Answer(model.centroids, model.assign(rows)[1], len(model.obj))

    return fit


def super_kmeans(trial: Trial, **variant: str) -> Call:
    from superkmeans import SuperKMeans

    def fit(rows: np.ndarray) -> Answer:
        all_rows = {"sampling_fraction": 1.0, "max_points_per_cluster": len(rows), "hierarchical": False}
        all_iterations = {"iters": trial.iterations, "early_termination": False}
        options = {"seed": trial.seed} if trial.mode == "default" else all_rows | all_iterations
        model = SuperKMeans(trial.k, rows.shape[1], n_threads=trial.threads, **variant, **options)
        centroids = model.train(rows)
        iterations = None if model.hierarchical_ else len(model.iteration_stats)
        return Answer(centroids, model.assign_training_points(rows, centroids), iterations)

    return fit


def rabitq_kmeans(class_name: str, trial: Trial) -> Call:
    import rabitqlib

    def fit(rows: np.ndarray) -> Answer:
        model = getattr(rabitqlib, class_name)(rows.shape[1], trial.k, num_threads=trial.threads, seed=trial.seed)
        model.train(rows)
        return Answer(model.centroids, model.assignments, len(model.obj))

    return fit


def kmrt_engine(workers: int, trial: Trial) -> Call:
    """Return the call under the estimator, whose events tell start-up from work."""
    from kmrt.algorithms.kmeans.programs import Fit
    from kmrt.data.arrays import ArraySource
    from kmrt.events import Event, Iteration
    from kmrt.nodes.deploy.placement import Placement
    from kmrt.nodes.jobs import run_job
    from kmrt.runner import LabelCollector

    start = np.load(trial.start_file)

    def fit(rows: np.ndarray) -> Answer:
        collector = LabelCollector(len(rows))
        events: list[Event] = []
        model = run_job(
            Fit(k=trial.k, start=start, max_iter=trial.iterations, tol=0),
            ArraySource(rows),
            Placement(workers=workers, threads=1 if workers else 2),
            on_event=events.append,
            on_rows=collector,
        )
        first_iteration = next(event for event in events if isinstance(event, Iteration))
        return Answer(model.centroids, collector.labels, model.n_iter, events[-1].time - first_iteration.time)

    return fit


NORMAL, QUICK, BASELINE = "kmrt-normal", "kmrt-quick", "kmrt-baseline"
CONTENDERS: dict[str, Callable[[Trial], Call]] = {
    "kmrt": kmrt_estimator,
    NORMAL: partial(kmrt_estimator, effort="normal"),
    QUICK: partial(kmrt_estimator, effort="quick"),
    BASELINE: kmrt_estimator,
    "faiss": partial(faiss_kmeans, "Kmeans"),
    "faiss-super": partial(faiss_kmeans, "SuperKmeans"),
    "superkmeans": super_kmeans,
    "superkmeans-rabitq": partial(super_kmeans, quantizer="rabitq"),
    "qgkmeans": partial(rabitq_kmeans, "QGKMeans"),
    "rabitqkmeans": partial(rabitq_kmeans, "RaBitQKMeans"),
    "minibatch": partial(scikit_learn, "MiniBatchKMeans"),
    "scikit-learn": partial(scikit_learn, "KMeans"),
    "intelex": intelex,
    "kmrt-2-threads": partial(kmrt_engine, 0),
    "kmrt-2-workers": partial(kmrt_engine, 2),
    "kmrt-1-worker": partial(kmrt_engine, 1),
}


def is_peer(contender: str) -> bool:
    return not contender.startswith("kmrt")


def accepts(contender: str, columns: int, k: int) -> bool:
    """Tell whether the contender takes this shape. Some peers refuse narrow rows."""
    return {
        "faiss-super": columns >= 32,
        "superkmeans-rabitq": columns % 8 == 0,
        "qgkmeans": columns >= 64 and k > 32,
        "rabitqkmeans": columns >= 64,
    }.get(contender, True)


def environment(trial: Trial) -> dict[str, str]:
    """Return each library's best settings on this CPU, or those that hold it to AVX2."""
    # An installed library has its bytecode, so a checkout may keep its own.
    dropped = "OPENBLAS_", "PYTHONDONTWRITEBYTECODE"
    settings = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    settings |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(trial.threads))
    if trial.checkout:
        settings["PYTHONPATH"] = trial.checkout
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
    elif trial.contender.startswith("faiss") and "avx512f" in Path("/proc/cpuinfo").read_text():
        settings["OPENBLAS_CORETYPE"] = "SkylakeX"  # its OpenBLAS is old, and takes new CPUs for very old ones
    return settings


def memory_bytes(pid: int, field: str) -> int:
    """VmRSS is the resident memory, and VmHWM its peak."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(field)), 0)


def inertia(rows: np.ndarray, answer: Answer) -> float:
    """Sum the error of the contender's own labels and centroids, in float64, in blocks that stay in the cache."""
    centroids, block_rows, total = answer.centroids.astype(np.float64), max(1, 65_536 // rows.shape[1]), 0.0
    for first in range(0, len(rows), block_rows):
        differences = centroids.take(answer.labels[first : first + block_rows], axis=0)
        differences -= rows[first : first + block_rows]
        total += np.einsum("ij,ij->", differences, differences)
    return float(total)


def blas_kernels(contender: str) -> str:
    """Name the kernels chosen by the OpenBLAS that the contender multiplies with."""
    from threadpoolctl import threadpool_info

    folders = {"scikit": "scipy", "minibatch": "scipy", "faiss": "faiss_cpu", "superkmeans": "superkmeans"}
    folder = next((f"{name}.libs" for prefix, name in folders.items() if contender.startswith(prefix)), None)
    libraries = [library for library in threadpool_info() if Path(library["filepath"]).parent.name == folder]
    return ", ".join(library["architecture"] for library in libraries if "architecture" in library)


def run(trial: Trial, report: TextIO) -> None:
    compiles = logging.handlers.BufferingHandler(sys.maxsize)
    logging.getLogger("kmrt.compile").addHandler(compiles)
    logging.getLogger("kmrt.compile").setLevel(logging.INFO)
    rows = np.load(trial.rows_file)
    call = CONTENDERS[trial.contender](trial)
    if trial.warm_up:
        CONTENDERS[trial.contender](msgspec.structs.replace(trial, iterations=3))(rows[: 1000 + 2 * trial.k])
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
