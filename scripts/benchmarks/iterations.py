"""Race kmrt against its peers, each call in a fresh process. The method is in docs/benchmarks.md. Linux only."""

import argparse
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from scripts.benchmarks import contenders
from scripts.benchmarks.contenders import CONTENDERS, Outcome, Trial
from scripts.benchmarks.report import Race, report, seconds
from scripts.benchmarks.workloads import DEFAULT_FOLDER, WORKLOADS, noise, pick_start, provide


class Mode(NamedTuple):
    contenders: list[str]
    workloads: list[str]


MODES = {
    "fit": Mode(["kmrt", "scikit-learn", "faiss", "superkmeans", "intelex"], list(WORKLOADS)),
    "predict": Mode(["kmrt", "scikit-learn", "faiss"], list(WORKLOADS)),
    "default": Mode(["kmrt", "scikit-learn"], ["pixels5", "patches65", "embed384"]),
    "workers": Mode(["kmrt-2-threads", "kmrt-2-workers", "kmrt-1-worker"], ["patches65"]),
}
QUICK_WORKLOADS = ["shapes3", "noise128"]  # these need no photographs and no download

# This peer goes first, so that --cut-short has a tight limit early. The order changes no figure.
LIKELY_FASTEST_PEER = dict.fromkeys(WORKLOADS, "superkmeans") | {
    "pixels5": "faiss",
    "shapes3": "scikit-learn",
    "embed384": "faiss",
}


def run_trial(trial: Trial, limit_s: float | None = None, **settings: str) -> Outcome:
    command = [sys.executable, contenders.__file__, msgspec.json.encode(trial)]
    environment = contenders.environment(trial) | settings
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, bufsize=0) as child:
        try:
            started = child.stdout.readline().split()
            if started and not select.select([child.stdout], [], [], limit_s)[0]:
                before_bytes, input_bytes = map(int, started)
                extra_bytes = contenders.memory_bytes(child.pid, "VmHWM") - before_bytes
                return Outcome(trial, limit_s, input_bytes, extra_bytes, cut_short=True)
            lines = child.stdout.read().splitlines()
            if child.wait():
                sys.exit(f"{trial.contender} failed on {trial.workload}. The peers come with: pip install '.[bench]'")
            return msgspec.json.decode(lines[-1], type=Outcome)
        finally:
            child.kill()


def run_compiled(trial: Trial, limit_s: float | None = None) -> Outcome:
    """A call that had to compile a kernel is made again: that happens once on a machine, and is reported apart."""
    outcome = run_trial(trial, limit_s)
    return run_trial(trial, limit_s) if outcome.compiled else outcome


def race(first: Trial, names: list[str], repeats: int, cut_short: bool) -> Iterator[Outcome]:
    """One workload, the contenders taking turns. A peer that was cut short sits out the later rounds."""
    peers: Race = {}
    names = sorted(names, key=lambda name: name != LIKELY_FASTEST_PEER[first.workload])
    for repeat in range(repeats):
        for name in list(names):
            is_peer = not name.startswith("kmrt")
            rivals_s = [seconds(outcomes) for rival, outcomes in peers.items() if rival != name and rival in names]
            trial = replace(first, contender=name, seed=repeat, check_inertia=repeat == 0 or first.mode == "default")
            outcome = run_compiled(trial, min(rivals_s, default=None) if cut_short and is_peer else None)
            if outcome.cut_short:
                names.remove(name)
            elif is_peer:
                peers.setdefault(name, []).append(outcome)
            yield outcome


def run_all(options: argparse.Namespace, scratch: Path) -> Iterator[Outcome]:
    mode = MODES[options.mode]
    names = options.contenders or mode.contenders

    def trial(workload: str, rows_file: Path, start_file: Path, iterations: int) -> Trial:
        files = str(rows_file), str(start_file)
        return Trial(options.mode, workload, "kmrt", *files, iterations, options.threads, options.avx2, options.warm_up)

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
        workload = WORKLOADS[name].shrunk() if options.quick else WORKLOADS[name]
        files = provide(name, scratch if options.quick else options.folder, options.quick)
        repeats = options.repeats or (1 if options.quick else 3)
        yield from race(trial(name, *files, workload.iterations), names, repeats, options.cut_short)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("mode", nargs="?", choices=MODES, default="fit", help="what to time (default: fit)")
    add("--quick", action="store_true", help="tiny inputs: checks the set-up, and measures nothing of use")
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help=", ".join(CONTENDERS))
    add("--repeats", type=int, help="default: 3, or 1 with --quick")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every contender (default: %(default)s)")
    add("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept (default: %(default)s)")
    add("--cut-short", action="store_true", help="stop a peer once it has run longer than the fastest peer so far")
    add("--avx2", action="store_true", help="hold kmrt and the peers to AVX2")
    add("--warm-up", action="store_true", help="give each process a small untimed call first")
    add("--first-ever", action="store_true", help="also time a call with an empty kernel cache")
    add("--json", type=Path, metavar="FILE", help="append each outcome as a line, for benchmark_report.py")
    options = parser.parse_args()
    if strangers := set(options.contenders or ()) - set(MODES[options.mode].contenders):
        parser.error(f"{options.mode} has no contender {min(strangers)}: choose from {MODES[options.mode].contenders}")
    return options


def main() -> None:
    options, outcomes = parse_options(), []
    with tempfile.TemporaryDirectory() as scratch, Path(options.json or os.devnull).open("ab", buffering=0) as lines:
        for outcome in run_all(options, Path(scratch)):
            outcomes.append(outcome)
            lines.write(msgspec.json.encode(outcome) + b"\n")
            took = f"{'> ' * outcome.cut_short}{outcome.seconds:.3f} s"
            print(f"{outcome.trial.workload:16}{outcome.trial.contender:16}{took:>12}  {outcome.blas}", file=sys.stderr)
    print(report(outcomes))


if __name__ == "__main__":
    main()
