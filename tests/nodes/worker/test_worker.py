"""A real master, workers and client, on a simulated clock and the real wire format."""

import functools

import msgspec
import pytest

from kmrt import events
from kmrt.data.arrays import ArraySource
from kmrt.nodes.client.client import Client
from kmrt.nodes.master.master import Master, MasterConfig
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.worker import execution
from kmrt.nodes.worker.worker import Worker, WorkerEnvironment
from scripts.faults.simulated import Process, Simulator
from tests.nodes.master.test_master import job
from tests.nodes.toys import Churn, of_kind, table

MIB = 1 << 20


def play(*workers):
    """Run a job on workers, each given as (host, MiB, rule). Return its error, notices and workers' cache budgets."""
    simulator, source, ends, notices, budgets = Simulator(0), ArraySource(table()), [], [], {}
    simulator.encoded = True
    master, client = Process(simulator, "master"), Process(simulator, "client")
    config = MasterConfig(functools.partial(master.listen, accepts=m.ToMaster), standing=True, on_event=notices.append)
    master.start(lambda: Master(master.world, config), ends.append)
    cells = []
    for number, (host, size, rule) in enumerate(workers):
        identity, process = m.Identity(f"w{number}", host, 0, "cpu", 1), Process(simulator, f"w{number}")
        environment = WorkerEnvironment(identity, size * MIB, lambda _: source, lambda _: "cpu", int, id, rule)
        cells.append(process.start(functools.partial(Worker, process.world, ["master"], environment), ends.append))

    def deliver(delivery):
        budgets.update((cell, one.cache.budget_bytes // MIB) for cell in cells for one in cell.actor.jobs.values())
        submitter.tell(delivery.receipt)

    submitter = client.start(
        lambda: Client(client.world, ["master"], deliver, job("one"), source, listens=False), ends.append
    )
    while not ends and simulator.now_s < 20:
        simulator.step()
    return ends[0], [notice.text for notice in of_kind(events.Notice, notices)], list(budgets.values())


@pytest.fixture
def hungry(monkeypatch):
    monkeypatch.setattr(Churn, "working_bytes", lambda *_: 200 * MIB)


def test_a_worker_that_is_too_small_says_so_and_the_others_do_the_job(hungry):
    error, notices, _ = play(("a", 400, "limit"), ("b", 501, "limit"))
    assert error is None
    assert "The worker w0 cannot do this job: its --memory 400M is too little" in notices[-1]


def test_a_job_is_refused_if_every_worker_is_too_small(hungry):
    assert "needs --memory 501M" in str(play(("a", 400, "limit"), ("b", 450, "limit"))[0])


def test_workers_on_one_host_share_its_default_memory():
    error, _, budgets = play(("a", 4000, "host"), ("a", 4000, "host"), ("b", 4000, "host"))
    assert (error, budgets) == (None, [1700 - 301, 1700 - 301, 3400 - 301])


def test_a_pass_with_a_field_that_the_worker_does_not_know_is_refused(monkeypatch):
    def with_novelty(broadcast, node):
        return pass_of(msgspec.structs.replace(broadcast, work=broadcast.work | {"novelty": 1}), node)

    pass_of = execution.pass_of
    monkeypatch.setattr(execution, "pass_of", with_novelty)
    error = str(play(("a", 4000, "host"))[0])
    assert "worker w0 cannot do this job: it has another definition of Stir" in error and "`novelty`" in error
