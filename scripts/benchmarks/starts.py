"""How often each start finds the true clusters of generated two-dimensional sets, and how it does on a given file."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sklearn.cluster

import kmrt
from scripts.tables import markdown

CLOSE = 1.005  # a fit within this factor of the inertia that Lloyd reaches from the true centres has found them
STARTS = ["auto", "k-means++", "density", "canopy", "random", "scikit-learn"]

Mixture = tuple[np.ndarray, np.ndarray, np.ndarray]  # each cluster's centre, deviation and size


def scattered(rng: np.random.Generator, k: int, least_gap: float) -> np.ndarray:
    centres = np.empty((0, 2))
    while len(centres) < k:
        centre = rng.uniform(0, 1.45 * least_gap * k**0.5, 2)
        if (np.hypot(*(centres - centre).T) >= least_gap).all():
            centres = np.vstack([centres, centre])
    return centres


def overlapping(rng: np.random.Generator, k: int) -> Mixture:
    """As near as 3.5 deviations."""
    return scattered(rng, k, 3.5), np.ones(k), np.full(k, rng.integers(100, 350))


def unequal(rng: np.random.Generator, k: int) -> Mixture:
    """A third of the clusters are tight, with 20 times the rows of the others."""
    dense = np.arange(k) < k // 3
    return scattered(rng, k, 9), np.where(dense, 0.4, 1.0), np.where(dense, 2000, 100)


def grid(rng: np.random.Generator, k: int) -> Mixture:
    side = round(k**0.5)
    return 4.0 * np.argwhere(np.ones((side, side))), np.ones(side**2), np.full(side**2, rng.integers(100, 1000))


def curve(rng: np.random.Generator, k: int) -> Mixture:
    along = 6.0 * np.arange(k)
    return np.column_stack([along, 30 * np.sin(along / 40)]), np.ones(k), np.full(k, rng.integers(100, 1000))


KINDS: list[Callable[[np.random.Generator, int], Mixture]] = [overlapping, unequal, grid, curve]


def generate(kind: Callable[[np.random.Generator, int], Mixture], k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, and the true centres."""
    rng = np.random.default_rng(seed)
    centres, deviations, sizes = kind(rng, k)
    clusters = rng.permutation(np.repeat(np.arange(len(centres)), sizes))
    return centres[clusters] + deviations[clusters, None] * rng.normal(size=(len(clusters), 2)), centres


def fit(start: str, rows: np.ndarray, k: int, seed: int) -> tuple[float, float]:
    """The inertia, and the seconds."""
    model = sklearn.cluster.KMeans(k) if start == "scikit-learn" else kmrt.KMeans(k, init=start, n_init=1)
    began = time.perf_counter()
    model.set_params(random_state=seed).fit(rows)
    return model.inertia_, time.perf_counter() - began


def on_generated_sets(starts: list[str], runs: int, first_seed: int) -> None:
    found = {start: dict.fromkeys(KINDS, 0) for start in starts}
    total_s = dict.fromkeys(starts, 0.0)
    for run in range(runs):
        kind, k = KINDS[run % 4], [15, 25, 35, 50, 100][run // 4 % 5]
        rows, centres = generate(kind, k, first_seed + run)
        best = kmrt.KMeans(len(centres), init=centres, tol=0).fit(rows).inertia_
        for start in starts:
            inertia, seconds = fit(start, rows, len(centres), first_seed + run)
            found[start][kind] += inertia <= CLOSE * best
            total_s[start] += seconds
    header = ["Start", *(kind.__name__ for kind in KINDS), f"Of {runs}", "Mean ms"]
    lines = [[s, *found[s].values(), sum(found[s].values()), f"{1000 * total_s[s] / runs:.0f}"] for s in starts]
    print(markdown(header, lines))


def on_file(starts: list[str], rows: np.ndarray, k: int, seeds: range) -> None:
    lines = []
    for start in starts:
        inertias, seconds = zip(*(fit(start, rows, k, seed) for seed in seeds), strict=True)
        figures = min(inertias), statistics.median(inertias), max(inertias)
        lines.append([start, *(f"{figure:.5g}" for figure in figures), f"{1000 * statistics.median(seconds):.0f}"])
    print(markdown(["Start", "Least inertia", "Median", "Most", "Median ms"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--starts", nargs="+", choices=STARTS, default=STARTS, metavar="NAME", help=", ".join(STARTS))
    add("--runs", type=int, help="default: 100 generated sets, or 10 seeds on a file")
    add("--seed", type=int, default=0, help="of the first run (default: 0)")
    add("--file", type=Path, help="a table of numbers with no header, instead of generated sets")
    add("--columns", type=int, help="use only the file's first columns")
    add("-k", type=int, default=25, help="for the file (default: 25)")
    options = parser.parse_args()
    if options.file:
        rows = np.loadtxt(options.file)[:, : options.columns].copy()
        on_file(options.starts, rows, options.k, range(options.seed, options.seed + (options.runs or 10)))
    else:
        on_generated_sets(options.starts, options.runs or 100, options.seed)


if __name__ == "__main__":
    main()
