import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from kmrt.algorithms.kmeans.programs import Fit
from kmrt.algorithms.program import Shape
from kmrt.cli.app import run


class Ended(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KMRT_KEY_FILE", str(tmp_path / "key"))


@pytest.fixture
def kmrt(capsys):
    """Runs a command in this process, and checks its exit status."""

    def call(command, *more, status=0):
        ended = Ended(run([*command.split(), *map(str, more)]), *capsys.readouterr())
        assert ended.status == status, ended.err
        return ended

    return call


@pytest.fixture
def start():
    """Starts a command as a process of its own, with its events in events.jsonl and its stderr in stderr.txt."""
    started = []

    def call(command, **settings):
        arguments = [sys.executable, "-m", "kmrt", *command.split(), "--events", "events.jsonl"]
        with Path("stderr.txt").open("wb") as stderr:
            started.append(subprocess.Popen(arguments, **{"stdout": subprocess.DEVNULL, "stderr": stderr} | settings))
        return started[-1]

    yield call
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def blobs():
    """blobs.npy and blobs.csv hold these rows."""
    r = np.random.default_rng(0)
    rows = (r.normal(size=(3000, 3)) + 4 * r.integers(0, 2, (3000, 3))).round(4)
    np.save("blobs.npy", rows)
    np.savetxt("blobs.csv", rows, "%.4f", ",", header="a,b,c", comments="")
    return rows


@pytest.fixture
def blocks():
    """blocks.npy has enough rows for workers or threads to share a pass."""
    np.save("blocks.npy", np.random.default_rng(0).random((140_000, 3)))
    assert Fit(k=12).block_rows(Shape(140_000, 3, "float64")) < 140_000
