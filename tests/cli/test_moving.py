import json
import signal
from pathlib import Path

import numpy as np
import pytest

from kmrt import runner
from kmrt.cli.budget import COLUMN_BYTES
from tests import oracle
from tests.algorithms.moving.test_moving import closing_in, plain_moment
from tests.cli.traces import events, wait_until


def write_input(rows, header, name="in.txt"):
    np.savetxt(name, rows, "%.17g", header=f"{len(rows)} {header}", comments="")


@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("moment", [0, 7, 12])
def test_the_first_occurrence_is_the_oracles(kmrt, dimensions, moment):
    rows = closing_in(400, 4, dimensions, seed=1)
    qs = [plain_moment(rows, 4, n * 0.1, 30)[0] for n in range(moment + 1)]
    write_input(rows, f"4 1.2 0.1 30.000000 {qs[-1] * 1.000001}")
    t, q, centres = oracle.first_occurrence("in.txt")
    assert t == moment * 0.1
    printed = kmrt("moving in.txt --out out.txt").out
    lines = printed.splitlines()
    assert lines[:2] == [f"First occurrence at t = {t:.10g} with q = {q:.10g}", "Centers of the clusters:"]
    np.testing.assert_allclose(np.loadtxt(lines[2:]), centres, rtol=1e-9)
    assert Path("out.txt").read_text() == printed
    assert sorted(path.name for path in Path().iterdir()) == ["in.txt", "out.txt"]


def test_no_occurrence_tells_the_best_moment(kmrt):
    Path("in.txt").write_bytes(b"4\t2  0.3 0.1 9 0.1\r\n0 0 0 0\r\n4 0 10 0\r\n1 0 0 0\r\n5 0 10 0\r\n")
    assert kmrt("moving in.txt").out == "No occurrence of q < 0.1; the best is q = 0.1428571429 at t = 0.3\n"
    printed = json.loads(kmrt("moving in.txt --json").out)
    assert (printed["found"], printed["centres"]) == (False, [[0.5, 0], [7.5, 0]])


@pytest.mark.parametrize(
    ("text", "more", "cause"),
    [
        ("3 2 1 1 9 1\n0 0 0 0\n1 1 1 1\n", "", "line 1: N is 3"),
        ("2 2 1 1 9 1\n0 0 0 0\n1 1 1\n", "", "line 3"),
        ("2 2 1 1 9 1\n0 0 0 0\n1 x 1 1\n", "", "line 3"),
        ("2 1 1 1 9 1\n0 0 0 0\n1 1 1 1\n", "", "line 1: K"),
        ("2 2 1 0 9 1\n0 0 0 0\n1 1 1 1\n", "", "line 1: dT"),
        ("2 2 1 1 0 1\n0 0 0 0\n1 1 1 1\n", "", "line 1: LIMIT"),
        ("2 2 1 1 9 1\n0 0 0 0\n1 1e200 1 1\n", "", "line 3"),
        ("2 2 1 1 9 1\n0 0 0 0\n1 1 1 1\n", "--out in.txt", "is the input"),
        ("2 2 1 1 9 1\n0 0 0 0\n1 1 1 1\n", "--out absent/out.txt", "folder is missing"),
    ],
)
def test_bad_input_is_named(kmrt, text, more, cause):
    Path("in.txt").write_text(text)
    assert cause in kmrt(f"moving in.txt {more}", status=2).err
    assert Path("in.txt").read_text() == text


def test_a_killed_search_resumes_on_workers(kmrt, start):
    write_input(closing_in(400, 4, 2), "4 1.2 0.02 30 0")
    undisturbed = kmrt("moving in.txt").out
    process = start("moving in.txt --out out.txt --checkpoint pessimistic --pace 0.1")
    wait_until(lambda: any(event["event"] == "snapshot" and event["iteration"] for event in events()))
    process.send_signal(signal.SIGKILL)
    process.wait()
    ended = kmrt("moving in.txt --out out.txt --workers 2")
    assert "resumed from" in ended.err
    assert ended.out == undisturbed == Path("out.txt").read_text()


def test_out_replaces_an_answer_but_another_file_only_when_asked(kmrt):
    Path("input.txt").write_text("3 2 1 1 9 5\n0 0\n1 0\n9 0\n")
    Path("notes.txt").write_text("mine")
    assert "--overwrite" in kmrt("moving input.txt --out notes.txt", status=2).err
    assert Path("notes.txt").read_text() == "mine"
    for more in ("--overwrite", "--json", ""):
        assert kmrt(f"moving input.txt --out notes.txt {more}").out == Path("notes.txt").read_text()


def test_the_workers_get_the_memory_that_the_parsed_points_leave(kmrt, monkeypatch):
    rows, given, run_job = closing_in(400, 4, 2), [], runner.run_job
    write_input(rows, "4 0 1 30 0")
    monkeypatch.setattr(runner, "run_job", lambda *job, **more: given.append(job[2]) or run_job(*job, **more))
    kmrt("moving in.txt --memory 640M")
    assert given[0].caller_bytes(640 << 20) == rows.nbytes + COLUMN_BYTES * rows.shape[1]
