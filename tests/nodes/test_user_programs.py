"""Programs that users write: their names, their errors, and nodes that have stale copies of them."""

import functools
import re
import sys
import time
import traceback

import msgspec
import pytest

from kmrt import events
from kmrt.algorithms.kmeans import programs
from kmrt.algorithms.profile import Survey as KmrtSurvey
from kmrt.algorithms.program import PASSES, PROGRAMS
from kmrt.algorithms.views import Selection
from kmrt.cli.cluster import LocalCluster
from kmrt.data.arrays import ArraySource
from kmrt.errors import KmrtError
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from tests.nodes.toys import Churn, Stir, at_iteration, expected, of_kind, run_and_check, table


class Survey(Stir, frozen=True):
    pass


class Fit(Churn, frozen=True):
    def run(self, shape, state, report):
        profile = yield KmrtSurvey(Selection(False, False))
        return (yield Survey(table()[0].astype(int) + profile.n_valid))


def test_a_program_and_a_pass_may_have_the_names_of_kmrts_own():
    here, there = (run_job(Fit(), ArraySource(table()), Placement(workers=workers)) for workers in (0, 1))
    assert here.sums.tolist() == there.sums.tolist()
    assert (PROGRAMS.find("Fit"), PASSES.find("Survey")) == (programs.Fit, KmrtSurvey)


def test_a_class_from_a_main_script_is_found_in_a_users_module_alone():
    found = [PROGRAMS.find(name) for name in ("__main__.Fit", "__main__.Predict", "elsewhere.Fit")]
    assert found == [Fit, None, None]


def test_a_program_that_is_defined_again_runs_in_its_old_form_and_its_new():
    forms = [msgspec.defstruct("Cell", [("rounds", int, n)], bases=(Churn,), module="__main__") for n in (2, 3)]
    for form in forms:
        assert run_job(form(), ArraySource(table())).sums.tolist() == expected(form(), table())[0].tolist()


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_map_shows_its_traceback(workers):
    with pytest.raises(KmrtError, match="RuntimeError: trap sprung") as caught:
        run_job(Churn(trap="always"), ArraySource(table()), Placement(workers=workers))
    assert 'in spring\n    raise RuntimeError("trap sprung")' in "".join(traceback.format_exception(caught.value))
    assert isinstance(caught.value.__cause__, RuntimeError) == (workers == 0)


def test_an_error_in_run_is_chained(monkeypatch):
    monkeypatch.setattr(Churn, "run", lambda *_: (1 / 0 for _ in "once"))
    with pytest.raises(KmrtError) as caught:
        run_job(Churn(), ArraySource(table()))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


# Once the leader is dead, its name takes 5 s to fail to resolve. The second worker has newer code.
NODE = """
import os, socket, sys, time
from tests.nodes.toys import Churn
from kmrt.cli import main
name, dead, look_up = sys.argv.pop(1), sys.argv.pop(1), socket.getaddrinfo
def getaddrinfo(host, *args, **options):
    if os.path.exists(dead):
        time.sleep(5)
        raise socket.gaierror(socket.EAI_AGAIN, "no answer")
    return look_up("127.0.0.1", *args, **options)
socket.getaddrinfo, Churn.version = getaddrinfo, 1 + (name == "worker-2")
sys.argv = [word.replace("127.0.0.1", "leader.test", "," in word) for word in sys.argv]
main()
"""


def test_a_job_outlives_a_stale_worker_and_a_leader_whose_name_is_slow_to_fail(tmp_path):
    def react(event, seen):
        add_stale_worker(event, seen)
        if isinstance(event, events.Notice) and "cannot do" in event.text:
            refusals.append(event.text)
            dead.touch()
            cluster.masters[0].kill()
        elif isinstance(event, events.Iteration) and dead.exists() and of_kind(events.Resumed, seen):
            raise KeyboardInterrupt

    dead, cluster = tmp_path / "dead", LocalCluster(tmp_path, masters=2, workers=0)
    cluster.program = lambda name: [sys.executable, "-c", NODE, name, dead]
    # A snapshot reaches the worker with the next iteration's task, and the standby must find one to resume from.
    add_stale_worker, refusals = at_iteration(3, lambda _: cluster.add_worker()), []
    on_cluster = functools.partial(Placement, masters=cluster.addresses, key_file=cluster.key_file)
    with cluster:
        while "Listening" not in cluster.masters[0].log.read_text():  # or the worker would go to the standby
            time.sleep(0.05)
        cluster.add_worker()
        with pytest.raises(KeyboardInterrupt):
            run_and_check(Churn(rounds=100), on_cluster(pace_s=0.5), react=react)
        assert of_kind(events.Resumed, run_and_check(Churn(rounds=100), on_cluster()))
    name = re.search(r"Worker (\S+) looks", cluster.workers[1].log.read_text())[1]
    assert (
        f"{name} cannot do this job: it has version 2 of Churn, but the job was submitted with version 1" in refusals[0]
    )
