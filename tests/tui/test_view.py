from functools import reduce
from itertools import pairwise

import pytest

from kmrt import events
from kmrt.tui import forecast, view, words
from kmrt.tui.history import History, load_history
from kmrt.tui.story import tell_all
from kmrt.tui.view import DashboardState, failures, fold, worker_rows
from tests.tui.stories import START, iteration, story, worker

STARTED = events.JobStarted("job", 1000, 2, time=START, job="j")


def seen(*stream):
    return reduce(fold, stream, DashboardState())


def test_failures_are_placed_at_their_iterations():
    assert [(step, type(loss)) for step, loss in failures(seen(*story(3)))] == [
        (10, events.WorkerLost),
        (18, events.MasterLost),
    ]


def test_a_past_that_is_told_again_changes_nothing():
    once, twice = seen(*story(3)), seen(*story(3), *story(3))
    assert (twice.happenings, twice.job) == (once.happenings, once.job)


def test_a_failover_keeps_the_curve_and_the_clock():
    again = events.JobStarted("job", 1000, 2, time=START + 20, job="j")
    job = seen(STARTED, *map(iteration, range(1, 11)), again, iteration(9, time=START + 21)).job
    assert [point.iteration for point in job.curve] == list(range(1, 11))
    assert (job.started.time, job.latest.iteration) == (START, 9)


def test_another_job_starts_afresh_and_a_queued_one_ends_unnoticed():
    other = events.JobStarted("other", 5, 1, time=START + 50, job="k")
    job = seen(*story(1), other, events.Finished("cancelled", job="queued"), iteration(31)).job
    assert (job.started, job.curve, job.finished) == (other, (), None)


def test_memory_is_bounded_and_the_curve_still_spans_the_run():
    state = seen(STARTED)
    for number in range(1, 10_001):
        state = fold(state, iteration(number))
    for index in range(1200):
        state = fold(state, events.WorkerJoined(f"w{index}", "host", index, "cpu", 1))
        state = fold(state, events.WorkerLost(f"w{index}", "closed"))
    steps = [point.iteration for point in state.job.curve]
    assert view.CURVE_POINTS // 2 <= len(steps) <= view.CURVE_POINTS
    assert (steps[0], steps[-1]) == (1, 10_000)
    assert max(after - before for before, after in pairwise(steps)) < 100
    assert (len(state.happenings), len(state.lost), state.workers) == (view.HAPPENINGS, view.LOST_WORKERS, ())


def test_routine_cannot_bury_a_failure():
    moves = [events.Reassigned(f"w{index % 3}", 10, "it is slow", time=index) for index in range(1500)]
    joined = [events.WorkerJoined(name, "host", 1, "cpu", 1) for name in "ab"]
    state = seen(*joined, events.WorkerLost("a", "closed"), *moves, events.WorkerLost("b", "released", released=True))
    assert [entry.text for entry in tell_all(state.happenings)] == [
        "2 workers joined",
        "worker a lost: closed",
        "9,960 rows moved from 3 workers: it is slow",
        "worker b released",
    ]
    assert [row.worker for row in worker_rows(state)] == ["a"]


def test_workers_in_trouble_come_first():
    workers = [worker(10), worker(9), worker(11, rows_per_s=1e6), worker(12, state="silent"), worker(13)]
    state = seen(STARTED, events.Status("m", workers, []), events.WorkerLost(workers[-1].worker, "closed"))
    assert [(row.host, row.state) for row in worker_rows(state)] == [
        ("node13", "lost"),
        ("node12", "silent"),
        ("node11", "slow"),
        ("node9", "busy"),
        ("node10", "busy"),
    ]


def test_the_forecast_finds_the_end_of_a_steady_fit():
    # The shift, 0.8 ** n, meets its goal of 1e-4 at iteration 42, and an iteration takes a second.
    outlook = forecast.forecast(seen(STARTED, *map(iteration, range(1, 21))).job)
    soon_s, late_s = outlook.range_s
    assert soon_s == pytest.approx(22, abs=1)
    assert soon_s < outlook.likely_s < late_s
    assert outlook.limit_s == 280


@pytest.mark.parametrize("shifts", [[1, 0.5, 0.25], [1.0] * 20, [1.1**n for n in range(20)]])
def test_without_a_trend_the_forecast_gives_only_the_limit(shifts):
    job = seen(STARTED, *(iteration(n, shift=shift, changed=500) for n, shift in enumerate(shifts, 1))).job
    assert forecast.forecast(job) == (None, 300 - len(shifts))


def test_the_history_keeps_the_best_run(tmp_path):
    history = History()
    history(STARTED)
    for run, inertia in enumerate([30.0, 10.0, 20.0], 1):
        for number in (1, 2):
            history(iteration(number, START + 10 * run + number, run=run, runs=3, inertia=inertia, sizes=[run]))
    history.save(tmp_path)
    job = load_history(tmp_path).job
    assert ([point.inertia for point in job.curve], job.latest.sizes) == ([10.0, 10.0], [2])


def test_the_saved_history_is_small(tmp_path):
    history = History()
    for event in story(3, n_iterations=600, k=256):
        history(event)
    history.save(tmp_path)
    assert (tmp_path / "history.jsonl").stat().st_size < 200_000
    assert len(load_history(tmp_path).job.picture.points) == 2000


@pytest.mark.parametrize(
    ("value", "written"), [(0, "0"), (999, "999"), (999_999, "1M"), (1234, "1.23k"), (3e-7, "3e-07"), (1e300, "1e+300")]
)
def test_numbers(value, written):
    assert words.number(value) == written


def test_a_number_of_few_digits_needs_no_exponent():
    assert words.number(690_755, 2) == "690k"
