"""Race kmrt's two efforts against its peers, each with its own start and stopping rule.

No peer's option is changed but k, the threads and the seed. With --json, the report also covers what the file holds
from earlier runs, and takes each contender's last run of each case. The method is in docs/reference/benchmarks.md.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from scripts.benchmarks.contenders import BASELINE, NORMAL, QUICK, Outcome, Trial, accepts, is_peer
from scripts.benchmarks.harness import (
    CPUS,
    QUICK_WORKLOADS,
    common_parser,
    record,
    rounds,
    run_compiled,
    workload_files,
)
from scripts.benchmarks.report import last_race, read_outcomes, report, seconds
from scripts.benchmarks.workloads import ALL_WORKLOADS

# A case is a workload at its own k, or at the k after the colon.
CASES = [
    "pixels5",
    "patches65",
    "daisy104",
    "embed384",
    "passages384",
    "embed768",
    "passages384:8192",
    "daisy104:16384",
]
PEERS = ["faiss", "faiss-super", "superkmeans", "superkmeans-rabitq", "qgkmeans", "rabitqkmeans", "minibatch"]
SLOW_PEERS = ["scikit-learn", "intelex"]  # they take minutes on most cases, so they run only when named


def normal_runs(outcomes: list[Outcome], case: str, threads: int) -> list[Outcome]:
    """Return the outcomes of kmrt's normal effort in its last race of this case."""
    wanted = NORMAL, case, threads
    return last_race(
        [one for one in outcomes if (one.trial.contender, one.trial.workload, one.trial.threads) == wanted]
    )


def race(trials: list[Trial], repeats: int, factor: float | None, earlier: list[Outcome]) -> Iterator[Outcome]:
    """Run one case's trials in turns. A peer that was cut short sits out the later rounds."""
    known = list(earlier)
    trials = sorted(trials, key=lambda trial: trial.contender != NORMAL)  # its time sets the limit
    for repeat in range(repeats):
        for trial in list(trials):
            limited = factor and is_peer(trial.contender)
            limit_s = factor * seconds(normal_runs(known, trial.workload, trial.threads)) if limited else None
            known.append(run_compiled(replace(trial, seed=repeat), limit_s))
            if known[-1].cut_short:
                trials.remove(trial)
            yield known[-1]


def run_all(options: argparse.Namespace, earlier: list[Outcome], scratch: Path) -> Iterator[Outcome]:
    checkouts = dict.fromkeys(options.contenders, "")
    if options.baseline:
        checkouts[BASELINE] = str(options.baseline.resolve())
    shared = {"avx2": options.avx2, "warm_up": options.warm_up, "race_began": time.time()}
    for case in options.cases:
        name, _, given_k = case.partition(":")
        workload, rows_file, _ = workload_files(name, options, scratch)
        k, columns = int(given_k or workload.k), np.load(rows_file, mmap_mode="r").shape[1]
        trials = [
            Trial("default", case, contender, threads, str(rows_file), k, checkout=checkout, **shared)
            for threads in options.threads
            for contender, checkout in checkouts.items()
            if accepts(contender, columns, k)
        ]
        yield from race(trials, rounds(options), options.limit, earlier)


def checked_case(text: str) -> str:
    name, colon, k = text.partition(":")
    if name not in ALL_WORKLOADS or (colon and not (k.isdecimal() and int(k))):
        raise argparse.ArgumentTypeError(f"{text} is not NAME or NAME:K. The names are {', '.join(ALL_WORKLOADS)}")
    return text


def main() -> None:
    parser, usual = common_parser(__doc__), [NORMAL, QUICK, *PEERS]
    add = parser.add_argument
    add("--cases", nargs="+", type=checked_case, metavar="NAME[:K]", help=f"default: {' '.join(CASES)}")
    names = f"default: {' '.join(usual)}; there are also {' and '.join(SLOW_PEERS)}"
    add("--contenders", nargs="*", choices=usual + SLOW_PEERS, default=usual, metavar="NAME", help=names)
    add("--threads", nargs="+", type=int, default=[CPUS], metavar="N", help=f"several are compared (default: {CPUS})")
    add("--baseline", type=Path, metavar="DIR", help="also time the default fit of the checkout of kmrt in this folder")
    add("--limit", type=float, metavar="FACTOR", help=f"stop a peer once it has taken this many times {NORMAL}'s time")
    options = parser.parse_args()
    options.cases = options.cases or (QUICK_WORKLOADS if options.quick else CASES)
    earlier = read_outcomes(options.json) if options.json and options.json.exists() else []
    if options.baseline and not (options.baseline / "kmrt/__init__.py").exists():
        parser.error(f"--baseline needs a checkout of kmrt, but {options.baseline} has no kmrt/__init__.py")
    if options.limit is not None and not options.limit > 0:
        parser.error("--limit must be above 0")
    timed = all(normal_runs(earlier, case, threads) for case in options.cases for threads in options.threads)
    if options.limit and NORMAL not in options.contenders and not timed:
        parser.error(f"--limit needs {NORMAL} among the contenders, or its times for these cases in the --json file")
    with tempfile.TemporaryDirectory() as scratch:
        print(report(earlier + record(run_all(options, earlier, Path(scratch)), options.json)))


if __name__ == "__main__":
    main()
