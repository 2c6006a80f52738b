"""Run a job on a real cluster while its processes are killed, frozen, slowed and cut off, and compare the bytes.

Any job may follow "--", without --out and --master: chaos.py --runs 5 -- fit rows.npy -k 20
The exit status is 1 on a wrong byte, a hang, a traceback, or a process that ends unharmed. Only children are signalled.
"""

import argparse
import contextlib
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # for `scripts`, when this file is run by its path

from kmrt.cli.cluster import LocalCluster, Node
from kmrt.events import Event, Finished, JobQueued, JobStarted, Phase, Status
from kmrt.nodes.master.balance import BENCH_S
from kmrt.nodes.protocol.liveness import SILENCE_S
from kmrt.tui import story
from scripts.faults.harms import Release, freeze, slow_down
from scripts.faults.relay import Relay
from scripts.running import KMRT, POLL_S, Arguments, EventLog, digests, run_kmrt

HARMS = {"kill": 4, "freeze": 3, "slow": 2, "terminate": 1}  # with their odds
# For workers. A muted one hears its tasks but its answers come late, which is the hardest test of the master's fence.
LINK_HARMS = {"mute": 4, "cut": 2}
VICTIMS = {"a worker": 9, "the leader": 4, "the client": 3, "a master": 2, "all workers": 1, "all masters": 1}
LONGEST_HARM_S = 3.0  # beyond the time after which a silent node is given up


class Failure(Exception):
    pass


class Fault(NamedTuple):
    phase: str
    delay_s: float  # from the start of that phase
    harm: str
    victim: str
    lasts_s: float
    choice: int  # among equal victims
    loses_disk: bool  # a killed master comes back with no journal


def phase_lengths_s(log: EventLog) -> dict[str, float]:
    lengths_s: Counter[str] = Counter()
    for phase, following in pairwise([*log.all(Phase), log.events[-1]]):
        lengths_s[phase.name] += following.time - phase.time
    return dict(lengths_s)


def draw_schedule(seed: int, lengths_s: dict[str, float], victims: dict[str, int], n_extra: int) -> list[Fault]:
    """One fault in each phase, and some more in the longer phases."""
    draw, names, faults = random.Random(seed), list(lengths_s), []

    def pick(odds: Mapping[str, float]) -> str:
        return draw.choices(list(odds), list(odds.values()))[0]

    for phase in names + [pick(lengths_s) for _ in range(n_extra)]:
        victim = pick(victims)
        harm = pick(HARMS | LINK_HARMS if "worker" in victim else HARMS)
        delay_s, lasts_s = draw.uniform(0, lengths_s[phase]), LONGEST_HARM_S * draw.random() ** 2
        if harm == "mute":  # until the worker has been given another task, and not until it is given up
            lasts_s = draw.uniform(BENCH_S, SILENCE_S)
        faults.append(Fault(phase, delay_s, harm, victim, lasts_s, draw.randrange(1 << 30), draw.random() < 0.3))
    return sorted(faults, key=lambda fault: (names.index(fault.phase), fault.delay_s))


class Ordeal:
    """One job under one schedule of faults."""

    def __init__(
        self,
        cluster: LocalCluster,
        workers: dict[Node, Relay],
        client: Node,
        logs: list[EventLog],
        schedule: list[Fault],
    ) -> None:
        self._cluster, self._workers, self._client = cluster, workers, client
        self._logs, self._pending = logs, list(schedule)
        self._phases = list(dict.fromkeys(fault.phase for fault in schedule))
        self._began = time.time()
        self._phase_began: dict[str, float] = {}
        self._phase, self._leader = "starting", ""
        self._harmed: dict[Node, tuple[Fault, float]] = {}  # with the time at which the harm ends
        self._releases: dict[Node, Release] = {}  # of the harmed nodes that still run
        self.timeline: set[tuple[float, str]] = set()  # the client and a master tell some events twice
        self.landed: Counter[str] = Counter()  # faults by phase

    def run(self, timeout_s: float) -> None:
        """Returns once the client has succeeded, and every other node is well again."""
        done = False
        while not done or self._harmed:
            done = self._client.returncode == 0 and self._client not in self._harmed
            for event in sorted((event for log in self._logs for event in log.poll()), key=lambda event: event.time):
                self._follow(event)
            while not done and self._pending and self._is_due(self._pending[0]):
                self._strike(self._pending.pop(0))
            for node, (fault, ends_at) in list(self._harmed.items()):
                if done or time.time() > ends_at:
                    self._heal(node, fault)
            for node in [*self._cluster.masters, *self._workers, self._client]:
                finished = node is self._client and node.returncode == 0
                if not node.alive and node not in self._harmed and not finished:
                    raise Failure(f"{node.name} ended by itself, with status {node.returncode}")
            if time.time() > self._began + timeout_s:
                raise Failure(f"a hang: no end after {timeout_s:.0f} s, in phase {self._phase}")
            time.sleep(POLL_S)

    def _follow(self, event: Event) -> None:
        if event.time < self._began:
            return
        if isinstance(event, Phase):
            self._phase = event.name
            self._phase_began.setdefault(event.name, event.time)
            self._note(event.name, event.time)
        elif isinstance(event, Status) and event.workers:
            self._leader = event.master
        if not isinstance(event, JobQueued | JobStarted | Finished) and (entry := story.tell(event)):
            self._note(f"  {entry.text}", event.time)

    def _is_due(self, fault: Fault) -> bool:
        later_phases = self._phases[self._phases.index(fault.phase) + 1 :]
        overdue = any(phase in self._phase_began for phase in later_phases)
        return overdue or time.time() >= self._phase_began.get(fault.phase, float("inf")) + fault.delay_s

    def _victims(self, fault: Fault) -> list[Node]:
        masters, workers = self._cluster.masters, list(self._workers)
        nodes = {
            "the client": [self._client],
            "the leader": [master for master in masters if master.address == self._leader] or masters,
            "a master": masters,
            "all masters": masters,
        }.get(fault.victim, workers)
        well = [node for node in nodes if node.alive and node not in self._harmed]
        return [well[fault.choice % len(well)]] if well and not fault.victim.startswith("all") else well

    def _strike(self, fault: Fault) -> None:
        victims = self._victims(fault)
        for node in victims:
            if fault.harm in LINK_HARMS:
                self._workers[node].hold(inward=fault.harm == "cut")
                self._releases[node] = self._workers[node].release
            elif fault.harm == "slow":
                self._releases[node] = slow_down(node, 0.1)
            elif fault.harm == "freeze":
                self._releases[node] = freeze(node)
            else:
                {"kill": node.kill, "terminate": node.terminate}[fault.harm]()
            self._harmed[node] = fault, time.time() + fault.lasts_s
            self._note(f"{fault.harm.upper()} {node.name}", time.time())
        self.landed[self._phase] += bool(victims)

    def _heal(self, node: Node, fault: Fault) -> None:
        if release := self._releases.pop(node, None):
            release()
            self._note(f"RELEASE {node.name}", time.time())
        elif node.alive:  # still saving after SIGTERM
            return
        else:
            loses_disk = fault.loses_disk and node in self._cluster.masters
            if loses_disk:
                shutil.rmtree(self._cluster.folder / node.name, ignore_errors=True)
            node.start()
            self._note(f"RESTART {node.name}" + " with an empty disk" * loses_disk, time.time())
        del self._harmed[node]

    def _note(self, text: str, at: float) -> None:
        self.timeline.add((at - self._began, text))


class UnfencedCluster(LocalCluster):
    def program(self, name: str) -> list[str]:
        return [sys.executable, str(Path(__file__).parent / "faults" / "unfenced.py")]


def default_job(folder: Path) -> Arguments:
    """Overlapping clusters, in enough blocks for even a slow worker to get one."""
    draw = np.random.default_rng(0)
    rows = draw.normal(size=(40, 32))[draw.integers(40, size=100_000)] + draw.normal(size=(100_000, 32))
    np.save(folder / "rows.npy", rows.astype(np.float32))
    return ["fit", folder / "rows.npy", "-k", "256", "--max-iter", "80", "--tol", "0"]


def start_worker(cluster: LocalCluster, name: str) -> tuple[Node, Relay]:
    relay = Relay(cluster.addresses)
    return cluster.spawn(name, "worker", "--threads", "1", "--master", ",".join(relay.addresses)), relay


def forget_jobs(cluster: LocalCluster) -> None:
    """A standby may have kept a snapshot of the last run, from which the next would resume and so miss its faults."""
    for master in cluster.masters:
        master.kill()
        shutil.rmtree(cluster.folder / master.name, ignore_errors=True)
    for master in cluster.masters:
        master.start()


def check(out: Path, expected: dict[str, str], logs_folder: Path) -> None:
    if differing := sorted({name for name, _ in digests(out).items() ^ expected.items()}):
        raise Failure(f"wrong bytes in {', '.join(differing)}")
    for log in logs_folder.glob("*.log"):
        if b"Traceback" in log.read_bytes():
            raise Failure(f"a traceback in {log.name}")


def run_all(options: argparse.Namespace, folder: Path, say: Callable[[str], object]) -> None:
    job = [*(options.job or default_job(folder)), "--pace", str(options.pace)]
    undisturbed = run_kmrt(job, folder / "undisturbed")
    expected, lengths_s = digests(folder / "undisturbed"), phase_lengths_s(undisturbed.log)
    if not expected:
        raise Failure("the undisturbed run wrote nothing to compare with")
    say(f"Undisturbed, in one process: {undisturbed.seconds:.1f} s, through {', '.join(lengths_s)}.")

    standing = options.masters > 0
    logs = [EventLog(folder / "client.events"), EventLog(folder / "masters.events")]
    landed: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        kind = UnfencedCluster if options.break_fence else LocalCluster
        cluster = stack.enter_context(kind(folder, options.masters, 0, master_args=["--events", str(logs[1].path)]))
        workers = dict(start_worker(cluster, f"worker-{index + 1}") for index in range(options.workers * standing))
        if options.dashboard:
            stack.enter_context(subprocess.Popen([*KMRT, "top", ",".join(cluster.addresses)], env=cluster.environment))
        for seed in range(options.seed, options.seed + options.runs):
            if seed > options.seed:
                forget_jobs(cluster)
            out, began = folder / f"seed-{seed}", time.monotonic()
            arguments = [*job, "--out", out, "--events", logs[0].path]
            own_workers = ["--workers", str(options.workers)] if options.workers else []
            client = cluster.client(arguments) if standing else cluster.spawn("client", *arguments, *own_workers)
            schedule = draw_schedule(seed, lengths_s, VICTIMS if standing else {"the client": 1}, options.extra_faults)
            ordeal, passed = Ordeal(cluster, workers, client, logs, schedule), False
            try:
                ordeal.run(options.timeout or 60 + 10 * undisturbed.seconds)
                check(out, expected, folder)
                passed = True
            finally:
                if not (passed and options.brief):
                    say("\n".join([f"Seed {seed}:", *(f"{at:7.2f}  {text}" for at, text in sorted(ordeal.timeline))]))
            say(f"Seed {seed}: the same bytes, {ordeal.landed.total()} faults, {time.monotonic() - began:.1f} s.")
            landed += ordeal.landed
    say("Faults by phase: " + ", ".join(f"{phase} {count}" for phase, count in landed.items()) + ".")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("job", nargs="*", help="a kmrt job command (default: a fit of generated rows)")
    add("--seed", type=int, default=0, help="of the first run's schedule (default: 0)")
    add("--runs", type=int, default=1, help="one after another on the same workers, with rising seeds (default: 1)")
    add(
        "--masters",
        type=int,
        default=2,
        help="default: 2; with 0 the command runs the job itself, and takes each fault",
    )
    add("--workers", type=int, default=3, help="default: 3")
    add("--extra-faults", type=int, default=5, metavar="N", help="beyond the one in each phase (default: 5)")
    add("--pace", type=float, default=0.05, metavar="SECONDS", help="the least time of a pass (default: 0.05)")
    add("--timeout", type=float, metavar="SECONDS", help="a longer run is a hang (default: 60 + 10 undisturbed runs)")
    add("--brief", action="store_true", help="print the timeline of a failed run only")
    add("--break-fence", action="store_true", help="count stale answers, to see the comparison catch it")
    add("--dashboard", action="store_true", help="show kmrt top, and print the timelines once it is closed")
    options = parser.parse_args()
    if options.dashboard and not options.masters:
        parser.error("--dashboard needs a master")
    return options


def main() -> None:
    options, held_back = parse_options(), []
    folder = Path(tempfile.mkdtemp(prefix="kmrt-chaos-"))
    try:
        run_all(options, folder, held_back.append if options.dashboard else lambda text: print(text, flush=True))
    except Failure as failure:
        sys.exit(f"FAILED: {failure}. The logs, events and results are in {folder}.")
    finally:
        sys.stdout.writelines(f"{text}\n" for text in held_back)
        if not isinstance(sys.exception(), SystemExit):
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
