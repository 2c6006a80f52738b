"""Cluster float16 shards that are far larger than --memory, and compare with the same fit without that limit.

The shards go in the temporary folder (set TMPDIR to choose their disk) and are deleted afterwards. Linux only.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
from contenders import memory_bytes
from running import EventLog, digests, run_kmrt
from tables import markdown

from kmrt.cli.options import size_in_bytes
from kmrt.events import Iteration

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


def measure(shards: list[Path], memory: str | None, iterations: int, out: Path) -> tuple[float, float, int]:
    """Seconds in all, median seconds an iteration, and the most anonymous memory seen."""
    peak_bytes = 0

    def watch_memory(child: subprocess.Popen, _: EventLog) -> None:
        nonlocal peak_bytes
        while child.poll() is None:
            peak_bytes = max(peak_bytes, memory_bytes(child.pid, "RssAnon"))
            time.sleep(0.01)

    fit = ["fit", *shards, "-k", str(K), "--init", "first", "--max-iter", str(iterations), "--tol", "0"]
    run = run_kmrt([*fit, *(["--memory", memory] if memory else [])], out, watch_memory)
    return run.seconds, median(b.time - a.time for a, b in pairwise(run.log.all(Iteration))), peak_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--memory", default="1G")
    parser.add_argument("--iterations", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kmrt-shards-") as name:
        folder = Path(name)
        shards = write_shards(folder, options.gigabytes * 1e9)
        measure(shards[:1], options.memory, 3, folder / "warm-up")
        cases = {
            "tenth": (shards[: N_SHARDS // 10], options.memory),
            "all": (shards, options.memory),
            "free": (shards, None),
        }
        found = {case: measure(*cases[case], options.iterations, folder / case) for case in cases}
        same = digests(folder / "all") == digests(folder / "free")
    rows = [
        [
            f"{options.gigabytes * len(paths) / N_SHARDS:g} GB",
            memory or "default",
            f"{total_s:.1f} s",
            f"{each_s:.3f} s",
            peak >> 20,
        ]
        for (paths, memory), (total_s, each_s, peak) in zip(cases.values(), found.values(), strict=True)
    ]
    print(markdown(["Input", "`--memory`", "Whole command", "An iteration", "Peak anonymous MiB"], rows))
    print(f"\nTen times the rows take {found['all'][1] / found['tenth'][1]:.1f} times as long an iteration.")
    print(f"With and without the limit, the results {'are the same bytes' if same else 'DIFFER'}.")
    sys.exit(not same or found["all"][2] > size_in_bytes(options.memory))


if __name__ == "__main__":
    main()
