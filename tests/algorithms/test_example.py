"""The program that docs/internals/programs.md teaches."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize

from kmrt.cli.cluster import LocalCluster
from kmrt.data.arrays import ArraySource
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from tests.algorithms.kmeans.test_fit import as_bytes
from tests.algorithms.running import run

DOCS = Path(__file__).parents[2] / "docs"
PAGE = DOCS / "internals" / "programs.md"
ROWS = np.random.default_rng(0).exponential(size=(2000, 3))


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "examples")
    return importlib.import_module("median").GeometricMedian()


def test_it_finds_the_median_from_any_blocks_and_snapshot(program):
    expected = run(program, ROWS)
    best = minimize(lambda point: np.linalg.norm(ROWS - point, axis=1).mean(), np.ones(3), tol=1e-9)
    np.testing.assert_allclose(expected.result.point, best.x, atol=1e-4)
    for step, state in enumerate(expected.states):
        again = run(program, ROWS, block_rows=300 + step, state=state, forgetful=True)
        assert as_bytes(again.result) == as_bytes(expected.result)


def test_the_page_runs_it_on_worker_processes(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", ROWS)
    names = {}
    exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[-1], names)
    assert as_bytes(names["median"]) == as_bytes(run(program, ROWS).result)


def test_a_standing_cluster_imports_the_modules_that_it_is_told_to(program, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(DOCS / "examples"), prepend=":")
    monkeypatch.setenv("KMRT_PROGRAMS", "median")
    with LocalCluster(tmp_path, masters=1, workers=1) as cluster:
        result = run_job(program, ArraySource(ROWS), Placement(masters=cluster.addresses, key_file=cluster.key_file))
    assert as_bytes(result) == as_bytes(run(program, ROWS).result)
