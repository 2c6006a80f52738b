"""Race kmrt against its peers for the same iterations from the same start, as in docs/reference/benchmarks.md."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scripts.benchmarks.contenders import Outcome, Trial, is_peer
from scripts.benchmarks.harness import (
    CPUS,
    QUICK_WORKLOADS,
    common_parser,
    record,
    rounds,
    run_compiled,
    run_trial,
    workload_files,
)
from scripts.benchmarks.report import Race, report, seconds
from scripts.benchmarks.workloads import WORKLOADS, noise, pick_start


class Mode(NamedTuple):
    contenders: list[str]
    workloads: list[str]


MODES = {
    "fit": Mode(["kmrt", "scikit-learn", "faiss", "superkmeans", "intelex"], list(WORKLOADS)),
    "predict": Mode(["kmrt", "scikit-learn", "faiss"], list(WORKLOADS)),
    "workers": Mode(["kmrt-2-threads", "kmrt-2-workers", "kmrt-1-worker"], ["patches65"]),
}

# This peer goes first, so that --cut-short has a tight limit early. The order changes no figure.
LIKELY_FASTEST_PEER = dict.fromkeys(WORKLOADS, "superkmeans") | {
    "pixels5": "faiss",
    "shapes3": "scikit-learn",
    "embed384": "faiss",
}


def race(first: Trial, names: list[str], repeats: int, cut_short: bool) -> Iterator[Outcome]:
    """One workload, the contenders taking turns. A peer that was cut short sits out the later rounds."""
    peers: Race = {}
    names = sorted(names, key=lambda name: name != LIKELY_FASTEST_PEER[first.workload])
    for repeat in range(repeats):
        for name in list(names):
            rivals_s = [seconds(outcomes) for rival, outcomes in peers.items() if rival != name and rival in names]
            trial = replace(first, contender=name, seed=repeat, check_inertia=repeat == 0)
            outcome = run_compiled(trial, min(rivals_s, default=None) if cut_short and is_peer(name) else None)
            if outcome.cut_short:
                names.remove(name)
            elif is_peer(name):
                peers.setdefault(name, []).append(outcome)
            yield outcome


def run_all(options: argparse.Namespace, scratch: Path) -> Iterator[Outcome]:
    mode = MODES[options.mode]
    names = options.contenders or mode.contenders

    def trial(workload: str, rows_file: Path, start_file: Path, iterations: int) -> Trial:
        job = str(rows_file), len(np.load(start_file)), str(start_file), iterations
        return Trial(options.mode, workload, "kmrt", options.threads, *job, options.avx2, options.warm_up)

    if "kmrt" in names:
        rows = noise(16, 2000)
        np.save(scratch / "tiny.npy", rows)
        np.save(scratch / "tiny.init.npy", pick_start(rows, 32))
        tiny = replace(trial("footprint", scratch / "tiny.npy", scratch / "tiny.init.npy", 5), warm_up=False)
        if options.first_ever:
            yield run_trial(replace(tiny, workload="first-ever"), KMRT_CACHE_DIR=str(scratch / "kernels"))
        if not options.warm_up:  # which would have taken that memory before the clock starts
            yield run_compiled(tiny)
    for name in options.workloads or (QUICK_WORKLOADS if options.quick else mode.workloads):
        workload, *files = workload_files(name, options, scratch)
        yield from race(trial(name, *files, workload.iterations), names, rounds(options), options.cut_short)


def parse_options() -> argparse.Namespace:
    parser = common_parser(__doc__)
    add = parser.add_argument
    add("mode", nargs="?", choices=MODES, default="fit", help="what to time (default: fit)")
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--contenders", nargs="+", metavar="NAME", help="default: all of the mode's")
    add("--threads", type=int, default=CPUS, help="for every contender (default: %(default)s)")
    add("--cut-short", action="store_true", help="stop a peer once it has run longer than the fastest peer so far")
    add("--first-ever", action="store_true", help="also time a call with an empty kernel cache")
    options = parser.parse_args()
    if strangers := set(options.contenders or ()) - set(MODES[options.mode].contenders):
        parser.error(f"{options.mode} has no contender {min(strangers)}: choose from {MODES[options.mode].contenders}")
    return options


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory() as scratch:
        print(report(record(run_all(options, Path(scratch)), options.json)))


if __name__ == "__main__":
    main()
