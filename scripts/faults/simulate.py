"""Run the real master, worker and client actors through seeded histories of faults, on a simulated clock.

    python -m scripts.faults.simulate --histories 10000
    python -m scripts.faults.simulate --histories 10000 --program fit
    python -m scripts.faults.simulate --first 1234 --histories 1 --trace
    python -m scripts.faults.simulate --break-fence

Exits 1 if a history gives a wrong byte, breaks an invariant or hangs.
"""

import argparse
import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock

import msgspec

from kmrt import events
from kmrt.actors.system import Cell
from kmrt.actors.wire import plain
from kmrt.nodes.client.client import Client, Conclude
from kmrt.nodes.client.observer import Delivery
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.master import Master, MasterConfig
from kmrt.nodes.master.run import Run
from kmrt.nodes.master.schedule import Schedule
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.records import Checkpoint, Job, Savepoint
from kmrt.nodes.worker.execution import Execution
from kmrt.nodes.worker.worker import Worker, WorkerEnvironment
from scripts.faults.simulated import Disk, Journal, NetworkFaults, Process, Simulator
from scripts.faults.unfenced import broken_fence
from scripts.faults.workloads import any_case, digest, small_growth, source_of

STORM_S = 4.0  # faults begin within this time, and last no longer
DEADLINE_S = 180.0


class ViolationError(AssertionError):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ViolationError(complaint)


class History:
    def __init__(self, seed: int, program: str, trace: bool = False) -> None:
        self.simulator, self._trace = Simulator(seed), trace
        self.random = chance = self.simulator.random
        self.seen: Counter[str] = Counter()
        self._masters = [f"master-{rank}" for rank in range(chance.randint(1, 3))]
        self._workers = [f"worker-{index}" for index in range(chance.choice([1, 2, 2, 3, 3, 4, 7]))]
        rows_a_block = chance.choice([5, 10, 40])
        self._cases = {
            f"client-{index}": any_case(program, chance, rows_a_block) for index in range(chance.choice([1, 2, 2, 3]))
        }
        self._checkpoint: Checkpoint = chance.choice(["optimistic", "optimistic", "pessimistic", "off"])
        self._usual_view = chance.choice(["right", "missing"])
        self._checked: dict[tuple[Process, str], Savepoint] = {}
        self._disks: dict[str, Disk] = {name: {} for name in self._masters}
        self._nodes: dict[str, tuple[Process, Cell[Any]]] = {}
        self._unfinished = set(self._cases)
        self._detaching = {name for name in self._cases if chance.random() < 0.5}
        self._detached: dict[str, Job] = {}  # the jobs whose first client has left
        self._drained: set[Process] = set()
        self._slowed: set[Process] = set()
        self._ended: dict[Process, set[str]] = {}
        # One worker and one master are sure to be able to talk in the end. Nothing else is.
        self._spared = (chance.choice(self._workers), chance.choice(self._masters), *self._cases)

    def play(self) -> None:
        simulator, chance = self.simulator, self.random
        for name in (*self._masters, *self._workers, *self._cases):
            simulator.at(chance.random() * 0.5, functools.partial(self._start, name))
        faults = [self._crash, self._crash, self._freeze, self._slow, self._cut, self._split, self._storm]
        faults += [self._cancel, self._drain]
        for _ in range(chance.randint(1, 10)):
            simulator.at(0.5 + chance.random() * STORM_S, chance.choice(faults))
        while self._unfinished:
            require(simulator.now_s < DEADLINE_S, f"a hang: {sorted(self._unfinished)} still wait")
            process = simulator.step()
            if process is not None and process.name in self._disks and process.has_acted:
                process.has_acted = False
                self._check(process, self._nodes[process.name][1].actor)

    def _log(self, text: object) -> None:
        if self._trace:
            print(f"{self.simulator.now_s:8.3f}  {text}")

    # Nodes.

    def _start(self, name: str) -> None:
        if name in self._cases and name not in self._unfinished:
            return
        self._log(f"{name} starts")
        process = Process(self.simulator, name)
        make = self._master if name in self._masters else self._worker if name in self._workers else self._client
        self._nodes[name] = process, process.start(make(process), functools.partial(self._on_end, process))

    def _master(self, process: Process) -> Callable[[], Master]:
        def on_event(event: events.Event) -> None:
            self.seen[type(event).__name__] += 1
            if self._trace and not isinstance(event, events.Status):
                self._log(f"{process.name}: {event}")

        def open_journal(master: Master) -> Journal:
            return Journal(process, self._disks[process.name], lambda *saved: master.ref.tell(Durable(*saved)))

        place = {"masters": self._masters, "rank": self._masters.index(process.name)}
        listen = functools.partial(process.listen, accepts=m.ToMaster)
        config = MasterConfig(listen, open_journal, standing=True, on_event=on_event, **place)
        return lambda: Master(process.world, config)

    def _worker(self, process: Process) -> Callable[[], Worker]:
        # Its view of the input is right, missing, or of other content.
        view = self.random.choice([self._usual_view] * 3 + ["missing", "other"])
        process.work_s = 0.15 if view == "right" else 0.03
        identity = m.Identity(f"{process.name}-{process.world.new_id()}", self.random.choice("abc"), 0, "cpu", 1)
        environment = WorkerEnvironment(
            identity,
            self.random.choice([1, 1 << 30, 1 << 30]),
            lambda job: None if view == "missing" else source_of(job, view == "other"),
            lambda _: "cpu",
            int,
        )
        return lambda: Worker(process.world, self._masters, environment)

    def _client(self, process: Process) -> Callable[[], Client]:
        case = self._cases[process.name]
        job = msgspec.structs.replace(case.job, id=process.world.new_id(), checkpoint=self._checkpoint)
        collects = process.name not in self._detaching or process.name in self._detached
        if process.name in self._detaching:
            job = self._detached.get(process.name) or msgspec.structs.replace(job, command=b"", checkpoint="optimistic")
        listens = self.random.random() < 0.5
        received: dict[int, str] = {}
        user = process.make_executor()

        def attend(delivery: Delivery) -> None:
            match delivery.content:
                case m.Output(_, outputs):
                    for start, columns in outputs:
                        require(start not in received, f"row {start} came twice")
                        received[start] = digest(columns)
                case m.Result(value):
                    require(
                        digest(msgspec.convert(plain(value), job.program.result_type)) == case.result, "a wrong result"
                    )
                    require(received == case.outputs, "wrong or missing rows")
                    self._log(f"{process.name} has the right result")
                    self._unfinished.discard(process.name)
            if delivery.receipt is not None:
                self._nodes[process.name][1].tell(delivery.receipt)

        def deliver(delivery: Delivery) -> None:
            if isinstance(delivery.content, m.Detach):
                self._note("detach", process.name)
                self._detached[process.name] = job
            user.submit(functools.partial(attend, delivery))

        return lambda: Client(
            process.world, self._masters, deliver, job, source_of(job), listens=listens, collects=collects
        )

    def _on_end(self, process: Process, error: BaseException | None) -> None:
        if error is not None or not (process.name in self._cases or process in self._drained):
            raise ViolationError(f"{process.name} ended: {error!r}") from error
        self._log(f"{process.name} ends")
        process.crash()
        self._later(functools.partial(self._start, process.name))  # its user runs it again, or comes for the result

    # Faults.

    def _victim(self, names: list[str] | None = None) -> Process | None:
        name = self.random.choice(names or self.random.choice([self._masters, self._workers, list(self._nodes)]))
        process = self._nodes[name][0]
        return process if process.alive else None

    def _later(self, callback: Callable[[], object]) -> None:
        self.simulator.at(self.simulator.now_s + STORM_S * self.random.random() ** 2, callback)

    def _note(self, fault: str, what: object) -> None:
        self.seen[fault] += 1
        self._log(f"* {fault}: {what}")

    def _crash(self) -> None:
        if victim := self._victim():
            self._note("crash", victim.name)
            victim.crash(noticed=self.random.random() < 0.7)
            if victim.name in self._disks and self.random.random() < 0.2:
                self._disks[victim.name] = {}
            if victim.name in self._spared or self.random.random() < 0.7:
                self._later(functools.partial(self._start, victim.name))

    def _freeze(self) -> None:
        if (victim := self._victim()) and victim.missed is None:
            self._note("freeze", victim.name)
            victim.freeze(STORM_S * self.random.random())

    def _slow(self) -> None:
        if (victim := self._victim(self._workers)) and victim not in self._slowed:
            self._slowed.add(victim)
            self._note("slow", victim.name)
            victim.work_s *= 5

    def _cut(self) -> None:
        ends = [self.random.choice(self._masters), self.random.choice(list(self._nodes))]
        self.random.shuffle(ends)
        for_good = (
            self.random.random() < 0.5 and not set(ends) <= set(self._spared) and not set(ends) & set(self._cases)
        )
        self._note("one-way cut", f"{ends[0]} -> {ends[1]}{' for good' * for_good}")
        self._sever([(ends[0], ends[1])], for_good)

    def _split(self) -> None:
        side = [name for name in self._nodes if self.random.random() < 0.5]
        self._note("split", side)
        pairs = [(one, other) for one in side for other in self._nodes if other not in side]
        self._sever([*pairs, *((other, one) for one, other in pairs)], False)

    def _sever(self, pairs: list[tuple[str, str]], for_good: bool) -> None:
        cuts = self.simulator.faults.cuts
        cuts += pairs
        if not for_good:
            self._later(lambda: list(map(cuts.remove, pairs)))

    def _storm(self) -> None:
        simulator, chance = self.simulator, self.random.random
        simulator.faults = NetworkFaults(0.05 * chance(), 0.3 * chance(), 0.05 * chance(), simulator.faults.cuts)
        self._note("storm", simulator.faults)
        self._later(lambda: setattr(simulator, "faults", NetworkFaults(cuts=simulator.faults.cuts)))

    def _cancel(self) -> None:
        if victim := self._victim(list(self._cases)):
            self._note("cancel", victim.name)
            victim.call_soon(lambda: self._nodes[victim.name][1].tell(Conclude("cancelled")))

    def _drain(self) -> None:
        if victim := self._victim(self._workers):
            self._note("drain", victim.name)
            self._drained.add(victim)
            cell = self._nodes[victim.name][1]
            victim.call_soon(lambda: cell.tell(m.Drain([])))

    # Invariants, after every step of every master.

    def _check(self, process: Process, master: Any) -> None:
        state = master.state
        ended = self._ended.setdefault(process, set())
        ended.update(state.endings.by_job)
        require(ended.isdisjoint(state.jobs), "a job that had ended was revived")
        require(master.jobs.queue.keys() == state.jobs.keys(), "the queue is not the journal's")
        runs = master.jobs.dispatcher.runs.values()
        require(all(queued.job.id in state.jobs for queued in runs), "a job runs that is not queued")
        for job, savepoint in state.snapshots.newest.items():
            if self._checked.get((process, job)) is not savepoint:
                self._checked[process, job] = savepoint
                case = next(case for case in self._cases.values() if case.job.digest == job)
                require(case.is_on_chain(savepoint), f"the snapshot of step {savepoint.step} is off the chain")
        for queued in master.jobs.queue.values():
            require(queued.replicas.holders.keys() <= master.workers.keys(), "a worker that has gone counts as a copy")
        for child in master.ref.owned:
            if isinstance(child.actor, Run):
                check_schedule(child.actor.schedule)


def check_schedule(schedule: Schedule[Any]) -> None:
    owned = 0
    for state in schedule.workers.values():
        require(not owned & state.owned, "a block has two owners")
        require(not state.task or not state.task.blocks & ~schedule.pending, "a task holds a block that is counted")
        owned |= state.owned
    require(owned == schedule.all or not schedule.pending or not schedule.workers, "a block has no owner")


@small_growth()
def simulate(seeds: range, program: str = "toy", trace: bool = False) -> tuple[dict[int, str], Counter[str]]:
    """Return the histories that went wrong, and counts of what happened in all."""
    failures, seen = {}, Counter[str]()
    for seed in seeds:
        history = History(seed, program, trace)
        try:
            # A simulated task takes its time in one piece, so how far it has got is made up.
            with mock.patch.object(Execution, "block_s", lambda _, chance=history.random: chance.random() / 10):
                history.play()
        except ViolationError as violation:
            failures[seed] = str(violation)
            if trace:
                raise
        seen += history.seen
    return failures, seen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--histories", type=int, default=200)
    parser.add_argument("--program", choices=["toy", "fit"], default="toy", help="fit is the real k-means")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print each history's timeline")
    parser.add_argument("--break-fence", action="store_true", help="count stale answers, to see the checks catch it")
    options = parser.parse_args()
    if options.break_fence:
        broken_fence().start()
    failures, seen = simulate(range(options.first, options.first + options.histories), options.program, options.trace)
    for seed, complaint in list(failures.items())[:20]:
        print(f"seed {seed}: {complaint}")
    print(", ".join(f"{count:,} {name}" for name, count in sorted(seen.items()) if name != "Status"))
    print(f"{options.histories:,} histories, {len(failures):,} went wrong")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
