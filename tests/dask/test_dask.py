"""Fits on a real Dask cluster of two worker processes, against the same fit in this process."""

import dataclasses
import itertools
import os
import pickle
import signal
import socket
import sys
import threading
import time
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker, wait
from scipy import sparse

import kmrt
from kmrt import KMeans
from kmrt.algorithms.kmeans.tally import Assign
from kmrt.dask import workers
from kmrt.errors import KmrtError
from kmrt.nodes.client.client import Client as JobClient

ROWS = np.random.default_rng(0).random((60_000, 16), np.float32)  # several blocks
WEIGHTS = np.random.default_rng(1).random(len(ROWS))
SMALL = ROWS[:500]


def model(**settings):
    return KMeans(400, **{"init": "random", "n_init": 1, "max_iter": 4} | settings)


def answer(fitted):
    return fitted.cluster_centers_.tobytes(), np.asarray(fitted.labels_).tobytes(), fitted.inertia_, fitted.n_iter_


def until(condition):
    while not condition():
        time.sleep(0.01)


def kmrt_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("kmrt")]


@pytest.fixture(scope="module")
def expected():
    return answer(model().fit(ROWS))


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def unknown_sizes():
    padded = da.from_array(np.concatenate([ROWS[:7000], np.full((9000, 16), -1, np.float32), ROWS[7000:]]), (4000, 16))
    return padded[padded[:, 0] >= 0]


CHUNKINGS = {
    "one chunk": lambda: da.from_array(ROWS, -1),
    "uneven and empty": lambda: da.from_array(ROWS, ((0, 1, 40_000, 0, 0, 19_999, 0), 16)),
    "small, and along columns": lambda: da.from_array(np.asfortranarray(ROWS), (4001, 7)),
    "unknown sizes": unknown_sizes,
}


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_any_chunking_gives_the_same_bytes(client, expected, chunking):
    fitted = model().fit(CHUNKINGS[chunking]())
    assert isinstance(fitted.labels_, da.Array)
    assert answer(fitted) == expected


def test_rows_and_labels_stay_on_the_workers(client, expected, monkeypatch):
    carried, handle = [], JobClient.handle
    monkeypatch.setattr(JobClient, "handle", lambda self, message: carried.append(message) or handle(self, message))
    assert answer(model().fit(da.from_array(ROWS, (9000, 16)))) == expected
    kinds = {type(message).__name__ for message in carried}
    assert "Result" in kinds
    assert not kinds & {"NeedRows", "Output"}


def test_a_worker_reads_its_own_chunks_in_place(client):
    table = da.from_array(ROWS, (15_000, 16)).map_blocks(np.sqrt).persist()
    held = workers.DaskWorkers(client, table, None)
    values = held.source.values

    def look():
        dask_worker = get_worker()
        source = workers.DaskSource(values, None, None, dask_worker)
        home = [block for block in range(12) if source.home(5000) >> block & 1]
        read = [source.read(5000 * block, 5000 * block + 5000).values for block in home]
        chunks = [dask_worker.data[values.keys[block // 3]] for block in home]
        return home if all(map(np.shares_memory, read, chunks)) else None

    homes = client.gather([client.submit(look, workers=[address], pure=False) for address in client.nthreads()])
    assert {block for home in homes for block in home} == set(range(12))


def test_weights_the_default_start_and_every_method(client, tmp_path):
    table, weights = da.from_array(ROWS, (25_000, 16)), da.from_array(WEIGHTS, 11_000)
    here = KMeans(20, max_iter=3, metric="cosine").fit(ROWS, sample_weight=WEIGHTS)
    there = KMeans(20, max_iter=3, metric="cosine").fit(table, sample_weight=weights)
    assert answer(there) == answer(here) == answer(pickle.loads(pickle.dumps(there)))
    assert there.score(table, sample_weight=WEIGHTS) == here.score(ROWS, sample_weight=WEIGHTS)
    assert there.score(unknown_sizes(), sample_weight=2) == here.score(ROWS, sample_weight=2)
    labels, distances = there.predict(table), there.transform(table)
    assert (labels.chunks, labels.dtype) == (table.chunks[:1], np.int32)
    assert (distances.chunks, distances.dtype) == ((table.chunks[0], (20,)), np.float32)
    there.save(tmp_path)
    there.cluster_centers_[:] = 1  # what is lazy has its own copy
    np.testing.assert_array_equal(labels, here.labels_)
    np.testing.assert_allclose(distances, here.transform(ROWS), rtol=1e-6)
    assert answer(kmrt.load(tmp_path)) == answer(here)


def test_a_frame_with_a_column_of_weights(client):
    frame = pd.DataFrame({"a": SMALL[:, 0], "b": pd.array(range(500), "Int64"), "w": WEIGHTS[:500]})
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy, frame = lazy[lazy.b > 200], frame[frame.b > 200]
    fitted = KMeans(5).fit(lazy[["a", "b"]], sample_weight=lazy.w)
    assert answer(fitted) == answer(KMeans(5).fit(frame[["a", "b"]], sample_weight=frame.w))
    assert list(fitted.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(lazy[["b", "a"]])


def test_without_a_client(expected):
    fitted = model().fit(da.from_array(ROWS, (9000, 5)))
    assert isinstance(fitted.labels_, da.Array)
    assert answer(fitted) == expected


def test_bad_input_is_named(client):
    holed = SMALL.copy()
    holed[321, 3] = np.nan
    table, bad = da.from_array(SMALL, (100, 16)), da.from_array(holed, (100, 16))
    with pytest.raises(ValueError, match="row 321, column 3"):
        KMeans(3).fit(bad)
    with pytest.raises(ValueError, match="row 321, column 3"):
        KMeans(3).fit(SMALL).predict(bad).compute()
    with pytest.raises(ValueError, match="chunk 3, row 21, column 3"):
        KMeans(3).fit(SMALL).transform(bad[bad[:, 0] >= 0]).compute()
    with pytest.raises(ValueError, match="expected 500 weights"):
        KMeans(3).fit(table, sample_weight=da.ones(499))
    with pytest.raises(ValueError, match="rows and columns"):
        KMeans(3).fit(table[:, 0])
    with pytest.raises(ValueError, match="no rows"):
        KMeans(3).fit(table[table[:, 0] > 1])
    with pytest.raises(ValueError, match="neither workers nor a master"):
        KMeans(3, workers=2).fit(table)
    with pytest.raises(ValueError, match="sparse chunks"):
        KMeans(3).fit(table.map_blocks(sparse.csr_matrix))


def test_masked_cells_are_gaps_and_a_frames_gaps_are_named(client):
    hidden = np.ma.array((ROWS * 100).astype(np.int16))
    hidden[9001, 3] = np.ma.masked
    with pytest.raises(ValueError, match="row 9001, column 3"):
        model().fit(da.from_array(hidden, (9000, 16)))
    frame = pd.DataFrame({"a": SMALL[:, 0], "b": SMALL[:, 1]})
    fitted = KMeans(3).fit(frame)
    frame.loc[321, "b"] = np.nan
    with pytest.raises(ValueError, match="row 321, column 'b'"):
        KMeans(3).fit(dd.from_pandas(frame, npartitions=5))
    with pytest.raises(ValueError, match="row 21, column 'b'"):
        fitted.predict(dd.from_pandas(frame, npartitions=5)).compute()


@pytest.mark.parametrize(
    ("hosts", "scheduler", "host"),
    [
        (["127.0.0.1", "192.0.2.7"], "127.0.0.1", "192.0.2.1"),
        ([], "192.0.2.1", "192.0.2.1"),
        (["127.0.0.1"], "127.0.0.1", "127.0.0.1"),
    ],
)
def test_a_client_on_loopback_listens_where_its_workers_reach_it(monkeypatch, hosts, scheduler, host):
    monkeypatch.setattr(workers, "get_ip", lambda peer: peer.rpartition(".")[0] + ".1")  # each network's first address
    client = SimpleNamespace(
        scheduler=SimpleNamespace(address="tcp://127.0.0.1:8786"),
        nthreads=lambda: {f"tcp://{worker}:4000": 1 for worker in hosts},
        scheduler_info=lambda: {"address": f"tcp://{scheduler}:8786"},
    )
    assert workers.caller_host(client) == host


@pytest.mark.long
def test_workers_that_cannot_reach_the_caller_say_so(client, monkeypatch):
    supervisor = workers.DaskWorkers.supervisor

    def misdirected(self, worker_config):
        return supervisor(
            self, dataclasses.replace(worker_config, address=f"tcp://127.0.0.1:{closed.getsockname()[1]}")
        )

    monkeypatch.setattr(workers.DaskWorkers, "supervisor", misdirected)
    with socket.socket() as closed, pytest.raises(KmrtError, match="cannot reach the caller"):
        closed.bind(("127.0.0.1", 0))
        KMeans(3).fit(da.from_array(SMALL))


def test_an_interrupted_fit_leaves_nothing_behind_and_resumes(client, monkeypatch, tmp_path):
    def interrupt(text):
        if text.startswith("Iteration 2,"):  # by now the first has its snapshot
            raise KeyboardInterrupt

    monkeypatch.setattr(sys.stdout, "write", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model(max_iter=300, tol=0, verbose=1, checkpoint_dir=tmp_path).fit(da.from_array(ROWS, (9000, 16)))
    until(lambda: not any(client.run(kmrt_threads).values()) and not any(client.processing().values()))
    lines = []
    monkeypatch.setattr(sys.stdout, "write", lines.append)
    resumed = model(max_iter=300, tol=0, verbose=1, checkpoint_dir=tmp_path).fit(ROWS)
    assert "Iteration 1," not in "".join(lines)
    assert answer(resumed) == answer(model(max_iter=300, tol=0).fit(ROWS))


def test_a_chunk_that_comes_to_hold_other_values_is_never_used(client, monkeypatch):
    table, supervisor = da.from_array(ROWS, (9000, 16)).map_blocks(np.sqrt).persist(), workers.DaskWorkers.supervisor

    def change(key, dask_worker):
        if key in dask_worker.data:
            dask_worker.data[key] = dask_worker.data[key] + 1

    def once_hashed(self, worker_config):
        client.run(change, (table.name, 3, 0))
        return supervisor(self, worker_config)

    monkeypatch.setattr(workers.DaskWorkers, "supervisor", once_hashed)
    with pytest.raises(ValueError, match="the input changed"):
        model().fit(table)


def test_a_killed_workers_chunks_are_recomputed(client):
    def die_in_the_third_iteration():
        calls, mapper = itertools.count(1), Assign.mapper
        Assign.mapper = lambda *given: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 3 else mapper(*given)

    table = da.from_array(ROWS, (7000, 16)).map_blocks(np.sqrt).persist()
    wait(table)
    victim = client.who_has(table)[table.name, 0, 0][0]
    client.run(die_in_the_third_iteration, workers=[victim])
    assert answer(model(max_iter=20).fit(table)) == answer(model(max_iter=20).fit(np.sqrt(ROWS)))
    assert victim not in client.nthreads()
