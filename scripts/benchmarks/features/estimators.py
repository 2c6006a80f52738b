"""Race `search` against a faiss flat index, and kmrt's other estimators against scikit-learn's, each at its defaults.

Both sides run in this process, in turn, after a small untimed call. An inertia is recomputed in float64, from the
labels that the estimator gave. On AVX-512, faiss needs OPENBLAS_CORETYPE=SkylakeX.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.cluster

import kmrt
from scripts.benchmarks.workloads import ALL_WORKLOADS, DEFAULT_FOLDER, provide
from scripts.tables import markdown

SEARCHED_ROWS, SINGLE_CALLS = 30_000, 300
RACES = ("search", "MiniBatchKMeans", "BisectingKMeans", "kmeans_plusplus")
WORKLOADS = {"search": ["embed384", "passages384", "embed768"]}
OTHER_WORKLOADS = ["pixels5", "patches65", "daisy104", "passages384", "embed384"]
HEADERS = {"search": ["Workload, k", "n", "Rows", "faiss", "kmrt", "Ratio"]}
OTHER_HEADER = ["Workload, k", "scikit-learn", "kmrt", "Ratio", "kmrt's inertia"]


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def median_s(search: Callable[[np.ndarray, int], Any], batches: list[np.ndarray], n: int) -> float:
    time.sleep(0.1)  # the other side's idle threads spin for a while
    return float(np.median([timed(partial(search, batch, n))[0] for batch in batches]))


def race_search(name: str, rows: np.ndarray, k: int, repeats: int) -> Iterator[list[object]]:
    import faiss

    model = kmrt.KMeans(k, effort="quick").fit(rows[:: max(1, len(rows) // (32 * k))])
    index, queries = (
        faiss.IndexFlatL2(rows.shape[1]),
        rows[:: max(1, len(rows) // SEARCHED_ROWS)][:SEARCHED_ROWS].copy(),
    )
    index.add(model.cluster_centers_)
    for n in 3, 32:
        for batches in [queries] * 3, np.split(queries[:SINGLE_CALLS], SINGLE_CALLS):
            turns = [[median_s(search, batches, n) for search in (index.search, model.search)] for _ in range(repeats)]
            medians = np.median(turns, axis=0)
            times = [f"{1e3 * each:.0f} ms" if each > 0.01 else f"{1e6 * each:.0f} us" for each in medians]
            yield [f"{name}, {k:,}", n, f"{len(batches[0]):,}", *times, f"{medians[0] / medians[1]:.1f}"]


def cluster(home: Any, race: str, rows: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    if race == "kmeans_plusplus":
        return home.kmeans_plusplus(rows, k, random_state=seed)[0], None
    model = getattr(home, race)(k, random_state=seed).fit(rows)
    return model.cluster_centers_, model.labels_


def inertia(rows: np.ndarray, centroids: np.ndarray, labels: np.ndarray | None) -> float:
    if labels is None:
        model = kmrt.KMeans()
        model.cluster_centers_ = centroids
        return -model.score(rows)
    spans = (slice(start, start + 1024) for start in range(0, len(rows), 1024))
    return sum(float(np.square(rows[span] - centroids[labels[span]].astype(np.float64)).sum()) for span in spans)


def race_fit(race: str, name: str, rows: np.ndarray, k: int, repeats: int) -> list[object]:
    seconds, inertias = np.empty((2, 2, repeats))
    for home in sklearn.cluster, kmrt:
        cluster(home, race, rows[:: len(rows) // 20_000].copy(), min(k, 128), 0)
    for seed in range(repeats):
        for side, home in enumerate((sklearn.cluster, kmrt)):
            seconds[side, seed], found = timed(partial(cluster, home, race, rows, k, seed))
            inertias[side, seed] = inertia(rows, *found)
    (theirs, ours), change = np.median(seconds, axis=1), inertias[1].mean() / inertias[0].mean() - 1
    return [f"{name}, {k:,}", f"{theirs:.3g} s", f"{ours:.3g} s", f"{theirs / ours:.1f}", f"{change:+.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("race", choices=RACES)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(ALL_WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3, help="turns of each side, and seeds (default: %(default)s)")
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept")
    options, table = parser.parse_args(), list[list[object]]()
    for name in options.workloads or WORKLOADS.get(options.race, OTHER_WORKLOADS):
        trial = name, np.load(provide(name, options.folder)[0]), ALL_WORKLOADS[name].k, options.repeats
        table += race_search(*trial) if options.race == "search" else [race_fit(options.race, *trial)]
    print(markdown(HEADERS.get(options.race, OTHER_HEADER), table))


if __name__ == "__main__":
    main()
