"""Prints a digest of fits through every filter, for whichever CPU numba has been told to compile for."""

import hashlib

import numpy as np

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.kernels.simd import cpu
from tests.algorithms.running import run
from tests.kernels.assign.walks import FILTERS, check_walk


def digest():
    rng, result = np.random.default_rng(0), hashlib.sha256()
    ties = (rng.integers(0, 8, (5000, 4)) / 10).astype(np.float16)
    wide = rng.normal(size=(3000, 67)).astype(np.float16)
    for only in FILTERS:
        check_walk(wide[:500], wide[:90].astype(np.float32), rng, only)
    tall = rng.normal(size=(12_000, 67)).astype(np.float16)
    for program, rows in [
        (Fit(k=30), ties),
        (Fit(k=100, max_iter=8), wide),  # grown on every row
        (Fit(k=40, metric="cosine"), wide),
        (Fit(k=35, max_iter=6, tol=0), tall),  # grown on a sample, and then accelerated
        (Fit(k=35, effort="quick"), tall.round()),  # with many ties
    ]:
        outcome = run(program, rows, weights=rng.random(len(rows)) if program.k == 40 else None, block_rows=1000)
        result.update(outcome.result.centroids.tobytes() + outcome.labels.tobytes())
        result.update(outcome.result.labelling.inertia.hex().encode())
    return result.hexdigest()


if __name__ == "__main__":
    print(cpu.REGISTER_LANES, digest())
