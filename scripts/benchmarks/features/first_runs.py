"""Time whole `kmrt fit` commands with an empty kernel cache, and again with the cache that they leave."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from scripts.benchmarks import workloads
from scripts.running import KMRT


def write_inputs(folder: Path) -> dict[str, list[str]]:
    draw = np.random.default_rng(0)
    small = draw.normal(size=(10_000, 8)) + 3 * draw.integers(5, size=(10_000, 1))
    np.savetxt(folder / "small.csv", small, "%.5f", ",")
    patches, _ = workloads.provide("patches65", workloads.DEFAULT_FOLDER)
    np.save(folder / "patches.npy", np.load(patches, mmap_mode="r")[:50_000])
    return {
        "A CSV of 10,000 x 8, k = 10": ["small.csv", "-k", "10"],
        "50,000 rows of patches65, k = 300": ["patches.npy", "-k", "300"],
    }


def first_and_second_s(checkout: Path, job: list[str], folder: Path) -> list[float]:
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "KMRT_CACHE_DIR": f"{scratch}/cache"}
        for out in "first", "second":
            command, began_s = [*KMRT, "fit", *job, "--out", f"{scratch}/{out}"], time.monotonic()
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            seconds.append(time.monotonic() - began_s)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, nargs="*", default=[], help="other checkouts, timed in turn with this")
    parser.add_argument("--repeats", type=int, default=3, help="medians of so many runs (default: 3)")
    options = parser.parse_args()
    checkouts = [Path(__file__).parents[3], *options.against]
    with tempfile.TemporaryDirectory() as folder:
        for title, job in write_inputs(Path(folder)).items():
            runs = [[first_and_second_s(each, job, Path(folder)) for each in checkouts] for _ in range(options.repeats)]
            for checkout, times in zip(checkouts, zip(*runs, strict=True), strict=True):
                first_s, second_s = map(statistics.median, zip(*times, strict=True))
                print(f"{title}, {checkout}: {first_s:.1f} s, then {second_s:.1f} s", flush=True)


if __name__ == "__main__":
    main()
