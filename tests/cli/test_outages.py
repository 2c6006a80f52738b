"""A command whose input goes away or is replaced."""

import io
import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kmrt.data import outages
from kmrt.data.results.writer import ResultWriter
from kmrt.nodes import jobs
from tests.data.helpers import contents
from tests.outages import on_notice, replace_unseen

FIT = "fit in/rows.npy -k 3 --init first --max-iter 4 --by-cluster --out"
INPUT, AWAY = Path("in"), Path("away")
PHASES = {"hashing": (jobs, "take_fingerprint"), "passes": (jobs, "_Session"), "writing": (ResultWriter, "commit")}


@pytest.fixture
def undisturbed(kmrt, blobs):
    INPUT.mkdir()
    Path("blobs.npy").rename(INPUT / "rows.npy")
    kmrt(FIT, "undisturbed")
    return result("undisturbed")


def result(folder):
    return {name: data for name, data in contents(Path(folder)).items() if name not in ("history.jsonl", "model.json")}


def before(monkeypatch, owner, name, act):
    """Call `act` before the first call of a function."""
    function, waiting = getattr(owner, name), [act]

    def called(*args, **kwargs):
        if waiting:
            waiting.pop()()
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, called)


@pytest.mark.parametrize("phase", ["hashing", "passes", "writing"])
def test_a_fit_waits_says_so_and_goes_on(kmrt, undisturbed, monkeypatch, phase):
    before(monkeypatch, *PHASES[phase], lambda: INPUT.rename(AWAY))
    with on_notice(lambda: AWAY.rename(INPUT)):
        said = kmrt(FIT, "out").err
    assert said.count("Waiting up to") == said.count("can be read again") == 1
    assert result("out") == undisturbed


def test_a_fit_that_gives_up_exits_1_and_resumes(kmrt, undisturbed, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_S", 0)
    before(monkeypatch, *PHASES["writing"], lambda: INPUT.rename(AWAY))
    assert "same command" in kmrt(FIT, "out", status=1).err
    AWAY.rename(INPUT)
    assert "resumed" in kmrt(FIT, "out").err
    assert result("out") == undisturbed


@pytest.mark.parametrize("phase", ["hashing", "passes", "writing"])
def test_ctrl_c_ends_the_wait(kmrt, undisturbed, monkeypatch, phase):
    before(monkeypatch, *PHASES[phase], lambda: INPUT.rename(AWAY))
    monkeypatch.setattr("kmrt.executor.CANCEL_WAIT_S", 0)
    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, False)  # as importing polars does: a wait with no timeout then goes on
    began_s, threads = time.monotonic(), set(threading.enumerate())
    with on_notice(lambda: os.kill(os.getpid(), signal.SIGINT)):
        kmrt(FIT, "out", status=130)
        assert time.monotonic() - began_s < outages.PATIENCE_S / 4
        AWAY.rename(INPUT)
        for thread in set(threading.enumerate()) - threads:
            thread.join()


@pytest.mark.parametrize("checkpoint", ["optimistic", "off"])
def test_a_replaced_input_is_an_error_until_it_is_back(kmrt, undisturbed, blobs, monkeypatch, checkpoint):
    path, reordered = INPUT / "rows.npy", io.BytesIO()
    original = path.read_bytes()
    np.save(reordered, blobs[::-1])
    before(monkeypatch, *PHASES["writing"], lambda: replace_unseen(path, reordered.getvalue()))
    assert "the input changed" in kmrt(FIT, "out", "--checkpoint", checkpoint, status=2).err
    replace_unseen(path, original)
    assert ("resumed" in kmrt(FIT, "out", "--checkpoint", checkpoint).err) == (checkpoint != "off")
    assert result("out") == undisturbed


def test_ids_keep_their_labels_when_parquet_is_reordered_in_mid_fit(kmrt, blobs, monkeypatch):
    table = pa.table({"id": [f"row {at}" for at in range(len(blobs))]} | dict(zip("abc", blobs.T, strict=True)))
    pq.write_table(table, "rows.parquet")
    pq.write_table(table[::-1], "reordered.parquet")
    fit = "fit rows.parquet -k 3 --init first --max-iter 4 --by-cluster --out"
    kmrt(fit, "undisturbed")
    before(monkeypatch, *PHASES["passes"], lambda: Path("reordered.parquet").replace("rows.parquet"))
    kmrt(fit, "out")
    assert result("out") == result("undisturbed")
