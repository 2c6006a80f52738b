"""What the races share: their options, a fresh process for each call, and the file of outcomes. It needs Linux."""

import argparse
import os
import select
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from scripts.benchmarks import contenders
from scripts.benchmarks.contenders import Outcome, Trial
from scripts.benchmarks.workloads import ALL_WORKLOADS, DEFAULT_FOLDER, Workload, provide

CPUS = len(os.sched_getaffinity(0))
QUICK_WORKLOADS = ["shapes3", "noise128"]  # these need no photographs and no download


def common_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--quick", action="store_true", help="tiny inputs: checks the set-up, and measures nothing of use")
    add("--repeats", type=int, help="default: 3, or 1 with --quick")
    add("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept (default: %(default)s)")
    add("--avx2", action="store_true", help="hold kmrt and the peers to AVX2")
    add("--warm-up", action="store_true", help="give each process a small untimed call first")
    add("--json", type=Path, metavar="FILE", help="append each outcome as a line, for report.py")
    return parser


def rounds(options: argparse.Namespace) -> int:
    return options.repeats or (1 if options.quick else 3)


def workload_files(name: str, options: argparse.Namespace, scratch: Path) -> tuple[Workload, Path, Path]:
    """Return the workload, shrunk if the options say so, and the files of its rows and its start."""
    if options.quick:
        return ALL_WORKLOADS[name].shrunk(), *provide(name, scratch, quick=True)
    return ALL_WORKLOADS[name], *provide(name, options.folder)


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


def record(outcomes: Iterable[Outcome], file: Path | None) -> list[Outcome]:
    """Show each outcome and append it to the file as it comes, so that an interrupted race keeps what it has."""
    recorded = []
    with Path(file or os.devnull).open("ab", buffering=0) as lines:
        for outcome in outcomes:
            recorded.append(outcome)
            lines.write(msgspec.json.encode(outcome) + b"\n")
            took = f"{'> ' * outcome.cut_short}{outcome.seconds:.3f} s"
            print(f"{outcome.trial.workload:20}{outcome.trial.contender:20}{took:>12}  {outcome.blas}", file=sys.stderr)
    return recorded
