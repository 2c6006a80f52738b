import sys

import pytest

from kmrt import compiling
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import Shape
from kmrt.kernels import rehearsal
from kmrt.nodes.deploy import resources
from kmrt.nodes.deploy.placement import Placement
from tests.kernels.interpreter import python

SHAPE = Shape(100_000, 8, "float64")


@pytest.fixture
def helpers_of(tmp_path, monkeypatch):
    """Returns the helpers that a new process would start for a fit, once that fit has ended."""
    monkeypatch.setenv("KMRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(resources, "allowed_cpus", lambda: 3)
    start = compiling._start_helper

    def helpers_of(placement, shape=SHAPE):
        started = []
        monkeypatch.setattr(compiling, "_rehearsed", set())
        monkeypatch.setattr(compiling, "_start_helper", lambda *case: started.append(start(*case)) or started[-1])
        with compiling.compiling_ahead(Fit(k=3), shape, placement):
            pass
        return started

    return helpers_of


def test_only_the_first_fit_has_helpers_and_they_end_with_it(helpers_of):
    assert [helper.returncode is not None for helper in helpers_of(Placement())] == [True, True]
    assert helpers_of(Placement()) == []


def test_a_small_fit_has_one_helper_and_leaves_a_larger_one_its_own(helpers_of):
    assert len(helpers_of(Placement(), Shape(1000, 8, "float64"))) == 1
    assert len(helpers_of(Placement())) == 2


@pytest.mark.parametrize("placement", [Placement(threads=1), Placement(memory_bytes=8 << 30)])
def test_helpers_take_nothing_that_the_user_has_withheld(helpers_of, placement):
    assert helpers_of(placement) == []


def test_rehearsals_call_the_very_kernels_of_a_fit():
    script = """
import gc, numba, numpy as np
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.data.arrays import ArraySource
from kmrt.kernels import rehearsal
from kmrt.nodes.deploy.placement import Placement
from kmrt.runner import run_program

def loaded():
    kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)]
    return sum(len(each.overloads) for each in kernels)

run_program(Fit(k=5), ArraySource(np.random.default_rng(0).random((40_000, 8))), Placement(threads=1))
before = loaded()
for rehearse in rehearsal.REHEARSALS.values():
    rehearse(rehearsal.Case("float64", "float64", 40_000, 8, 5))
print(before > 0, loaded() - before)
"""
    assert python("-c", script).stdout.split() == ["True", "0"]


def test_a_helper_runs_its_rehearsal(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.path", [*sys.path, tmp_path])  # as notebooks add it, with no str()
    with compiling._start_helper("sums", rehearsal.Case("float64", "float64", 100, 8, 5)) as helper:
        assert helper.wait() == 0
