"""The places from which people call an estimator."""

import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from kmrt import KMeans
from kmrt.algorithms.kmeans.tally import Assign

ROWS = np.random.default_rng(0).random((20_000, 16), np.float32)  # several blocks


def fitted(**settings):
    return KMeans(400, init="first", max_iter=4, **settings).fit(ROWS)


def answer(model):
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_, model.predict(ROWS[:9]).tobytes()


@pytest.fixture(scope="module")
def expected():
    return answer(fitted())


async def test_inside_a_running_event_loop(expected):
    assert answer(fitted()) == answer(fitted(workers=1)) == expected


def test_from_several_threads_at_once(expected):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: answer(fitted()), range(3))) == [expected] * 3


def test_an_openmp_limit_is_kept(expected, monkeypatch):
    used, mapper = set(), Assign.mapper

    def spy(*given):
        used.update(thread.name for thread in set(threading.enumerate()) - before)
        return mapper(*given)

    monkeypatch.setattr(Assign, "mapper", spy)
    before = set(threading.enumerate())
    with threadpool_limits(1):
        assert answer(fitted()) == expected
        assert used == {"kmrt-actors"}
        fitted(threads=2)
        assert used == {"kmrt-actors", "kmrt-work"}


def test_ctrl_c_stops_a_fits_threads(monkeypatch):
    passes, mapper, interrupted = [], Assign.mapper, threading.Event()

    def interrupting(*given):
        passes.append(set(threading.enumerate()) - before)
        if len(passes) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait()
        return mapper(*given)

    monkeypatch.setattr(Assign, "mapper", interrupting)
    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        KMeans(400, init="first", tol=0, threads=2).fit(ROWS)
    interrupted.set()
    for thread in passes[-1]:
        thread.join()
    assert len(passes) == 2


def test_after_a_pickle(expected):
    model = fitted()
    model.predict(ROWS[:1])
    assert answer(pickle.loads(pickle.dumps(model))) == expected


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork(expected):
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(answer(fitted())), daemon=True)
    child.start()
    assert answers.get(timeout=60) == expected
    child.join()


def test_in_joblib_workers_on_mapped_memory(expected):
    model = KMeans(400, init="first", max_iter=4)
    with joblib.parallel_config("loky", idle_worker_timeout=1):
        models = joblib.Parallel(2, max_nbytes=1000)(joblib.delayed(model.fit)(ROWS) for _ in range(2))
    assert list(map(answer, models)) == [expected] * 2


def test_worker_processes_from_a_script_with_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import kmrt
print("began")
print(kmrt.KMeans(2, workers=2).fit([[0], [1], [10], [11]]).inertia_)
""")
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert ended.stdout == "began\n1.0\n"


def test_a_checkpoint_resumes_an_interrupted_fit(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    lines = []

    def interrupt(text):
        if text.startswith("Iteration 2,"):  # by now the first has its snapshot
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sys.stdout, "write", interrupt)
        with pytest.raises(KeyboardInterrupt):
            KMeans(400, init="first", tol=0, checkpoint_dir=tmp_path, verbose=1).fit(ROWS)
        patch.setattr(sys.stdout, "write", lines.append)
        resumed = KMeans(400, init="first", tol=0, checkpoint_dir=tmp_path, verbose=1).fit(ROWS)
    assert "Iteration 1," not in "".join(lines)
    assert answer(resumed) == answer(KMeans(400, init="first", tol=0).fit(ROWS))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
