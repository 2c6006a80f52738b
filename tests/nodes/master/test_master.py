"""A master and scripted peers, on a simulated clock."""

import msgspec
import pytest

from kmrt import events
from kmrt.actors.system import Ref
from kmrt.algorithms.program import registered_name
from kmrt.data.arrays import ArraySource
from kmrt.nodes.master import event_log
from kmrt.nodes.master.checkpoints import Durable
from kmrt.nodes.master.master import Master, MasterConfig
from kmrt.nodes.master.relay import BLOCKS_UNDER_WAY
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.fingerprint import shape_of, take_fingerprint
from kmrt.nodes.protocol.records import Ending, Job, Savepoint
from scripts.faults.simulated import Journal, Process, Simulator
from tests.nodes.toys import Churn, of_kind, table


class Peer(Ref):
    def __init__(self, stage, *first_words):
        super().__init__()
        self.heard, self._stage = [], stage
        self.say(m.Hello(), *first_words)

    def tell(self, message, sender=None):
        self.heard.append(message)

    def say(self, *messages):
        for message in messages:
            self._stage.master.tell(message, self)
        self._stage.wait()


class Stage:
    def __init__(self):
        self._simulator, self._disk = Simulator(0), {}
        self.start()

    def start(self):
        process = self.process = Process(self._simulator, "master")
        journal = Journal(process, self._disk, lambda *saved: self.master.tell(Durable(*saved)))
        config = MasterConfig(lambda _: "master", lambda _: journal, standing=True)
        self.master = process.start(lambda: Master(process.world, config), lambda error: pytest.fail(repr(error)))

    def wait(self):
        until_s = self._simulator.now_s + 0.5
        while self._simulator.now_s < until_s:
            self._simulator.step()

    def worker(self, name, job=None, savepoint=None, endings=()):
        offers = [m.Offer(job.id, savepoint.step, savepoint.digest)] if job else []
        worker = Peer(self, m.Join(m.Identity(name, "host", 1, "cpu", 1), list(endings), offers))
        if of_kind(m.RequestSnapshot, worker.heard):
            worker.say(m.SnapshotTransfer(job, savepoint))
        return worker


def job(name, rounds=5):
    program, source = Churn(rounds=rounds), ArraySource(table())
    known = {"title": name, "program_name": registered_name(Churn), "shape": shape_of(source), "block_rows": 10}
    return Job(id=name, program=program, fingerprint=take_fingerprint(program, source), **known)


def savepoint(step, digest=None):
    return Savepoint(step, step, {"iteration": step, "key": table()[step, :2].astype(int)}, digest or f"{step}")


def test_the_later_of_two_snapshots_wins():
    stage = Stage()
    worker = stage.worker("a", job("one"), savepoint(2))
    stage.worker("b", job("one"), savepoint(4))
    for name, step in ("c", 3), ("d", 4):
        assert m.RequestSnapshot("one") not in stage.worker(name, job("one"), savepoint(step)).heard
    assert [task.broadcast.savepoint.step for task in of_kind(m.Task, worker.heard)] == [2, 4]


def test_two_digests_for_one_step_end_the_job():
    stage = Stage()
    client = Peer(stage, m.Submit(job("one")))
    stage.worker("a", job("one"), savepoint(2, "this"))
    stage.worker("b", job("one"), savepoint(2, "that"))
    assert "different states at step 2" in of_kind(m.Ended, client.heard)[0].endings[0].failure.reason


def test_an_ending_outlasts_a_restart_and_beats_a_returning_workers_snapshot():
    stage = Stage()
    Peer(stage, m.Submit(job("one")), m.End(Ending("one", "cancelled")))
    stage.process.crash()
    stage.start()
    worker = stage.worker("a", job("one"), savepoint(3))
    assert [one.outcome for one in of_kind(m.Ended, worker.heard)[0].endings] == ["cancelled"]
    assert not of_kind(m.Task, worker.heard)


def test_a_restarted_master_drops_a_job_that_a_worker_knows_to_have_ended():
    stage = Stage()
    Peer(stage, m.Submit(job("one")), m.Submit(job("two", 6)))
    stage.process.crash()
    stage.start()
    worker = stage.worker("a", endings=[Ending("one", "done")])
    assert [task.task_id.job for task in of_kind(m.Task, worker.heard)] == ["two"]


def test_a_job_that_needs_its_absent_client_yields_its_place():
    stage = Stage()
    Peer(stage, m.Submit(job("one"))).stop()
    Peer(stage, m.Submit(job("two", 6)))
    worker = stage.worker("a")
    worker.say(m.NeedRows("one", 0))
    assert [task.task_id.job for task in of_kind(m.Task, worker.heard)] == ["one", "two"]


def test_rows_count_against_the_masters_limit_until_their_worker_has_them():
    stage = Stage()
    client, worker = Peer(stage, m.Submit(job("one"))), stage.worker("a")
    needs = [m.NeedRows("one", block) for block in range(BLOCKS_UNDER_WAY + 2)]
    worker.say(*needs)
    client.say(*(m.RowsFor(need, table(10), None) for need in of_kind(m.NeedRows, client.heard)))
    assert of_kind(m.NeedRows, client.heard) == [rows.need for rows in of_kind(m.RowsFor, worker.heard)] == needs[:-2]
    worker.say(m.GotRows(needs[0]))
    assert of_kind(m.NeedRows, client.heard) == needs[:-1]


def test_two_workers_that_lack_one_block_both_get_it():
    stage, need = Stage(), m.NeedRows("one", 0)
    client, workers = Peer(stage, m.Submit(job("one"))), [stage.worker("a"), stage.worker("b")]
    for worker in workers:
        worker.say(need)
    assert of_kind(m.NeedRows, client.heard) == [need]
    client.say(m.RowsFor(need, table(10), None))
    assert [len(of_kind(m.RowsFor, worker.heard)) for worker in workers] == [1, 1]


@pytest.mark.parametrize("change", [{"program_name": "Unheard", "program": {}}, {"program": {"rounds": "many"}}])
def test_a_job_that_makes_no_sense_fails_alone(change):
    stage = Stage()
    worker = stage.worker("a")
    client = Peer(stage, m.Submit(msgspec.structs.replace(job("one"), **change)), m.Submit(job("two", 6)))
    assert [ending.outcome for ended in of_kind(m.Ended, client.heard) for ending in ended.endings] == ["failed"]
    assert [task.task_id.job for task in of_kind(m.Task, worker.heard)] == ["two"]


def test_a_watcher_that_stops_reading_gets_one_batch_and_a_bounded_history_later(monkeypatch):
    monkeypatch.setattr(event_log, "HISTORY_EVENTS", 50)
    stage = Stage()
    watcher = Peer(stage, m.Subscribe(0, None))
    Peer(stage, *(m.Log(f"news {number}") for number in range(60)))
    assert len(of_kind(m.Events, watcher.heard)) == 1
    watcher.say(m.More())
    assert len(of_kind(events.Notice, of_kind(m.Events, watcher.heard)[1].events)) == 50
