"""What only whole processes can show."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from kmrt.cli.cluster import LocalCluster
from tests.cli.traces import answer, events, wait_until

SLOW_FIT = "fit blobs.npy -k 40 --init random --tol 0 --out result"  # a poor start takes dozens of iterations


def test_threads_and_worker_processes_give_the_same_bytes(kmrt):
    np.save("ties.npy", (np.random.default_rng(0).integers(0, 8, (50000, 4)) / 10).astype(np.float32))
    # Few rows make one block, so a wider job is what really gets shared out.
    np.save("wide.npy", (np.random.default_rng(0).integers(0, 3, (60000, 48)) / 10).astype(np.float32))
    for job in "ties.npy -k 30", "wide.npy -k 200 --max-iter 8 --init k-means++":
        answers = set()
        for how in "--threads 1", "--threads 2", "--workers 1", "--workers 2", "--workers 3":
            kmrt(f"fit {job} --out result --overwrite {how}")
            answers.add(answer("result"))
        assert len(answers) == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_fit_resumes(kmrt, start, blobs, ending):
    process = start(f"{SLOW_FIT} --pace 0.1")
    wait_until(lambda: len(events("iteration")) >= 2)
    assert "another" in kmrt(SLOW_FIT, status=2).err
    process.send_signal(ending)
    assert process.wait(60) == 130
    assert "same command" in Path("stderr.txt").read_text()
    assert "Traceback" not in Path("stderr.txt").read_text()
    assert events()[-1]["outcome"] == "cancelled"
    assert not Path("result/model.json").exists()
    reached = events("iteration")[-1]["iteration"]

    assert "seed" in kmrt(f"{SLOW_FIT} --seed 1", status=2).err
    kmrt(f"{SLOW_FIT} --events events.jsonl")
    assert events("resumed")[0]["iteration"] >= reached
    kmrt(f"{SLOW_FIT} --out undisturbed")
    assert answer("result") == answer("undisturbed")


def test_workers_leave_when_their_command_is_killed(start, blobs):
    process = start(f"{SLOW_FIT} --pace 1 --workers 2")
    wait_until(lambda: len(events("worker_joined")) == 2)
    workers = [psutil.Process(event["pid"]) for event in events("worker_joined")]
    process.kill()

    def is_gone(worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, workers)), timeout_s=15)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_fit_on_one_cpu_uses_one_thread_and_is_never_silent(start, blobs):
    cpu = min(os.sched_getaffinity(0))
    start(f"{SLOW_FIT} --pace 60", preexec_fn=lambda: os.sched_setaffinity(0, {cpu}))
    # No event but the cluster's status comes for a minute.
    wait_until(lambda: len(re.findall(r"\] (profiling|seeding)", Path("stderr.txt").read_text())) >= 2, timeout_s=50)
    assert [event["threads"] for event in events("worker_joined")] == [1]


def test_a_terminal_gets_a_bar_without_colour_if_asked(start, blobs):
    screen, terminal = pty.openpty()
    process = start(f"{SLOW_FIT} --pace 0.03", stderr=terminal, env={**os.environ, "TERM": "xterm", "NO_COLOR": "1"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
        while more := file.read(4096):
            shown += more
    assert process.wait() == 0
    assert re.search(r"iterating.*━.*iteration \d+, inertia", shown.decode())
    assert not re.search(rb"\x1b\[[\d;]*(3|9)\d[\d;]*m", shown)


def test_commands_import_only_what_they_need(blobs):
    script = """
import sys
from kmrt.cli.app import run
assert run(["--help"]) == run(["fit", "--help"]) == 0
assert not {"numpy", "rich", "textual", "msgspec"} & set(sys.modules)
assert run("fit blobs.csv -k 3 --by-cluster --out result".split()) == 0
assert run("predict result blobs.csv --out labelled".split()) == 0
assert not {"sklearn", "pandas", "textual"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_standing_cluster_lists_cancels_and_serves_jobs(kmrt, blobs, tmp_path, monkeypatch):
    import kmrt as library

    with LocalCluster(tmp_path / "cluster", masters=1, workers=1) as cluster:
        monkeypatch.setenv("KMRT_KEY_FILE", str(cluster.key_file))
        (address,) = cluster.addresses
        client = cluster.client([*SLOW_FIT.split(), "--pace", "1", "--events", "events.jsonl"])
        job = wait_until(lambda: events("job_started"))[0]["job"]
        status = json.loads(kmrt("status --json", address).out)
        assert (status["job"], [worker["pid"] for worker in status["workers"]]) == (job, [cluster.workers[0].pid])
        assert re.search(f"{job} +running", kmrt("status", address).out)

        assert "no-such-job" in kmrt("cancel", address, "no-such-job", status=2).err
        kmrt("cancel", address, job)
        assert client.wait(60) == 1
        assert "cancelled" in client.log.read_text()

        kmrt(SLOW_FIT, "--master", address)
        remote = library.KMeans(40, init="random", n_init=1, tol=0, master=address).fit(blobs)
        cluster.masters[0].terminate()
        assert cluster.masters[0].wait(60) == 130
        assert "joined" in cluster.masters[0].log.read_text()
    kmrt(SLOW_FIT, "--out", "here")
    assert answer("result") == answer("here")
    assert remote.cluster_centers_.tobytes() == np.load("here/centroids.npy").tobytes()
