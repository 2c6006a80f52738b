"""Time moving points beside scikit-learn's KMeans with SciPy's convex hulls, or write such an input to a file."""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans

import kmrt
from scripts.tables import markdown

STEP = 0.1


def swarms(n: int, k: int, dimensions: int, meeting: float) -> tuple[np.ndarray, np.ndarray]:
    """Positions and velocities of k swarms, each of which is tightest at the time `meeting`."""
    rng = np.random.default_rng(0)
    swarm = np.arange(n) % k
    places = rng.uniform(-100, 100, (k, dimensions))[swarm] + rng.normal(size=(n, dimensions))
    velocities = rng.normal(0, 2, (k, dimensions))[swarm] + rng.normal(size=(n, dimensions))
    return places - meeting * velocities, velocities


def peer_quality(rows: np.ndarray, k: int, limit: int) -> float:
    model = KMeans(k, init=rows[:k], n_init=1, max_iter=limit, tol=0).fit(rows)
    clusters = (rows[model.labels_ == cluster] for cluster in range(k))
    diameters = np.array([pdist(cluster[ConvexHull(cluster).vertices]).max() for cluster in clusters])
    apart = squareform(pdist(model.cluster_centers_))
    np.fill_diagonal(apart, np.inf)
    return (diameters[:, None] / apart).sum() / (k * (k - 1))


def race(positions: np.ndarray, velocities: np.ndarray, k: int, moments: int, limit: int) -> None:
    """No moment qualifies, so both solve them all."""
    kmrt.moving_points(positions, velocities, k, end=0, step=STEP, quality=0, max_iter=2)  # compiles, if it must
    began = time.perf_counter()
    ours = kmrt.moving_points(positions, velocities, k, end=(moments - 1) * STEP, step=STEP, quality=0, max_iter=limit)
    middle = time.perf_counter()
    q, t = min((peer_quality(positions + n * STEP * velocities, k, limit), n * STEP) for n in range(moments))
    ours_s, peer_s = middle - began, time.perf_counter() - middle
    lines = [
        ["kmrt", f"{ours_s:.2f}", f"{ours.q:.8g}", f"{ours.t:g}"],
        ["scikit-learn and SciPy", f"{peer_s:.2f}", f"{q:.8g}", f"{t:g}"],
    ]
    print(markdown(["", "Seconds", "Best q", "At t"], lines), f"\nkmrt is {peer_s / ours_s:.1f}x as fast.", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("-n", type=int, default=1_000_000, help="points (default: %(default)s)")
    add("-k", type=int, default=20, help="default: %(default)s")
    add("--dimensions", type=int, default=2, help="default: %(default)s")
    add("--moments", type=int, default=100, help="default: %(default)s")
    add("--limit", type=int, default=200, help="of iterations at one moment (default: %(default)s)")
    add("--write", type=Path, metavar="FILE", help="write the input for `kmrt moving`, and time nothing")
    add("--quality", type=float, default=0.0, help="QM in that file (default: 0, which no moment meets)")
    options = parser.parse_args()
    end = (options.moments - 1) * STEP
    positions, velocities = swarms(options.n, options.k, options.dimensions, end)
    if options.write:
        header = f"{options.n} {options.k} {end:g} {STEP} {options.limit} {options.quality}"
        np.savetxt(options.write, np.hstack([positions, velocities]), "%.6f", header=header, comments="")
    else:
        race(positions, velocities, options.k, options.moments, options.limit)


if __name__ == "__main__":
    main()
