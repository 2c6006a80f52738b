from collections import Counter
from itertools import groupby

from kmrt.nodes.master.queue import TURN_S, JobQueue, QueuedJob
from tests.nodes.master.test_master import job


def turns(arrivals_s, needs_s, progresses=True):
    """Return who had the workers in each quarter of a second, until all jobs are done."""
    queue, had, done = JobQueue(), [], Counter()
    while queue or len(had) / 4 <= max(arrivals_s.values()):
        now_s = len(had) / 4
        queue.update((name, QueuedJob(job(name))) for name, at_s in arrivals_s.items() if at_s == now_s)
        if (chosen := queue.choose(now_s, may_start=True)) is not queue.current:
            queue.begin_turn(chosen, now_s)
        had.append(name := chosen.job.id)
        chosen.progressed, done[name] = progresses, done[name] + 0.25
        if done[name] >= needs_s[name]:
            del queue[name]
    return [(name, len(list(quarters)) / 4) for name, quarters in groupby(had)]


def test_a_short_job_runs_at_once_and_to_its_end():
    assert turns({"long": 0, "short": 20}, {"long": 60, "short": 2}) == [("long", 20), ("short", 2), ("long", 40)]


def test_an_old_job_is_not_starved_by_a_younger_long_one():
    _, *shared, _ = turns({"old": 0, "young": 3000}, {"old": 3200, "young": 1000})
    assert max(length_s for _, length_s in shared) <= TURN_S + 0.25


def test_equal_jobs_change_places_seldom():
    assert len(turns({"a": 0, "b": 0}, {"a": 60, "b": 60})) <= 8


def test_a_turn_lasts_until_a_task_has_ended():
    assert turns({"a": 0, "b": 100}, {"a": 200, "b": 200}, progresses=False) == [("a", 100), ("b", 200), ("a", 100)]
