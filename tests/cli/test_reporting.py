"""Nothing that only reports can end a job or change its exit status."""

import json
import os
import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kmrt import KMeans
from kmrt.cli import progress
from kmrt.cli.cluster import LocalCluster
from kmrt.cli.logs import EventFile
from kmrt.events import Notice
from kmrt.tui import watch
from kmrt.tui.app import Dashboard
from tests.cli.traces import answer

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")

FIT = "fit blobs.csv -k 4"


def in_shell(command, **settings):
    return subprocess.run(f"{sys.executable} -m kmrt {command}", shell=True, **settings)


@pytest.mark.parametrize("streams", ["--events /dev/full >/dev/full 2>/dev/full", "--json <&- >&- 2>&-"])
def test_a_fit_finishes_with_full_or_closed_streams(kmrt, blobs, streams):
    kmrt(f"{FIT} --out undisturbed")
    assert in_shell(f"{FIT} --out result {streams}").returncode == 0
    assert answer("result") == answer("undisturbed")


def test_bad_usage_keeps_its_status_in_a_broken_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    assert in_shell("fit", stderr=writer).returncode == 2
    os.close(writer)


def test_an_answer_that_only_stdout_holds_is_not_lost_in_silence():
    script = "from kmrt.cli import streams; streams.protect_streams(); print('é'); streams.print_answer('t = 1')"
    with Path("/dev/full").open("wb") as full:
        environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
        ended = subprocess.run([sys.executable, "-c", script], stdout=full, stderr=subprocess.PIPE, env=environment)
    assert b"cannot write to stdout: No space left" in ended.stderr


def test_a_full_events_file_is_mentioned_once(kmrt, blobs):
    assert kmrt(f"{FIT} --out result --quiet --events /dev/full").err.count("cannot write --events") == 1


def test_events_resume_in_whole_lines_when_there_is_room_again(capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(EventFile(Path("events.jsonl"))) as file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
        try:
            file(Notice("cut short"))
            file(Notice("dropped"))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        file(Notice("later"))
    assert [json.loads(line)["text"] for line in Path("events.jsonl").read_text().splitlines()] == [
        "cut short",
        "later",
    ]
    assert "File too large" in capsys.readouterr().err


def fail(*_):
    raise RuntimeError("cannot draw")


def test_a_fit_outlives_its_progress_display(kmrt, blobs, monkeypatch):
    monkeypatch.setattr(progress, "fold", fail)
    ended = kmrt(f"{FIT} --out result")
    assert (ended.err.count("cannot draw"), ended.out[:9]) == (1, "Clustered")


def test_a_fit_outlives_its_dashboard(kmrt, blobs, monkeypatch):
    monkeypatch.setattr(watch, "has_terminal", lambda: True)
    monkeypatch.setattr(Dashboard, "run", fail)
    assert kmrt(f"{FIT} --out result --watch").out.startswith("Clustered")


def test_a_master_and_a_worker_serve_with_their_logs_on_a_full_disk(kmrt, blobs, tmp_path):
    for name in "master-1.log", "worker-1.log":
        Path(name).symlink_to("/dev/full")
    with LocalCluster(tmp_path, masters=1, workers=1, master_args=["--events", "/dev/full"]) as cluster:
        kmrt(f"{FIT} --out result --master", *cluster.addresses)
        assert all(node.alive for node in cluster.masters + cluster.workers)


def test_a_verbose_estimator_outlives_its_stdout(blobs, monkeypatch):
    with Path("stdout.txt").open("w") as closed:
        monkeypatch.setattr(sys, "stdout", closed)
    assert KMeans(4, verbose=1).fit(blobs).inertia_ == KMeans(4).fit(blobs).inertia_
