"""Detached jobs, copies of rows, turns and draining: the real actors on a simulated clock and the real wire format."""

import functools

import msgspec
import numpy as np
import pytest

from kmrt import events
from kmrt.data.arrays import ArraySource
from kmrt.errors import KmrtError
from kmrt.nodes.client.client import Client, Conclude
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.master import Master, MasterConfig
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.records import KEEP_DAYS, Ending
from kmrt.nodes.worker import spill
from kmrt.nodes.worker.worker import Worker, WorkerEnvironment
from scripts.faults.simulated import Journal, Process, Simulator
from tests.nodes.master.test_master import job
from tests.nodes.toys import NO_CACHE_BYTES, Stir, expected, of_kind, table

N_BLOCKS = 20
MASTERS = ["m0", "m1"]


class User:
    """This is one client's process."""

    def __init__(self, cluster, job, collects=True):
        self.job, self.sent, self.marks, self.sums, self.ends = job, 0, np.full(200, -1), None, []
        self.process = process = Process(cluster.simulator, "client")
        make = functools.partial(Client, process.world, MASTERS, self.deliver, job, self, listens=False)
        self.cell = process.start(lambda: make(collects=collects), self.ends.append)

    def read(self, start, stop):
        self.sent += 1
        return ArraySource(table()).read(start, stop)

    def deliver(self, delivery):
        if isinstance(delivery.content, m.Output):
            for start, columns in delivery.content.outputs:
                self.marks[start : start + 10] = columns["mark"]
        elif isinstance(delivery.content, m.Result):
            self.sums = delivery.content.value["sums"]
        if delivery.receipt is not None:
            self.cell.tell(delivery.receipt)


class Cluster:
    def __init__(self, hosts="abc", **worker_options):
        self.simulator, self.events, self.nodes, self.ended = Simulator(0), [], {}, []
        self.simulator.encoded = True
        self.disks, self.workers = {name: {} for name in MASTERS}, []
        for name in MASTERS:
            self.start_master(name)
        for host in hosts:
            self.add_worker(host, **worker_options)
        self.run_for(0.5)

    def start_master(self, name, days_later=0):
        process = Process(self.simulator, name)
        journal = Journal(process, self.disks[name], lambda *saved: cell.tell(Durable(*saved)))
        listen = functools.partial(process.listen, accepts=m.ToMaster)
        config = MasterConfig(
            listen, lambda _: journal, True, MASTERS, MASTERS.index(name), on_event=self.events.append
        )
        world = type(process.world)(process, lambda: process.time() + 86_400 * days_later, process.world.new_id)
        cell = process.start(lambda: Master(world, config), lambda error: pytest.fail(repr(error)))
        self.nodes[name] = cell

    def add_worker(self, host, source=None, memory_bytes=1 << 30, rule="own"):
        self.workers.append(name := f"{host}{len(self.workers)}")
        process, identity = Process(self.simulator, name), m.Identity(name, host, 0, "cpu", 1)
        process.work_s = 0.02
        environment = WorkerEnvironment(identity, memory_bytes, lambda _: source, lambda _: "cpu", int, id, rule)
        self.nodes[name] = process.start(
            lambda: Worker(process.world, MASTERS, environment), lambda error: self.ended.append((name, error))
        )

    def kill(self, *names):
        for name in names:
            self.nodes.pop(name).system.crash()

    def run_until(self, condition, limit_s=30):
        began_s = self.simulator.now_s
        while not condition():
            assert self.simulator.now_s < began_s + limit_s, self.jobs()
            self.simulator.step()
        return self.simulator.now_s - began_s

    def run_for(self, duration_s):
        until_s = self.simulator.now_s + duration_s
        self.run_until(lambda: self.simulator.now_s > until_s, duration_s + 1)

    def jobs(self):
        masters = [self.nodes[name].actor for name in MASTERS if name in self.nodes]
        return {one.job: one for one in max(masters, key=lambda one: len(one.workers)).jobs.statuses(10)}

    def await_state(self, name, state):
        self.run_until(lambda: self.jobs()[name].state == state)

    def detach(self, name="long", rounds=40):
        user = User(self, msgspec.structs.replace(job(name, rounds), command=b"", pace_s=0.1), collects=False)
        self.run_until(lambda: user.ends)
        user.process.crash()
        return user

    def finish(self, job):
        user = User(self, job)
        self.run_until(lambda: user.ends)
        assert user.ends == [None]
        np.testing.assert_equal((user.sums, user.marks), expected(job.program, table()))
        return user

    def holders(self, name="long"):
        """Return the living workers that really have each block on their disks."""
        living = {one: self.nodes[one].actor for one in self.workers if one in self.nodes and self.nodes[one].alive}
        spills = {one: worker.jobs[name].cache.spill for one, worker in living.items() if name in worker.jobs}
        return [[one for one, disk in spills.items() if block in disk] for block in range(N_BLOCKS)]

    def is_replicated(self):
        return all(len({one[0] for one in holders}) == len(holders) == 2 for holders in self.holders())


def test_a_detached_job_outlives_its_client_two_workers_in_turn_and_its_leader():
    cluster = Cluster("aabc")
    submitter = cluster.detach()
    assert (submitter.ends, submitter.sent, cluster.is_replicated()) == ([None], N_BLOCKS, True)
    for worker in "b2", "a0":
        cluster.kill(worker)
        cluster.run_until(cluster.is_replicated, 2)
    cluster.kill("m0")
    cluster.await_state("long", "ready")
    assert cluster.finish(submitter.job).sent == 0
    assert (cluster.jobs()["long"].state, cluster.holders()) == ("done", [[]] * N_BLOCKS)


def test_a_dead_workers_blocks_go_to_those_that_hold_them():
    cluster = Cluster("abcd")
    cluster.detach()
    cluster.run_for(1)
    before = cluster.holders()
    cluster.kill("a0")
    cluster.run_for(0.25)
    owned = {name: cluster.nodes[name].actor.jobs["long"].warm for name in cluster.workers[1:]}
    assert all(any(owned.get(name, 0) >> block & 1 for name in before[block]) for block in range(N_BLOCKS))
    assert max(blocks.bit_count() for blocks in owned.values()) <= 8


def test_copies_move_to_a_host_that_joins_and_the_third_is_dropped():
    cluster = Cluster("aa")
    cluster.detach(rounds=100)
    assert cluster.holders() == [["a0", "a1"]] * N_BLOCKS
    cluster.add_worker("b")
    cluster.run_until(cluster.is_replicated, 5)


def test_a_job_that_loses_both_copies_says_so_gives_way_and_gets_its_rows_again():
    cluster = Cluster()
    detached = cluster.detach().job
    lost = cluster.holders().count(["a0", "b1"])
    cluster.kill("a0", "b1")
    cluster.run_until(lambda: of_kind(events.JobWaiting, cluster.events))
    status = cluster.jobs()["long"]
    assert (status.state, status.copies) == ("waiting", 0)
    assert status.reason == f"no worker holds {10 * lost} of its rows: `kmrt wait` sends them again"
    cluster.finish(job("other"))
    assert cluster.finish(detached).sent == lost


def test_a_reader_of_the_input_supplies_a_worker_that_cannot_see_it():
    cluster = Cluster("a", source=ArraySource(table()))
    cluster.add_worker("b")
    cluster.run_for(0.5)
    cluster.detach()
    cluster.kill("a0")
    cluster.await_state("long", "ready")


def test_a_job_is_not_detached_if_no_disk_takes_its_rows(monkeypatch):
    monkeypatch.setattr(spill, "RESERVE_BYTES", 1 << 60)
    cluster = Cluster()
    assert "disks do not take" in str(cluster.detach().ends[0])
    cluster.finish(job("attached"))


def test_results_and_history_reach_a_standby_that_was_down_and_outlast_all_workers():
    cluster = Cluster()
    cluster.kill("m1")
    cluster.finish(job("first"))
    detached = [cluster.detach(name, rounds).job for name, rounds in [("one", 6), ("two", 7)]]
    cluster.await_state("two", "ready")
    cluster.run_for(0.1)
    assert cluster.holders("one") == [[]] * N_BLOCKS != cluster.holders("two")
    before = cluster.jobs()
    cluster.start_master("m1")
    cluster.run_for(1)
    cluster.kill(*cluster.nodes)
    cluster.start_master("m1")
    assert cluster.jobs() == before
    cluster.add_worker("z")
    cluster.events.clear()
    assert [cluster.finish(one).sent for one in detached] == [N_BLOCKS] * 2
    assert not of_kind(events.Iteration, cluster.events)


def test_a_result_is_kept_from_a_twin_and_from_waiters_that_fail_until_it_expires():
    cluster = Cluster()
    detached = cluster.detach().job
    cluster.finish(job("twin", 40))
    first = User(cluster, detached)
    cluster.run_for(0.05)
    second = User(cluster, detached)
    cluster.run_until(lambda: first.ends)
    assert "another command" in str(first.ends[0])
    second.cell.tell(Conclude("cancelled"))
    cluster.await_state("long", "ready")
    for days_later, state in (KEEP_DAYS - 1, "ready"), (KEEP_DAYS + 1, "expired"):
        cluster.run_for(0.5)
        cluster.kill(*cluster.nodes)
        cluster.start_master("m0", days_later)
        cluster.run_for(0.5)
        assert cluster.jobs()["long"].state == state


@pytest.mark.parametrize("memory_bytes", [1 << 30, NO_CACHE_BYTES + (34 << 20)])
def test_a_short_job_goes_ahead_and_the_long_one_stays_warm_if_memory_allows(monkeypatch, memory_bytes):
    def map_with_cache(work, block, workspace):
        cold.append("bounds" not in block.cache)
        block.cache["bounds"] = np.empty(50_000, np.uint8)
        return plain_map(work, block, workspace)

    cold, plain_map = [], Stir.map
    monkeypatch.setattr(Stir, "map", map_with_cache)
    cluster = Cluster("a", memory_bytes=memory_bytes)
    long = cluster.detach(rounds=60).job
    cluster.run_for(2)
    began_s = cluster.simulator.now_s
    cluster.finish(job("short"))
    assert cluster.simulator.now_s - began_s < 2.5
    assert [(one.job, one.state) for one in of_kind(events.JobWaiting, cluster.events)] == [("long", "paused")]
    assert cluster.finish(long).sent == 0
    monkeypatch.undo()
    oracles = 2 * N_BLOCKS
    assert (sum(cold) == 2 * N_BLOCKS + oracles) == (memory_bytes == 1 << 30)


def test_a_drained_worker_hands_over_its_rows_and_is_no_failure():
    cluster = Cluster()
    cluster.detach()
    cluster.nodes["a0"].tell(m.Drain([]))
    cluster.run_until(lambda: cluster.ended)
    assert (cluster.ended, cluster.holders()) == ([("a0", None)], [["b1", "c2"]] * N_BLOCKS)
    for name in "b1", "c2":  # the last ones have nobody to wait for
        cluster.nodes[name].tell(m.Drain([]))
    cluster.run_until(lambda: len(cluster.ended) == 3, 1)
    assert [(one.reason, one.released) for one in of_kind(events.WorkerLost, cluster.events)] == [("drained", True)] * 3


def test_a_result_waits_for_a_worker_that_is_large_enough():
    cluster = Cluster("a")
    detached = cluster.detach(rounds=3).job
    cluster.await_state("long", "ready")
    cluster.kill("a0", "m0")
    cluster.add_worker("b", memory_bytes=1, rule="limit")
    User(cluster, detached)
    cluster.run_until(lambda: "worker b1 cannot do this job" in cluster.jobs()["long"].reason)
    cluster.add_worker("c")
    cluster.await_state("long", "done")


def test_a_snapshot_from_a_twin_with_no_checkpoints_reaches_the_disk():
    cluster = Cluster("a")
    twin = User(cluster, msgspec.structs.replace(job("twin", 3), checkpoint="off"))
    cluster.run_until(lambda: "twin" in cluster.jobs())
    submitter = User(cluster, msgspec.structs.replace(job("long", 3), command=b""), collects=False)
    cluster.run_until(lambda: twin.ends and submitter.ends)
    cluster.await_state("long", "ready")
    cluster.run_for(0.5)
    cluster.kill(*cluster.nodes)
    cluster.start_master("m0")
    assert cluster.jobs()["long"].iteration == 3


def test_a_waiter_is_told_of_a_cancellation():
    cluster = Cluster()
    waiter = User(cluster, cluster.detach().job)
    cluster.run_for(0.2)
    cluster.nodes["m1"].actor.jobs.end(Ending("long", "cancelled"))
    cluster.run_until(lambda: waiter.ends)
    assert isinstance(waiter.ends[0], KmrtError) and "cancelled" in str(waiter.ends[0])
