"""Measure how a standing cluster meets dead, frozen and slow processes, for docs/internals/recovery.md."""

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

from kmrt import events
from kmrt.cli.cluster import LocalCluster, Node
from scripts.benchmarks.workloads import DEFAULT_FOLDER, noise, provide
from scripts.faults.harms import Release, freeze, kill, slow_down
from scripts.running import Arguments, EventLog, digests
from scripts.tables import markdown


@contextlib.contextmanager
def watched_cluster(folder: Path, masters: int, workers: int) -> Iterator[tuple[LocalCluster, EventLog]]:
    """A cluster whose workers have all joined, and its masters' events."""
    log = EventLog(folder / "masters.events")
    with LocalCluster(folder, masters, workers, master_args=["--events", str(log.path)]) as cluster:
        for worker in cluster.workers:
            joined(worker, log)
        yield cluster, log


def joined(worker: Node, log: EventLog, after: float = 0) -> events.WorkerJoined:
    return log.wait_for(events.WorkerJoined, after, lambda event: event.pid == worker.pid)


def start_endless_job(cluster: LocalCluster) -> tuple[Node, EventLog]:
    """It keeps every worker busy, in passes of tens of milliseconds."""
    rows, log = cluster.folder / "rows.npy", EventLog(cluster.folder / "client.events")
    np.save(rows, noise(64, 400_000))
    job = ["fit", rows, "-k", "256", "--init", "random", "--n-init", "1000"]
    return cluster.client([*job, "--out", cluster.folder / "out", "--events", log.path]), log


def detection(options: argparse.Namespace, folder: Path) -> None:
    """Measure the time from a fault to its repair."""
    draw = random.Random(0)
    with watched_cluster(folder, 2, 2) as (cluster, masters_log):
        _, log = start_endless_job(cluster)

        def calm() -> float:
            """Wait until every worker has rows, and then for a random part of a heartbeat."""
            log.wait_for(events.Status, time.time(), lambda s: sum(worker.share > 0 for worker in s.workers) == 2)
            log.wait_for(events.Iteration, time.time())
            time.sleep(draw.uniform(0, 0.5))
            return time.time()

        def harm_worker(harm: Callable[[Node], Release]) -> tuple[float, float, float]:
            worker, began = cluster.workers[0], calm()
            heal = harm(worker)
            lost = log.wait_for(events.WorkerLost, began)
            moved = log.wait_for(events.Reassigned, began, lambda event: event.worker == lost.worker)
            second = log.wait_for(events.Iteration, log.wait_for(events.Iteration, began).time)
            heal()
            return lost.time - began, moved.time - began, second.time - began

        def kill_master() -> tuple[float, float]:
            began, leader = calm(), log.all(events.Status)[-1].master
            master = next(node for node in cluster.masters if node.address == leader)
            master.kill()
            changed = log.wait_for(events.MasterChanged, began, lambda event: event.master != leader)
            iterating = log.wait_for(events.Iteration, changed.time)
            master.start()
            masters_log.wait_for(events.Notice, began, lambda event: f"Listening on {leader}" in event.text)
            return changed.time - began, iterating.time - began

        worker_stages = ("it is given up", "its rows are reassigned", "two more iterations are done")
        trials = [
            ("A worker is killed", worker_stages, lambda: harm_worker(kill)),
            ("A worker is frozen", worker_stages, lambda: harm_worker(freeze)),
            ("The master is killed", ("the client is with the standby", "the standby ends an iteration"), kill_master),
        ]
        rows = [
            [fault, stage, f"{median(times_s):.3f}", f"{max(times_s):.3f}"]
            for fault, stages, trial in trials
            for stage, *times_s in zip(stages, *(trial() for _ in range(options.repeats)), strict=True)
        ]
    print(markdown(["Fault", "Until", "Median, s", f"Worst of {options.repeats}, s"], rows))


def saturation(options: argparse.Namespace, folder: Path) -> None:
    """Count false suspicions on a busy machine, from a first compile on."""
    if not options.compiled:
        os.environ["KMRT_CACHE_DIR"] = str(folder / "kernels")
    with contextlib.ExitStack() as stack:
        for _ in range(options.burners):
            burner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(burner.kill)
        cluster, masters_log = stack.enter_context(watched_cluster(folder, 2, 3))
        client, log = start_endless_job(cluster)
        ends_at, busy_percent, loads = time.monotonic() + 60 * options.minutes, [], []
        while time.monotonic() < ends_at:
            busy_percent.append(psutil.cpu_percent(interval=1))
            loads.append(os.getloadavg()[0])
            if not client.alive:
                sys.exit(f"The job ended early:\n{client.log.read_text()}")
        suspicions = [lost for lost in masters_log.all(events.WorkerLost) if not lost.released] + log.all(
            events.MasterLost
        )
        compiles = sum("ompil" in notice.text for notice in masters_log.all(events.Notice))
        began, iterations = log.events[0].time, log.all(events.Iteration)
    print(f"{options.minutes:g} minutes, {compiles} notices of compiling, {len(iterations)} iterations.")
    if iterations:
        print(f"The first iteration ended after {iterations[0].time - began:.1f} s.")
    print(f"CPUs {mean(busy_percent):.1f}% busy; load average {mean(loads):.1f}, at most {max(loads):.1f}.")
    print(f"False suspicions: {len(suspicions)}")
    for suspicion in suspicions:
        print(f"After {suspicion.time - began:.1f} s: {suspicion}")
    sys.exit(bool(suspicions))


def slow_worker(options: argparse.Namespace, folder: Path) -> None:
    """Time a job on one worker, and then with a second that runs a fifth of the time."""
    rows, start = provide("patches65", options.folder)
    job: Arguments = ["fit", rows, "-k", "320", "--init", start, "--max-iter", str(options.iterations), "--tol", "0"]

    def job_s(name: str) -> float:
        """Return the time from the job's start on the master to the end of its last pass."""
        log = EventLog(folder / f"{name}.events")
        client = cluster.client([*job, "--out", folder / name, "--events", log.path])
        if client.wait():
            sys.exit(client.log.read_text())
        writing = next(phase for phase in log.all(events.Phase) if phase.name == "writing")
        return writing.time - log.all(events.JobStarted)[0].time

    with watched_cluster(folder, 1, 2) as (cluster, _):
        both_s = job_s("both")  # which also loads the kernels in each worker
        slow_down(cluster.workers[1], 0.2)
        slowed_s = job_s("slowed")
        cluster.workers[1].kill()
        alone_s = job_s("alone")
    if not digests(folder / "both") == digests(folder / "slowed") == digests(folder / "alone"):
        sys.exit("The results differ.")
    figures = [f"{seconds:.2f} s" for seconds in (both_s, alone_s, alone_s / 1.2, slowed_s)]
    header = ["Two workers", "One", "What 1.2 workers allow", "One and a slowed one", "Ratio"]
    print(markdown(header, [[*figures, f"{slowed_s / (alone_s / 1.2):.2f}"]]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    add = {}
    for measure in (detection, saturation, slow_worker):
        command = commands.add_parser(measure.__name__.replace("_", "-"), help=measure.__doc__)
        command.set_defaults(measure=measure)
        add[measure] = command.add_argument
    add[detection]("--repeats", type=int, default=5)
    add[saturation]("--minutes", type=float, default=5)
    add[saturation]("--burners", type=int, default=os.cpu_count(), help="busy loops to run beside the cluster")
    add[saturation]("--compiled", action="store_true", help="use the kernels that are already compiled")
    add[slow_worker]("--iterations", type=int, default=50)
    add[slow_worker]("--folder", type=Path, default=DEFAULT_FOLDER, help="where the workloads are kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kmrt-recovery-") as folder:
        options.measure(options, Path(folder))


if __name__ == "__main__":
    main()
