"""Run a job on a real cluster while its processes, its input and its logs are harmed, and compare the bytes.

Any job may follow "--", without --out and --master: chaos.py --runs 5 -- fit rows.npy -k 20
Such a job's input is left alone: only generated rows are taken away and replaced.
On a standing cluster a second job runs beside it, which is streamed, detached and fetched later.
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
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # for `scripts`, when this file is run by its path

from kmrt.cli.cluster import LocalCluster, Node
from kmrt.errors import KmrtError
from kmrt.events import Event, Finished, JobQueued, JobStarted, Phase, Status
from kmrt.nodes.cluster import cancel, jobs
from kmrt.tui import story
from scripts.faults.detached import INPUT_NAME, DetachedJob, streamed_job
from scripts.faults.files import FileFaults
from scripts.faults.harms import Release, freeze, limit_file_sizes, slow_down
from scripts.faults.relay import Relay
from scripts.faults.schedule import INPUT, LINK_HARMS, LOGS, VICTIMS, Failure, Fault, draw_schedule, phase_lengths_s
from scripts.running import KMRT, POLL_S, Arguments, EventLog, digests, run_kmrt

LONGEST_ABSENCE_S = 4.0  # of the detached job's client
SECOND_PACE_S = 0.1
CRAMPED = ["--memory", "360M"]  # so little that the generated rows are read again in every pass


class ChaosRun:
    """One job under one schedule of faults."""

    def __init__(
        self,
        cluster: LocalCluster,
        workers: dict[Node, Relay],
        client: Node,
        logs: list[EventLog],
        schedule: list[Fault],
        rows: Path,
    ) -> None:
        self._cluster, self._workers, self._client = cluster, workers, client
        self._logs, self._pending = logs, list(schedule)
        self._phases = list(dict.fromkeys(fault.phase for fault in schedule))
        self._began = time.time()
        self.detached: DetachedJob | None = None
        self._detached_ids: set[str | None] = set()
        self._phase_began: dict[str, float] = {}
        self._phase, self._leader = "starting", ""
        self._harmed: dict[Node, tuple[Fault, float]] = {}  # with the time at which the harm ends
        self._releases: dict[Node, Release] = {}  # of the harmed nodes that still run
        self.timeline: set[tuple[float, str]] = set()  # the client and a master tell some events twice
        self.landed: Counter[str] = Counter()  # faults by phase
        self.drained = 0
        log_files = [*(log.path for log in logs), *(node.log for node in [*cluster.masters, *workers, client])]
        self.files = FileFaults(client, rows, log_files, self.note)

    def note(self, text: str) -> None:
        self._note(text, time.time())

    def run(self, timeout_s: float) -> None:
        """Return once the client has succeeded, and every other node is well again."""
        done = False
        while not done or self._harmed or self.files.active:
            done = self._client.returncode == 0 and self._client not in self._harmed
            if self.detached is not None:
                if self.detached.node not in self._harmed:
                    self.detached.advance()
                done &= self.detached.done
            news = [(event, log) for log in self._logs if self.files.harm != "fill" for event in log.poll()]
            for event, log in sorted(news, key=lambda pair: pair[0].time):
                self._follow(event)
                if event.job not in self._detached_ids:
                    self.files.follow(event, from_client=log is self._logs[0])
            while not done and self._pending and self._is_due(self._pending[0]):
                self._strike(self._pending.pop(0))
            for node, (fault, ends_at) in list(self._harmed.items()):
                if done or time.time() > ends_at:
                    self._heal(node, fault)
            self.files.advance(client_is_well=self._client not in self._harmed)
            for node in [*self._cluster.masters, *self._workers, self._client]:
                status = node.returncode  # read once, as the client may end at any moment
                finished = node is self._client and (status == 0 or self.files.harm == "replace")
                if status is not None and node not in self._harmed and not finished:
                    raise Failure(f"{node.name} ended by itself, with status {status}")
            if time.time() > self._began + timeout_s:
                raise Failure(f"a hang: no end after {timeout_s:.0f} s, in phase {self._phase}")
            time.sleep(POLL_S)
        if self.files.owes_resume:
            raise Failure("the job began afresh once its input was back")

    def _follow(self, event: Event) -> None:
        if event.time < self._began:
            return
        if isinstance(event, JobQueued | JobStarted) and INPUT_NAME in event.title:
            self._detached_ids.add(event.job)
        if isinstance(event, Phase) and event.job not in self._detached_ids:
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
            "the detached job's client": [self.detached.node] if self.detached else [],
            "the leader": [master for master in masters if master.address == self._leader] or masters,
            "a master": masters,
            "all masters": masters,
        }.get(fault.victim, workers)
        well = [node for node in nodes if node.alive and node not in self._harmed]
        return [well[fault.choice % len(well)]] if well and not fault.victim.startswith("all") else well

    def _strike(self, fault: Fault) -> None:
        if fault.victim in (LOGS, INPUT):
            self.files.due.append(fault)
            return
        victims = self._victims(fault)
        for node in victims:
            if node in self._cluster.masters:
                self.files.master_harmed()
            elif node is self._client and fault.harm in ("kill", "terminate"):
                self.files.client_ends()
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
            self.drained += fault.harm == "terminate" and node in self._workers
        self.landed[self._phase] += bool(victims)

    def _heal(self, node: Node, fault: Fault) -> None:
        if release := self._releases.pop(node, None):
            release()
            self._note(f"RELEASE {node.name}", time.time())
        elif node.alive:  # still saving or draining after SIGTERM
            return
        else:
            loses_disk = fault.loses_disk and node in self._cluster.masters
            if loses_disk:
                shutil.rmtree(self._cluster.folder / node.name, ignore_errors=True)
            if loses_disk and self.detached:
                self.detached.disk_was_lost = True
            if node is self._client:
                self.files.client_starts()
            node.start()
            self._note(f"RESTART {node.name}" + " with an empty disk" * loses_disk, time.time())
        del self._harmed[node]

    def _note(self, text: str, at: float) -> None:
        self.timeline.add((at - self._began, text))


class UnfencedCluster(LocalCluster):
    def program(self, name: str) -> list[str]:
        return [sys.executable, str(Path(__file__).parent / "faults" / "unfenced.py")]


def default_job(path: Path) -> Arguments:
    """Write overlapping clusters, in enough blocks for even a slow worker to get one."""
    draw = np.random.default_rng(0)
    rows = draw.normal(size=(40, 32))[draw.integers(40, size=100_000)] + draw.normal(size=(100_000, 32))
    np.save(path, rows.astype(np.float32))
    return ["fit", path, "-k", "256", "--max-iter", "60", "--tol", "0"]


def start_worker(cluster: LocalCluster, name: str, *more: str) -> tuple[Node, Relay]:
    relay = Relay(cluster.addresses)
    return cluster.spawn(name, "worker", "--threads", "1", *more, "--master", ",".join(relay.addresses)), relay


def forget_jobs(cluster: LocalCluster) -> None:
    """A standby may have kept a snapshot of the last run, from which the next would resume and so miss its faults."""
    with contextlib.suppress(KmrtError):  # workers would bring back the job of a submitter that was killed
        for job in jobs(cluster.addresses, cluster.key_file) if cluster.masters else []:
            if job.ended is None:
                cancel(cluster.addresses, job.job, cluster.key_file)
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
    limit_file_sizes()
    rows = folder / "input" / "rows.npy"
    rows.parent.mkdir()
    job = [*(options.job or [*default_job(rows), "--by-cluster"]), "--pace", str(options.pace)]
    undisturbed = run_kmrt(job, folder / "undisturbed")
    expected, lengths_s = digests(folder / "undisturbed"), phase_lengths_s(undisturbed.log)
    if not expected:
        raise Failure("the undisturbed run wrote nothing to compare with")
    say(f"Undisturbed, in one process: {undisturbed.seconds:.1f} s, through {', '.join(lengths_s)}.")

    if standing := options.masters > 0:
        second_job = [*streamed_job(folder), "--pace", str(SECOND_PACE_S)]
        run_kmrt(second_job[:-2], folder / "second-undisturbed")
    logs = [EventLog(folder / "client.events"), EventLog(folder / "masters.events")]
    landed: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    second_outcomes: Counter[str] = Counter()
    with contextlib.ExitStack() as stack:
        kind = UnfencedCluster if options.break_fence else LocalCluster
        cluster = stack.enter_context(kind(folder, options.masters, 0, master_args=["--events", str(logs[1].path)]))
        workers = dict(
            start_worker(cluster, f"worker-{index + 1}", *CRAMPED * (index == 0 and not options.job))
            for index in range(options.workers * standing)
        )
        if options.dashboard:
            stack.enter_context(subprocess.Popen([*KMRT, "top", ",".join(cluster.addresses)], env=cluster.environment))
        for seed in range(options.seed, options.seed + options.runs):
            if seed > options.seed:
                forget_jobs(cluster)
            out, began = folder / f"seed-{seed}", time.monotonic()
            arguments = [*job, "--out", out, "--events", logs[0].path]
            own_workers = ["--workers", str(options.workers)] if options.workers else []
            client = cluster.client(arguments) if standing else cluster.spawn("client", *arguments, *own_workers)
            victims = VICTIMS if standing else {"the client": 1}
            schedule = draw_schedule(seed, lengths_s, victims, options.extra_faults, harms_input=not options.job)
            run, passed = ChaosRun(cluster, workers, client, logs, schedule, rows), False
            try:
                if standing:
                    away_s = LONGEST_ABSENCE_S * random.Random(seed).random()
                    run.detached = DetachedJob(cluster, second_job, folder / f"second-{seed}", away_s, run.note)
                run.run(options.timeout or 60 + 10 * undisturbed.seconds)
                check(out, expected, folder)
                if run.detached:
                    check(run.detached.out, digests(folder / "second-undisturbed"), folder)
                    second_outcomes += run.detached.outcomes + Counter({"workers drained": run.drained})
                passed = True
            finally:
                run.files.heal()
                if not (passed and options.brief):
                    say("\n".join([f"Seed {seed}:", *(f"{at:7.2f}  {text}" for at, text in sorted(run.timeline))]))
            say(f"Seed {seed}: the same bytes, {run.landed.total()} faults, {time.monotonic() - began:.1f} s.")
            landed += run.landed
            outcomes += run.files.outcomes
    say("Faults by phase: " + ", ".join(f"{phase} {count}" for phase, count in landed.items()) + ".")
    for heading, counts in ("Faults of files", outcomes), ("The detached job", second_outcomes):
        say(f"{heading}: " + ", ".join(f"{what} {count}" for what, count in sorted(counts.items())) + ".")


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
