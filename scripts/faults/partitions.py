"""Run a job on separate hosts while their network is cut, split and made lossy, and compare the bytes.

The hosts are network namespaces, and only the client's sees the input. This needs Linux, iproute2 and nftables, and
either root or user namespaces. The exit status is 1 on a wrong byte, a hang, a traceback, or a fault with no effect.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from kmrt import events
from kmrt.cli.cluster import Node
from kmrt.errors import KmrtError
from kmrt.nodes.cluster import jobs, status
from scripts.chaos import Failure, check, default_job
from scripts.faults.namespaces import SeparateHosts, isolate
from scripts.running import Arguments, EventLog, digests, run_kmrt
from scripts.tables import markdown

LOSS_PERCENT = 5
PACE_S = 0.1
ITERATIONS_PER_FAULT = 50  # long enough, at that pace, for a silent node to be given up and to come back
TIMEOUT_S = 120


class Trial:
    """One job. Each fault returns once it has had its effect, and says what that was."""

    def __init__(self, cluster: SeparateHosts, log: EventLog) -> None:
        self._cluster, self._switch, self._log = cluster, cluster.switch, log

    def cut_worker(self) -> str:
        began, seen = self._iterating()
        victim = max(seen.workers, key=lambda worker: worker.share)
        self._switch.cut_off([victim.host])
        lost = self._log.wait_for(events.WorkerLost, began, lambda event: event.worker == victim.worker)
        self._log.wait_for(events.Iteration, lost.time)
        return f"{victim.host} given up after {lost.time - began:.1f} s"

    def cut_leader(self) -> str:
        began, seen = self._iterating()
        self._switch.cut_off([self._master_at(seen.master).name])
        return self._takeover(began, seen.master)

    def split(self) -> str:
        """The leader keeps half of the workers, and the standby gets the rest and the client."""
        began, seen = self._iterating()
        half = self._cluster.workers[: len(self._cluster.workers) // 2]
        self._switch.cut_off([node.name for node in (self._master_at(seen.master), *half)])
        takeover = self._takeover(began, seen.master)
        if not all(status([address], self._cluster.key_file).workers for address in self._cluster.addresses):
            raise Failure("the split has not left two active masters")
        return f"both masters active, and {takeover}"

    def lose_packets(self) -> str:
        began = time.time()
        self._switch.lose(LOSS_PERCENT)
        for _ in range(10):
            began = self._log.wait_for(events.Iteration, began).time
        sent, dropped = self._switch.losses()
        if not dropped:
            raise Failure("no packet was dropped")
        return f"{dropped:,} of {sent:,} packets dropped"

    def heal(self) -> None:
        self._switch.heal()
        self._cluster.await_workers()

    def _iterating(self) -> tuple[float, events.Status]:
        self._log.wait_for(events.Iteration, time.time())
        seen = status(self._cluster.addresses, self._cluster.key_file)
        return time.time(), seen

    def _master_at(self, address: str) -> Node:
        return next(master for master in self._cluster.masters if master.address == address)

    def _takeover(self, began: float, leader: str) -> str:
        changed = self._log.wait_for(events.MasterChanged, began, lambda event: event.master != leader)
        iterating = self._log.wait_for(events.Iteration, changed.time)
        return f"{self._master_at(changed.master).name} iterating after {iterating.time - began:.1f} s"


FAULTS: dict[str, Callable[[Trial], str]] = {
    "worker": Trial.cut_worker,
    "leader": Trial.cut_leader,
    "split": Trial.split,
    "loss": Trial.lose_packets,
}
RUNS = {name: [name] for name in FAULTS} | {"all": list(FAULTS), "detach": []}


def endure(cluster: SeparateHosts, job: Arguments, log: EventLog, faults: list[str]) -> list[str]:
    """Run a job through faults, each healed before the next, and return their effects."""
    client, trial, effects = cluster.client(job), Trial(cluster, log), []
    for fault in faults:
        effects.append(FAULTS[fault](trial))
        if not client.alive:
            raise Failure(f"the job ended before the fault {fault!r} was healed")
        trial.heal()
    if client.wait(TIMEOUT_S):
        raise Failure(f"the client ended with status {client.returncode}")
    return effects


def walk_away(cluster: SeparateHosts, job: Arguments) -> str:
    """Detach a job, unplug its client, and kill a worker and then the leader. Fetch the result once it is ready."""
    addresses, submitter = cluster.addresses, cluster.client([*job, "--detach"])
    if submitter.wait(TIMEOUT_S):
        raise Failure(f"the submitter ended with status {submitter.returncode}")
    cluster.switch.cut_off(["client"])

    def await_job(condition: Callable[[events.JobStatus], bool]) -> events.JobStatus:
        deadline = time.monotonic() + TIMEOUT_S
        while not condition(found := jobs(addresses, cluster.key_file)[0]):
            if time.monotonic() > deadline:
                raise Failure(f"a hang: {found}")
            time.sleep(0.1)
        return found

    first = await_job(lambda found: found.iteration > 0).iteration
    cluster.workers[0].kill()
    second = await_job(lambda found: found.iteration > first + 2 and found.copies == min(2, len(cluster.workers) - 1))
    leader = cluster.masters[addresses.index(status(addresses, cluster.key_file).master)]
    leader.kill()
    if second.state != "running":
        raise Failure("the job had ended before its leader was killed")
    ready = await_job(lambda found: found.state == "ready")
    cluster.switch.heal()
    if cluster.spawn("client", "wait", ",".join(addresses), submitter.output.read_text().strip()).wait(TIMEOUT_S):
        raise Failure("the result was not fetched")
    return f"a worker killed at iteration {first}, the leader at {second.iteration}; ready at {ready.iteration}"


def check_blindness(cluster: SeparateHosts, rows: Path) -> None:
    for name in cluster.switch.addresses:
        sees = subprocess.run([*cluster.on_host(name), "test", "-e", rows]).returncode == 0
        if sees != (name == "client"):
            raise Failure(f"{name} {'sees' if sees else 'does not see'} the input")


def run_all(options: argparse.Namespace, folder: Path) -> None:
    (private := folder / "private").mkdir()
    fit, rows, references = default_job(private / "rows.npy"), [], {}
    with SeparateHosts(folder, 2, options.workers, private) as cluster:
        check_blindness(cluster, private / "rows.npy")
        cluster.await_workers()
        for name in sorted(options.runs, key=list(RUNS).index):  # the last leaves two nodes dead
            iterations = ITERATIONS_PER_FAULT * max(1, len(RUNS[name]))
            job, out = [*fit, "-k", "96", "--init", "random", "--max-iter", str(iterations)], private / name
            if iterations not in references:
                run_kmrt(job, private / f"in-process-{iterations}")
                references[iterations] = digests(private / f"in-process-{iterations}")
            log, began = EventLog(private / f"{name}.events"), time.monotonic()
            job += ["--out", out, "--events", log.path, "--pace", str(PACE_S)]
            effects = [walk_away(cluster, job)] if name == "detach" else endure(cluster, job, log, RUNS[name])
            check(out, references[iterations], folder)
            rows.append([name, "; ".join(effects), f"{time.monotonic() - began:.1f}", "the same"])
    print(markdown(["Run", "Effect", "Seconds", "Bytes"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS), help="default: each, and all in turn")
    parser.add_argument("--workers", type=int, choices=range(2, 65), default=6, metavar="N", help="default: 6")
    options = parser.parse_args()
    isolate()
    with tempfile.TemporaryDirectory(prefix="kmrt-partitions-") as folder:
        try:
            run_all(options, Path(folder))
        except (Failure, KmrtError, TimeoutError, subprocess.TimeoutExpired) as failure:
            logs = (f"{log.name}:\n{log.read_text()}" for log in sorted(Path(folder).glob("*.log")))
            sys.exit("\n".join([*logs, f"FAILED: {failure}."]))


if __name__ == "__main__":
    main()
