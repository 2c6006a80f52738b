"""Race fits on sparse rows against scikit-learn and sparsekmeans: the same iterations from one start, and the defaults.

Each call has a process of its own, and follows a small untimed one.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
from scipy import sparse

from scripts.benchmarks.workloads import DEFAULT_FOLDER, provide_tfidf

CPUS = len(os.sched_getaffinity(0))
CONTENDERS = ("kmrt", "scikit-learn", "sparsekmeans", "sparsekmeans-elkan")
CASES = ["tfidf:20:10", "tfidf:100:10", "tfidf:1000:5", "one-hot:8:10", "one-hot:50:10"]
CASES += ["tfidf:20", "one-hot:8", "one-hot:50"]


def one_hot(n_rows: int = 500_000, n_groups: int = 30) -> sparse.csr_array:
    """Ten categorical columns with 198 values in all. Each hidden group has its own favourites."""
    rng, sizes = np.random.default_rng(0), [2, 3, 5, 7, 9, 12, 16, 24, 40, 80]
    groups, columns = rng.choice(n_groups, n_rows, p=rng.dirichlet(np.ones(n_groups))), []
    for first, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
        shares = rng.dirichlet(2 / np.arange(1, size + 1) / np.log(size + 1), n_groups)
        found = np.searchsorted(shares.cumsum(), groups + rng.random(n_rows)) - groups * size
        columns.append(first + found.clip(0, size - 1))
    indices, indptr = np.stack(columns, axis=1).ravel().astype(np.int32), np.arange(n_rows + 1, dtype=np.int32) * 10
    return sparse.csr_array((np.ones(len(indices)), indices, indptr), shape=(n_rows, sum(sizes)))


def fit(contender: str, rows: sparse.csr_array, k: int, iterations: int | None) -> tuple[float, int | None]:
    """Return the inertia and the iterations, where the contender tells them."""
    start = rows[np.random.default_rng(0).choice(rows.shape[0], k, replace=False)]
    if contender.startswith("sparsekmeans"):
        import graphblas
        import sparsekmeans

        kind = sparsekmeans.ElkanKmeans if contender.endswith("elkan") else sparsekmeans.LloydKmeans
        model = kind(n_clusters=k, n_threads=CPUS, max_iter=iterations, tol=0)
        model._initialize_centroids = lambda _: graphblas.io.from_scipy_sparse(start.astype(float))  # it has no option
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(sparse.csr_matrix(rows))
        return np.nan, None
    if contender == "kmrt":
        from kmrt import KMeans
    else:
        from sklearn.cluster import KMeans
    options = {"init": start.toarray(), "max_iter": iterations, "tol": 0} if iterations else {}
    model = KMeans(k, random_state=0, **options).fit(rows)
    return model.inertia_, model.n_iter_


def timed(contender: str, name: str, k: int, iterations: int | None, folder: Path, results) -> None:
    rows = sparse.csr_array(sparse.load_npz(provide_tfidf(folder))) if name == "tfidf" else one_hot()
    fit(contender, rows[:4000], k, iterations and 2)
    results.send(None)
    began_s = time.perf_counter()
    inertia, n_iter = fit(contender, rows, k, iterations)
    results.send(f"{time.perf_counter() - began_s:8.2f} s  inertia {inertia:.7g}  iterations {n_iter}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="NAME:K[:ITERATIONS]")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--limit", type=float, default=300, help="the seconds after which a call is stopped")
    parser.add_argument("--repeats", type=int, default=1, help="turns of each contender")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER)
    options = parser.parse_args()
    for case in options.cases:
        name, k, *iterations = case.split(":")
        for contender in list(options.contenders) * options.repeats:
            if contender.startswith("sparsekmeans") and not iterations:
                continue
            ours, theirs = multiprocessing.Pipe()
            arguments = contender, name, int(k), int(iterations[0]) if iterations else None, options.folder, theirs
            (process := multiprocessing.Process(target=timed, args=arguments)).start()
            theirs.close()
            ours.recv()
            outcome = ours.recv() if ours.poll(options.limit) else f"over {options.limit:g} s"
            process.kill()
            print(f"{case:16}{contender:20}{outcome}", flush=True)


if __name__ == "__main__":
    main()
