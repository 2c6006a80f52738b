"""Does a job keep to the least `--memory` that it accepts?

    python -m scripts.benchmarks.memory [--jobs NAME ...] [--threads N]

Each job is first refused with a limit that is too small. It then runs with the limit that the refusal names, and its
peak resident memory is compared with that. The exit status is 1 if any job went over.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

KMRT = [sys.executable, "-m", "kmrt"]  # scripts.running would make this process, and so its children's peaks, larger
CELLS_AT_ONCE = 1 << 20


class Case(NamedTuple):
    n_rows: int
    n_columns: int
    k: int
    init: str | None  # None to predict, with a model of the first k rows
    file: str = "float32.npy"


CASES = {
    "default": Case(30_000, 1536, 1000, "auto"),
    "random": Case(30_000, 768, 16_384, "random"),
    "wide": Case(5000, 12_288, 512, "random"),
    "small": Case(1200, 12_288, 300, "random"),
    "k-means++": Case(20_000, 1536, 400, "k-means++"),
    "float64": Case(20_000, 512, 4096, "auto", "float64.npy"),
    "narrow": Case(250_000, 3, 100_000, "auto"),
    "few": Case(20_000, 3000, 4, "auto"),
    "widest": Case(3, 131_072, 2, "auto", "float32.csv"),
    "predict": Case(20_000, 768, 16_384, None),
}


def write_table(path: Path, case: Case) -> None:
    """The rows lie near a few dimensions, so that most clusters change in each iteration, which takes the most room.

    They are written in pieces, since a child's peak begins at its parent's.
    """
    random, dtype, step = np.random.default_rng(0), np.dtype(path.stem), max(1, CELLS_AT_ONCE // case.n_columns)
    axes = random.standard_normal((4, case.n_columns), dtype)
    with path.open("wb") as file:
        if path.suffix == ".npy":
            np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": case[:2]})
        for start in range(0, case.n_rows, step):
            rows = random.standard_normal((min(step, case.n_rows - start), len(axes)), dtype) @ axes
            rows += 0.1 * random.standard_normal(rows.shape, dtype)
            if path.suffix == ".npy":
                rows.tofile(file)
            else:
                np.savetxt(file, rows, "%.4f", ",")


def run(arguments: list[str], folder: Path, status: int = 0) -> tuple[str, int]:
    """Return what the command wrote to stderr, and its peak in MiB."""
    with subprocess.Popen([*KMRT, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as child:
        said = child.stderr.read().decode()
        _, ending, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        sys.exit(f"kmrt {' '.join(arguments)} did not end with status {status}:\n{said}")
    return said, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def measure(case: Case, folder: Path, threads: int = 2) -> tuple[int, int]:
    """Return the least limit that the job accepts, and its peak under that limit, in MiB."""
    write_table(folder / case.file, case)
    command = f"fit {case.file} -k {case.k} --init {case.init or 'first'} --max-iter {2 if case.init else 1}".split()
    if case.init is None:
        run([*command, "--no-tables", "--out", "model"], folder)
        command = ["predict", "model", case.file]
    command += ["--threads", str(threads), "--out", "result", "--overwrite", "--memory"]
    least = int(re.search(r"needs --memory (\d+)M", run([*command, "100M"], folder, status=2)[0])[1])
    said, peak = run([*command, f"{least}M"], folder)
    if "compil" in said.lower():  # the compiler's memory is spent only once
        peak = run([*command, f"{least}M"], folder)[1]
    return least, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--threads", type=int, default=2)
    options, is_over = parser.parse_args(), False
    print("| Job | Rows | Columns | k | Least --memory, MiB | Peak, MiB |\n|---|---:|---:|---:|---:|---:|")
    for name in options.jobs:
        with tempfile.TemporaryDirectory(prefix="kmrt-memory-") as folder:
            least, peak = measure(CASES[name], Path(folder), options.threads)
        print(f"| {name} |", *(f"{figure:,} |" for figure in (*CASES[name][:3], least, peak)), flush=True)
        is_over |= peak > least
    sys.exit(is_over)


if __name__ == "__main__":
    main()
