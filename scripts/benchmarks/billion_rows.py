"""Cluster a billion 3-d float32 rows under --memory, and compare with a tenth of the rows and a tenth of the cache.

The rows and their labels take 16 GB of the temporary folder (set TMPDIR to choose its disk), and are deleted
afterwards. Linux only.
"""

import argparse
import os
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import Shape
from kmrt.cli.options import size_in_bytes
from kmrt.nodes.deploy.resources import allowed_cpus
from kmrt.nodes.worker.memory import USABLE_SHARE, divide
from scripts.benchmarks.out_of_core import COLUMNS, Measured, measure
from scripts.tables import markdown

N_SHARDS, N_COLUMNS, K, ITERATIONS = 10, 3, 10, 10


def write_shards(folder: Path, n_rows: int) -> list[Path]:
    """Uniform in a cube, so that rows keep changing cluster."""
    draw, paths = np.random.default_rng(0), [folder / f"part_{index}.npy" for index in range(N_SHARDS)]
    shard = np.empty((n_rows // N_SHARDS, N_COLUMNS), np.float32)
    for path in paths:
        np.save(path, draw.random(dtype=np.float32, out=shard))
    np.save(folder / "warm-up.npy", shard[:1_000_000])
    os.sync()
    return paths


def with_a_tenth_of_the_cache(memory_bytes: int, n_rows: int) -> int:
    _, cache_bytes = divide(memory_bytes, Fit(k=K), Shape(n_rows, N_COLUMNS, "float32"), allowed_cpus())
    return memory_bytes - int(0.9 * cache_bytes / USABLE_SHARE)


def longest_standstill_s(found: Measured) -> float:
    """Between two events that show the job to have moved."""
    times, place = [], None
    for event in found.log.all(events.Event):
        if isinstance(event, events.Status):
            before, place = place, (event.step, event.rows_done)
            if place != before:
                times.append(event.time)
        elif isinstance(event, events.Phase | events.Progress | events.Iteration | events.Finished):
            times.append(event.time)
    return max(later - earlier for earlier, later in pairwise(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e9)
    parser.add_argument("--memory", default="2G")
    options = parser.parse_args()
    n_rows, memory_bytes = int(options.rows), size_in_bytes(options.memory)
    limits = {1: with_a_tenth_of_the_cache(memory_bytes, n_rows), N_SHARDS: memory_bytes}
    with tempfile.TemporaryDirectory(prefix="kmrt-billion-") as name:
        folder, words = Path(name), ["-k", str(K), "--no-tables"]
        shards = write_shards(folder, n_rows)
        measure([folder / "warm-up.npy", *words], None, 3, folder / "warm-up")
        tenth, whole = (
            measure([*shards[:count], *words], f"{limit >> 20}M", ITERATIONS, folder / f"of-{count}")
            for count, limit in limits.items()
        )
        rows = [
            [
                f"{n_rows * count // N_SHARDS:,}",
                f"{limit >> 20}M",
                *found.cells(),
                f"{longest_standstill_s(found):.1f} s",
            ]
            for (count, limit), found in zip(limits.items(), (tenth, whole), strict=True)
        ]
    print(markdown(["Rows", "`--memory`", *COLUMNS, "Longest without progress"], rows))
    total, each = whole.total_s / tenth.total_s / N_SHARDS, whole.iteration_s / tenth.iteration_s / N_SHARDS
    print(f"\nA row takes {total:.2f} times as long in the whole command, and {each:.2f} times in an iteration.")
    sys.exit(whole.peak_bytes > memory_bytes)


if __name__ == "__main__":
    main()
