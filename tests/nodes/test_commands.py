"""The commands of a standing cluster, run in this process against one real master and two workers."""

import io
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

from kmrt.cli.app import run
from kmrt.cli.cluster import LocalCluster
from kmrt.cli.options import Reporting, Results, Running
from kmrt.cli.standing.detaching import _record
from kmrt.errors import InputError
from scripts.running import digests

FIT = ["fit", "[a]\x1b.csv", "-k", "3-4", "--init", "first", "--scale", "standard", "--keep", "all", "--by-cluster"]


@pytest.fixture
def kmrt(tmp_path, monkeypatch, capsys):
    def call(*arguments, status=0):
        ended, printed = run(list(map(str, arguments))), capsys.readouterr()
        assert ended == status, printed.err
        return printed.out if status == 0 else printed.err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KMRT_KEY_FILE", str(tmp_path / "cluster" / "key"))
    rows = np.random.default_rng(0).normal(size=(300, 3))
    np.savetxt(FIT[1], rows, "%.4f", ",", header="a,b,c", comments="")
    return call


def test_jobs_are_left_listed_and_fetched_also_once_the_workers_are_drained(kmrt, tmp_path, monkeypatch):
    def await_ready(job):
        while {one["job"]: one for one in json.loads(kmrt("jobs", address, "--json"))}[job]["state"] != "ready":
            time.sleep(0.02)

    with LocalCluster(tmp_path / "cluster", masters=1, workers=2) as cluster:
        kmrt(*FIT, "--out", "here")
        cluster.await_workers()
        (address,) = cluster.addresses
        kmrt(*FIT, "--seed", 1, "--out", "earlier")
        shutil.copytree("earlier", "a")
        leave = [*FIT, "--master", address, "--detach", "--overwrite"]
        first, second = (kmrt(*leave, "--out", out).removesuffix("\n") for out in "ab")
        shutil.copytree("earlier", "b", dirs_exist_ok=True)
        await_ready(second)
        listing = kmrt("status", address, "--check")
        assert f"{second}  ready" in listing and "fit [a]\\x1b.csv" in listing and "\x1b" not in listing
        assert "127.0.0.1:1 is down" in kmrt("status", f"{address},tcp://127.0.0.1:1", "--check", status=1)

        original = Path(shutil.copy2(FIT[1], tmp_path / "original"))
        Path(FIT[1]).write_text(original.read_text().replace("1", "2"))
        refusal = kmrt("wait", address, first, status=2)
        assert "is not what job" in refusal and f"\\x1b.csv again, to write {tmp_path / 'a'}." in refusal
        shutil.copy2(original, FIT[1])
        monkeypatch.chdir("here")
        assert "give --overwrite" in kmrt("wait", address, second, status=2)
        assert "give --overwrite" in kmrt("wait", address, first, "--out", "../b", status=2)
        with monkeypatch.context() as patch:
            patch.setattr("psutil.Process.username", lambda _: "somebody-else")
            assert "of your own with --out" in kmrt("wait", address, first, status=2)
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(original.read_bytes().replace(b"1", b"2"))))
            assert "is not what job" in kmrt("wait", address, first, "--input", "-", "--out", "../d", status=2)
        assert json.loads(kmrt("wait", address, first, "--json"))["out"] == str(tmp_path / "a")
        assert "already been fetched" in kmrt("wait", address, first, status=2)

        worker = json.loads(kmrt("status", address, "--json"))["workers"][0]
        assert "no worker or host 'nobody'" in kmrt("drain", address, "nobody", status=2)
        assert kmrt("drain", address, worker["worker"]) == f"Worker {worker['worker']} has left.\n"
        next(node for node in cluster.workers if node.pid != worker["pid"]).terminate()
        assert [node.wait(30) for node in cluster.workers] == [0, 0]
        assert "there is no worker" in kmrt("status", address, "--check", status=1)
        assert " lost" not in cluster.masters[0].log.read_text()

        kmrt("wait", address, second, "--out", "../c")
        history = [(one["job"], one["state"]) for one in json.loads(kmrt("jobs", address, "--json"))]
    assert history == [(second, "done"), (first, "done")]
    assert digests(tmp_path / "a") == digests(tmp_path / "c") == digests(tmp_path / "here") != {}


@pytest.mark.parametrize(
    ("more", "cause"), [([], "give --master"), (["--master", "tcp://127.0.0.1:1", "--checkpoint", "off"], "leave out")]
)
def test_a_job_that_cannot_be_kept_is_not_detached(kmrt, more, cause):
    assert cause in kmrt(*FIT, "--out", "a", "--detach", *more, status=2)


def test_a_jobs_record_holds_no_secret():
    url = "https://ann:hunter2@127.0.0.1/rows.csv?token=hunter2"
    arguments = {"inputs": [url], "running": Running(key_file=Path("hunter2")), "reporting": Reporting()}
    arguments["results"] = Results(Path("out"))
    assert b"hunter2" not in _record(arguments)
    with pytest.raises(InputError, match="URL with a secret") as refusal:
        _record(arguments | {"init": url})
    assert "hunter2" not in str(refusal.value)
