import gc
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from kmrt import events
from kmrt.data.arrays import ArraySource
from kmrt.data.inputs import open_inputs
from kmrt.errors import BadRowError, InputError, KmrtError
from kmrt.nodes.deploy import pool
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from kmrt.nodes.master import backpressure
from tests.nodes.toys import NO_CACHE_BYTES, Churn, at_iteration, expected, interrupt, of_kind, run_and_check, table

PACED = {"pace_s": 0.02}


def worker_processes():
    """Dask's and joblib's tests leave their resource trackers in this process for good."""
    return [child for child in psutil.Process().children() if "resource_tracker" not in " ".join(child.cmdline())]


@pytest.mark.parametrize("settings", [{"threads": 1}, {"threads": 3}, {"memory_bytes": NO_CACHE_BYTES}, {"workers": 3}])
def test_every_placement_gives_the_plain_result(settings):
    seen = run_and_check(Churn(), Placement(**settings))
    assert [event.iteration for event in of_kind(events.Iteration, seen)] == [1, 2, 3, 4, 5]
    assert len(of_kind(events.WorkerJoined, seen)) == settings.get("workers", 1)
    assert seen[-1].outcome == "done"
    assert not worker_processes()


async def test_jobs_run_inside_a_loop_and_from_several_threads_and_leave_no_thread():
    before = set(threading.enumerate())

    def sums(rounds):
        return run_job(Churn(rounds=rounds), ArraySource(table())).sums.tolist()

    with ThreadPoolExecutor(4) as callers:
        results = [sums(1), *callers.map(sums, range(2, 9))]
    assert results == [expected(Churn(rounds=rounds), table())[0].tolist() for rounds in range(1, 9)]
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize("on_event", [None, id])
def test_a_finished_job_lets_go_of_its_rows_without_the_cycle_collector(on_event):
    values, freed = table(), threading.Event()
    weakref.finalize(values, freed.set)
    gc.disable()
    try:
        run_job(Churn(), ArraySource(values), on_event=on_event)
        del values
        assert freed.wait(5)
    finally:
        gc.enable()


def test_an_interrupted_plain_job_stops_computing():
    before = set(threading.enumerate())
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run_job(Churn(rows_a_block=1, sleep_s=0.5), ArraySource(table()), Placement(threads=2))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_plain_job_imports_no_sockets_and_no_journal():
    code = "from tests.nodes.toys import *; import sys; run_job(Churn(), ArraySource(table())); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"zmq", "lmdb"} & set(modules)


def test_large_answers_wait_to_be_collected(monkeypatch):
    monkeypatch.setattr(backpressure, "HELD_BYTES", 1 << 20)
    seen = run_and_check(Churn(rounds=2, width=300_000, rows_a_block=50), Placement(workers=2))
    assert of_kind(events.Iteration, seen)[-1].bytes_per_pass > 2 * 300_000 * 8


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_row_reaches_the_caller_as_such(workers):
    values = table()
    values[[57, 130], 2] = -1
    with pytest.raises(BadRowError, match="row 57, column 2: negative"):
        run_job(Churn(), ArraySource(values), Placement(workers=workers))


def test_a_task_that_fails_once_is_done_again(tmp_path):
    seen = run_and_check(Churn(trap=str(tmp_path / "sprung")), Placement())
    assert "trap sprung" in of_kind(events.Reassigned, seen)[0].reason


@pytest.mark.parametrize(("trap", "workers", "cause"), [("always", 0, "trap sprung"), ("exit", 2, "connection closed")])
def test_rows_that_defeat_every_try_end_the_job_with_the_cause(trap, workers, cause):
    with pytest.raises(KmrtError, match=f"lost in 5 tasks.*{cause}"):
        run_job(Churn(trap=trap), ArraySource(table()), Placement(workers=workers))
    assert not worker_processes()


def test_a_killed_worker_is_replaced():
    kill = at_iteration(2, lambda seen: os.kill(of_kind(events.WorkerJoined, seen)[0].pid, signal.SIGKILL))
    seen = run_and_check(Churn(rounds=10), Placement(workers=1, **PACED), react=kill)
    assert [len(of_kind(kind, seen)) for kind in (events.WorkerJoined, events.WorkerLost, events.Reassigned)] == [
        2,
        1,
        1,
    ]


def test_a_worker_that_stays_frozen_is_replaced(monkeypatch):
    monkeypatch.setattr(pool, "ABSENT_S", 0.1)
    freeze = at_iteration(2, lambda seen: os.kill(of_kind(events.WorkerJoined, seen)[0].pid, signal.SIGSTOP))
    seen = run_and_check(Churn(rounds=10), Placement(workers=1, **PACED), react=freeze)
    assert len({event.pid for event in of_kind(events.WorkerJoined, seen)}) == 2
    assert not worker_processes()


def test_a_frozen_workers_rows_move_before_it_is_suspected():
    freeze = at_iteration(2, lambda seen: os.kill(of_kind(events.WorkerJoined, seen)[0].pid, signal.SIGSTOP))
    seen = run_and_check(Churn(rounds=10), Placement(workers=2, **PACED), react=freeze)
    frozen, frozen_at = of_kind(events.WorkerJoined, seen)[0].worker, seen.index(of_kind(events.Iteration, seen)[1])
    reasons = [one.reason for one in of_kind(events.Reassigned, seen[frozen_at:]) if one.worker == frozen]
    assert reasons[0] == "it is slow"
    assert not worker_processes()


def test_a_slow_worker_hands_over_the_rest_of_its_task(tmp_path):
    np.save(tmp_path / "rows.npy", table())
    program = Churn(rounds=1, rows_a_block=5, sleep_s=0.03, slow_from=100)
    seen = run_and_check(program, Placement(workers=2, threads=1), source=open_inputs([str(tmp_path / "rows.npy")]))
    assert of_kind(events.Reassigned, seen)[0].reason == "it is slow"


def test_workers_exit_with_a_killed_parent(tmp_path):
    code = (
        "from tests.nodes.toys import *; from kmrt import Placement;"
        "run_and_check(Churn(rounds=10**6), Placement(workers=2), react=at_iteration(1, lambda _: print(flush=True)))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as parent:
        parent.stdout.readline()
        workers = [os.pidfd_open(child.pid) for child in psutil.Process(parent.pid).children()]
        parent.kill()
    assert len(workers) == 2
    for worker in workers:
        assert select.select([worker], [], [], 10)[0]
        os.close(worker)
    assert not list(tmp_path.iterdir())


def test_a_file_with_the_same_name_and_other_rows_is_not_used(tmp_path):
    values = table()
    np.save(tmp_path / "rows.npy", np.vstack([values[:-1], values[-1:] + 1]))
    source = ArraySource(values)
    source.recipe = open_inputs([str(tmp_path / "rows.npy")]).recipe
    run_and_check(Churn(), Placement(workers=1), values, source)


def test_an_input_that_changes_in_mid_job_is_refused(tmp_path):
    values = table()
    with pytest.raises(InputError, match="input changed"):
        change = at_iteration(1, lambda _: values[-1].fill(1))
        run_and_check(Churn(rounds=30), Placement(journal=tmp_path / "journal", **PACED), values, react=change)


@pytest.fixture
def interrupted(tmp_path):
    """The journal of a job that was stopped by SIGTERM, and the last iteration that it told of."""
    placement, told = Placement(journal=tmp_path / "journal", **PACED), []

    def terminate(seen):
        told.append(seen[-1].iteration)
        os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        run_and_check(Churn(rounds=40), placement, react=at_iteration(3, terminate))
    return placement.journal, told[0]


@pytest.mark.parametrize("settings", [{}, {"checkpoint": "pessimistic"}, {"workers": 1}])
def test_an_interrupted_job_resumes_where_it_was(interrupted, settings):
    journal, iteration = interrupted
    seen = run_and_check(Churn(rounds=40), Placement(journal=journal, **settings))
    assert of_kind(events.Resumed, seen)[0].iteration >= iteration
    assert not journal.exists()


def test_another_job_is_refused_by_what_changed_until_told_to_overwrite(interrupted):
    placement = Placement(journal=interrupted[0])
    with pytest.raises(InputError, match=r"rounds was 40 and is now 41.*delete the journal"):
        run_and_check(Churn(rounds=41), placement)
    with pytest.raises(InputError, match="the input's values have changed"):
        run_and_check(Churn(rounds=40), placement, table() + 1)
    assert not of_kind(events.Resumed, run_and_check(Churn(), Placement(journal=placement.journal, overwrite=True)))


def test_a_truncated_journal_is_set_aside_with_a_message(interrupted):
    os.truncate(interrupted[0] / "data.mdb", 9000)
    seen = run_and_check(Churn(rounds=40), Placement(journal=interrupted[0]))
    assert "set aside" in of_kind(events.Notice, seen)[0].text


def test_a_pessimistic_job_syncs_each_step_before_the_next(tmp_path):
    seen = run_and_check(Churn(), Placement(journal=tmp_path / "journal", checkpoint="pessimistic"))
    told = [(type(event), event.iteration) for event in of_kind(events.Iteration | events.Snapshot, seen)]
    assert told == [(kind, iteration) for iteration in range(1, 6) for kind in (events.Iteration, events.Snapshot)]


def test_a_result_that_was_not_stored_costs_only_the_last_pass(tmp_path):
    placement = Placement(journal=tmp_path / "journal")
    with pytest.raises(KeyboardInterrupt):
        run_job(Churn(), ArraySource(table()), placement, on_result=interrupt)
    assert of_kind(events.Resumed, run_and_check(Churn(), placement))[0].iteration == 5


def test_a_second_run_on_a_journal_is_refused(tmp_path):
    placement = Placement(journal=tmp_path / "journal")

    def run_again(_result):
        with pytest.raises(InputError, match="another run"):
            run_job(Churn(), ArraySource(table()), placement)

    run_job(Churn(), ArraySource(table()), placement, on_result=run_again)


def test_a_full_disk_is_a_clear_error_and_keeps_the_last_snapshot(tmp_path):
    placement, program = Placement(journal=tmp_path / "journal", checkpoint="pessimistic", **PACED), Churn(rounds=60)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill_disk = at_iteration(3, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1])))
    try:
        with pytest.raises(KmrtError, match="disk full"):
            run_and_check(program, placement, react=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert of_kind(events.Resumed, run_and_check(program, Placement(journal=placement.journal)))[0].iteration >= 2


@pytest.mark.parametrize(
    "settings",
    [
        {"threads": 0},
        {"workers": -1},
        {"checkpoint": "often"},
        {"masters": ["host:1"]},
        {"masters": ["tcp://a:1"], "workers": 1},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError):
        Placement(**settings)
