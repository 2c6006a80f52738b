"""Race size limits and balancing against their peers. The method is in docs/reference/sizes.md.

limits: sizes within 10% of equal, against k-means-constrained.
scale:  the same limits on ten million rows, against kmrt without them.
index:  the rows that an inverted file scans for a recall@10 of 0.9, against each case's best peer.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from scripts.benchmarks.contenders import CONTENDERS, Answer, Trial, inertia
from scripts.benchmarks.harness import CPUS
from scripts.benchmarks.workloads import DEFAULT_FOLDER, provide

# A case is a workload, its rows (0 for all), k and the peer.
RACES = {
    "limits": [
        ("patches65", 20_000, 10, "k-means-constrained"),
        ("pixels5", 20_000, 50, "k-means-constrained"),
        ("daisy104", 30_000, 100, "k-means-constrained"),
    ],
    "scale": [("shapes3", 10_000_000, 100, "no limits")],
    "index": [
        ("daisy104", 0, 1024, "superkmeans"),
        ("embed768", 0, 4096, "superkmeans"),
        ("passages384", 0, 8192, "qgkmeans"),
        ("daisy104", 0, 16384, "qgkmeans"),
    ],
}
N_QUERIES, N_NEAREST, RECALL = 1000, 10, 0.9


def rows_and_queries(file: Path, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a seeded sample of the rows or, for an index, all but the queries."""
    rows = np.load(file, mmap_mode="r")
    chosen = np.random.default_rng(0).choice(len(rows), n_rows or N_QUERIES, replace=False)
    return (rows[np.sort(chosen)], rows[:0]) if n_rows else (np.delete(rows, chosen, axis=0), rows[chosen])


def contender(name: str, race: str, k: int, seed: int) -> Callable[[np.ndarray], Answer]:
    if name in ("superkmeans", "qgkmeans"):
        return CONTENDERS[name](Trial("default", race, name, CPUS, k=k, seed=seed))
    if name == "k-means-constrained":
        from k_means_constrained import KMeansConstrained as Estimator
    else:
        from kmrt import KMeans as Estimator

    def fit(rows: np.ndarray) -> Answer:
        options = {"size_min": 9 * len(rows) // (10 * k), "size_max": 11 * len(rows) // (10 * k)}
        options = {"balance": True} if race == "index" else {} if name == "no limits" else options
        effort = {"effort": "quick"} if name == "kmrt-quick" else {}
        model = Estimator(k, n_init=1, random_state=seed, **options, **effort).fit(rows)
        return Answer(model.cluster_centers_, model.labels_)

    return fit


def time_call(name: str, race: str, case: tuple[Path, int, int], seed: int, pipe: Connection) -> None:
    file, n_rows, k = case
    rows, call = rows_and_queries(file, n_rows)[0], contender(name, race, k, seed)
    if name.startswith("kmrt") or name == "no limits":  # which loads the kernels, as importing a peer loads its own
        contender(name, race, min(k, 100), seed)(rows[:20_000])
    pipe.send(None)
    began = time.perf_counter()
    answer = call(rows)
    pipe.send((time.perf_counter() - began, answer))


def timed(name: str, race: str, case: tuple[Path, int, int], seed: int, limit_s: float) -> tuple[float, Answer | None]:
    """Make one call in a fresh process. Return no answer if it was stopped at the limit."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("spawn").Process(target=time_call, args=(name, race, case, seed, theirs))
    child.start()
    theirs.close()
    try:
        ours.recv()
        return ours.recv() if ours.poll(limit_s) else (limit_s, None)
    finally:
        child.kill()


def true_neighbours(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the queries and each one's nearest rows, which are kept beside the workload."""
    if not (kept := file.with_suffix(".neighbours.npz")).exists():
        from sklearn.neighbors import NearestNeighbors

        rows, queries = rows_and_queries(file, 0)
        search = NearestNeighbors(n_neighbors=N_NEAREST, algorithm="brute").fit(rows)
        np.savez(kept, queries=queries, nearest=search.kneighbors(queries)[1])
    with np.load(kept) as found:
        return found["queries"], found["nearest"]


def rows_scanned(answer: Answer, queries: np.ndarray, nearest: np.ndarray) -> float:
    """Return a query's mean number of rows at RECALL, between the two numbers of probed lists on either side of it."""
    centroids, labels = answer.centroids.astype(np.float32), answer.labels.astype(np.intp)
    order = np.argsort(np.square(centroids).sum(axis=1) / 2 - queries @ centroids.T, axis=1)
    found_at = np.take_along_axis(np.argsort(order, axis=1), labels[nearest], axis=1)
    recalls = np.cumsum(np.bincount(found_at.ravel(), minlength=len(centroids))) / nearest.size
    scanned = np.cumsum(np.bincount(labels, minlength=len(centroids))[order].mean(axis=0))
    return float(np.interp(RECALL, np.append(0, recalls), np.append(0, scanned)))


def describe(race: str, file: Path, n_rows: int, answer: Answer) -> str:
    sizes = np.bincount(answer.labels.astype(np.intp), minlength=len(answer.centroids))
    if race != "index":
        error = inertia(rows_and_queries(file, n_rows)[0], answer)
        return f"inertia {error:.6g}, sizes {sizes.min():,} to {sizes.max():,}"
    imbalance = len(sizes) * np.square(sizes / sizes.sum()).sum()
    return f"{rows_scanned(answer, *true_neighbours(file)):,.0f} rows scanned, imbalance {imbalance:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add, names = parser.add_argument, ["kmrt", "kmrt-quick", "peer"]
    add("race", choices=RACES)
    add("--cases", nargs="+", type=int, metavar="N", help="their places in the race, from 0 (default: all)")
    add("--contenders", nargs="+", choices=names, default=["kmrt", "peer"])
    add("--repeats", type=int, default=1, help="each with another seed")
    add("--limit", type=float, default=3600, metavar="SECONDS", help="stop a contender after this long")
    add("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept (default: %(default)s)")
    options = parser.parse_args()
    for place in options.cases or range(len(RACES[options.race])):
        workload, n_rows, k, peer = RACES[options.race][place]
        file = provide(workload, options.folder)[0]
        for seed in range(options.repeats):
            for name in (peer if name == "peer" else name for name in options.contenders):
                seconds, answer = timed(name, options.race, (file, n_rows, k), seed, options.limit)
                outcome = describe(options.race, file, n_rows, answer) if answer else "stopped"
                print(f"{workload}, k={k:<6}{name:20}{seconds:8.3f} s  {outcome}", flush=True)


if __name__ == "__main__":
    main()
