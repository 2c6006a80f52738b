import re
import resource
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import Shape
from kmrt.cli.app import run
from kmrt.data.arrays import ArraySource
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.jobs import run_job
from kmrt.nodes.worker import memory
from tests.nodes.toys import Churn, run_and_check, table

MIB = 1 << 20
SHAPE = Shape(200, 3, "float32")


@pytest.fixture
def hungry(monkeypatch):
    monkeypatch.setattr(Churn, "working_bytes", lambda _, shape, threads: (100 + 50 * threads) * MIB)


def test_working_memory_comes_out_of_the_cache_and_limits_the_threads(hungry):
    assert [memory.divide(limit * MIB, Churn(), SHAPE, 4)[0] for limit in (1, 460, 510, 9000)] == [1, 1, 2, 4]
    assert memory.divide(1000 * MIB, Churn(), SHAPE, 4)[1] // MIB == 850 - 300 - 300 - 1


@pytest.mark.parametrize(("workers", "least"), [(0, 451), (3, 450 + 3 * 450 + 1)])
def test_a_limit_that_is_too_small_is_refused_before_any_row_is_read(hungry, workers, least):
    source = ArraySource(table())
    source.read = pytest.fail
    with pytest.raises(InputError, match=f"needs --memory {least}M"):
        run_job(Churn(), source, Placement(workers=workers, memory_bytes=(least - 1) * MIB))
    assert Placement(workers=workers, memory_bytes=least * MIB).worker_bytes(Churn(), SHAPE) > 450 * MIB


@pytest.mark.parametrize(("init", "k"), [("auto", 300), ("random", 1000)])
def test_a_fit_allocates_no_more_than_its_least_limit_allows(init, k):
    rows = np.random.default_rng(0).standard_normal((3000, 256), np.float32)
    program = Fit(k=k, init=init, max_iter=2)
    least_bytes = memory.least_bytes(program, Shape(*rows.shape, "float32"))
    placement = Placement(threads=1, device="cpu", memory_bytes=least_bytes)
    run_job(program, ArraySource(rows), placement)  # loading the kernels is part of PROCESS_BYTES
    tracemalloc.start()
    try:
        run_job(program, ArraySource(rows), placement)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < least_bytes - memory.PROCESS_BYTES


def test_the_default_limit_refuses_nothing(monkeypatch):
    monkeypatch.setattr(Churn, "working_bytes", lambda *_: 1 << 60)
    run_and_check(Churn(), Placement())


@pytest.mark.parametrize("more", ["", "--by-cluster"])
def test_the_command_accepts_the_least_that_it_names(tmp_path, monkeypatch, capsys, more):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Fit, "working_bytes", lambda *_: 400 * MIB)
    np.savetxt("rows.csv", np.random.default_rng(0).random((50_000, 3)), "%.4f", ",")
    command = f"fit rows.csv -k 3 --init first --max-iter 1 --out result --quiet {more} --memory".split()
    assert run([*command, "100M"]) == 2
    least = int(re.search(r"needs --memory (\d+)M", capsys.readouterr().err)[1])
    assert [run([*command, f"{limit}M"]) for limit in (least - 1, least)] == [2, 0]


@pytest.mark.parametrize("n_threads", [0, 1, 3, 4])
def test_threads_that_cannot_start_give_a_result_or_one_line(monkeypatch, n_threads):
    start, allowed = threading.Thread.start, iter(range(n_threads))

    def start_or_fail(thread):
        if next(allowed, None) is None:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_fail)
    if n_threads < 3:  # the actors, the master's program and the worker need one each
        with pytest.raises(KmrtError, match=r"^cannot start a thread: .*ulimit -v"):
            run_and_check(Churn(), Placement(threads=8))
    else:
        run_and_check(Churn(), Placement(threads=8))


def test_the_command_fits_in_2000_mib_of_address_space(tmp_path):
    np.savetxt(tmp_path / "rows.csv", table(), delimiter=",")
    ended = subprocess.run(
        [sys.executable, "-m", "kmrt", "fit", tmp_path / "rows.csv", "-k", "3", "--out", tmp_path / "result", "-q"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2000 * MIB, 2000 * MIB)),
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
