"""Outputs on file systems that lack something, and outputs that are no paths."""

import errno
import fcntl
import json
import os
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from kmrt import KMeans, disk
from kmrt.data.results.writer import ResultWriter
from kmrt.errors import InputError, KmrtError
from kmrt.journal import Journal
from kmrt.tui.history import load_history
from tests.cli.traces import events, wait_until

FIT = "fit blobs.npy -k 8 --init first --tol 0 --max-iter 8 --out result"


@pytest.mark.parametrize(
    "command",
    [
        "fit absent.npy -k 2 --out s3://me:hush@bucket/model",
        "predict absent absent.npy --out GS://bucket",
        "launch -- fit absent.npy -k 2 --out s3://bucket/model",
        "fit absent.npy -k 2 --out result --events s3://bucket/events",
        "moving absent.txt --out abfs://rows@account/answer.txt",
        "plot absent --out file:///plot.png",
        "master --bind tcp://127.0.0.1:0 --state hdfs://cluster/state",
    ],
)
def test_a_url_is_refused_as_an_output_before_any_work(kmrt, command):
    said = kmrt(command, status=2).err
    assert "is a URL" in said and "hush" not in said
    assert not list(Path().iterdir())


def test_python_refuses_a_url_as_a_folder_too():
    rows = np.random.default_rng(0).random((20, 3))
    with pytest.raises(InputError, match="is a URL"):
        KMeans(2, init=rows[:2], checkpoint_dir="s3://bucket/journal").fit(rows)
    with pytest.raises(InputError, match="is a URL"):
        KMeans(2, init=rows[:2]).fit(rows).save("s3://bucket/model")
    assert not list(Path().iterdir())


def refusing(code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    return refuse


@pytest.mark.parametrize(("code", "status"), [(errno.EINVAL, 0), (errno.EIO, 1)])
def test_a_folder_that_has_no_fsync_takes_a_result_and_a_journal(kmrt, blobs, monkeypatch, code, status):
    monkeypatch.setattr(os, "fsync", lambda file: stat.S_ISDIR(os.fstat(file).st_mode) and refusing(code)())
    kmrt(f"{FIT} --checkpoint pessimistic --events events.jsonl", status=status)
    assert Path("result/model.json").exists() == bool(events("snapshot")) == (status == 0)


@pytest.fixture
def no_flock(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
    monkeypatch.setattr(disk, "LEASE_S", 0.5)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, 524])
def test_a_fit_runs_without_flock_and_leaves_no_lock(kmrt, blobs, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", refusing(code))
    kmrt(FIT)
    files = json.loads(Path("result/model.json").read_text())["files"]
    assert {path.name for path in Path("result").iterdir()} == {"model.json", *files}


def test_two_live_runs_are_kept_apart_without_flock(no_flock, monkeypatch):
    monkeypatch.setattr(disk, "LEASE_S", 5.0)
    with closing(Journal(Path("journal"))), pytest.raises(InputError, match="another run"):
        Journal(Path("journal"))


def test_a_run_whose_lease_was_taken_writes_and_removes_nothing(no_flock):
    journal = Journal(Path("journal"))
    journal.put("job", "first", [b""]).result()
    Path("journal/lock.lease").unlink()
    successor = disk.FolderLock(Path("journal/lock"))
    wait_until(lambda: journal.put("job", "first", [b""]).exception())
    with pytest.raises(KmrtError, match="taken over"):
        journal.put("job", "late", [b""]).result()
    journal.close(remove=True)
    assert successor.held and Path("journal/lock.lease").exists()
    successor.release()
    with closing(Journal(Path("journal"))) as reopened:
        assert list(reopened.records("job")) == ["first"]


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_lease_outlasts_an_outage_unless_another_run_takes_it(no_flock, monkeypatch, is_taken):
    lock, lease = disk.FolderLock(Path("lock")), Path("lock.lease")
    with monkeypatch.context() as outage:
        outage.setattr(os, "utime", lambda *_, **__: refusing(errno.EIO)())
        wait_until(lambda: lock._lock.compromise)
    os.utime(lease, (1, 1))
    if is_taken:
        successor = disk.FolderLock(Path("lock"))
        assert not lock.held
        lock.release(remove=True)
        assert successor.held and lease.exists()
        successor.release()
    else:
        assert lock.held and lease.stat().st_mtime > 1
        lock.release(remove=True)
        assert not list(Path().iterdir())


@pytest.mark.parametrize("has_flock", [True, False])
def test_an_outage_of_the_folder_of_the_result_and_journal_loses_no_snapshot(kmrt, blobs, monkeypatch, has_flock):
    if not has_flock:
        monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOLCK))
        monkeypatch.setattr(disk, "LEASE_S", 0.5)
    kmrt(f"{FIT}-undisturbed")
    commit = ResultWriter.commit

    def committing_during_an_outage(*args):
        Path("result").rename("away")
        commit(*args)

    with monkeypatch.context() as outage:
        outage.setattr(ResultWriter, "commit", committing_during_an_outage)
        assert "cannot write the result" in kmrt(FIT, status=1).err
    Path("away").rename("result")
    assert "resumed from" in kmrt(FIT).err
    assert Path("result/labels.npy").read_bytes() == Path("result-undisturbed/labels.npy").read_bytes()


ON_ANOTHER_HOST = """
import errno, fcntl, socket, sys
from kmrt import disk
from kmrt.cli.app import run
def flock(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock, socket.gethostname, disk.LEASE_S = flock, lambda: "elsewhere", 0.5
run(sys.argv[1:])
"""


def test_a_fit_killed_on_another_host_resumes_without_flock_and_keeps_its_history(kmrt, blobs, no_flock):
    command = [sys.executable, "-c", ON_ANOTHER_HOST, *FIT.split(), "-q", "--pace", "0.2", "--events", "events.jsonl"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: any(event["iteration"] >= 2 for event in events("snapshot")))
        finally:
            process.kill()
    began_s = time.monotonic()
    assert "resumed from" in kmrt(FIT).err
    assert time.monotonic() - began_s > disk.LEASE_S
    lines = map(json.loads, Path("result/history.jsonl").read_text().splitlines())
    assert [line["iteration"] for line in lines if line["event"] == "iteration"] == list(range(1, 9))
    job = load_history(Path("result")).job
    assert len(job.curve) == 8 and job.picture
    assert not list(Path("result").glob(".*"))


OUTLIVING = """
import threading, numpy as np
from kmrt import KMeans
def fit():
    threading.main_thread().join()
    rows = np.load("blobs.npy")
    model = KMeans(8, init=rows[:8], checkpoint_dir="checkpoint").fit(rows)
    model.save("result")
    print(model.transform(np.tile(rows, (100, 1))).shape)
threading.Thread(target=fit).start()
"""


def test_a_thread_that_outlives_the_main_one_can_fit_and_save(blobs):
    ended = subprocess.run([sys.executable, "-c", OUTLIVING], capture_output=True, text=True)
    assert ended.stdout == "(300000, 8)\n", ended.stderr
    assert Path("result/model.json").exists()
