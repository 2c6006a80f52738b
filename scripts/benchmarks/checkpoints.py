"""Measure what checkpoints cost and what they save, after Taamneh, Qawasmeh and Aljammal's Table 1.

The figures are in docs/internals/recovery.md. The journals go in the temporary folder: set TMPDIR to choose their disk.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np

from kmrt.events import Iteration, JobStarted, Resumed, Snapshot
from scripts.benchmarks.workloads import DEFAULT_FOLDER, pick_start, provide
from scripts.running import Arguments, EventLog, TimedRun, digests, run_kmrt
from scripts.tables import markdown

MODES = ["off", "optimistic", "pessimistic"]
ITERATIONS = {80: 500, 160: 800}  # by k
COMPETING_BYTES_PER_S = 70e6
CHUNK_BYTES, CHUNKS_IN_FILE = 1 << 20, 256
KILL_AT = 70
WARM_AT = 90  # by when the resumed run has rebuilt its bounds


def fit_command(workload: str, k: int, iterations: int, workloads: Path, scratch: Path) -> Arguments:
    rows, start = provide(workload, workloads)[0], scratch / "start.npy"
    np.save(start, pick_start(np.load(rows, mmap_mode="r"), k))
    return ["fit", rows, "-k", str(k), "--init", start, "--max-iter", str(iterations), "--tol", "0"]


def read_and_write(path: Path, stop: Event) -> float:
    """Write to the disk and read back from it, past the page cache, at a steady rate. Returns the bytes a second."""
    chunk, began, n_chunks = os.urandom(CHUNK_BYTES), time.monotonic(), 0
    with path.open("w+b", buffering=0) as file:
        while not stop.wait(began + 2 * n_chunks * CHUNK_BYTES / COMPETING_BYTES_PER_S - time.monotonic()):
            offset = n_chunks % CHUNKS_IN_FILE * CHUNK_BYTES
            os.pwrite(file.fileno(), chunk, offset)
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), offset, CHUNK_BYTES, os.POSIX_FADV_DONTNEED)
            os.pread(file.fileno(), CHUNK_BYTES, offset)
            n_chunks += 1
    return 2 * n_chunks * CHUNK_BYTES / (time.monotonic() - began)


@contextlib.contextmanager
def competing_io(scratch: Path) -> Iterator[None]:
    stop = Event()
    with ThreadPoolExecutor(1) as thread:
        rate = thread.submit(read_and_write, scratch / "competitor", stop)
        try:
            yield
        finally:
            stop.set()
    print(f"competing I/O: {rate.result() / 1e6:.0f} MB/s", file=sys.stderr)


def cost_cell(run: TimedRun) -> str:
    """The blocked share is of the time from the job's start to its last snapshot, not of the whole process."""
    if not (snapshots := run.log.all(Snapshot)):
        return f"{run.seconds:.2f}"
    share = snapshots[-1].blocked_s / (snapshots[-1].time - run.log.all(JobStarted)[0].time)
    return f"{run.seconds:.2f} ({share:.2%})"


def cost(options: argparse.Namespace, scratch: Path) -> None:
    """Total and blocked time in each mode, without and with competing I/O."""
    rows = []
    for workload in options.workloads:
        for k in options.k:
            fit = fit_command(workload, k, options.iterations or ITERATIONS[k], options.folder, scratch)
            run_kmrt([*fit, "--max-iter", "3", "--overwrite"], scratch / "warm-up")
            for competing in options.competing:
                runs = []
                with competing_io(scratch) if competing == "yes" else contextlib.nullcontext():
                    for mode in MODES:
                        runs.append(run_kmrt([*fit, "--checkpoint", mode], scratch / "out"))
                        shutil.rmtree(scratch / "out")
                rows.append([workload, k, runs[0].log.all(Iteration)[-1].iteration, competing, *map(cost_cell, runs)])
    print("Seconds of the whole command (and the share of the job that was blocked on the journal):\n")
    print(markdown(["Data", "k", "Iterations", "Competing I/O", *MODES], rows))


def kill_in_time(child: subprocess.Popen, log: EventLog) -> None:
    log.wait_for(Iteration, test=lambda event: event.iteration >= KILL_AT, timeout_s=600)
    child.kill()
    child.wait()


def ended_at(iteration: int, run: TimedRun) -> float:
    return next(event.time for event in run.log.all(Iteration) if event.iteration == iteration)


def crash(options: argparse.Namespace, scratch: Path) -> None:
    """The time lost to a kill -9 after iteration 70, when the same command is run again at once."""
    fit, rows = fit_command(options.workload, 500, options.iterations, options.folder, scratch), []
    run_kmrt([*fit, "--max-iter", "3"], scratch / "warm-up")
    whole = run_kmrt(fit, scratch / "whole")
    for mode in MODES[1:]:
        command, out = [*fit, "--checkpoint", mode], scratch / mode
        killed, resumed = run_kmrt(command, out, kill_in_time), run_kmrt(command, out)
        if digests(out) != digests(scratch / "whole"):
            sys.exit("The results differ.")
        repeated = killed.log.all(Iteration)[-1].iteration - resumed.log.all(Resumed)[0].iteration
        # Whole runs differ by more than this from noise alone, so only the stretch around the kill is compared.
        stretch_s = ended_at(WARM_AT, resumed) - ended_at(KILL_AT, killed)
        lost_s = stretch_s - (ended_at(WARM_AT, whole) - ended_at(KILL_AT, whole))
        rows.append([mode, repeated, f"{lost_s:.2f} s ({lost_s / whole.seconds:.1%})"])
    print(f"Undisturbed: {whole.log.all(Iteration)[-1].iteration} iterations in {whole.seconds:.1f} s.\n")
    print(markdown(["Mode", "Iterations repeated", "Time lost"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    add, data = {}, ["pixels5", "patches65"]
    for measure in (cost, crash):
        command = commands.add_parser(measure.__name__, help=measure.__doc__)
        command.set_defaults(measure=measure)
        add[measure] = command.add_argument
        add[measure]("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept")
    add[cost]("--workloads", nargs="+", choices=data, default=data)
    add[cost]("-k", nargs="+", type=int, choices=ITERATIONS, default=list(ITERATIONS))
    add[cost]("--competing", nargs="+", choices=["no", "yes"], default=["no", "yes"])
    add[cost]("--iterations", type=int, help="at most; default: 500 for k=80, and 800 for k=160")
    add[crash]("--workload", choices=data, default="patches65")
    add[crash]("--iterations", type=int, default=500, help="at most")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kmrt-checkpoints-") as scratch:
        options.measure(options, Path(scratch))


if __name__ == "__main__":
    main()
