"""Real masters and workers, on a real fit."""

import asyncio
import contextlib
import functools
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

from kmrt import events
from kmrt.algorithms.kmeans.programs import Fit
from kmrt.cli.cluster import LocalCluster
from kmrt.data.arrays import ArraySource
from kmrt.errors import InputError, KmrtError
from kmrt.nodes.cluster import cancel, status, watch
from kmrt.nodes.deploy.placement import Placement
from kmrt.nodes.deploy.serving import serve_worker
from kmrt.nodes.jobs import run_job
from kmrt.nodes.protocol.keys import ensure_key
from tests.nodes.toys import at_iteration, interrupt, of_kind

POINTS = np.random.default_rng(0).random((40_000, 8), np.float32)


def fit(placement, react=None, seed=0):
    """The result's bytes, and the events."""
    seen, labels = [], np.full(len(POINTS), -1)

    def on_event(event):
        seen.append(event)
        if react:
            react(event, seen)

    def on_rows(start, columns):
        labels[start : start + len(columns["label"])] = columns["label"]

    program = Fit(k=200, init="k-means++", seed=seed, max_iter=25, tol=0.0)
    model = run_job(program, ArraySource(POINTS), placement, on_event=on_event, on_rows=on_rows)
    return (model.centroids.tobytes(), labels.tobytes(), model.labelling.inertia), seen


@functools.cache
def undisturbed(seed=0):
    return fit(Placement(), seed=seed)[0]


def on(cluster, pace_s=0.02):
    return Placement(masters=cluster.addresses, key_file=cluster.key_file, pace_s=pace_s)


@contextlib.contextmanager
def started(folder, **counts):
    undisturbed()  # so that the kernels are compiled once
    with LocalCluster(folder, **counts) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started(tmp_path_factory.mktemp("cluster"), masters=1, workers=2) as cluster:
        fit(on(cluster, 0.0))
        yield cluster


def test_jobs_queue_and_the_master_outlives_them(cluster):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda seed: fit(on(cluster), seed=seed), [0, 1])
    assert (first[0], second[0]) == (undisturbed(0), undisturbed(1))

    now = status(cluster.addresses, cluster.key_file)
    assert (now.job, now.queued) == (None, [])
    assert stat.S_IMODE(cluster.key_file.stat().st_mode) == 0o600


def test_a_cancelled_job_keeps_its_snapshot(cluster):
    def cancel_running_job(_seen):
        cancel(cluster.addresses, status(cluster.addresses, cluster.key_file).job, cluster.key_file)

    with pytest.raises(KmrtError, match="cancelled"):
        fit(on(cluster, 0.1), at_iteration(2, cancel_running_job))
    result, seen = fit(on(cluster, 0.0))
    assert result == undisturbed()
    assert of_kind(events.Resumed, seen)[0].iteration >= 2
    with pytest.raises(InputError, match="no job"):
        cancel(cluster.addresses, "nothing", cluster.key_file)


def test_a_wrong_or_missing_key_is_named(cluster, tmp_path):
    key_file = tmp_path / "key"
    with pytest.raises(InputError, match="no key file"):
        status(cluster.addresses, key_file)
    ensure_key(key_file)
    for attempt in (
        lambda: status(cluster.addresses, key_file),
        lambda: serve_worker(cluster.addresses, key_file=key_file),
        lambda: fit(Placement(masters=cluster.addresses, key_file=key_file)),
    ):
        with pytest.raises(InputError, match="another key"):
            attempt()


async def test_a_watcher_is_told_what_happened_before_it_came(cluster):
    kinds = []
    async with asyncio.timeout(20), contextlib.aclosing(watch(cluster.addresses, cluster.key_file)) as stream:
        async for event in stream:
            kinds.append(type(event))
            if {events.Finished, events.Status} <= set(kinds):
                break
    assert kinds[0] is events.MasterChanged
    assert {events.WorkerJoined, events.JobStarted, events.Iteration} <= set(kinds)


def test_a_frozen_worker_is_lost_and_comes_back(cluster):
    told = SimpleQueue()

    def react(event, seen):
        freeze(event, seen)
        if isinstance(event, events.WorkerLost):
            told.put(event.reason)
            cluster.workers[0].signal(signal.SIGCONT)
        elif isinstance(event, events.WorkerJoined) and not told.empty():
            interrupt(seen)

    freeze = at_iteration(1, lambda _: cluster.workers[0].signal(signal.SIGSTOP))
    with pytest.raises(KeyboardInterrupt):
        fit(on(cluster, 0.25), react)
    assert "silent" in told.get()
    assert fit(on(cluster, 0.0))[0] == undisturbed()


def test_a_job_outlives_its_leader_and_then_every_node(tmp_path):
    def react(event, seen):
        kill_leader(event, seen)
        taken_over = of_kind(events.Resumed, seen)
        if taken_over and isinstance(event, events.Snapshot) and event.iteration >= 8 and not saved:
            saved.append(event.iteration)
            for node in (standby := [master for master in cluster.masters if master.alive]) + cluster.workers:
                node.kill()
            for node in standby + cluster.workers:
                node.start()

    def leader():
        return cluster.masters[cluster.addresses.index(status(cluster.addresses, cluster.key_file).master)]

    kill_leader, saved = at_iteration(5, lambda _: leader().kill()), []
    with started(tmp_path, masters=2, workers=1) as cluster:
        result, seen = fit(on(cluster, 0.05), react)
        assert sorted(one.state for one in status(cluster.addresses, cluster.key_file).masters) == ["active", "down"]
    assert result == undisturbed()
    takeover, *_, restart = of_kind(events.Resumed, seen)
    assert takeover.iteration >= 4 and restart.iteration >= saved[0]
    assert of_kind(events.MasterChanged, seen)
