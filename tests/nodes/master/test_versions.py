"""Nodes and journals whose code differs from the client's, on a simulated clock."""

import msgspec
import pytest

from kmrt import events
from kmrt.actors import wire
from kmrt.nodes.master.snapshots import MAX_IDLE_SNAPSHOTS
from kmrt.nodes.protocol import messages as m
from kmrt.nodes.protocol.records import Ending, Failure, Savepoint
from tests.nodes.master.test_master import Peer, Stage, job, savepoint
from tests.nodes.toys import Churn, of_kind


def as_sent(job, **more_fields):
    return msgspec.structs.replace(job, program=wire.plain(job.program) | more_fields)


def failures(client):
    return [one.failure.reason for ended in of_kind(m.Ended, client.heard) for one in ended.endings if one.failure]


def steps(worker):
    return [task.broadcast.savepoint and task.broadcast.savepoint.step for task in of_kind(m.Task, worker.heard)]


def test_a_master_with_another_version_refuses_the_job(monkeypatch):
    submitted = as_sent(job("one"))
    monkeypatch.setattr(Churn, "version", 2)
    (reason,) = failures(Peer(Stage(), m.Submit(submitted)))
    assert "the master at master has version 2 of Churn, but the job was submitted with version 1" in reason


def test_a_field_that_the_master_does_not_know_is_refused():
    assert "unknown field `novelty`" in failures(Peer(Stage(), m.Submit(as_sent(job("one"), novelty=1))))[0]
    stage, state = Stage(), savepoint(2).state | {"novelty": 1}
    client = Peer(stage, m.Submit(job("one")))
    stage.worker("a", job("one"), Savepoint(2, 2, state, "2"))
    assert "unknown field `novelty`" in failures(client)[0]


@pytest.mark.parametrize("others", ["none", "one that can", "one that could, and has gone"])
def test_a_job_is_refused_only_if_no_worker_can_do_it(others):
    stage = Stage()
    client = Peer(stage, m.Subscribe(0, "one"), m.Submit(job("one")))
    able = None if others == "none" else stage.worker("able")
    stale = stage.worker("stale")
    stale.say(m.Decline("one", "it is too old"))
    if others.endswith("gone"):
        able.stop()
    for _ in range(8):
        client.say(m.More())
    notices = [one.text for batch in of_kind(m.Events, client.heard) for one in of_kind(events.Notice, batch.events)]
    assert "The worker stale cannot do this job: it is too old." in notices
    assert failures(client) == ["worker stale cannot do this job: it is too old"] * (others == "none")


@pytest.mark.parametrize("upgrades", [True, False])
def test_a_queued_job_of_an_earlier_version_goes_on_if_its_program_upgrades_the_state(monkeypatch, upgrades):
    stage = Stage()
    stage.worker("a", as_sent(job("one")), savepoint(3))
    stage.process.crash()
    monkeypatch.setattr(Churn, "version", 2)
    if upgrades:
        monkeypatch.setattr(Churn, "upgrade", lambda _, version, state: state | {"iteration": version})
    for _ in range(2):  # the second start finds the upgraded snapshot in the journal
        stage.start()
        worker, kept = stage.worker("b"), stage.master.actor.state.snapshots.newest
        stage.process.crash()
        assert steps(worker) == [3] * upgrades
        assert [one.iteration for one in kept.values()] == [1 if upgrades else 3]
    assert upgrades or "submitted with version 1" in failures(worker)[0]


def test_a_job_with_other_blocks_takes_over_from_its_queued_predecessor(monkeypatch):
    stage, old = Stage(), job("old")
    stage.worker("a", old, savepoint(3)).stop()
    monkeypatch.setattr(Churn, "block_rows", lambda *_: 20)
    new = msgspec.structs.replace(job("new"), block_rows=20)
    client = Peer(stage, m.Submit(new))
    assert [one.digest for one in of_kind(m.Compare, client.heard)[0].fingerprints] == [old.digest]
    client.say(m.Submit(new, {old.digest: True}))
    assert steps(stage.worker("b")) == [3]
    state = stage.master.actor.state
    assert (list(state.jobs), list(state.snapshots.newest)) == (["new"], [new.digest])


@pytest.mark.parametrize("kind", ["input", "error", "fault"])
def test_a_failed_job_resumes(kind):
    stage = Stage()
    worker = stage.worker("a", job("one"), savepoint(3))
    Peer(stage, m.End(Ending("one", "failed", Failure("no", kind))))
    Peer(stage, m.Submit(job("again")))
    assert steps(worker) == [3, 3]


def test_a_disputed_snapshot_is_kept_but_not_resumed():
    stage = Stage()
    worker = stage.worker("a", job("one"), savepoint(2, "this"))
    stage.worker("b", job("one"), savepoint(2, "that")).stop()
    Peer(stage, m.Submit(job("again")))
    assert steps(worker)[-1] is None
    stage.process.crash()
    stage.start()
    assert [one.digest for one in stage.master.actor.state.snapshots.newest.values()] == ["this"]


def test_only_the_oldest_idle_snapshots_beyond_the_cap_are_dropped():
    stage, jobs = Stage(), [job(f"job-{rounds}", rounds) for rounds in range(5, 7 + MAX_IDLE_SNAPSHOTS)]
    for one in jobs:
        stage.worker(one.id, one, savepoint(1)).say(m.End(Ending(one.id, "cancelled")))
    assert list(stage.master.actor.state.snapshots.journalled) == [one.digest for one in jobs[2:]]
