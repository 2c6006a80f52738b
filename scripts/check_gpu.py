"""On a machine with a GPU: check that it gives the CPU's bytes, then time kmrt beside other k-means for GPUs.

Exits 1 on any difference, and 2 with no usable GPU. A peer that is not installed, or that refuses a workload, is
named under the table. Each time is of a whole fit, from rows in host memory to labels there, after one untimed fit.
"""

import argparse
import importlib
import itertools
import logging
import logging.handlers
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # for `scripts`, when this file is run by its path

from kmrt.algorithms.backends.devices import check_device
from kmrt.errors import InputError
from kmrt.rows import ROW_TYPES
from scripts.benchmarks.workloads import DEFAULT_FOLDER, WORKLOADS, provide
from scripts.tables import markdown

HARD_SHAPES = [(1, 1, 1), (63, 2, 65), (1_000, 17, 130), (70_001, 5, 300), (300, 1_100, 70)]  # rows, columns, k
CHUNK_CELLS = 1 << 28  # of PyTorch's table of scores


def hard_differences(index: int, quick: bool) -> Iterator[str]:
    from kmrt.kernels.cuda.gpu import Gpu
    from kmrt.kernels.cuda.selfcheck import differences, hard_case
    from kmrt.kernels.definition import as_points
    from tests.kernels.hard_rows import KINDS, hard_rows

    gpu, rng = Gpu(index), np.random.default_rng(0)
    for row_type, (n, d, k) in itertools.product(ROW_TYPES, [(9, 2, 5)] if quick else HARD_SHAPES):
        cases = {"cosine with weights": hard_case(n, d, k, row_type, cosine=True)}
        for kind in KINDS[: 1 if quick else None]:
            rows = hard_rows(kind, rng, (n + k, d), row_type)
            cases[kind.__name__.strip("_")] = as_points(rows[:n]), rows[rng.integers(n + k, size=k)].astype(np.float64)
        for name, case in cases.items():
            yield from (f"{what} of {n} x {d} {row_type}, k={k}, {name}" for what in differences(gpu, *case))


def kmrt_fit(rows: np.ndarray, start: np.ndarray | None, k: int, iterations: int, device: str) -> tuple[Any, ...]:
    """Raises if the CPU had to take the GPU's place, which would make any comparison empty."""
    from kmrt import KMeans

    log, said = logging.getLogger("kmrt.device"), logging.handlers.BufferingHandler(1000)
    log.setLevel(logging.INFO)
    log.addHandler(said)
    model = KMeans(k, init="auto" if start is None else start, max_iter=iterations, tol=0, device=device).fit(rows)
    log.removeHandler(said)
    if failures := [record.getMessage() for record in said.buffer if "takes its place" in record.getMessage()]:
        raise RuntimeError(failures[0])
    return model.cluster_centers_, model.labels_, model.inertia_


def fit_differences(rows: np.ndarray, start: np.ndarray, iterations: int, index: int) -> Iterator[str]:
    from kmrt.kernels.cuda.gpu import Gpu

    for name, given, count, may_stay in ("resident", start, iterations, True), ("seeded, streamed", None, 2, False):
        expected = kmrt_fit(rows, given, len(start), count, "cpu")
        with mock.patch.object(Gpu, "has_room", Gpu.has_room if may_stay else lambda gpu: False):
            found = kmrt_fit(rows, given, len(start), count, f"cuda:{index}")
        for what, ours, theirs in zip(("centroids", "labels", "inertia"), found, expected, strict=True):
            if np.asarray(ours).tobytes() != np.asarray(theirs).tobytes():
                yield f"{what} ({name})"


def chunked_lloyd(rows: Any, centroids: Any, iterations: int) -> Any:
    import torch

    chunks = rows.split(max(1, CHUNK_CELLS // max(centroids.shape)))
    for iteration in range(iterations + 1):
        halves = (centroids.float().square().sum(dim=1) / 2).to(rows.dtype)
        labels = [torch.addmm(halves, chunk, centroids.T, alpha=-1).argmin(dim=1) for chunk in chunks]
        if iteration < iterations:
            sums = torch.zeros_like(centroids, dtype=torch.float32)
            for chunk, part in zip(chunks, labels, strict=True):
                sums.index_add_(0, part, chunk.float())
            sizes = torch.bincount(torch.cat(labels), minlength=len(centroids))[:, None]
            centroids = torch.where(sizes > 0, (sums / sizes).to(rows.dtype), centroids)
    return torch.cat(labels)


def flash(module: str, function: str, rows: Any, centroids: Any, iterations: int) -> Any:
    fit = getattr(importlib.import_module(module), function)
    return fit(rows[None], len(centroids), max_iters=iterations, tol=0.0, init_centroids=centroids[None])[0][0]


def on_torch(
    lloyd: Callable[..., Any], dtype: str, rows: np.ndarray, start: np.ndarray, iterations: int, device: str
) -> np.ndarray:
    import torch

    # By a power of two, which changes no label, so that squares fit float16.
    scale = 2.0 ** -np.frexp(np.abs(start).max())[1]
    placed = [(torch.from_numpy(array).to(device) * scale).to(getattr(torch, dtype)) for array in (rows, start)]
    return lloyd(*placed, iterations).cpu().numpy()


def on_kmrt(rows: np.ndarray, start: np.ndarray, iterations: int, device: str) -> np.ndarray:
    return kmrt_fit(rows, start, len(start), iterations, device)[1]


CONTENDERS = {
    "kmrt": on_kmrt,
    "kmrt on the CPU": lambda *job: on_kmrt(*job[:-1], "cpu"),
    "flashlib float16": partial(on_torch, partial(flash, "flashlib", "flash_kmeans"), "float16"),
    "flash-kmeans float16": partial(on_torch, partial(flash, "flash_kmeans", "batch_kmeans_Euclid"), "float16"),
    "PyTorch float32": partial(on_torch, chunked_lloyd, "float32"),
    "PyTorch float16": partial(on_torch, chunked_lloyd, "float16"),
}


def load(name: str, folder: Path, quick: bool) -> tuple[np.ndarray, np.ndarray, int]:
    rows, start = (np.load(file, mmap_mode="r" if quick else None) for file in provide(name, folder))
    return (rows[:30].copy(), start[:3].copy(), 1) if quick else (rows, start, WORKLOADS[name].iterations)


def seconds_of(contender: str, name: str, options: argparse.Namespace) -> float:
    job = *load(name, options.folder, options.quick), f"cuda:{options.gpu}"
    CONTENDERS[contender](*job)
    began = time.perf_counter()
    CONTENDERS[contender](*job)
    return time.perf_counter() - began


def print_times(options: argparse.Namespace) -> None:
    table, notes = [], []
    for name in options.workloads:
        table.append([name])
        for contender in CONTENDERS:
            # A process of its own, since one CUDA error spoils every later call.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                try:
                    table[-1].append(f"{process.submit(seconds_of, contender, name, options).result():.3f} s")
                except Exception as error:
                    table[-1].append("none")
                    notes.append(f"{contender} on {name}: {type(error).__name__}: {str(error)[:200]}")
    print("", markdown(["workload", *CONTENDERS], table), *notes, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", type=int, default=0, metavar="INDEX")
    parser.add_argument("--workloads", nargs="*", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="of the workloads; default: %(default)s")
    parser.add_argument("--quick", action="store_true", help="a few rows: enough to try this script on the simulator")
    options = parser.parse_args()
    try:
        check_device(f"cuda:{options.gpu}")
    except InputError as error:
        parser.exit(2, f"{error}\n")
    from numba import cuda

    cuda.detect()
    checks = {"hard cases": lambda: hard_differences(options.gpu, options.quick)}
    for name in options.workloads:
        checks[name] = lambda name=name: fit_differences(*load(name, options.folder, options.quick), options.gpu)
    all_same = True
    for name, check in checks.items():
        wrong = list(check())
        print(f"{name}:", "DIFFERENT " + "; ".join(wrong) if wrong else "the same bytes", flush=True)
        all_same &= not wrong
    if not all_same:
        sys.exit(1)
    print_times(options)


if __name__ == "__main__":
    main()
