"""kmrt against its peers on a seeded sweep of shapes, types and kinds of data, worst ratio first.

Each contender lives in a process of its own, and they take each case in turn. A call that takes under half a second
is repeated and its best time kept, so that no contender pays for loading or compiling.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from scripts.benchmarks.contenders import Trial, environment
from scripts.benchmarks.harness import CPUS
from scripts.benchmarks.sweep.calls import RACES, measure
from scripts.benchmarks.sweep.cases import CORNERS, DRAWS, Case, make_rows, random_cases
from scripts.tables import markdown

SLOW_S = 0.1


def write_inputs(case: Case, seed: int, folder: Path) -> None:
    rng = np.random.default_rng([seed, case.n, case.d, case.k])
    rows = make_rows(case, rng)
    np.save(folder / "rows.npy", rows[: case.n])
    start_type = np.float32 if case.dtype == "float32" else np.float64  # what scikit-learn computes in
    np.save(folder / "start.npy", rows[rng.choice(len(rows), case.k, replace=False)].astype(start_type))
    if case.file:
        from scripts.benchmarks.load_speed import CASES

        write = next(written.write for written in CASES if written.file == case.file)
        is_image = case.file.endswith((".png", ".tif"))
        write(folder / case.file, rows.reshape(math.isqrt(case.n), -1, case.d) if is_image else rows)
    if case.call == "prepared":
        import pandas as pd

        table = pd.DataFrame(rows.round(3)).add_prefix("x").mask(rng.random(rows.shape) < 0.01)
        table.assign(plan=rng.choice(["basic", "plus", "pro"], case.n)).to_csv(folder / "raw.csv", index=False)


@cache
def process_of(contender: str) -> ProcessPoolExecutor:
    saved = dict(os.environ)
    settings = environment(Trial("fit", "", contender, CPUS))
    os.environ.clear()
    os.environ.update(settings, PYTHONWARNINGS="ignore")
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    process.submit(int).result()
    os.environ.clear()
    os.environ.update(saved)
    return process


def report(results: list[tuple[Case, dict[str, float]]]) -> None:
    lines, ratios, lags_s = [], [], []
    for case, times_s in results:
        ours_s, *peers_s = times_s.values()
        ratio = min(peers_s) / ours_s
        cells = [f"{1000 * seconds:,.2f}" for seconds in (ours_s, min(peers_s))]
        sizes = [f"{size:,}" for size in (case.n, case.d, case.k)]
        lines.append((ratio, [case.file or case.call, *sizes, case.dtype, case.kind, *cells, f"{ratio:.2f}"]))
        if min(peers_s) > SLOW_S:
            ratios.append(ratio)
        else:
            lags_s.append(ours_s - min(peers_s))
    header = ["Call", "n", "d", "k", "Type", "Data", "kmrt, ms", "Fastest peer", "Ratio"]
    print(markdown(header, [line for _, line in sorted(lines)]))
    if ratios:
        summary = f"least ratio {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}"
        print(f"\n{len(ratios)} cases on which the fastest peer takes over 100 ms: {summary}.")
    if lags_s:
        print(f"{len(lags_s)} quicker cases: kmrt is at most {1000 * max(lags_s):.1f} ms behind the fastest peer.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=80, help="how many random ones, beside the corners")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-corners", action="store_true")
    parser.add_argument("--calls", nargs="+", choices=DRAWS, help="draw only these, and no corners")
    parser.add_argument("--only", nargs="+", type=int, metavar="N", help="run only the cases with these numbers")
    options = parser.parse_args()
    cases = random_cases(options.cases, options.seed, options.calls or list(DRAWS))
    if not (options.no_corners or options.calls):
        cases += CORNERS
    results = []
    for number in options.only or range(len(cases)):
        case = cases[number]
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(case, options.seed, Path(scratch))
            contenders = "kmrt", *RACES[case.call].peers
            times_s = {
                name: process_of(name).submit(measure, name, case, Path(scratch)).result() for name in contenders
            }
        print(number, *case, {name: round(seconds, 4) for name, seconds in times_s.items()}, file=sys.stderr)
        results.append((case, times_s))
    report(results)


if __name__ == "__main__":
    main()
