"""Result folders and saved models."""

import csv
import itertools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from kmrt.data.model import load_model
from kmrt.data.results.writer import ResultWriter, save_model
from kmrt.errors import InputError, KmrtError
from tests.data.helpers import contents, info_for, opened, saved, write_result


@pytest.fixture
def table(tmp_path):
    return opened(saved(tmp_path / "a.csv", "id,x,label\n007,1,2\nb,3,4\nc,5,6\nd,7,8\n"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def lines(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_output_may_come_in_any_order_and_twice(table, out):
    labels, distances = np.int32([1, -1, 0, 1]), np.array([0.5, np.nan, 0.1, 2])
    centroids, info = np.float32([[1, 2], [3, 4.5]]), info_for(labels, 2)
    with ResultWriter(out, table, "job", by_cluster=True) as writer:
        for start, stop in ((3, 4), (0, 1), (3, 4), (0, 2)):
            writer.write(start, label=labels[start:stop], distance=distances[start:stop])
        with pytest.raises(KmrtError, match="never labelled"):
            writer.commit(centroids, info)
        writer.write(2, label=labels[2:3], distance=distances[2:3])
        writer.commit(centroids, info)
    assert {path.name for path in out.iterdir()} == {*load_model(out).info.files, "model.json"}
    assert (out / "labels.csv").read_text() == 'id,label,distance\n"007",1,0.5\n"b",-1,\n"c",0,0.1\n"d",1,2\n'
    assert (out / "centroids.csv").read_text() == "x,label\n1,2\n3,4.5\n"
    assert contents(out / "clusters") == {
        "cluster_0.csv": b'id,label_,distance,x,label\n"c",0,0.1,5,6\n',
        "cluster_1.csv": b'id,label_,distance,x,label\n"007",1,0.5,1,2\n"d",1,2,7,8\n',
        "skipped.csv": b'id,label_,distance,x,label\n"b",-1,,3,4\n',
    }
    model = load_model(out)
    assert model.centroids.tobytes() == centroids.tobytes() and model.labels().tobytes() == labels.tobytes()
    assert model.info.layout == table.columns and model.info.sizes == [1, 2]
    assert json.loads((out / "model.json").read_text())["columns"] == ["x", "label"]


def test_ids_and_names_are_not_formulas(tmp_path, out):
    table = opened(saved(tmp_path / "a.csv", "id,=x\n=1+1,1\n@a,1\n+b,1\n-2+3,1\n-5,1\na=b,1\n"))
    write_result(out, table, k=1, by_cluster=True)
    for name in ("labels.csv", "clusters/cluster_0.csv"):
        assert [line[0] for line in lines(out / name)[1:]] == ["'=1+1", "'@a", "'+b", "'-2+3", "-5", "a=b"]
    assert lines(out / "centroids.csv")[0] == ["'=x"] and load_model(out).info.columns == ["=x"]


@pytest.mark.parametrize("memory_bytes", [1 << 16, 1 << 26])
def test_clusters_hold_their_rows_in_order_with_few_files_open(tmp_path, out, memory_bytes):
    draw = np.random.default_rng(0)
    rows = draw.random((3000, 5)).astype(np.float16)
    labels = np.where(draw.random(3000) < 0.4, 700, draw.integers(0, 150, 3000) * 437)
    table = opened(saved(tmp_path / "a.npy", rows))
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 40, limits[1]))
    try:
        write_result(out, table, 65_536, labels, by_cluster=True, memory_bytes=memory_bytes)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(list((out / "clusters").iterdir())) == len(set(labels))
    for label in set(labels):
        part = pq.ParquetFile(out / "clusters" / f"cluster_{label:05}.parquet").read().to_pydict()
        assert part["id"] == np.flatnonzero(labels == label).tolist() and part["vector"] == rows[part["id"]].tolist()
    assert pq.ParquetFile(out / "labels.parquet").read()["label"].to_pylist() == labels.tolist()


def test_another_job_needs_overwrite(table, out):
    write_result(out, table)
    write_result(out, table, by_cluster=True)
    before = contents(out)
    changed = opened(saved(Path(table.files[0].location), "x\n1\n2\n"))
    for other, options in ((table, {"job": "other", "by_cluster": True}), (table, {}), (changed, {"by_cluster": True})):
        with pytest.raises(InputError, match="--overwrite"):
            write_result(out, other, **options)
    with pytest.raises(InputError, match="overwrite=True"):
        save_model(out, np.ones((1, 1)), info_for(np.int32([0]), 1))
    assert contents(out) == before


def test_overwriting_removes_the_earlier_result_and_nothing_else(tmp_path, table, out):
    write_result(out, table, k=3, by_cluster=True)
    theirs = [saved(out / name, "mine") for name in ("notes.txt", "clusters/notes.txt", "journal/data.mdb", "../b")]
    info = json.loads((out / "model.json").read_text())
    saved(out / "model.json", json.dumps(info | {"files": [*info["files"], "notes.txt", "../b"]}))
    save_model(out, np.ones((1, 2)), info_for(np.int32([0]), 1), overwrite=True)
    assert all(path.exists() for path in theirs) and load_model(out).labels() is None
    assert set(contents(out)) == {"model.json", "centroids.npy", "notes.txt", "clusters/notes.txt", "journal/data.mdb"}


@pytest.mark.parametrize("name", ["labels.csv", "model.json", "clusters/cluster_7.csv"])
def test_a_file_that_is_not_ours_is_never_replaced(table, out, name):
    saved(out / name, "{}")
    with pytest.raises(InputError, match="not be replaced"):
        write_result(out, table, overwrite=True, by_cluster=True)
    assert contents(out) == {name: b"{}"}


def test_one_writer_at_a_time_and_no_trace_of_one_that_gives_up(table, out):
    with ResultWriter(out, table, "job"), pytest.raises(InputError, match="another run"):
        ResultWriter(out, table, "job")
    assert not out.exists()
    with pytest.raises(InputError, match="cannot write to the folder"):
        ResultWriter(saved(out, "a file"), table, "job")


def test_a_write_that_fails_leaves_the_earlier_result(tmp_path, table, out):
    write_result(out, table)
    before = contents(out)
    large = opened(saved(tmp_path / "b.csv", "x\n" + "1\n" * 1000))
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit_bytes in (10, 2000, 9000):
        with pytest.raises(KmrtError, match=r"cannot write the result .* too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limits[1]))
            try:
                write_result(out, large, overwrite=True)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(out) == before


def overwrite_and_die_at_each_step(source, earlier):
    """For each n, replace a copy of the earlier result in a process that is killed at its nth change to a folder."""
    table = opened(source)
    write_result(f"{earlier}.warm", table, by_cluster=True)  # so that the children have nothing left to import
    for fatal_step in itertools.count():
        folder = shutil.copytree(earlier, f"{earlier}-{fatal_step}")
        if not (child := os.fork()):
            steps = itertools.count()

            def die_in_time(event, arguments, steps=steps, fatal_step=fatal_step):
                if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(steps) == fatal_step:
                    os.kill(os.getpid(), 9)

            sys.addaudithook(die_in_time)
            write_result(folder, table, overwrite=True, by_cluster=True)
            os._exit(0)
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) != -9:
            return


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each killed writer is a fork")
def test_a_kill_at_any_step_leaves_one_whole_result(tmp_path, table, out):
    write_result(out, table, k=3, by_cluster=True)
    source = saved(tmp_path / "b.npy", np.ones((5, 2)))
    write_result(tmp_path / "new", opened(source), by_cluster=True)
    wholes = [contents(out), contents(tmp_path / "new")]
    script = "import sys, tests.data.results.test_results as t; t.overwrite_and_die_at_each_step(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", script, source, out], check=True, cwd=Path(__file__).parents[3])

    def visible(folder):
        return {name: content for name, content in contents(folder).items() if not name.startswith(".")}

    outcomes = set()
    for folder in tmp_path.glob("out-*"):
        looks_finished = (folder / "model.json").exists()
        assert not looks_finished or visible(folder) in wholes
        load_model(folder)
        outcomes.add((looks_finished, wholes.index(visible(folder))))
        ResultWriter(folder, opened(source), "job", overwrite=True).close()
        assert contents(folder) in wholes
    assert outcomes == {(True, 0), (False, 1), (True, 1)}


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.json", lambda text: text[:40], "damaged"),
        ("model.json", lambda text: b"[" * 100_000, "damaged"),
        ("model.json", lambda text: text.replace(b'"format": 1', b'"format": 3'), "upgrade kmrt"),
        ("model.json", lambda text: text.replace(b'"k": 2', b'"k": "2"'), "damaged"),
        ("model.json", lambda text: text.replace(b'"k": 2', b'"k": 3'), "damaged"),
        ("centroids.npy", lambda data: data[:-1], "truncated"),
        ("centroids.npy", lambda data: data.replace(b"(2, 2)", b"(4, 1)"), "does not belong"),
        ("centroids.npy", lambda data: data.replace(b"'<f8'", b"'|O' "), "only real numbers"),
        ("centroids.npy", lambda data: data[:-8] + b"\xff" * 8, "not finite"),
    ],
)
def test_a_damaged_model_is_refused(table, out, name, damage, cause):
    write_result(out, table)
    saved(out / name, damage((out / name).read_bytes()))
    with pytest.raises(InputError, match=cause):
        load_model(out)
