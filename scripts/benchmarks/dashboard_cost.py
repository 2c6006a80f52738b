"""Measure how soon the dashboard shows a failure, and what it costs, for docs/internals/scale.md.

A real `kmrt top` runs in a 200x50 pseudo-terminal, attached to a master and one worker on this machine.
"""

import argparse
import contextlib
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.cli.cluster import LocalCluster
from kmrt.data.inputs import open_inputs
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from scripts.benchmarks.workloads import DEFAULT_FOLDER, WORKLOADS, provide
from scripts.faults.recovery import joined
from scripts.running import KMRT, EventLog
from scripts.tables import markdown
from scripts.terminal import Terminal

JOBS_A_ROUND = 2
FROZEN_JOBS = 10
KILLS = 5

Row = tuple[str, str]


def open_top(cluster: LocalCluster) -> Terminal:
    top = Terminal("top", ",".join(cluster.addresses), size=(200, 50), environment=cluster.environment)
    top.expect("1 up")
    return top


@contextlib.contextmanager
def attached(cluster: LocalCluster) -> Iterator[subprocess.Popen]:
    with open_top(cluster) as top:
        reader = threading.Thread(target=top.finish)  # takes its output, as a terminal would
        reader.start()
        try:
            yield top.process
        finally:
            top.process.kill()
            reader.join()


def slowdown(cluster: LocalCluster, job: Callable[[], float], rounds: int) -> list[Row]:
    alone, watched, shares = [], [], []
    for _ in range(rounds):  # by turns, so that the machine's drift touches both alike
        alone += [job() for _ in range(JOBS_A_ROUND)]
        with attached(cluster) as top:
            process = psutil.Process(top.pid)
            process.cpu_percent()
            watched += [job() for _ in range(JOBS_A_ROUND)]
            shares.append(process.cpu_percent())
    return [
        (f"The job, median of {len(alone)}", f"{median(alone):.3f} s"),
        ("The job with a dashboard", f"{median(watched):.3f} s ({median(watched) / median(alone) - 1:+.1%})"),
        ("The dashboard's share of a core", f"{median(shares):.0f}%"),
    ]


def frozen(cluster: LocalCluster, job: Callable[[], float]) -> list[Row]:
    master = psutil.Process(cluster.masters[0].pid)
    with attached(cluster) as top:
        top.send_signal(signal.SIGSTOP)
        before_bytes = master.memory_info().rss
        times_s = [job() for _ in range(FROZEN_JOBS)]
        after_bytes = master.memory_info().rss
    return [
        ("The job with a frozen dashboard", f"{median(times_s):.3f} s"),
        (
            f"The master's memory over {FROZEN_JOBS} such jobs",
            f"{before_bytes / 1e6:.1f} to {after_bytes / 1e6:.1f} MB",
        ),
    ]


def latency(cluster: LocalCluster, log: EventLog, job: Callable[[], float]) -> list[Row]:
    """From the time on the master's event to the arrival of its text at the terminal, while jobs run."""
    delays_s, done = [], threading.Event()

    def keep_busy() -> None:
        while not done.is_set():
            job()

    busy = threading.Thread(target=keep_busy, daemon=True)
    busy.start()
    with open_top(cluster) as top:
        for _ in range(KILLS):
            victim = cluster.add_worker()
            name = joined(victim, log).worker
            top.expect("2 up")
            victim.kill()
            top.expect(f"{name} lost")
            seen = time.time()
            delays_s.append(
                seen - log.wait_for(events.WorkerLost, test=lambda lost, name=name: lost.worker == name).time
            )
    done.set()
    busy.join()
    return [(f"A lost worker on screen, of {KILLS}", f"median {median(delays_s):.2f} s, worst {max(delays_s):.2f} s")]


def help_time() -> list[Row]:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([*KMRT, "--help"], stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    return [("`kmrt --help`, median of 5", f"{median(once() for _ in range(5)):.2f} s")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DEFAULT_FOLDER, help="of the workloads; default: %(default)s")
    parser.add_argument("--threads", type=int, default=1, help="the worker's; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=8, help="default: %(default)s")
    options = parser.parse_args()
    rows_file, start_file = provide("pixels5", options.folder)
    workload, table = WORKLOADS["pixels5"], open_inputs([str(rows_file)])
    program = Fit(k=workload.k, start=np.load(start_file), max_iter=workload.iterations, tol=0, picture=True)

    with tempfile.TemporaryDirectory() as name:
        log = EventLog(Path(name) / "master.events")
        recording = ["--events", str(log.path)]
        with LocalCluster(Path(name), 1, 1, threads=options.threads, master_args=recording) as cluster:
            placement = Placement(masters=tuple(cluster.addresses), key_file=cluster.key_file)

            def job() -> float:
                began = time.perf_counter()
                run_job(program, table, placement)
                return time.perf_counter() - began

            joined(cluster.workers[0], log)
            job()  # loads the kernels
            rows = slowdown(cluster, job, options.rounds) + frozen(cluster, job) + latency(cluster, log, job)
    print(markdown(["Measure", "Result"], rows + help_time()))


if __name__ == "__main__":
    main()
