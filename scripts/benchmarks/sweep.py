#!/usr/bin/env python3
"""kmrt against its peers on a seeded sweep of shapes, types and kinds of data, worst ratio first.

Each contender lives in a process of its own, and they take each case in turn. A call that takes under half a second
is repeated and its best time kept, so that no contender pays for loading or compiling.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scripts.benchmarks.contenders import Trial, environment
from scripts.benchmarks.harness import CPUS
from scripts.tables import markdown

PEERS = ("scikit-learn", "faiss", "intelex")
KINDS = ("blobs", "sorted blobs", "noise", "correlated", "duplicates", "outliers")
CALLS = ("fit", "fit", "fit", "weighted", "cosine", "default", "predict", "predict")  # as often as they are drawn
MOST_CELLS, MOST_OPERATIONS = 100_000_000, 60_000_000_000
SLOW_S = 0.1

SCRIPT = """
import sys, numpy, sklearn.cluster
start = numpy.load(sys.argv[2])
model = sklearn.cluster.KMeans(len(start), init=start, max_iter=int(sys.argv[3]), tol=0).fit(numpy.load(sys.argv[1]))
numpy.save(sys.argv[4], model.labels_)
"""
CSV_SCRIPT = """
import sys, pandas, sklearn.cluster
table = pandas.read_csv(sys.argv[1])
model = sklearn.cluster.KMeans(int(sys.argv[2]), random_state=0).fit(table)
pandas.DataFrame({"label": model.labels_}).to_csv(sys.argv[3])
"""


class Case(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str = "float32"
    kind: str = "blobs"
    # fit, weighted, cosine, default (its own start and stop), predict, transform or workers in the estimator;
    # or a whole process: command (a fit of a .npy file), or csv (a default fit of a table)
    call: str = "fit"
    iterations: int = 10


CORNERS = [
    Case(100, 2, 2, "float64", call="default"),
    Case(1, 64, 100, call="predict"),
    Case(50_000_000, 1, 2, iterations=5),
    Case(20_000, 4096, 16, "float16"),
    Case(140_000, 4, 65_536, iterations=1),
    Case(200_000, 64, 100, call="transform"),
    Case(1_000_000, 32, 64, call="command"),
    Case(10_000, 8, 10, "float64", call="csv"),
    Case(400_000, 128, 1024, call="workers"),
]


def random_cases(count: int, seed: int, calls: list[str]) -> list[Case]:
    rng, cases = np.random.default_rng(seed), []
    while len(cases) < count:
        n, d, k = (round(low * (high / low) ** rng.random()) for low, high in ((100, 5e7), (1, 4096), (2, 65_536)))
        dtype = rng.choice(["float32", "float32", "float64", "float16", "uint8"])
        call = rng.choice(calls)
        passes = {"predict": 1, "default": 60}.get(call, 10)
        affordable = n * d <= MOST_CELLS and n * (k + 16) * (d + 16) * passes <= MOST_OPERATIONS
        if 4 * k <= n and affordable and not (call == "cosine" and d == 1):
            cases.append(Case(n, d, k, str(dtype), str(rng.choice(KINDS)), str(call)))
    return cases


def make_rows(case: Case, rng: np.random.Generator) -> np.ndarray:
    n = max(case.n, case.k)
    rows = rng.standard_normal((n, case.d), np.float32)
    if case.kind == "correlated":
        rows = 0.1 * rows + rows[:, : math.isqrt(case.d)] @ rng.standard_normal(
            (math.isqrt(case.d), case.d), np.float32
        )
    elif case.kind != "noise":
        which = rng.integers(case.k // 2 + 2, size=n)
        centres = rng.standard_normal((case.k // 2 + 2, case.d), np.float32) * max(0.7, 6 / math.sqrt(case.d))
        rows += centres[np.sort(which) if case.kind == "sorted blobs" else which]
    if case.kind == "duplicates":
        rows = rows[rng.integers(max(n // 20, 2 * case.k), size=n)]
    if case.kind == "outliers":
        rows[rng.integers(n, size=1 + n // 1000)] *= 1000
    return np.clip(rows * 8 + 128, 1, 255).astype(np.uint8) if case.dtype == "uint8" else rows.astype(case.dtype)


def estimator_call(contender: str, case: Case, rows: np.ndarray, start: np.ndarray, weights: np.ndarray | None):
    options = {}
    if contender == "kmrt":
        from kmrt import KMeans

        options = {"cosine": {"metric": "cosine"}, "workers": {"workers": 2}}.get(case.call, {})
    elif contender == "intelex":
        from sklearnex.cluster import KMeans
    else:
        from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    if case.call == "default":
        return lambda: KMeans(case.k, random_state=0).fit(rows)
    if case.call in ("predict", "transform"):
        fitted = KMeans(case.k, init=start, max_iter=1).fit(start)
        return lambda: getattr(fitted, case.call)(rows)
    unit = case.call == "cosine" and contender != "kmrt"
    model = KMeans(case.k, init=normalize(start) if unit else start, max_iter=case.iterations, tol=0, **options)
    return lambda: model.fit(normalize(rows) if unit else rows, sample_weight=weights)


def faiss_call(case: Case, rows: np.ndarray, start: np.ndarray, weights: np.ndarray | None):
    import faiss

    index = faiss.IndexFlatL2(case.d)
    index.add(start)

    def fit() -> None:
        floats = np.array(rows, np.float32, copy=case.call == "cosine" or None)
        if case.call == "cosine":
            faiss.normalize_L2(floats)
        every_row = {"min_points_per_centroid": 1, "max_points_per_centroid": case.n}
        model = faiss.Kmeans(case.d, case.k, niter=case.iterations, spherical=case.call == "cosine", **every_row)
        model.train(floats, None if weights is None else weights.astype(np.float32), start.astype(np.float32))
        model.assign(floats)

    return (lambda: index.search(rows, 1)) if case.call == "predict" else fit


def command_call(contender: str, case: Case, rows: np.ndarray, folder: Path):
    fit = ["-m", "kmrt", "fit", "-k", str(case.k), "--out", folder / "out", "--overwrite"]
    if case.call == "csv":
        table, names = folder / "rows.csv", ",".join(f"x{column}" for column in range(case.d))
        np.savetxt(table, rows, "%.5f", ",", header=names, comments="")
        ours, theirs = [*fit, table], ["-c", CSV_SCRIPT, table, str(case.k), folder / "labels.csv"]
    else:
        files, iterations = (folder / "rows.npy", folder / "start.npy"), str(case.iterations)
        ours = [*fit, files[0], "--init", files[1], "--max-iter", iterations, "--tol", "0"]
        theirs = ["-c", SCRIPT, *files, iterations, folder / "labels.npy"]
    command = [sys.executable, *(ours if contender == "kmrt" else theirs)]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def measure(contender: str, case: Case, folder: Path) -> float:
    """Infinite if the contender has no such call."""
    only_scikit_learn = case.call in ("transform", "command", "csv")
    if contender in (PEERS[1:] if only_scikit_learn else ["faiss"] * (case.call == "default")):
        return math.inf
    rows, start = np.load(folder / "rows.npy"), np.load(folder / "start.npy")
    weights = np.linspace(0.5, 2, case.n, dtype=start.dtype) if case.call == "weighted" else None
    if case.call in ("command", "csv"):
        call = command_call(contender, case, rows, folder)
    elif contender == "faiss":
        call = faiss_call(case, rows, start, weights)
    else:
        call = estimator_call(contender, case, rows, start, weights)
    times_s: list[float] = []
    # kmrt's first call may have compiled, so it always gets a second. So does a process, whose files may be cold.
    least_calls = 2 if contender == "kmrt" or case.call in ("command", "csv") else 1
    while len(times_s) < least_calls or (len(times_s) < 5 and sum(times_s) < 0.5):
        began = time.perf_counter()
        try:
            call()
        except Exception as error:
            if contender in ("kmrt", "scikit-learn"):
                raise
            print(f"{contender} cannot do {case}: {error!r}", file=sys.stderr)
            return math.inf
        times_s.append(time.perf_counter() - began)
    return min(times_s)


def start_contender(contender: str) -> ProcessPoolExecutor:
    saved = dict(os.environ)
    settings = environment(Trial("fit", "", contender, CPUS))
    os.environ.clear()
    os.environ.update(settings, PYTHONWARNINGS="ignore")
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(int).result()
    os.environ.clear()
    os.environ.update(saved)
    return process


def report(results: list[tuple[Case, dict[str, float]]]) -> None:
    def best_s(times_s: dict[str, float]) -> float:
        return min(seconds for contender, seconds in times_s.items() if contender != "kmrt")

    lines = []
    for case, times_s in sorted(results, key=lambda result: best_s(result[1]) / result[1]["kmrt"]):
        sizes = [f"{size:,}" for size in (case.n, case.d, case.k)]
        cells = [f"{1000 * seconds:,.2f}" for seconds in (times_s["kmrt"], times_s["scikit-learn"], best_s(times_s))]
        lines.append([case.call, *sizes, case.dtype, case.kind, *cells, f"{best_s(times_s) / times_s['kmrt']:.2f}"])
    print(markdown(["Call", "n", "d", "k", "Type", "Data", "kmrt, ms", "scikit-learn", "Fastest peer", "Ratio"], lines))
    ranked = [times_s for case, times_s in results if case.call != "transform"]
    if ratios := [best_s(times_s) / times_s["kmrt"] for times_s in ranked if best_s(times_s) > SLOW_S]:
        summary = f"least ratio {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}"
        print(f"\n{len(ratios)} cases on which the fastest peer takes over 100 ms: {summary}.")
    if lags := [times_s["kmrt"] - times_s["scikit-learn"] for times_s in ranked if best_s(times_s) <= SLOW_S]:
        print(f"{len(lags)} quicker cases: kmrt is at most {1000 * max(lags):.1f} ms behind scikit-learn.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=80, help="how many random ones, beside the corners")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-corners", action="store_true")
    parser.add_argument("--calls", nargs="+", choices=sorted(set(CALLS)), help="draw only these, and no corners")
    options = parser.parse_args()
    cases = random_cases(options.cases, options.seed, options.calls or list(CALLS))
    if not (options.no_corners or options.calls):
        cases += CORNERS
    processes = {contender: start_contender(contender) for contender in ("kmrt", *PEERS)}
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases:
            rng = np.random.default_rng([options.seed, case.n, case.d, case.k])
            rows = make_rows(case, rng)
            np.save(Path(scratch, "rows.npy"), rows[: case.n])
            start_type = np.float32 if case.dtype == "float32" else np.float64  # what scikit-learn computes in
            np.save(Path(scratch, "start.npy"), rows[rng.choice(len(rows), case.k, replace=False)].astype(start_type))
            del rows
            times_s = {name: run.submit(measure, name, case, Path(scratch)).result() for name, run in processes.items()}
            print(*case, {name: round(seconds, 4) for name, seconds in times_s.items()}, file=sys.stderr)
            results.append((case, times_s))
    report(results)


if __name__ == "__main__":
    main()
