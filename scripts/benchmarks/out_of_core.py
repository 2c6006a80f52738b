"""Cluster float16 shards that are far larger than --memory, and compare with the same fit without that limit.

The shards go in the temporary folder (set TMPDIR to choose their disk) and are deleted afterwards. Linux only.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil

from kmrt.cli.options import size_in_bytes
from kmrt.events import Iteration
from scripts.benchmarks.contenders import memory_bytes
from scripts.running import Arguments, EventLog, digests, run_kmrt
from scripts.tables import markdown

N_SHARDS, N_COLUMNS, K = 40, 256, 64


def write_shards(folder: Path, total_bytes: float) -> list[Path]:
    """Each cluster has its own pattern of signs, and magnitudes are random in [0.5, 2): quick to make as bits."""
    draw, n_rows = np.random.default_rng(0), int(total_bytes / (2 * N_COLUMNS * N_SHARDS))
    patterns = draw.integers(2, size=(K, N_COLUMNS), dtype=np.uint16) << 15 | 0x3800
    paths = [folder / f"part_{index}.npy" for index in range(N_SHARDS)]
    for path in paths:
        bits = draw.bit_generator.random_raw((n_rows, N_COLUMNS // 4)).view(np.uint16)
        bits &= 0x07FF
        bits |= patterns[draw.integers(K, size=n_rows)]
        np.save(path, bits.view(np.float16))
    return paths


class Measured(NamedTuple):
    total_s: float
    iteration_s: float  # the median
    peak_bytes: int  # of anonymous memory
    disk_bytes: int  # read from the disk itself, not from the system's cache of it
    log: EventLog

    def cells(self) -> list[object]:
        return [
            f"{self.total_s:.1f} s",
            f"{self.iteration_s:.3f} s",
            self.peak_bytes >> 20,
            f"{self.disk_bytes / 1e9:.1f}",
        ]


COLUMNS = ["Whole command", "An iteration", "Peak anonymous MiB", "Read from the disk, GB"]


def measure(arguments: Arguments, memory: str | None, iterations: int, out: Path) -> Measured:
    """Of a `kmrt fit` from its first rows."""
    peak_bytes = disk_bytes = 0

    def watch(child: subprocess.Popen, _: EventLog) -> None:
        nonlocal peak_bytes, disk_bytes
        process = psutil.Process(child.pid)
        while child.poll() is None:
            peak_bytes = max(peak_bytes, memory_bytes(child.pid, "RssAnon"))
            with contextlib.suppress(psutil.Error):  # it is exiting
                disk_bytes = process.io_counters().read_bytes
            time.sleep(0.02)

    fit = ["fit", *arguments, "--init", "first", "--max-iter", str(iterations), "--tol", "0"]
    run = run_kmrt([*fit, *(["--memory", memory] if memory else [])], out, watch)
    iteration_s = median(b.time - a.time for a, b in pairwise(run.log.all(Iteration)))
    return Measured(run.seconds, iteration_s, peak_bytes, disk_bytes, run.log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--memory", default="1G")
    parser.add_argument("--iterations", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kmrt-shards-") as name:
        folder = Path(name)
        shards = write_shards(folder, options.gigabytes * 1e9)
        os.sync()
        measure([shards[0], "-k", str(K)], options.memory, 3, folder / "warm-up")
        cases = {
            "tenth": (shards[: N_SHARDS // 10], options.memory),
            "all": (shards, options.memory),
            "free": (shards, None),
        }
        found = {
            case: measure([*paths, "-k", str(K)], memory, options.iterations, folder / case)
            for case, (paths, memory) in cases.items()
        }
        same = digests(folder / "all") == digests(folder / "free")
    rows = [
        [f"{options.gigabytes * len(paths) / N_SHARDS:g} GB", memory or "default", *found[case].cells()]
        for case, (paths, memory) in cases.items()
    ]
    print(markdown(["Input", "`--memory`", *COLUMNS], rows))
    ratio = found["all"].iteration_s / found["tenth"].iteration_s
    print(f"\nTen times the rows take {ratio:.1f} times as long an iteration.")
    print(f"With and without the limit, the results {'are the same bytes' if same else 'DIFFER'}.")
    sys.exit(not same or found["all"].peak_bytes > size_in_bytes(options.memory))


if __name__ == "__main__":
    main()
